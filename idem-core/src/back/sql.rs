//! What the SQL stores share.

use std::ops::Range;

use crate::KeyHash;
use crate::store::{Page, Reply, Row, Scan, StoreError};
#[cfg(any(feature = "sqlite", feature = "mysql"))]
use crate::tx::{Cell, Column};

/// The version of the tables' layout.
pub(super) const SCHEMA: i32 = 1;

/// A page of a scan ends at either limit.
pub(super) const PAGE_ROWS: u16 = 1000;
pub(super) const PAGE_BYTES: u32 = 4 << 20;

/// A row of at most this many bytes is never deferred.
pub(super) const SMALL_ROW: usize = 4096;

/// What a statement on one key returns: the time, then the row's version, time of writing and data.
#[cfg(any(feature = "sqlite", feature = "mysql"))]
pub(super) const ROW: &[Column] = &[Column::Integer, Column::Bytes, Column::Integer, Column::Bytes];

/// Reads [`ROW`]. Returns `None` if the statement returned nothing.
#[cfg(any(feature = "sqlite", feature = "mysql"))]
pub(super) fn found(cells: Vec<Cell>) -> Option<Reply> {
    let [Cell::Integer(now), Cell::Bytes(version), Cell::Integer(at), Cell::Bytes(data)] =
        <[_; 4]>::try_from(cells).ok()?
    else {
        return None;
    };
    let row = match version {
        Some(version) => {
            Some(Row::new(<[u8; 16]>::try_from(version).ok()?.into(), at?.cast_unsigned(), data?))
        }
        None => None,
    };
    Some(Reply::found(now?.cast_unsigned(), row))
}

/// Whether a user's name for a table is safe to put in SQL, and leaves room for a suffix.
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub(super) fn is_plain_name(name: &str) -> bool {
    (1..=52).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

pub(super) fn check_schema(found: i32) -> Result<(), StoreError> {
    if found == SCHEMA {
        return Ok(());
    }
    Err(StoreError::refused(format!(
        "the store has format {found}, and this idem knows only format {SCHEMA}. Upgrade idem"
    )))
}

/// Halves a batch that the database refuses, until the bad operation fails alone.
pub(super) struct Bisection {
    /// The parts still to send, as a stack: the next one is last.
    parts: Vec<Range<usize>>,
    pub(super) replies: Vec<Result<Reply, StoreError>>,
}

impl Bisection {
    pub(super) fn new(len: usize) -> Self {
        Self {
            parts: (len > 0).then_some(0..len).into_iter().collect(),
            replies: Vec::with_capacity(len),
        }
    }

    /// The next part to send in one transaction.
    pub(super) fn next_part(&mut self) -> Option<Range<usize>> {
        self.parts.pop()
    }

    pub(super) fn answer(&mut self, replies: Vec<Reply>) {
        self.replies.extend(replies.into_iter().map(Ok));
    }

    /// Halves `part`, which was refused for a reason that may lie in one of its rows. A part of one
    /// operation fails with `error`.
    pub(super) fn split(&mut self, part: Range<usize>, error: StoreError) {
        let middle = part.start + part.len() / 2;
        if middle == part.start {
            self.replies.push(Err(error));
        } else {
            self.parts.extend([middle..part.end, part.start..middle]);
        }
    }

    /// Fails `part` and every later part with `error`, whose cause would fail them all.
    pub(super) fn abandon(&mut self, part: &Range<usize>, error: &StoreError) {
        let end = self.parts.drain(..).next().map_or(part.end, |last| last.end);
        self.replies.resize(end, Err(error.clone()));
    }
}

/// The first and last key that a scan may return.
pub(super) fn bounds(scan: &Scan) -> Result<(Vec<u8>, KeyHash), StoreError> {
    let first = KeyHash::from_hex(&format!("{:0<64}", scan.prefix));
    let last = KeyHash::from_hex(&format!("{:f<64}", scan.prefix));
    let (first, last) =
        first.zip(last).ok_or_else(|| StoreError::refused("a key is hex digits"))?;
    Ok((scan.cursor.clone().unwrap_or_else(|| first.as_bytes().to_vec()), last))
}

/// A page of rows in key order. Its cursor is the least byte string after its last key.
pub(super) fn page(now: u64, rows: Vec<(KeyHash, Row)>) -> Page {
    let next = rows.last().map(|(key, _)| [key.as_bytes().as_slice(), &[0]].concat());
    Page::new(now, rows, next)
}
