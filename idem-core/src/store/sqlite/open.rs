//! Opening the file, which other processes may be creating at the same moment.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::{Sqlite, failure};
use crate::store::{Opened, Site, StoreError, Verdict, sql};

/// Short, because the whole batch waits. The driver tries again for as long as a caller has.
const BUSY_TIMEOUT: Duration = Duration::from_millis(100);
const OPEN_TIMEOUT: Duration = Duration::from_millis(4500);

/// `rest` is what follows `sqlite:` in the URL.
pub(in crate::store) fn open(rest: &str, create: bool) -> Result<Opened, StoreError> {
    let path = path(rest)?;
    let deadline = Instant::now() + OPEN_TIMEOUT;
    let connection = loop {
        // Switching to WAL can fail as busy without consulting the busy handler.
        match connect(&path, create) {
            Err(error) if error.verdict() == Verdict::Busy && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(5));
            }
            Err(error) => {
                let path = path.display();
                return Err(StoreError::refused(format!("cannot open `{path}`: {error}")));
            }
            Ok(connection) => break connection,
        }
    };
    let site = Site::Sqlite(fs::canonicalize(path).map_err(StoreError::refused)?);
    Ok(Opened { store: Box::new(Sqlite(connection)), site })
}

/// Refuses the spellings that would quietly make a new, empty store somewhere unexpected.
fn path(rest: &str) -> Result<PathBuf, StoreError> {
    let path = rest.strip_prefix("//").unwrap_or(rest);
    let fault = match path {
        "" => "names no file. Write `sqlite://effects.db`",
        ":memory:" => "names no file. For a store in memory, write `memory:`",
        _ if path.contains('?') => "takes no `?` parameters",
        _ if path.starts_with("~/") => "does not expand `~`. Write the whole path",
        _ => return std::path::absolute(path).map_err(StoreError::refused),
    };
    Err(StoreError::refused(format!("the SQLite URL {fault}")))
}

fn connect(path: &Path, create: bool) -> Result<Connection, StoreError> {
    let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    flags.set(OpenFlags::SQLITE_OPEN_CREATE, create);
    if !create && !path.exists() {
        return Err(StoreError::refused("there is no such file"));
    }
    let mut connection = Connection::open_with_flags(path, flags).map_err(failure)?;
    connection.busy_timeout(BUSY_TIMEOUT).map_err(failure)?;

    // Nothing is written until the file is known to be a database that this idem understands.
    let found = schema(&connection).map_err(failure)?;
    match found {
        Some(found) => sql::check_schema(found)?,
        None if create => {}
        None => return Err(StoreError::refused("it holds no idem store")),
    }
    let mode: String =
        connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0)).map_err(failure)?;
    if mode != "wal" {
        return Err(StoreError::refused("its file system does not support write-ahead logging"));
    }
    connection.execute_batch(include_str!("connection.sql")).map_err(failure)?;
    if found.is_none() && create_tables(&mut connection).map_err(failure)? {
        // A wrong working directory means an empty store, in which every effect runs again.
        tracing::warn!(target: "idem", ?path, "created a new, empty store");
    }
    Ok(connection)
}

fn schema(connection: &Connection) -> rusqlite::Result<Option<i32>> {
    let mut meta =
        connection.prepare("SELECT 1 FROM sqlite_master WHERE name = 'idem_records_meta'")?;
    if !meta.exists([])? {
        return Ok(None);
    }
    connection.query_row("SELECT format FROM idem_records_meta", [], |row| row.get(0))
}

/// False if another process got there first.
fn create_tables(connection: &mut Connection) -> rusqlite::Result<bool> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if schema(&transaction)?.is_some() {
        return Ok(false);
    }
    transaction.execute_batch(include_str!("schema.sql"))?;
    transaction.commit().and(Ok(true))
}
