//! Opening the file, which other processes may be creating at the same moment.

use std::fs::OpenOptions;
use std::path::{self, Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::{Files, Sqlite, failure, patiently};
use crate::back::{sql, url};
use crate::store::StoreError;

/// How long SQLite waits for a lock. It is short because the whole batch waits, and the driver
/// tries again until the caller's time is up.
const BUSY_TIMEOUT: Duration = Duration::from_millis(100);

/// `rest` is what follows `sqlite:` in the URL.
pub(in crate::back) fn open(rest: &str, create: Option<bool>) -> Result<Sqlite, StoreError> {
    check_version(rusqlite::version_number())?;
    let (spelled, query) = rest.split_once('?').unwrap_or((rest, ""));
    let given = path(spelled.trim_prefix("//"))?;
    let create = create.or(mode(query)?);
    let path = path::absolute(&given).map_err(StoreError::refused)?;

    // From another working directory, a relative path is another store, and an empty one.
    let connection =
        patiently(|| connect(&path, create.unwrap_or(given.is_absolute()))).map_err(|error| {
            let escaped = path.display().to_string().replace('%', "%25").replace('?', "%3F");
            let advice = if create.is_none() && given.is_relative() {
                ". A relative path does not create a store. Check the working directory, or add \
             `?mode=rwc` to create it"
            } else {
                ""
            };
            StoreError::refused(format!("cannot open `sqlite://{escaped}`: {error}{advice}"))
        })?;
    let files = Files::new(connection.path().map_or(path, PathBuf::from), &connection)?;
    Ok(Sqlite { holders: super::Holders::new(&files.path), connection, files })
}

/// Refuses the versions with the WAL-reset bug, in which a checkpoint that races a commit on another
/// connection can lose it. idem cannot stop the application's connections from checkpointing.
fn check_version(version: i32) -> Result<(), StoreError> {
    if matches!(version, 3_044_006..3_045_000 | 3_050_007..3_051_000 | 3_051_003..) {
        return Ok(());
    }
    let (minor, patch) = (version / 1000 % 1000, version % 1000);
    Err(StoreError::refused(format!(
        "this program links SQLite 3.{minor}.{patch}, whose WAL-reset bug can lose a commit. idem needs \
         3.51.3 or later. `cargo tree -i libsqlite3-sys` shows what holds it back, as sqlx 0.8 does. \
         Upgrade that, or use another store"
    )))
}

/// Refuses the spellings that would quietly make a new, empty store somewhere unexpected.
fn path(spelled: &str) -> Result<PathBuf, StoreError> {
    let decoded = url::decode(spelled)?;
    let fault = match &*decoded {
        "" => "names no file. Write `sqlite://effects.db`",
        ":memory:" => "names no file. For a store in memory, write `memory:`",
        _ if decoded.starts_with("~/") => "does not expand `~`. Write the whole path",
        _ if decoded != spelled && Path::new(spelled).exists() => {
            "is percent-decoded, but a file has its name as it is written. For that file, write `%` as `%25`"
        }
        _ => return Ok(decoded.into()),
    };
    Err(StoreError::refused(format!("the SQLite URL {fault}")))
}

/// Whether the URL says to create the store.
fn mode(query: &str) -> Result<Option<bool>, StoreError> {
    url::parameters(query).into_iter().try_fold(None, |_, (name, value)| match (&*name, &*value) {
        ("mode", "rwc" | "rw") => Ok(Some(value == "rwc")),
        _ => Err(url::bad_parameter(&name, "only `mode=rwc` or `mode=rw`")),
    })
}

/// Makes an empty file that only its owner can read. SQLite gives its log the same permissions.
fn create_file(path: &Path) {
    // Closing a file drops all the process's locks on it. The mutex keeps other threads from
    // opening the database until this one has closed the new file.
    static CREATING: Mutex<()> = Mutex::new(());
    let _creating = CREATING.lock();
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // An error is ignored: either the file exists already, or opening it will fail too.
    drop(options.write(true).create_new(true).open(path));
}

fn connect(path: &Path, create: bool) -> Result<Connection, StoreError> {
    if create {
        create_file(path);
    } else if !path.exists() {
        return Err(StoreError::refused("there is no such file"));
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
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
        tracing::warn!(target: "idem", ?path, "created a new, empty store");
    }
    // The first read in WAL mode is what opens the log.
    schema(&connection).map_err(failure).and(Ok(connection))
}

fn schema(connection: &Connection) -> rusqlite::Result<Option<i32>> {
    let mut meta =
        connection.prepare("SELECT 1 FROM sqlite_master WHERE name = 'idem_records_meta'")?;
    if !meta.exists([])? {
        return Ok(None);
    }
    connection.query_row("SELECT format FROM idem_records_meta", [], |row| row.get(0))
}

/// Creates the tables. Returns false if another process created them first.
fn create_tables(connection: &mut Connection) -> rusqlite::Result<bool> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if schema(&transaction)?.is_some() {
        return Ok(false);
    }
    transaction.execute_batch(include_str!("schema.sql"))?;
    transaction.commit().and(Ok(true))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_versions_without_the_wal_reset_bug_are_accepted() {
        let versions =
            [3_044_005, 3_044_006, 3_046_000, 3_050_006, 3_050_007, 3_051_002, 3_051_003];
        let accepted = versions.map(|version| super::check_version(version).is_ok());
        assert_eq!(accepted, [false, true, false, false, true, false, true]);
    }
}
