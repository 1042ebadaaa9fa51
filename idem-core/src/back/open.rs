//! From a URL to a store.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use super::memory::Memory;
use crate::store::{AnyStore, Store, StoreError, blocking};

/// Opens one of the built-in stores by itself, to wrap it or to test it. Programs use
/// [`Idem::open`](crate::Idem::open).
///
/// # Errors
///
/// As for `Idem::open`.
pub fn open(url: &str) -> Result<Box<dyn Store>, StoreError> {
    Ok(Box::new(blocking(open_async(url)?)))
}

/// [`open`], for a wrapper that is an [`AsyncStore`](crate::AsyncStore), and so keeps several
/// batches in flight. The opening itself blocks.
///
/// # Errors
///
/// As for `Idem::open`.
pub fn open_async(url: &str) -> Result<AnyStore, StoreError> {
    Options::default().open(url)
}

/// How to open a built-in store. [`Builder`](crate::Builder) describes each setting.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Whether to create a store that does not exist. `None` leaves it to the URL.
    pub create: Option<bool>,
    /// How many records `memory:` holds.
    pub memory_capacity: usize,
    #[allow(dead_code, reason = "only servers have passwords")]
    pub(super) password: Option<Password>,
}

impl Default for Options {
    fn default() -> Self {
        Self { create: None, memory_capacity: 4_000_000, password: None }
    }
}

type Fetch = dyn Fn() -> Result<String, StoreError> + Send + Sync;

/// Gives the password for a new connection.
#[derive(Clone)]
pub(super) struct Password(
    #[allow(dead_code, reason = "only servers have passwords")] pub(super) Arc<Fetch>,
);

#[cfg(any(feature = "postgres", feature = "mysql", feature = "redis"))]
impl Password {
    /// Asks on another thread, because the callback may block.
    pub(super) async fn fetch(&self) -> Result<String, String> {
        let fetch = self.0.clone();
        let fetched = tokio::task::spawn_blocking(move || fetch()).await;
        fetched.map_err(|_| "the password callback panicked")?.map_err(|error| error.to_string())
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

/// Runs the async part of opening a store. It has a thread of its own, because the caller may be
/// inside a runtime, where another cannot be blocked on.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "redis", feature = "dynamodb"))]
pub(super) fn block_on<T: Send>(
    work: impl Future<Output = Result<T, StoreError>> + Send,
) -> Result<T, StoreError> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(StoreError::refused)?;
        let result = runtime.block_on(work);
        // An ordinary drop would wait for a stuck name lookup.
        runtime.shutdown_background();
        result
    };
    let ended = std::thread::scope(|scope| scope.spawn(run).join());
    ended.unwrap_or_else(|cause| std::panic::resume_unwind(cause))
}

/// Returns the feature that serves `scheme`.
fn feature(scheme: &str) -> Option<&'static str> {
    let (base, topology) = scheme.split_once('+').unwrap_or((scheme, ""));
    match (base, topology) {
        ("sqlite", "") => Some("sqlite"),
        ("postgres" | "postgresql", "") => Some("postgres"),
        ("dynamodb", "") => Some("dynamodb"),
        ("mysql" | "mariadb", "") => Some("mysql"),
        ("redis" | "rediss" | "valkey" | "valkeys", "" | "cluster" | "sentinel") => Some("redis"),
        _ => None,
    }
}

impl Options {
    /// Asks `password` for the password of each new connection.
    #[must_use]
    pub fn with_password<E: Into<Box<dyn Error + Send + Sync>>>(
        self,
        password: impl Fn() -> Result<String, E> + Send + Sync + 'static,
    ) -> Self {
        let fetch = move || {
            password().map_err(|error| {
                StoreError::refused(format!("the password callback failed: {}", error.into()))
            })
        };
        Self { password: Some(Password(Arc::new(fetch))), ..self }
    }

    /// Opens the store at `url`.
    ///
    /// # Errors
    ///
    /// As for [`Idem::open`](crate::Idem::open). No error quotes the URL, because in a malformed
    /// one the password could be anywhere.
    pub fn open(&self, url: &str) -> Result<AnyStore, StoreError> {
        let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        if scheme == "memory" && matches!(rest, "" | "//") {
            return self.open_memory();
        }
        match feature(&scheme) {
            #[cfg(feature = "sqlite")]
            Some("sqlite") => super::sqlite::open(rest, self.create).map(AnyStore::embedded),
            #[cfg(feature = "postgres")]
            Some("postgres") => super::postgres::open(rest, self).map(AnyStore::new),
            #[cfg(feature = "mysql")]
            Some("mysql") => super::mysql::open(rest, self).map(AnyStore::new),
            #[cfg(feature = "dynamodb")]
            Some("dynamodb") => super::dynamodb::open(rest, self),
            #[cfg(feature = "redis")]
            Some("redis") => super::redis::open(&scheme, rest, self).map(AnyStore::new),
            Some(feature) => Err(StoreError::refused(format!(
                "`{scheme}:` needs idem-core's `{feature}` feature, which is off"
            ))),
            None => Err(StoreError::refused(
                "the store's URL has an unknown scheme. It must be `memory:`, or start with \
                 `sqlite://`, `postgres://`, `mysql://`, `dynamodb://`, `redis://`, `rediss://` or \
                 `valkey://`. Redis's may end in `+cluster` or `+sentinel`",
            )),
        }
    }

    fn open_memory(&self) -> Result<AnyStore, StoreError> {
        if self.create == Some(false) {
            return Err(StoreError::refused(
                "`memory:` exists only inside the process that made it",
            ));
        }
        Ok(AnyStore::local(Memory::new(self.memory_capacity)))
    }
}
