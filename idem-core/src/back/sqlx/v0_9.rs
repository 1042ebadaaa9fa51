//! `tx` for sqlx 0.9, on whichever databases the application has turned on.

use std::mem::DropGuard;

use sqlx::any::AnyQueryResult;
use sqlx::database::HasStatementCache;
use sqlx::pool::PoolConnection;
use sqlx::{
    AssertSqlSafe, ColumnIndex, Connection, Database, Decode, Encode, Error, Execute, Executor,
    IntoArguments, Row, Type,
};
use sqlx_core::transaction::TransactionManager;

use super::{Levels, end, newest, roll_back};
use crate::tx::{Cell, Dialect, Param, Role, Rows, SqlError, Statement, Transaction};

/// Marks the implementations for a transaction and a pool's connection.
#[derive(Debug)]
pub struct Sqlx;

/// Marks the implementation for a bare connection.
#[derive(Debug)]
pub struct Bare;

macro_rules! transaction {
    ([$($generics:tt)*] $via:ty, $ty:ty) => {
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Transaction<$via> for &mut $ty {
            fn dialect(&self) -> Dialect {
                Dialect(DB::NAME)
            }

            fn is_open(&mut self) -> bool {
                self.is_in_transaction()
            }

            async fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError> {
                DB::send(self, statement).await.map_err(|error| describe(&error, Dialect(DB::NAME)))
            }

            fn abandon(&mut self, _: &Statement<'_>) {
                DB::TransactionManager::start_rollback(self);
            }
        }
    };
}
transaction!([DB: Supported] Sqlx, sqlx::Transaction<'_, DB>);
transaction!([DB: Supported] Sqlx, PoolConnection<DB>);
transaction!([DB: Supported<Connection = C>, C: Connection<Database = DB>] Bare, C);

/// A database that can bind and read what idem's statements need.
pub trait Supported: Database {
    fn send(
        connection: &mut Self::Connection,
        statement: &Statement<'_>,
    ) -> impl Future<Output = Result<Rows, Error>> + Send;
}

impl<DB> Supported for DB
where
    DB: Database<Arguments: IntoArguments<DB>, QueryResult: Into<AnyQueryResult>>
        + HasStatementCache,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    Option<i64>: for<'a> Encode<'a, DB>,
    i64: Type<DB> + for<'a> Decode<'a, DB>,
    Vec<u8>: Type<DB> + for<'a> Decode<'a, DB>,
    for<'a> &'a [u8]: Type<DB> + Encode<'a, DB>,
    usize: ColumnIndex<DB::Row>,
{
    async fn send(
        connection: &mut DB::Connection,
        statement: &Statement<'_>,
    ) -> Result<Rows, Error> {
        let mut levels = Counted::<DB>(connection);
        match statement.role {
            Role::Query => {}
            Role::Open => {
                // Flush first: if `begin` met a dropped statement's error, it would undo too much.
                levels.0.flush().await?;
                return DB::TransactionManager::begin(levels.0, None)
                    .await
                    .map(|()| Rows::default());
            }
            role if Dialect(DB::NAME) == Dialect::SQLITE => {
                return end_on_sqlite(&mut levels, role == Role::Keep)
                    .await
                    .map(|()| Rows::default());
            }
            role => return end(&mut levels, role == Role::Keep).await.map(|()| Rows::default()),
        }
        let (rows, changed) = if Dialect(DB::NAME) == Dialect::MYSQL {
            // sqlx loses its place in MySQL's replies if it is dropped while it prepares a statement.
            run(levels.0, statement, AssertSqlSafe(with_literals(statement))).await?
        } else {
            // The caller may be behind a pooler that cannot keep a statement by name. So this one
            // is named only if the connection has named statements already.
            let is_named = levels.0.cached_statements_size() > 0;
            let query = sqlx::query(AssertSqlSafe(statement.sql)).persistent(is_named);
            let query = statement.params.iter().fold(query, |query, param| match param {
                Param::Integer(number) => query.bind(*number),
                Param::Bytes(bytes) => query.bind(&**bytes),
            });
            run(levels.0, statement, query).await?
        };
        let cells = Cell::read(
            &rows,
            statement.columns,
            |row, index| row.try_get_unchecked(index),
            |row, index| row.try_get_unchecked(index),
        )?;
        Ok(Rows::new(cells, changed))
    }
}

/// Ends the newest savepoint on SQLite. That needs its own steps, because the connection is a
/// worker thread which can stop between two statements of a script.
async fn end_on_sqlite<DB: Database>(levels: &mut Counted<'_, DB>, keep: bool) -> Result<(), Error>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    // If the worker's commit is dropped, it ignores the next rollback.
    let mut guard = roll_back(levels);
    if keep {
        DB::TransactionManager::commit(guard.0).await?;
        DropGuard::dismiss(guard);
        return Ok(());
    }
    // The depth is right only once the worker has done what the body left queued.
    guard.0.ping().await?;
    // If SQLite has ended the transaction, sqlx's own rollback would let the caller's commit succeed.
    let savepoint = newest(*guard);
    let undone = guard.script(format!("ROLLBACK TO {savepoint}")).await;
    DropGuard::dismiss(guard);
    undone?;
    end(levels, false).await
}

/// Returns the rows, or how many were changed.
async fn run<'q, DB: Database<QueryResult: Into<AnyQueryResult>>>(
    connection: &mut DB::Connection,
    statement: &Statement<'_>,
    query: impl Execute<'q, DB> + 'q,
) -> Result<(Vec<DB::Row>, u64), Error>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    if statement.columns.is_empty() {
        return Ok((Vec::new(), connection.execute(query).await?.into().rows_affected()));
    }
    Ok((connection.fetch_all(query).await?, 0))
}

/// MySQL's text of a statement. Its values are digits and hex digits, so they need no quoting.
fn with_literals(statement: &Statement<'_>) -> String {
    let literals = statement.params.iter().map(|param| match param {
        Param::Integer(number) => number.map_or("NULL".into(), |number| number.to_string()),
        Param::Bytes(bytes) => format!("X'{}'", const_hex::encode(bytes)),
    });
    let parts = statement.sql.split('?').zip(literals.chain([String::new()]));
    parts.fold(String::new(), |text, (sql, literal)| text + sql + &literal)
}

struct Counted<'c, DB: Database>(&'c mut DB::Connection);

impl<DB: Database> Levels for Counted<'_, DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    type Error = Error;

    fn depth(&self) -> usize {
        DB::TransactionManager::get_transaction_depth(self.0)
    }

    fn start_rollback(&mut self) {
        DB::TransactionManager::start_rollback(self.0);
    }

    async fn script(&mut self, sql: String) -> Result<(), Error> {
        self.0.execute(AssertSqlSafe(sql)).await.map(drop)
    }
}

pub(in crate::back) fn describe(error: &Error, dialect: Dialect) -> SqlError {
    let Some(error) = error.as_database_error() else {
        return SqlError::new(None, error.to_string());
    };
    let code = match dialect {
        // On MySQL, `code` is only the SQLSTATE. The error's number is at the start of its text.
        Dialect::MYSQL => error.to_string().split([' ', ':']).next().map(Into::into),
        _ => error.code().map(Into::into),
    };
    SqlError::new(code, error.message())
}
