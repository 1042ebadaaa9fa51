//! Where records are kept, and the trait that a store of your own implements.
//!
//! A store holds no policy. It is a clock, a compare-and-set on opaque rows, a scan and a purge.
//! `testing::check_store` tests an implementation against the rules below.

mod error;
pub(crate) mod memory;
mod open;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;

use std::fmt;

pub use self::error::StoreError;
pub(crate) use self::error::Verdict;
pub use self::open::open;
pub(crate) use self::open::{Opened, Options, Site};
#[cfg(feature = "postgres")]
pub use self::postgres::schema as postgres_schema;
use crate::hash::KeyHash;

/// Somewhere to keep records.
///
/// One thread owns the store, so its methods block and need no locks of their own. They should
/// give up within a few seconds. Times are milliseconds since the Unix epoch, on a clock that
/// every process which shares the store reads alike.
pub trait Store: Send + 'static {
    /// Applies one operation atomically. A write is durable before this returns, and before any
    /// other operation can see it.
    ///
    /// # Errors
    ///
    /// Any failure. Say [`StoreError::refused`] only if the write certainly did not happen.
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError>;

    /// Applies operations on distinct keys, and answers each, in order. A store that can make many
    /// writes durable at once overrides this. One bad operation must not fail the others.
    fn apply_batch(&mut self, ops: &[Op]) -> Vec<Result<Reply, StoreError>> {
        ops.iter().map(|op| self.apply(op)).collect()
    }

    /// Reads a page of rows. Following [`Page::next`] to its end visits every row that matched
    /// throughout.
    ///
    /// # Errors
    ///
    /// Any failure.
    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError>;

    /// Removes rows whose [`life`](Write::life) has run out, and counts them. It stops soon after
    /// `limit`. Each is tested and removed in one atomic step, so a rewritten row survives.
    ///
    /// # Errors
    ///
    /// Any failure.
    fn purge(&mut self, limit: usize) -> Result<usize, StoreError>;
}

impl<S: Store + ?Sized> Store for Box<S> {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        (**self).apply(op)
    }

    fn apply_batch(&mut self, ops: &[Op]) -> Vec<Result<Reply, StoreError>> {
        (**self).apply_batch(ops)
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        (**self).scan(scan)
    }

    fn purge(&mut self, limit: usize) -> Result<usize, StoreError> {
        (**self).purge(limit)
    }
}

/// The fence on a row: who wrote it, and how often it has been written. No two writes share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version([u8; 16]);

impl Version {
    pub(crate) fn new(token: u64, revision: u64) -> Self {
        Self((u128::from(token) << 64 | u128::from(revision)).to_be_bytes())
    }

    pub(crate) fn token(self) -> u64 {
        u64::from_be_bytes(self.0.as_chunks().0[0])
    }

    pub(crate) fn revision(self) -> u64 {
        u64::from_be_bytes(self.0.as_chunks().0[1])
    }

    /// The bytes to store and compare.
    #[must_use]
    pub fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }
}

impl From<[u8; 16]> for Version {
    fn from(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }
}

/// A read of one key, or a conditional write to it.
#[derive(Clone, Debug)]
pub struct Op {
    /// The row's key.
    pub key: KeyHash,
    /// `None` only reads.
    pub write: Option<Write>,
}

impl Op {
    /// The write to make, given the version that the row has now. With `None`, the store changes
    /// nothing and answers [`Outcome::Found`].
    #[must_use]
    pub fn write_over(&self, current: Option<Version>) -> Option<&Write> {
        self.write.as_ref().filter(|write| write.expected == current)
    }
}

/// A row to write, if the key's current version is the expected one.
#[derive(Clone)]
pub struct Write {
    /// The version to replace. `None` inserts if absent.
    pub expected: Option<Version>,
    /// The row's new version.
    pub version: Version,
    /// Whether the effect is running or in doubt. Worth an index, for [`Scan::unsettled`].
    pub unsettled: bool,
    /// The row may be removed this many milliseconds after the write. `None` keeps it for good,
    /// whatever the row that it replaces said.
    pub life: Option<u64>,
    /// The encoded record.
    pub data: Vec<u8>,
}

/// A row as it was read.
#[derive(Clone, PartialEq, Eq)]
pub struct Row {
    /// The version that it was written with.
    pub version: Version,
    /// The [`Reply::now`] of its write.
    pub written_at: u64,
    /// The encoded record.
    pub data: Vec<u8>,
}

impl fmt::Debug for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Write").field("version", &self.version).finish_non_exhaustive()
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = f.debug_struct("Row");
        row.field("version", &self.version).field("written_at", &self.written_at);
        row.finish_non_exhaustive()
    }
}

/// A store's answer to an [`Op`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The store's time when it applied the operation.
    pub now: u64,
    /// What happened.
    pub outcome: Outcome,
}

/// What an [`Op`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The write was made.
    Written,
    /// Nothing was written, and the key holds this.
    Found(Option<Row>),
    /// Nothing was written, because an open transaction holds the key.
    Locked,
}

/// Which rows to read. The filters only save work: a store may return rows that do not match.
#[derive(Clone, Debug, Default)]
pub struct Scan {
    /// Only rows written as [`unsettled`](Write::unsettled).
    pub unsettled: bool,
    /// Only keys that start with these lower-case hex digits.
    pub prefix: String,
    /// The [`Page::next`] of the page before.
    pub cursor: Option<Vec<u8>>,
}

/// Some of the rows of a [`Scan`]. It may be empty without being the last.
#[derive(Debug)]
pub struct Page {
    /// The store's time.
    pub now: u64,
    /// The rows, in any order.
    pub rows: Vec<(KeyHash, Row)>,
    /// Where to go on from, unless this is the last page.
    pub next: Option<Vec<u8>>,
}
