//! The seam for `tx`: how idem writes its record in a transaction that the caller owns.
//!
//! A [`Table`] writes the SQL of one database, and a [`Transaction`] sends it through one client
//! library. An adapter for another library is therefore short. `docs/extending.md` has one.

use std::fmt;

use crate::store::{Op, Reply, StoreError};

/// An open transaction of an async client library. It is implemented for the type of the argument
/// that `tx` names, such as `&mut sqlx::PgTransaction<'_>`.
///
/// `Via` is any type of the adapter's own, which lets a crate implement this for another crate's
/// transaction. The compiler infers it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a transaction that an `async fn` can write idem's record in",
    label = "`tx` names this argument",
    note = "sqlx's `&mut PgTransaction` and `&mut PgConnection` need idem-core's `sqlx-0_9` feature",
    note = "rusqlite needs a sync function. For another library, implement `idem_core::tx::Transaction`"
)]
#[expect(async_fn_in_trait, reason = "a call is `Send` exactly when the adapter's future is")]
pub trait Transaction<Via> {
    /// The database that the transaction is on.
    fn dialect(&self) -> Dialect;

    /// False if the connection is known to be outside any transaction.
    fn is_open(&self) -> bool;

    /// Sends one statement. Once this has been polled, a [`Role::Undo`] must take effect even if
    /// the future is dropped.
    ///
    /// # Errors
    ///
    /// The database's error, or the client's.
    async fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError>;

    /// Is called from `Drop`, when a call ends while its savepoint is open. It must queue `undo`
    /// ahead of whatever the caller sends next, or else make the commit fail.
    fn abandon(&mut self, undo: &Statement<'_>);
}

/// [`Transaction`], for a blocking client library and a sync function.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a transaction that a sync function can write idem's record in",
    label = "`tx` names this argument",
    note = "a reference to rusqlite's `Transaction`, `Savepoint` or `Connection` needs idem-core's \
            `sqlite` feature",
    note = "sqlx needs an `async fn`. For another library, implement \
            `idem_core::tx::BlockingTransaction`"
)]
pub trait BlockingTransaction<Via> {
    /// The database that the transaction is on.
    fn dialect(&self) -> Dialect;

    /// False if the connection is known to be outside any transaction.
    fn is_open(&self) -> bool;

    /// Sends one statement. It is also called from `Drop`, to undo a call that panicked.
    ///
    /// # Errors
    ///
    /// The database's error, or the client's.
    fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError>;
}

/// A store's table, as a caller's own connection reaches it.
pub trait Table: Send + Sync + 'static {
    /// The database that it is in.
    fn dialect(&self) -> Dialect;

    /// The statement that applies `op`.
    fn statement<'a>(&'a self, op: &'a Op) -> Statement<'a>;

    /// Reads the answer to that statement. `None` after a write means that it was not made, and idem
    /// then reads the key. `None` after a read means that the connection is to another database.
    fn reply(&self, statement: &Statement<'_>, rows: Rows) -> Option<Reply>;

    /// What an error means for the call. `None` means that the database has no such table.
    fn failure(&self, error: SqlError) -> Option<StoreError>;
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

/// SQL to send. Every value is in a parameter, and none is in the text.
#[derive(Clone)]
#[non_exhaustive]
pub struct Statement<'a> {
    /// What it is for.
    pub role: Role,
    /// One statement for a [`Role::Query`]. The others may have two, and have no parameters.
    pub sql: &'a str,
    /// The values to bind, in order.
    pub params: Vec<Param<'a>>,
    /// The types of the first columns that it returns. Any after those are not read.
    pub columns: &'static [Column],
}

impl<'a> Statement<'a> {
    /// A [`Role::Query`].
    #[must_use]
    pub fn query(sql: &'a str, params: Vec<Param<'a>>, columns: &'static [Column]) -> Self {
        Self { role: Role::Query, sql, params, columns }
    }

    pub(crate) fn script(role: Role, sql: &'a str) -> Self {
        Self { role, sql, params: Vec::new(), columns: &[] }
    }
}

/// What a [`Statement`] is for. Only an adapter whose library counts savepoints needs to look.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Opens the savepoint that encloses the call.
    Open,
    /// Reads or writes a record.
    Query,
    /// Ends the savepoint, and keeps its work.
    Keep,
    /// Ends the savepoint, and undoes its work.
    Undo,
}

/// A value to bind.
#[derive(Clone, Copy)]
pub enum Param<'a> {
    /// A 64-bit integer, or a `NULL` of that type.
    Integer(Option<i64>),
    /// A binary string.
    Bytes(&'a [u8]),
}

/// The type of a column that a [`Statement`] returns. Either may be `NULL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Column {
    /// A 64-bit integer.
    Integer,
    /// A binary string.
    Bytes,
}

/// A value that was returned.
#[derive(Clone)]
pub enum Cell {
    /// From a [`Column::Integer`].
    Integer(Option<i64>),
    /// From a [`Column::Bytes`].
    Bytes(Option<Vec<u8>>),
}

/// What a [`Statement`] returned.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Rows {
    /// The cells of the first row, then those of the second, and so on.
    pub cells: Vec<Cell>,
    /// How many rows were written, by a statement that has no columns.
    pub changed: u64,
}

impl Rows {
    /// An answer with these parts.
    #[must_use]
    pub fn new(cells: Vec<Cell>, changed: u64) -> Self {
        Self { cells, changed }
    }
}

/// Why a [`Statement`] failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SqlError {
    /// PostgreSQL's SQLSTATE, or SQLite's extended result code in decimal. A client's own error has
    /// none.
    pub code: Option<String>,
    /// The primary message, without any detail that quotes a row.
    pub message: String,
}

impl SqlError {
    /// An error with these parts.
    pub fn new(code: Option<String>, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

impl fmt::Debug for Statement<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statement").field("sql", &self.sql).finish_non_exhaustive()
    }
}

/// Shows no stored value.
impl fmt::Debug for Param<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if let Self::Integer(_) = self { "Integer(..)" } else { "Bytes(..)" })
    }
}

/// Shows no stored value.
impl fmt::Debug for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if let Self::Integer(_) = self { "Integer(..)" } else { "Bytes(..)" })
    }
}
