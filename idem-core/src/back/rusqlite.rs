//! `tx` for rusqlite.

use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, Savepoint, Transaction, params_from_iter};

use crate::tx::{
    BlockingTransaction, Cell, Column, Dialect, Param, Role, Rows, SqlError, Statement,
};

/// Marks this adapter's implementations.
#[derive(Debug)]
pub struct Rusqlite;

macro_rules! transactions {
    ($($ty:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl BlockingTransaction<Rusqlite> for $ty {
            fn dialect(&self) -> Dialect {
                Dialect::SQLITE
            }

            fn is_open(&mut self) -> bool {
                !self.is_autocommit()
            }

            fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError> {
                send(self, statement).map_err(describe)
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

pub(super) fn send(connection: &Connection, statement: &Statement<'_>) -> rusqlite::Result<Rows> {
    if statement.role != Role::Query {
        return connection.execute_batch(statement.sql).map(|()| Rows::default());
    }
    let params = params_from_iter(statement.params.iter().map(|param| {
        ToSqlOutput::Borrowed(match param {
            Param::Integer(number) => number.map_or(ValueRef::Null, ValueRef::Integer),
            Param::Bytes(bytes) => ValueRef::Blob(bytes),
        })
    }));
    let mut prepared = connection.prepare_cached(statement.sql)?;
    if statement.columns.is_empty() {
        return Ok(Rows::new(Vec::new(), prepared.execute(params)? as u64));
    }
    let (mut rows, mut cells) = (prepared.query(params)?, Vec::new());
    while let Some(row) = rows.next()? {
        for (index, column) in statement.columns.iter().enumerate() {
            cells.push(match column {
                Column::Integer => Cell::Integer(row.get(index)?),
                Column::Bytes => Cell::Bytes(row.get(index)?),
            });
        }
    }
    Ok(Rows::new(cells, 0))
}

#[expect(clippy::needless_pass_by_value, reason = "it is passed to `map_err`")]
pub(super) fn describe(error: rusqlite::Error) -> SqlError {
    SqlError::new(
        error.sqlite_error().map(|error| error.extended_code.to_string()),
        error.to_string(),
    )
}
