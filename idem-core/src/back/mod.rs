//! The back ends: the built-in stores, and the adapters for `tx`. They use only the public API, as
//! `tests/seams` shows by compiling them outside this crate.

pub(crate) mod memory;
mod open;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sqlite")]
mod rusqlite;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "sqlx-0_9")]
mod sqlx_0_9;
#[cfg(any(feature = "postgres", feature = "redis"))]
mod tls;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "redis"))]
mod url;

pub use self::open::{Options, open, open_async};
