//! Tells whether the process that holds a key is still alive.
//!
//! A process that holds keys keeps an empty file locked beside the database, and writes that file's
//! number in the `unsettled` column of their rows. The operating system lifts the lock when the process
//! dies, and never while it is only paused. Any other writer puts 0 or 1 in the column.
//!
//! SQLite does the locking, so it works wherever the database's own locks do. If anything here fails,
//! the holder counts as alive, and its lease decides.

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

const INFIX: &str = "-holder-";
const ANY_HELD: &str = "SELECT 1 FROM idem_records INDEXED BY idem_records_unsettled WHERE unsettled AND unsettled = ?1";

pub(super) struct Holders {
    database: PathBuf,
    /// This store's number and its lock, from its first reservation on.
    own: OnceCell<Option<(i64, Connection)>>,
}

impl Holders {
    pub(super) fn new(database: &Path) -> Self {
        Self { database: database.into(), own: OnceCell::new() }
    }

    /// The number to write in a row that this process holds.
    pub(super) fn own(&self, records: &Connection) -> i64 {
        let enrol = || {
            self.sweep(records);
            let number = (getrandom::u64().ok()? >> 1).cast_signed().max(2);
            let lock = Connection::open(self.file(number)).ok()?;
            lock.execute_batch("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE").ok()?;
            Some((number, lock))
        };
        self.own.get_or_init(enrol).as_ref().map_or(1, |(number, _)| *number)
    }

    /// Whether the process `holder` has died. `holder` is the value of a row's `unsettled` column.
    pub(super) fn is_dead(&self, holder: i64) -> bool {
        let is_unlocked = || {
            let file =
                Connection::open_with_flags(self.file(holder), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            file.busy_timeout(Duration::ZERO)?;
            file.query_row("PRAGMA schema_version", [], |_| Ok(()))
        };
        // The answer is not remembered, because a new holder's file is unlocked for a moment.
        holder > 1 && self.number() != Some(holder) && is_unlocked().is_ok()
    }

    fn number(&self) -> Option<i64> {
        self.own.get()?.as_ref().map(|(number, _)| *number)
    }

    fn file(&self, number: i64) -> PathBuf {
        let mut file = self.database.clone().into_os_string();
        file.push(format!("{INFIX}{number}"));
        file.into()
    }

    /// Removes the files of dead processes whose rows have all been rewritten.
    fn sweep(&self, records: &Connection) {
        let entries = self.database.parent().and_then(|directory| fs::read_dir(directory).ok());
        for file in entries.into_iter().flatten().flatten().map(|entry| entry.path()) {
            let number =
                file.to_string_lossy().rsplit_once(INFIX).and_then(|(_, it)| it.parse().ok());
            if let Some(number) = number.filter(|number| self.file(*number) == file)
                && self.is_dead(number)
                && records.prepare(ANY_HELD).and_then(|mut any| any.exists([number])) == Ok(false)
            {
                drop(fs::remove_file(file));
            }
        }
    }
}

impl Drop for Holders {
    fn drop(&mut self) {
        let Some((number, lock)) = self.own.take().flatten() else { return };
        drop(lock);
        drop(fs::remove_file(self.file(number)));
    }
}
