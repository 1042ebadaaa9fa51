//! The front ends: the ways in which a program asks for an effect. Outside a transaction, each is
//! built on a [`Reservation`](crate::Reservation).

#[cfg(feature = "agent")]
pub mod agent;
pub mod attribute;
pub mod effect;
#[cfg(any(feature = "http", feature = "actix-web-4"))]
pub mod http;
pub(crate) mod reconciler;
#[cfg(feature = "testing")]
pub mod testing;
