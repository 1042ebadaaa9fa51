//! What passes between a table and an adapter.

use std::borrow::Cow;
use std::fmt;

/// SQL to send. Every value is in a parameter, and none is in the text.
#[derive(Clone)]
#[non_exhaustive]
pub struct Statement<'a> {
    /// What the statement is for.
    pub role: Role,
    /// The SQL text. For a [`Role::Query`] it is one statement. For the other roles it may be
    /// several, and has no parameters.
    pub sql: &'a str,
    /// The values to bind, in order.
    pub params: Vec<Param<'a>>,
    /// The types of the first columns that the statement returns. Later columns are not read.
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

/// What a [`Statement`] is for. Only an adapter whose library counts savepoints needs to check the
/// role.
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
#[derive(Clone)]
pub enum Param<'a> {
    /// A 64-bit integer, or a `NULL` of that type.
    Integer(Option<i64>),
    /// A binary string.
    Bytes(Cow<'a, [u8]>),
}

impl<'a> Param<'a> {
    /// A [`Bytes`](Self::Bytes) that borrows its value.
    #[must_use]
    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self::Bytes(Cow::Borrowed(bytes))
    }
}

/// The type of a column that a [`Statement`] returns. A column of either type may be `NULL`.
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

impl Cell {
    /// Reads the `columns` of each row, by calling `integer` or `bytes` with the row and the
    /// column's index.
    ///
    /// # Errors
    ///
    /// The first error of either function.
    pub fn read<R, E>(
        rows: &[R],
        columns: &[Column],
        integer: impl Fn(&R, usize) -> Result<Option<i64>, E>,
        bytes: impl Fn(&R, usize) -> Result<Option<Vec<u8>>, E>,
    ) -> Result<Vec<Self>, E> {
        let mut cells = Vec::with_capacity(rows.len() * columns.len());
        for row in rows {
            for (index, column) in columns.iter().enumerate() {
                cells.push(match column {
                    Column::Integer => Self::Integer(integer(row, index)?),
                    Column::Bytes => Self::Bytes(bytes(row, index)?),
                });
            }
        }
        Ok(cells)
    }
}

/// What a [`Statement`] returned.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Rows {
    /// The cells of the first row, then those of the second, and so on.
    pub cells: Vec<Cell>,
    /// How many rows the statement wrote. It is read only for a statement that returns no columns.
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
    /// PostgreSQL's SQLSTATE, or in decimal, MySQL's error number or SQLite's extended result code.
    /// A client's own error has none.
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
