//! Reading the table a page at a time.

use rusqlite::{Connection, Params};

use super::{failure, row};
use crate::hash::KeyHash;
use crate::store::sql::{self, PAGE_BYTES, PAGE_ROWS};
use crate::store::{Page, Row, Scan, StoreError};
use crate::time::system_now;

const EVERY_ROW: &str = "SELECT version, written_at, data, key, rowid FROM idem_records
    WHERE rowid > ?1 AND rowid <= ?2 ORDER BY rowid LIMIT ?3";
const BY_KEY: &str = "SELECT version, written_at, data, key, rowid FROM idem_records
    WHERE key BETWEEN ?1 AND ?2 ORDER BY key LIMIT ?3";
const UNSETTLED: &str = "SELECT version, written_at, data, key, rowid
    FROM idem_records INDEXED BY idem_records_unsettled
    WHERE unsettled AND key BETWEEN ?1 AND ?2 ORDER BY key LIMIT ?3";
const LAST_ROW: &str = "SELECT coalesce(max(rowid), 0) FROM idem_records";
const SCHEMA_VERSION: &str = "PRAGMA schema_version";

type Rows = Vec<(KeyHash, Row)>;

pub(super) fn page(connection: &Connection, scan: &Scan) -> Result<Page, StoreError> {
    if !scan.unsettled && scan.prefix.is_empty() {
        return in_file_order(connection, scan.cursor.as_deref());
    }
    let (first, last) = sql::bounds(scan)?;
    let statement = if scan.unsettled { UNSETTLED } else { BY_KEY };
    let (rows, _) =
        read(connection, statement, (first, last.as_bytes(), PAGE_ROWS)).map_err(failure)?;
    Ok(sql::page(system_now(), rows))
}

/// In the order of keys, each row would be on another page of the file.
///
/// The cursor holds the last row that there was at the start, so that a slow reader comes to an end.
/// It also holds the schema's version, which `VACUUM` changes, because that may renumber the rows.
fn in_file_order(connection: &Connection, cursor: Option<&[u8]>) -> Result<Page, StoreError> {
    let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0)).map_err(failure);
    let (schema, after, end) = match cursor {
        Some(cursor) => rmp_serde::from_slice(cursor).map_err(StoreError::refused)?,
        None => (number(SCHEMA_VERSION)?, i64::MIN, number(LAST_ROW)?),
    };
    let (rows, last) = read(connection, EVERY_ROW, (after, end, PAGE_ROWS)).map_err(failure)?;
    if number(SCHEMA_VERSION)? != schema {
        return Err(StoreError::refused(
            "SQLite: the file was vacuumed or migrated while its records were being read. Try again",
        ));
    }
    let next = last.and_then(|last| rmp_serde::to_vec(&(schema, last, end)).ok());
    Ok(Page { now: system_now(), rows, next })
}

/// The rows, and the `rowid` of the last.
fn read(
    connection: &Connection,
    statement: &str,
    parameters: impl Params,
) -> rusqlite::Result<(Rows, Option<i64>)> {
    let mut statement = connection.prepare_cached(statement)?;
    let mut found = statement.query(parameters)?;
    let (mut rows, mut last, mut bytes) = (Vec::new(), None, 0);
    while bytes < PAGE_BYTES as usize
        && let Some(columns) = found.next()?
    {
        let row = row(columns)?;
        (bytes, last) = (bytes + row.data.len(), columns.get(4)?);
        rows.push((columns.get::<_, [u8; 32]>(3)?.into(), row));
    }
    // A scan reads each page once, and would otherwise fill the whole cache.
    drop(found);
    connection.execute_batch("PRAGMA shrink_memory")?;
    Ok((rows, last))
}
