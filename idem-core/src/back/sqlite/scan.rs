//! Reading the table a page at a time.

use rusqlite::Params;

use super::{Sqlite, failure};
use crate::KeyHash;
use crate::back::sql::{self, PAGE_BYTES, PAGE_ROWS};
use crate::store::{Page, Row, Scan, StoreError, now};

const EVERY_ROW: &str = "SELECT version, written_at, data, key, rowid, unsettled FROM idem_records
    WHERE rowid > ?1 AND rowid <= ?2 ORDER BY rowid LIMIT ?3";
const BY_KEY: &str = "SELECT version, written_at, data, key, rowid, unsettled FROM idem_records
    WHERE key BETWEEN ?1 AND ?2 ORDER BY key LIMIT ?3";
const UNSETTLED: &str = "SELECT version, written_at, data, key, rowid, unsettled
    FROM idem_records INDEXED BY idem_records_unsettled
    WHERE unsettled AND key BETWEEN ?1 AND ?2 ORDER BY key LIMIT ?3";
const IS_AT: &str = "SELECT 1 FROM idem_records WHERE key = ?1 AND rowid = ?2";

/// Each row has its key and its holder.
type Rows = Vec<(KeyHash, Row, i64)>;

/// The key and the `rowid` that were read last, the `rowid` to end at, and the schema's version.
/// The end is fixed at the start, so that a slow reader is not outrun by new rows.
type Cursor = ([u8; 32], i64, i64, i64);

pub(super) fn page(store: &Sqlite, scan: &Scan) -> Result<Page, StoreError> {
    if !scan.unsettled && scan.prefix.is_empty() {
        let cursor = scan.cursor.as_deref().map(rmp_serde::from_slice).transpose();
        let page = in_file_order(store, cursor.map_err(StoreError::refused)?);
        return page.map_err(failure)?.ok_or_else(|| {
            StoreError::refused(
                "SQLite: a VACUUM may have moved the records while they were being read. Try again",
            )
        });
    }
    let (first, last) = sql::bounds(scan)?;
    let statement = if scan.unsettled { UNSETTLED } else { BY_KEY };
    let (rows, _) = read(store, statement, (first, last.as_bytes(), PAGE_ROWS)).map_err(failure)?;
    Ok(sql::page(now(), judge_holders(store, rows)))
}

/// Reads a page in `rowid` order, because in key order each row would be on another page of the
/// file. Returns `None` if a `VACUUM` may have moved the rows.
fn in_file_order(store: &Sqlite, cursor: Option<Cursor>) -> rusqlite::Result<Option<Page>> {
    let connection = &store.connection;
    let snapshot = connection.unchecked_transaction()?;
    let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0));
    let schema = number("PRAGMA schema_version")?;
    let (after, end) = match cursor {
        None => (i64::MIN, number("SELECT coalesce(max(rowid), 0) FROM idem_records")?),
        // `VACUUM` may renumber the rows. It keeps their order, and changes the schema's version.
        Some((key, rowid, _, old))
            if old != schema && !connection.prepare(IS_AT)?.exists((key, rowid))? =>
        {
            return Ok(None);
        }
        Some((_, after, end, _)) => (after, end),
    };
    let (rows, last) = read(store, EVERY_ROW, (after, end, PAGE_ROWS))?;
    drop(snapshot);
    let next =
        rows.last().zip(last).map(|((key, ..), rowid)| (*key.as_bytes(), rowid, end, schema));
    let next = next.and_then(|cursor: Cursor| rmp_serde::to_vec(&cursor).ok());
    Ok(Some(Page::new(now(), judge_holders(store, rows), next)))
}

fn judge_holders(store: &Sqlite, rows: Rows) -> Vec<(KeyHash, Row)> {
    let judge = |(key, mut row, holder): (_, Row, _)| {
        row.is_abandoned = store.is_abandoned(key, row.version, holder);
        (key, row)
    };
    rows.into_iter().map(judge).collect()
}

/// The rows, and the `rowid` of the last.
fn read(
    store: &Sqlite,
    statement: &str,
    parameters: impl Params,
) -> rusqlite::Result<(Rows, Option<i64>)> {
    let connection = &store.connection;
    let mut statement = connection.prepare_cached(statement)?;
    let mut found = statement.query(parameters)?;
    let (mut rows, mut last, mut bytes) = (Vec::new(), None, 0);
    while bytes < PAGE_BYTES as usize
        && let Some(columns) = found.next()?
    {
        let (version, written_at) = (columns.get::<_, [u8; 16]>(0)?, columns.get::<_, i64>(1)?);
        let row =
            Row::new(version.into(), written_at.cast_unsigned(), columns.get::<_, Vec<u8>>(2)?);
        (bytes, last) = (bytes + row.data.len(), columns.get(4)?);
        rows.push((columns.get::<_, [u8; 32]>(3)?.into(), row, columns.get(5)?));
    }
    // A scan reads each page once, and would otherwise fill the whole cache.
    drop(found);
    connection.execute_batch("PRAGMA shrink_memory")?;
    Ok((rows, last))
}
