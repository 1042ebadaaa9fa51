//! The SQLite store. Any number of processes on one host may share its file.

mod files;
mod holders;
mod open;
mod scan;
mod table;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use self::files::Files;
use self::holders::Holders;
pub(super) use self::open::open;
use self::table::Records;
use super::rusqlite::{describe, send};
use super::sql::{Bisection, SMALL_ROW};
use crate::KeyHash;
use crate::store::{
    Applied, Op, Page, REPLY_BYTES, Reply, Scan, Store, StoreError, Verdict, Version, now,
};
use crate::tx::{Cell, Table};

const ANY_EXPIRED: &str = "SELECT 1 FROM idem_records WHERE expires_at <= ?1";
const PURGE: &str = "DELETE FROM idem_records
    WHERE rowid IN (SELECT rowid FROM idem_records WHERE expires_at <= ?1 LIMIT ?2)";

/// How long opening and scrubbing wait for other connections.
const PATIENCE: Duration = Duration::from_millis(4500);

pub(super) struct Sqlite {
    connection: Connection,
    files: Files,
    holders: Holders,
}

impl Sqlite {
    /// Returns the reply, and the holder of the row that it found.
    fn apply_one(&self, op: &Op) -> rusqlite::Result<(Reply, Option<i64>)> {
        let is_held = op.write.as_ref().is_some_and(|write| write.is_held);
        let holder = if is_held { self.holders.own(&self.connection) } else { 1 };
        let table = Records { file: None, holder };
        let statement = table.statement(std::slice::from_ref(op));
        let mut rows = send(&self.connection, &statement)?;
        let holder = if let Some(Cell::Integer(holder)) = rows.cells.pop() { holder } else { None };
        match table::reply(&statement, rows) {
            Some(reply) => Ok((reply, holder)),
            None if op.write.is_some() => self.apply_one(&Op::read(op.key)),
            None => Err(rusqlite::Error::InvalidQuery),
        }
    }

    /// Whether `holder` died while it held the row that has `key` and `version`. It may have stored its
    /// result after that row was read, and only then exited, so the row is read again. No transaction
    /// may be open, because it would show the same snapshot.
    fn is_abandoned(&self, key: KeyHash, version: Version, holder: i64) -> bool {
        let is_unchanged = |(reply, _): (Reply, _)| matches!(reply.applied, Applied::Found(Some(row)) if row.version == version);
        self.holders.is_dead(holder) && self.apply_one(&Op::read(key)).is_ok_and(is_unchanged)
    }

    /// Answers the operations that need no write, which spares a replay the write lock and the sync.
    fn read_only(&self, ops: &[Op]) -> rusqlite::Result<Vec<Option<Reply>>> {
        let mut bytes = 0;
        let answer = |op: &Op| {
            // A write over a known version is nearly always made, so reading first is a waste.
            if op.write.as_ref().is_some_and(|write| write.expected.is_some()) {
                return Ok(None);
            }
            let (reply, holder) = self.apply_one(&Op::read(op.key))?;
            let Applied::Found(Some(row)) = &reply.applied else {
                return Ok(op.write.is_none().then_some((reply, None)));
            };
            if bytes >= REPLY_BYTES && row.data.len() > SMALL_ROW {
                return Ok(Some((Reply::new(reply.now, Applied::Deferred(row.data.len())), None)));
            }
            bytes += row.data.len();
            Ok(Some((reply, holder)))
        };
        let read: Vec<_> =
            self.transaction("BEGIN", ops.len(), || ops.iter().map(answer).collect())?;
        let judge = |(op, read): (&Op, Option<(Reply, _)>)| {
            let (mut reply, holder) = read?;
            if let (Applied::Found(Some(row)), Some(holder)) = (&mut reply.applied, holder) {
                row.is_abandoned = self.is_abandoned(op.key, row.version, holder);
            }
            Some(reply)
        };
        Ok(ops.iter().zip(read).map(judge).collect())
    }

    fn write(&mut self, ops: &[&Op]) -> Result<Vec<Reply>, StoreError> {
        self.guarded(|store| {
            let apply = || ops.iter().map(|op| Ok(store.apply_one(op)?.0)).collect();
            store.transaction("BEGIN IMMEDIATE", ops.len(), apply).map_err(failure)
        })
    }

