//! Notices when SQLite's files are deleted, replaced or written over while they are open.
//!
//! The connection goes on working with the files that it opened, and sees its own writes there. So
//! the rows by which idem recognises a store cannot show any of this.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rusqlite::Connection;

use super::{PATIENCE, failure};
use crate::store::StoreError;

/// The first version whose `wal_checkpoint` can report without checkpointing.
const HAS_NOOP: i32 = 3_051_000;
/// The coarsest timestamps of any file system. Two changes this close together can share one.
const TICK: Duration = Duration::from_secs(2);

pub(super) struct Files {
    pub(super) path: PathBuf,
    /// The database, its log and the log's index, each with its identity when it was opened.
    opened: [(PathBuf, Option<Identity>); 3],
    /// Their directory when they were last found in place, unless it had only just changed.
    directory: Option<(Identity, SystemTime)>,
    /// The log's state and the database's modification time, after this connection's last write.
    last: Option<(Log, SystemTime)>,
    /// When the database was first seen to have changed without a checkpoint.
    suspected: Option<Instant>,
}

/// A file's device and inode.
type Identity = (u64, u64);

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
        let mut files = Self { path, opened, directory: None, last: None, suspected: None };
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

    /// Looks at the files only if their directory has changed. Once the log's times have been read,
    /// Linux stamps its next write afresh, and that makes the sync a third slower.
    fn check_identities(&mut self) -> Result<(), StoreError> {
        let is_old = |(_, changed): &(_, SystemTime)| changed.elapsed().is_ok_and(|age| age > TICK);
        let directory = self.path.parent().and_then(status).filter(is_old);
        if directory.is_some() && directory == self.directory {
            return Ok(());
        }
        match self.opened.iter().find(|(file, opened)| identity(file) != *opened) {
            None => {
                self.directory = directory;
                Ok(())
            }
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

fn identity(file: &Path) -> Option<Identity> {
    status(file).map(|(identity, _)| identity)
}

/// A file's identity, and when it last changed. Unlike the time of modification, that cannot be set
/// back, as restoring a backup would do.
#[cfg(unix)]
fn status(file: &Path) -> Option<(Identity, SystemTime)> {
    use std::os::unix::fs::MetadataExt;
    let status = fs::metadata(file).ok()?;
    let changed =
        Duration::new(status.ctime().try_into().ok()?, status.ctime_nsec().try_into().ok()?);
    Some(((status.dev(), status.ino()), SystemTime::UNIX_EPOCH + changed))
}

/// Windows lets nobody delete or replace a file that SQLite has open.
#[cfg(not(unix))]
fn status(_: &Path) -> Option<(Identity, SystemTime)> {
    None
}
