//! From a URL to a store.

use super::memory::{DEFAULT_CAPACITY, Memory};
use super::{Store, StoreError};

/// Opens one of the built-in stores by itself, to wrap it or to test it. Programs use
/// [`Idem::open`](crate::Idem::open).
///
/// # Errors
///
/// As for `Idem::open`.
pub fn open(url: &str) -> Result<Box<dyn Store>, StoreError> {
    Ok(Options::default().open(url)?.store)
}

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) create: bool,
    pub(crate) memory_capacity: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { create: true, memory_capacity: DEFAULT_CAPACITY }
    }
}

pub(crate) struct Opened {
    pub(crate) store: Box<dyn Store>,
    pub(crate) site: Site,
}

/// How to reach the same records without the driver: inline, or in a caller's transaction.
pub(crate) enum Site {
    Memory(Memory),
    #[cfg(feature = "sqlite")]
    Sqlite(std::path::PathBuf),
    #[cfg(feature = "postgres")]
    Postgres(super::postgres::Table),
    Elsewhere,
}

const SCHEMES: [(&str, &str); 7] = [
    ("sqlite", "sqlite"),
    ("postgres", "postgres"),
    ("postgresql", "postgres"),
    ("redis", "redis"),
    ("rediss", "redis"),
    ("redis+cluster", "redis"),
    ("rediss+cluster", "redis"),
];

impl Options {
    /// Errors never quote the URL: in a malformed one, the password could be anywhere.
    pub(crate) fn open(&self, url: &str) -> Result<Opened, StoreError> {
        let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        if scheme == "memory" && matches!(rest, "" | "//") {
            return self.open_memory();
        }
        match SCHEMES.iter().find(|(known, _)| *known == scheme).map(|(_, feature)| *feature) {
            #[cfg(feature = "sqlite")]
            Some("sqlite") => super::sqlite::open(rest, self.create),
            #[cfg(feature = "postgres")]
            Some("postgres") => super::postgres::open(parse(url)?, self.create),
            #[cfg(feature = "redis")]
            Some("redis") => super::redis::open(&parse(url)?, self.create),
            Some(feature) => Err(StoreError::refused(format!(
                "`{scheme}:` needs idem-core's `{feature}` feature, which is off"
            ))),
            None => Err(StoreError::refused(
                "the store's URL has an unknown scheme. It must be `memory:`, or start with \
                 `sqlite://`, `postgres://`, `redis://`, `rediss://` or `redis+cluster://`",
            )),
        }
    }

    fn open_memory(&self) -> Result<Opened, StoreError> {
        if !self.create {
            return Err(StoreError::refused(
                "`memory:` exists only inside the process that made it",
            ));
        }
        let memory = Memory::new(self.memory_capacity);
        Ok(Opened { store: Box::new(memory.clone()), site: Site::Memory(memory) })
    }
}

#[cfg(any(feature = "postgres", feature = "redis"))]
fn parse(url: &str) -> Result<url::Url, StoreError> {
    let malformed = |cause: &dyn std::fmt::Display| {
        StoreError::refused(format!(
            "the store's URL is malformed: {cause}. Percent-encode any `/`, `?` or `#` in its password"
        ))
    };
    let url = url::Url::parse(url).map_err(|cause| malformed(&cause))?;
    // Such a password can still parse, as a port and a path, which later messages would quote.
    if url.fragment().is_some() || url.path().contains('@') {
        return Err(malformed(&"it has a `#`, or an `@` in its path"));
    }
    Ok(url)
}