    /// Runs `work`, which has `size` operations, in one transaction. A lone operation needs no
    /// `BEGIN`.
    fn transaction<T>(
        &self,
        begin: &str,
        size: usize,
        work: impl FnOnce() -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        if size == 1 {
            return work();
        }
        let run = |sql| self.connection.prepare_cached(sql)?.execute([]);
        let result = run(begin).and_then(|_| work()).and_then(|value| run("COMMIT").and(Ok(value)));
        if !self.connection.is_autocommit() {
            run("ROLLBACK")?;
        }
        result
    }

    /// Runs `write`, and fails if the files are no longer the ones that every other process opens.
    fn guarded<T>(
        &mut self,
        write: impl FnOnce(&Self) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.files.check_before_writing(&self.connection)?;
        let result = write(self);
        self.files.check_after_writing(&self.connection).and(result)
    }
}

impl Store for Sqlite {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        self.apply_batch(std::slice::from_ref(op)).remove(0)
    }

    fn apply_batch(&mut self, ops: &[Op]) -> Vec<Result<Reply, StoreError>> {
        // If reading fails, every operation goes to the write path, which isolates the faulty one.
        let answered = self.read_only(ops).unwrap_or_else(|_| vec![None; ops.len()]);
        let rest: Vec<_> = ops
            .iter()
            .zip(&answered)
            .filter_map(|(op, reply)| reply.is_none().then_some(op))
            .collect();
        let mut parts = Bisection::new(rest.len());
        while let Some(part) = parts.next_part() {
            match self.write(&rest[part.clone()]) {
                Ok(replies) => parts.answer(replies),
                Err(error) if error.verdict() == Verdict::Refused => parts.split(part, error),
                Err(error) => parts.abandon(&part, &error),
            }
        }
        let mut written = parts.replies.into_iter();
        answered.into_iter().filter_map(|reply| reply.map(Ok).or_else(|| written.next())).collect()
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        scan::page(self, scan)
    }

    fn purge(&mut self, limit: usize) -> Result<usize, StoreError> {
        let (now, limit) = (now().cast_signed(), i64::try_from(limit).unwrap_or(i64::MAX));
        // Even an empty DELETE takes the write lock, which can fail another's transaction.
        let any = self.connection.prepare_cached(ANY_EXPIRED).and_then(|mut any| any.exists([now]));
        if !any.map_err(failure)? {
            return Ok(0);
        }
        self.guarded(|store| store.connection.execute(PURGE, [now, limit]).map_err(failure))
    }

    /// Rewrites the table, copies the log over the old pages in the main file, and empties the log.
    fn scrub(&mut self) -> Result<(), StoreError> {
        let rewrite = |store: &Self| {
            let rewrite = || store.connection.execute_batch(include_str!("rewrite.sql"));
            store.transaction("BEGIN IMMEDIATE", usize::MAX, rewrite).map_err(failure)
        };
        patiently(|| self.guarded(rewrite))?;
        let checkpoint = |store: &Self| {
            let is_blocked =
                store.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
            let blocked = "the records are erased, but an open transaction keeps their old text in \
                           SQLite's files. Run this again once it has ended";
            if is_blocked.map_err(failure)? { Err(StoreError::busy(blocked)) } else { Ok(()) }
        };
        patiently(|| self.guarded(checkpoint))
    }

    fn table(&self) -> Option<Arc<dyn Table>> {
        Some(Arc::new(Records { file: Some(self.files.path.clone()), holder: 1 }))
    }
}

/// Tries `work` again while it is busy. Some locks do not consult SQLite's own busy handler.
fn patiently<T>(mut work: impl FnMut() -> Result<T, StoreError>) -> Result<T, StoreError> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match work() {
            Err(error) if error.verdict() == Verdict::Busy && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(5));
            }
            result => return result,
        }
    }
}

fn failure(error: rusqlite::Error) -> StoreError {
    table::failure(describe(error))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Write;

    #[test]
    fn a_row_that_its_holder_rewrote_before_dying_is_not_abandoned() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("effects.db").display().to_string();
        let (mut store, key) = (open(&path, None).unwrap(), KeyHash::from([1; 32]));
        let (reserved, done) = (Version::from([1; 16]), Version::from([2; 16]));
        // An unlocked file is what a dead holder leaves.
        std::fs::write(format!("{path}-holder-7"), "").unwrap();

        store.apply(&Op::write(key, Write::new(None, reserved, Vec::new()))).unwrap();
        assert!(store.is_abandoned(key, reserved, 7));
        store.apply(&Op::write(key, Write::new(Some(reserved), done, Vec::new()))).unwrap();
        assert!(!store.is_abandoned(key, reserved, 7));
    }
}
