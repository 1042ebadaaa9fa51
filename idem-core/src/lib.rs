#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod admin;
mod attempt;
mod builder;
mod compare;
mod driver;
mod effect;
mod engine;
mod error;
mod failure;
mod hash;
#[cfg(feature = "http")]
pub mod http;
mod idem;
mod key;
mod protocol;
mod record;
#[cfg(test)]
mod simulation;
pub mod store;
mod sync;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
mod time;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod tx;
mod value;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

/// Runs a function's effect once, and replays its whole result to every retry.
///
#[doc = include_str!("../attribute.md")]
pub use idem_macros::idempotent;

pub use self::attempt::Attempt;
pub use self::builder::Builder;
pub use self::effect::{Effect, Outcome};
pub use self::error::{Error, ErrorKind};
pub use self::failure::{Failure, OnError};
pub use self::hash::KeyHash;
pub use self::idem::{DefaultGuard, Idem};
pub use self::key::{Key, KeyBuilder};
pub use self::record::history::{Event, EventKind};
pub use self::record::{Record, State};
pub use self::store::Store;
