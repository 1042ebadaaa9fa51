//! What idem asks of a store, and what it answers.
//!
//! Each type may gain members, so a store reads the ones that it knows and builds its answers with
//! their constructors.

use std::fmt;

use bytes::Bytes;

use crate::KeyHash;

/// A store's replies to one batch should stop growing at this many bytes. It answers
/// [`Applied::Deferred`] for the large rows after that.
pub const REPLY_BYTES: usize = 2 << 20;

/// A row's version, which says who wrote the row and how often it has been written. No two writes
/// have the same version, so a store can use it for compare-and-set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
#[non_exhaustive]
pub struct Op {
    /// The row's key.
    pub key: KeyHash,
    /// The write to make, or `None` for a read.
    pub write: Option<Write>,
}

impl Op {
    /// A read of `key`.
    #[must_use]
    pub fn read(key: KeyHash) -> Self {
        Self { key, write: None }
    }

    /// A conditional write to `key`.
    #[must_use]
    pub fn write(key: KeyHash, write: Write) -> Self {
        Self { key, write: Some(write) }
    }

    /// Returns the write to make, given the row's `current` version. Returns `None` for a read, or
    /// if the write expects another version. The store must then change nothing, and answer
    /// [`Applied::Found`].
    #[must_use]
    pub fn write_over(&self, current: Option<Version>) -> Option<&Write> {
        self.write.as_ref().filter(|write| write.expected == current)
    }
}

/// A row to write, if the key's current version is the expected one.
#[derive(Clone)]
#[non_exhaustive]
pub struct Write {
    /// The version to replace. `None` inserts if absent.
    pub expected: Option<Version>,
    /// The row's new version.
    pub version: Version,
    /// Whether the effect is running or in doubt. An index on this makes [`Scan::unsettled`] cheap.
    pub unsettled: bool,
    /// The row may be removed this many milliseconds after the write. `None` keeps the row for
    /// ever, even if the row that it replaces had an expiry.
    pub life: Option<u64>,
    /// Whether the writing process holds the key until this row is replaced. If that process dies,
    /// a store that can detect its death reports the row as [abandoned](Row::is_abandoned).
    pub is_held: bool,
    /// The encoded record.
    pub data: Bytes,
}

impl Write {
    /// A write of a row that is neither unsettled nor held, and never expires.
    pub fn new(expected: Option<Version>, version: Version, data: impl Into<Bytes>) -> Self {
        Self { expected, version, unsettled: false, life: None, is_held: false, data: data.into() }
    }

    /// The row that this write leaves, if it is made at `now`. It shares the write's data.
    #[must_use]
    pub fn row(&self, now: u64) -> Row {
        Row::new(self.version, now, self.data.clone())
    }
}

/// A row as it was read.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The version that the row was written with.
    pub version: Version,
    /// The [`Reply::now`] of its write.
    pub written_at: u64,
    /// Whether the process that [held](Write::is_held) the row is certainly dead, and not just paused.
    /// idem then does not wait for its lease to end.
    pub is_abandoned: bool,
    /// The encoded record.
    pub data: Bytes,
}

impl Row {
    /// A row with these parts.
    pub fn new(version: Version, written_at: u64, data: impl Into<Bytes>) -> Self {
        Self { version, written_at, is_abandoned: false, data: data.into() }
    }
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
#[non_exhaustive]
pub struct Reply {
    /// The store's time when it applied the operation.
    pub now: u64,
    /// What happened.
    pub applied: Applied,
}

impl Reply {
    /// The write was made at `now`.
    #[must_use]
    pub fn written(now: u64) -> Self {
        Self::new(now, Applied::Written)
    }

    /// Nothing was written, and the key held `row` at `now`.
    #[must_use]
    pub fn found(now: u64, row: Option<Row>) -> Self {
        Self::new(now, Applied::Found(row))
    }

    /// Makes any reply. Use it for the cases that have no constructor of their own.
    #[must_use]
    pub fn new(now: u64, applied: Applied) -> Self {
        Self { now, applied }
    }

    /// Explains why the write in `op` was not made, where `self` is the reply to a later read of
    /// its key. If the read shows the version that the write expected, a lock must have blocked the
    /// write, and this returns [`Applied::Locked`]. Otherwise it returns `self`.
    #[must_use]
    pub fn explaining(self, op: &Op) -> Self {
        match &self.applied {
            Applied::Found(row) if op.write_over(row.as_ref().map(|row| row.version)).is_some() => {
                Self::new(self.now, Applied::Locked)
            }
            _ => self,
        }
    }
}

/// What an [`Op`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Applied {
    /// The write was made.
    Written,
    /// Nothing was written. This is the key's current row, if it has one.
    Found(Option<Row>),
    /// Nothing was written, because an open transaction holds the key.
    Locked,
    /// Nothing was written, because the batch had run out of time or of [room](REPLY_BYTES). idem
    /// sends the operation again. The number is the size of the key's row, or 0 if it was not read.
    /// The first operation of a batch is never deferred.
    Deferred(usize),
}

/// Which rows to read. The filters only save work: a store may return rows that do not match.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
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
#[non_exhaustive]
pub struct Page {
    /// The store's time.
    pub now: u64,
    /// The rows, in any order.
    pub rows: Vec<(KeyHash, Row)>,
    /// The cursor for the next page, or `None` on the last page.
    pub next: Option<Vec<u8>>,
}

impl Page {
    /// A page with these parts.
    #[must_use]
    pub fn new(now: u64, rows: Vec<(KeyHash, Row)>, next: Option<Vec<u8>>) -> Self {
        Self { now, rows, next }
    }
}
