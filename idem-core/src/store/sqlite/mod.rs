//! The SQLite store. Any number of processes on one host may share its file.

mod open;
mod scan;

use rusqlite::{Connection, ErrorCode, OptionalExtension, params};

pub(super) use self::open::open;
use super::{Op, Outcome, Page, Reply, Row, Scan, Store, StoreError, sql};
use crate::hash::KeyHash;
use crate::time::system_now;

const READ: &str = "SELECT version, written_at, data FROM idem_records WHERE key = ?1";
const INSERT: &str =
    "INSERT INTO idem_records (key, version, written_at, expires_at, unsettled, data)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (key) DO NOTHING";
const UPDATE: &str = "UPDATE idem_records
    SET version = ?2, written_at = ?3, expires_at = ?4, unsettled = ?5, data = ?6
    WHERE key = ?1 AND version = ?7";
const ANY_EXPIRED: &str = "SELECT 1 FROM idem_records WHERE expires_at <= ?1";
const PURGE: &str = "DELETE FROM idem_records
    WHERE rowid IN (SELECT rowid FROM idem_records WHERE expires_at <= ?1 LIMIT ?2)";

struct Sqlite(Connection);

impl Sqlite {
    /// Answers what needs no write, which spares a replay the write lock and the sync.
    fn read_only(&self, ops: &[Op]) -> rusqlite::Result<Vec<Option<Reply>>> {
        let now = system_now();
        let answer = |op: &Op| {
            // A write over a known version is nearly always made, so reading first is a waste.
            if op.write.as_ref().is_some_and(|write| write.expected.is_some()) {
                return Ok(None);
            }
            let row = read(&self.0, op.key)?;
            let needs_write = op.write_over(row.as_ref().map(|row| row.version)).is_some();
            Ok((!needs_write).then_some(Reply { now, outcome: Outcome::Found(row) }))
        };
        self.transaction("BEGIN", ops.len(), || ops.iter().map(answer).collect())
    }

    fn write(&self, ops: &[&Op]) -> rusqlite::Result<Vec<Reply>> {
        self.transaction("BEGIN IMMEDIATE", ops.len(), || {
            ops.iter().map(|op| apply(&self.0, op)).collect()
        })
    }

    /// A lone operation is its own transaction.
    fn transaction<T>(
        &self,
        begin: &str,
        size: usize,
        work: impl FnOnce() -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        if size == 1 {
            return work();
        }
        let run = |sql| self.0.prepare_cached(sql)?.execute([]);
        let result = run(begin).and_then(|_| work()).and_then(|value| run("COMMIT").and(Ok(value)));
        if !self.0.is_autocommit() {
            run("ROLLBACK")?;
        }
        result
    }
}

impl Store for Sqlite {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        self.apply_batch(std::slice::from_ref(op)).remove(0)
    }

    fn apply_batch(&mut self, ops: &[Op]) -> Vec<Result<Reply, StoreError>> {
        // If reading fails, the writes meet the same fault, and isolate it.
        let answered = self.read_only(ops).unwrap_or_else(|_| vec![None; ops.len()]);
        let rest: Vec<_> = ops
            .iter()
            .zip(&answered)
            .filter_map(|(op, reply)| reply.is_none().then_some(op))
            .collect();
        if rest.is_empty() {
            return answered.into_iter().flatten().map(Ok).collect();
        }
        let mut written =
            sql::isolate_refusals(&rest, &mut |ops| self.write(ops).map_err(failure)).into_iter();
        answered.into_iter().filter_map(|reply| reply.map(Ok).or_else(|| written.next())).collect()
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        scan::page(&self.0, scan)
    }

    fn purge(&mut self, limit: usize) -> Result<usize, StoreError> {
        let (now, limit) = (system_now().cast_signed(), i64::try_from(limit).unwrap_or(i64::MAX));
        let purge = || {
            // Even an empty DELETE takes the write lock, which can fail another's transaction.
            if !self.0.prepare_cached(ANY_EXPIRED)?.exists([now])? {
                return Ok(0);
            }
            self.0.prepare_cached(PURGE)?.execute([now, limit])
        };
        purge().map_err(failure)
    }
}

/// Applies one operation on any connection to the file: the driver's, or a caller's.
pub(crate) fn apply(connection: &Connection, op: &Op) -> rusqlite::Result<Reply> {
    let now = system_now();
    if let Some(write) = &op.write {
        let expires_at = write.life.map(|life| (now + life).cast_signed());
        let expected = write.expected.map(|version| *version.as_bytes());
        let values = params![
            op.key.as_bytes(),
            write.version.as_bytes(),
            now.cast_signed(),
            expires_at,
            write.unsettled,
            write.data,
            expected,
        ];
        let (sql, values) =
            if expected.is_some() { (UPDATE, values) } else { (INSERT, &values[..6]) };
        if connection.prepare_cached(sql)?.execute(values)? == 1 {
            return Ok(Reply { now, outcome: Outcome::Written });
        }
    }
    Ok(Reply { now, outcome: Outcome::Found(read(connection, op.key)?) })
}

fn read(connection: &Connection, key: KeyHash) -> rusqlite::Result<Option<Row>> {
    connection.prepare_cached(READ)?.query_row([key.as_bytes()], row).optional()
}

fn row(columns: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    Ok(Row {
        version: columns.get::<_, [u8; 16]>(0)?.into(),
        written_at: columns.get::<_, i64>(1)?.cast_unsigned(),
        data: columns.get(2)?,
    })
}

#[expect(clippy::needless_pass_by_value, reason = "it is passed to `map_err`")]
pub(crate) fn failure(error: rusqlite::Error) -> StoreError {
    let message = format!("SQLite: {error}");
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => StoreError::busy(format!(
            "{message}. It has one writer at a time, so keep transactions on this file short, and \
             inside one, call only effects that have `tx`"
        )),
        // A commit whose sync failed may be in the log all the same.
        Some(ErrorCode::SystemIoFailure) => StoreError::unknown(message),
        _ => StoreError::refused(message),
    }
}
