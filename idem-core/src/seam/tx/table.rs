//! What a SQL store implements.

use super::{Rows, SqlError, Statement};
use crate::store::{Op, Reply, StoreError};

/// A store's table, as a caller's own connection reaches it.
pub trait Table: Send + Sync + 'static {
    /// The kind of database that holds the table.
    fn dialect(&self) -> Dialect;

    /// The most operations that one statement can apply.
    fn capacity(&self) -> usize {
        1
    }

    /// The statement that applies `ops`. There is at least one, and their keys are distinct.
    fn statement<'a>(&'a self, ops: &'a [Op]) -> Statement<'a>;

    /// Reads the answer to that statement, in the order of its operations. `None` for a write means
    /// that it was not made, and idem then reads its key. `None` for a read means that the
    /// connection is to another database.
    fn replies(&self, statement: &Statement<'_>, rows: Rows) -> Vec<Option<Reply>>;

    /// A statement that makes all the writes in `ops`, over rows that the transaction has written
    /// itself, or else fails and aborts the transaction. idem need not see its answer before it ends the
    /// savepoint.
    fn completion<'a>(&'a self, _ops: &'a [Op]) -> Option<Statement<'a>> {
        None
    }

    /// The SQL that opens the savepoint called `name`. It should fail outside a transaction.
    fn savepoint(&self, name: &str) -> String {
        format!("SAVEPOINT {name}")
    }

    /// Whether an open transaction can block every other writer. idem then writes its catalogue in
    /// the caller's transaction, because the store's own connection would wait for it.
    fn has_one_writer(&self) -> bool {
        false
    }

    /// A setting of the caller's connection that must be on while idem writes.
    fn setting(&self) -> Option<Setting> {
        None
    }

    /// Converts an error of the database. `None` means that the database has no such table, or lacks a
    /// row that a [`completion`](Self::completion) replaces.
    fn failure(&self, error: SqlError) -> Option<StoreError>;
}

/// The queries for one setting of a connection. Each returns the setting's value, where 0 is off.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// The query that reads the setting.
    pub read: &'static str,
    /// The query that turns the setting on.
    pub on: &'static str,
    /// The query that turns the setting off.
    pub off: &'static str,
}

/// The name of a kind of database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dialect(pub &'static str);

impl Dialect {
    /// SQLite, whose parameters are `?1`, `?2` and so on.
    pub const SQLITE: Self = Self("SQLite");
    /// PostgreSQL, whose parameters are `$1`, `$2` and so on.
    pub const POSTGRES: Self = Self("PostgreSQL");
    /// MySQL and MariaDB, whose parameters are all `?`.
    pub const MYSQL: Self = Self("MySQL");
}
