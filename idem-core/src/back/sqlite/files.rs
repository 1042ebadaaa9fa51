//! Notices when SQLite's files are deleted, replaced or written over while they are open.
//!
//! The connection goes on working with the files that it opened, and sees its own writes there. So
//! the rows by which idem recognises a store cannot show any of this.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use rusqlite::Connection;

use super::{PATIENCE, failure};
use crate::store::StoreError;

/// The first version whose `wal_checkpoint` can report without checkpointing.
const HAS_NOOP: i32 = 3_051_000;

pub(super) struct Files {
    pub(super) path: PathBuf,
    /// The database, its log and the log's index, each with its identity when it was opened.
    opened: [(PathBuf, Option<(u64, u64)>); 3],
    /// The log's state and the database's modification time, after this connection's last write.
    last: Option<(Log, SystemTime)>,
    /// When the database was first seen to have changed without a checkpoint.
    suspected: Option<Instant>,
}

/// The data version and the log's two frame counts. They change whenever another connection commits
/// or checkpoints.
type Log = (i64, i64, i64);

impl Files {
    pub(super) fn new(path: PathBuf, connection: &Connection) -> Result<Self, StoreError> {
        let opened = ["", "-wal", "-shm"].map(|suffix| {
            let mut file = path.clone().into_os_string();
            file.push(suffix);
            let identity = identity(file.as_ref());
            (file.into(), identity)
        });
        let mut files = Self { path, opened, last: None, suspected: None };
        files.check_after_writing(connection).and(Ok(files))
    }

    /// Fails if something was copied over the database. SQLite writes to that file only in a
    /// checkpoint, so any other change to it is a copy.
    pub(super) fn check_before_writing(
        &mut self,
        connection: &Connection,
    ) -> Result<(), StoreError> {
        let Some((log, modified)) = self.last else { return Ok(()) };
        if self.modified() == Some(modified) {
            return Ok(());
        }
        self.check_identities()?;
        if read_log(connection)? != log {
            self.suspected = None;
            return Ok(());
        }
        // Another connection's checkpoint shows in the log only once it has finished.
        let cause =
            format!("`{}` was written to by something other than SQLite", self.path.display());
        let is_certain = self.suspected.get_or_insert_with(Instant::now).elapsed() > PATIENCE / 2;
        Err(if is_certain { StoreError::lost(cause) } else { StoreError::busy(cause) })
    }

    pub(super) fn check_after_writing(
        &mut self,
        connection: &Connection,
    ) -> Result<(), StoreError> {
        self.check_identities()?;
        // The log is read first, so that a checkpoint in between does not look like an outside
        // write.
        let log = (rusqlite::version_number() >= HAS_NOOP).then(|| read_log(connection).ok());
        self.last = log.flatten().zip(self.modified());
        Ok(())
    }

    fn check_identities(&self) -> Result<(), StoreError> {
        match self.opened.iter().find(|(file, opened)| identity(file) != *opened) {
            None => Ok(()),
            Some((file, _)) if *file == self.path => {
                Err(StoreError::lost(format!("`{}` was deleted or replaced", file.display())))
            }
            Some((file, _)) => Err(StoreError::lost(format!(
                "`{}` was deleted or replaced. A process that opens the database other than through \
                 SQLite, as to copy it, loses its locks, and any other connection may then delete \
                 the log. Back up with `VACUUM INTO` instead",
                file.display()
            ))),
        }
    }

    fn modified(&self) -> Option<SystemTime> {
        fs::metadata(&self.path).and_then(|metadata| metadata.modified()).ok()
    }
}

fn read_log(connection: &Connection) -> Result<Log, StoreError> {
    let read = || {
        let commits =
            connection.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?;
        let mut checkpoint = connection.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?;
        checkpoint.query_row([], |row| Ok((commits, row.get(1)?, row.get(2)?)))
    };
    read().map_err(failure)
}

fn identity(file: &Path) -> Option<(u64, u64)> {
    fs::metadata(file).ok().as_ref().map(device_and_inode)
}

#[cfg(unix)]
fn device_and_inode(metadata: &Metadata) -> (u64, u64) {
    use std::os::unix::fs::MetadataExt;
    (metadata.dev(), metadata.ino())
}

/// Windows lets nobody delete or replace a file that SQLite has open.
#[cfg(not(unix))]
fn device_and_inode(_: &Metadata) -> (u64, u64) {
    (0, 0)
}
