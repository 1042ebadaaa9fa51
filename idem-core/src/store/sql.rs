//! What the SQL stores share.

use super::{Op, Page, Reply, Row, Scan, StoreError, Verdict};
use crate::hash::KeyHash;

/// The version of the tables' layout.
pub(super) const SCHEMA: i32 = 1;

/// A page of a scan ends at either limit.
pub(super) const PAGE_ROWS: u16 = 1000;
pub(super) const PAGE_BYTES: u32 = 4 << 20;

pub(super) fn check_schema(found: i32) -> Result<(), StoreError> {
    if found == SCHEMA {
        return Ok(());
    }
    Err(StoreError::refused(format!(
        "the store has format {found}, and this idem knows only format {SCHEMA}. Upgrade idem"
    )))
}

/// Applies `ops` in one transaction. If that is refused, halves it until the bad one fails alone.
pub(super) fn isolate_refusals(
    ops: &[&Op],
    transact: &mut impl FnMut(&[&Op]) -> Result<Vec<Reply>, StoreError>,
) -> Vec<Result<Reply, StoreError>> {
    match transact(ops) {
        Ok(replies) => replies.into_iter().map(Ok).collect(),
        Err(error) if error.verdict() == Verdict::Refused && ops.len() > 1 => {
            let (left, right) = ops.split_at(ops.len() / 2);
            let mut replies = isolate_refusals(left, transact);
            replies.extend(isolate_refusals(right, transact));
            replies
        }
        Err(error) => vec![Err(error); ops.len()],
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
    Page { now, rows, next }
}
