//! SQLite's statements on one key. The store sends them too, so `tx` runs the same SQL.

use std::path::PathBuf;

use rusqlite::ffi;

use crate::back::sql::{self, ROW};
use crate::store::{Op, Reply, StoreError, now};
use crate::tx::{Column, Dialect, Param, Rows, Setting, SqlError, Statement, Table};

// The `+` before a parameter hides its value from the planner. Otherwise SQLite would compile the
// statement again for each new value.
const ROW_AND_HOLDER: &[Column] = &[ROW[0], ROW[1], ROW[2], ROW[3], Column::Integer];
const READ: &str = "SELECT ?2, version, written_at, data, unsettled FROM (SELECT 1) LEFT JOIN idem_records ON key = +?1";
/// Returns nothing on a connection to another file, even a copy of this one.
const READ_IF_HERE: &str = "SELECT ?2, version, written_at, data
    FROM pragma_database_list LEFT JOIN idem_records ON key = +?1
    WHERE name = 'main' AND file = CAST(?3 AS TEXT)";
const INSERT: &str =
    "INSERT INTO idem_records (key, written_at, version, expires_at, unsettled, data)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (key) DO NOTHING";
const UPDATE: &str = "UPDATE idem_records
    SET written_at = ?2, version = ?3, expires_at = ?4, unsettled = ?5, data = ?6
    WHERE key = +?1 AND version = +?7";

pub(super) struct Records {
    /// The file that a caller's connection must be on, as SQLite spells it. The store's own
    /// connection needs no such check.
    pub(super) file: Option<PathBuf>,
    /// The value of the `unsettled` column in a row that this process holds.
    pub(super) holder: i64,
}

impl Table for Records {
    fn dialect(&self) -> Dialect {
        Dialect::SQLITE
    }

    fn statement<'a>(&'a self, ops: &'a [Op]) -> Statement<'a> {
        let op = &ops[0];
        let (now, integer) =
            (now(), |number: Option<u64>| Param::Integer(number.map(u64::cast_signed)));
        let mut params = Vec::with_capacity(7);
        params.extend([Param::bytes(op.key.as_bytes()), integer(Some(now))]);
        let Some(write) = &op.write else {
            params.extend(
                self.file.iter().map(|file| Param::bytes(file.as_os_str().as_encoded_bytes())),
            );
            return match self.file {
                Some(_) => Statement::query(READ_IF_HERE, params, ROW),
                None => Statement::query(READ, params, ROW_AND_HOLDER),
            };
        };
        params.extend([
            Param::bytes(write.version.as_bytes()),
            integer(write.life.map(|life| now + life)),
            Param::Integer(Some(if write.is_held { self.holder } else { write.unsettled.into() })),
            Param::bytes(&write.data),
        ]);
        params.extend(write.expected.iter().map(|version| Param::bytes(version.as_bytes())));
        Statement::query(if write.expected.is_some() { UPDATE } else { INSERT }, params, &[])
    }

    fn replies(&self, statement: &Statement<'_>, rows: Rows) -> Vec<Option<Reply>> {
        vec![reply(statement, rows)]
    }

    fn has_one_writer(&self) -> bool {
        true
    }

    /// A row that a caller's connection overwrites must be zeroed too, or `erase` could not remove it.
    fn setting(&self) -> Option<Setting> {
        Some(Setting {
            read: "PRAGMA secure_delete",
            on: "PRAGMA secure_delete = ON",
            off: "PRAGMA secure_delete = OFF",
        })
    }

    fn failure(&self, error: SqlError) -> Option<StoreError> {
        const ADVICE: &str = "SQLite: another connection is writing, or has written since this \
            transaction first read. Start the transaction again, with `BEGIN IMMEDIATE`";
        match code(&error) {
            _ if error.message.starts_with("no such table: idem_records") => None,
            ffi::SQLITE_BUSY_SNAPSHOT => Some(StoreError::refused(ADVICE)),
            code if is_busy(code) => Some(StoreError::busy(ADVICE)),
            _ => Some(failure(error)),
        }
    }
}

pub(super) fn reply(statement: &Statement<'_>, rows: Rows) -> Option<Reply> {
    match (statement.columns, &statement.params[1]) {
        ([], &Param::Integer(now)) => {
            (rows.changed == 1).then_some(Reply::written(now?.cast_unsigned()))
        }
        _ => sql::found(rows.cells),
    }
}

fn code(error: &SqlError) -> i32 {
    error.code.as_ref().and_then(|code| code.parse().ok()).unwrap_or(ffi::SQLITE_ERROR)
}

/// The low byte of an extended code is its primary code.
fn is_busy(code: i32) -> bool {
    matches!(code & 0xff, ffi::SQLITE_BUSY | ffi::SQLITE_LOCKED)
}

/// What an error means on the store's own connection.
#[expect(clippy::needless_pass_by_value, reason = "it is passed to `map_err`")]
pub(super) fn failure(error: SqlError) -> StoreError {
    let message = format!("SQLite: {}", error.message);
    match code(&error) {
        code if is_busy(code) => StoreError::busy(format!(
            "{message}. It has one writer at a time, so keep transactions on this file short, and \
             inside one, call only effects that have `tx`"
        )),
        // A commit whose sync failed may be in the log all the same.
        code if code & 0xff == ffi::SQLITE_IOERR => StoreError::unknown(message),
        _ => StoreError::refused(message),
    }
}
