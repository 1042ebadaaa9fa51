//! The back ends: the built-in stores, and the adapters for `tx`. They use only the public API, as
//! `tests/seams` shows by compiling them outside this crate.

#[cfg(feature = "diesel-2")]
mod diesel;
#[cfg(feature = "dynamodb")]
mod dynamodb;
pub(crate) mod memory;
#[cfg(feature = "mysql")]
pub(crate) mod mysql;
mod open;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod pool;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sqlite")]
mod rusqlite;
#[cfg(feature = "sea-orm-2")]
mod sea_orm;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(any(feature = "sqlx-0_8", feature = "sqlx-0_9"))]
mod sqlx;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "redis", feature = "dynamodb"))]
mod tls;
#[cfg(any(feature = "postgres", feature = "tokio-postgres-0_7"))]
mod tokio_postgres;
#[cfg(any(
    feature = "sqlite",
    feature = "postgres",
    feature = "mysql",
    feature = "redis",
    feature = "dynamodb"
))]
mod url;

pub use self::open::{Options, open, open_async};
