//! The front ends: the ways in which a program opens a store and asks for an effect. Outside a
//! transaction, each effect is built on a [`Reservation`](crate::Reservation).

#[cfg(feature = "agent")]
pub mod agent;
pub mod attribute;
pub(crate) mod builder;
pub mod effect;
#[cfg(any(feature = "http", feature = "actix-web-4"))]
pub mod http;
pub(crate) mod reconciler;
#[cfg(feature = "testing")]
pub mod testing;
