//! `tx` for rusqlite.

use std::ops::ControlFlow::Break;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;
use std::{fs, thread};

use rusqlite::{Connection, Savepoint, Transaction, ffi};

use super::{Enlisted, Session, elsewhere, ended_early, no_transaction};
use crate::error::Error;
use crate::store::{Op, Reply, Site, StoreError, Verdict, sqlite};
use crate::sync::block_on;

/// A rusqlite transaction.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a transaction that idem can write in",
    label = "`tx` names this argument",
    note = "in a sync function it must be a reference to a rusqlite `Transaction`, `Savepoint` or \
            `Connection`; a sqlx transaction needs an `async fn`"
)]
pub trait SqliteTransaction {
    /// The connection that it is on.
    fn connection(&self) -> &Connection;
}

macro_rules! transactions {
    ($($ty:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl SqliteTransaction for $ty {
            fn connection(&self) -> &Connection {
                self
            }
        }
    )*};
}

transactions!(
    &Connection,
    &Transaction<'_>,
    &mut Transaction<'_>,
    &Savepoint<'_>,
    &mut Savepoint<'_>
);

impl<T, E> Enlisted<T, E> {
    /// The whole call. `body` is lent the transaction.
    pub fn in_sqlite<X: SqliteTransaction>(
        &mut self,
        transaction: X,
        body: impl FnOnce(&mut X) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut guard = self.begin_sqlite(transaction).map_err(self.lift)?;
        let reserved = block_on(self.reserve(&mut guard.transaction.connection()));
        if let Break(value) = reserved.map_err(self.lift)? {
            return Ok(value);
        }
        let value = block_on(self.body(pin!(async { body(&mut guard.transaction) })))?;
        self.commit_sqlite(guard).map_err(self.lift)?;
        Ok(value)
    }

    fn begin_sqlite<X: SqliteTransaction>(&self, transaction: X) -> Result<Guard<X>, Error> {
        let connection = transaction.connection();
        let theirs = Path::new(connection.path().unwrap_or_default());
        let same_file = matches!(&self.scope.idem.0.site, Site::Sqlite(ours)
            if ours == theirs || fs::canonicalize(theirs).is_ok_and(|theirs| *ours == theirs));
        if !same_file {
            return Err(self.failure(elsewhere()));
        }
        if connection.is_autocommit() {
            return Err(self.failure(no_transaction()));
        }
        run(connection, "SAVEPOINT idem").map_err(|error| self.failure(error))?;
        Ok(Guard { transaction, released: false })
    }

    fn commit_sqlite<X: SqliteTransaction>(&mut self, mut guard: Guard<X>) -> Result<(), Error> {
        let mut connection = guard.transaction.connection();
        // SQLite can roll a transaction back by itself, and a write would then commit alone.
        if connection.is_autocommit() {
            return Err(self.failure(ended_early()));
        }
        block_on(self.complete(&mut connection))?;
        run(connection, "RELEASE idem").map_err(|error| self.failure(error))?;
        guard.released = true;
        self.report_success();
        Ok(())
    }
}

/// Rolls back to the savepoint, unless it was released.
struct Guard<X: SqliteTransaction> {
    transaction: X,
    released: bool,
}

impl<X: SqliteTransaction> Drop for Guard<X> {
    fn drop(&mut self) {
        let connection = self.transaction.connection();
        if !self.released {
            // This fails where the transaction has gone, and the savepoint with it.
            drop(
                run(connection, "ROLLBACK TO idem").and_then(|()| run(connection, "RELEASE idem")),
            );
        }
    }
}

fn run(connection: &Connection, sql: &str) -> Result<(), StoreError> {
    let statement = connection.prepare_cached(sql);
    statement.and_then(|mut statement| statement.execute([])).map(drop).map_err(sqlite::failure)
}

impl Session for &Connection {
    async fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        const ADVICE: &str = "SQLite: another connection is writing, or has written since this \
            transaction first read. Start the transaction again, with `BEGIN IMMEDIATE`";
        sqlite::apply(self, op).map_err(|error| {
            let code = error.sqlite_error().map(|error| error.extended_code);
            match sqlite::failure(error) {
                _ if code == Some(ffi::SQLITE_BUSY_SNAPSHOT) => StoreError::refused(ADVICE),
                error if error.verdict() == Verdict::Busy => StoreError::busy(ADVICE),
                error => error,
            }
        })
    }

    async fn pause(&mut self, pause: Duration) {
        thread::sleep(pause);
    }
}
