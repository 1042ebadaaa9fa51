//! `tx` for sea-orm 2.
//!
//! sea-orm's nested transaction, if it is dropped while it begins, silently rolls back the one around
//! it. So this adapter sends idem's own savepoint, and a call that is dropped undoes it from `Drop`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sea_orm::{
    ConnectionTrait, DatabaseTransaction, DbBackend, DbErr, QueryResult, RuntimeErr, Value,
};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::block_in_place;

use super::sqlx::v0_9::describe;
use crate::tx::{Cell, Dialect, Param, Role, Rows, SqlError, Statement, Transaction};

/// Marks this adapter's implementation.
#[derive(Debug)]
pub struct SeaOrm;

#[diagnostic::do_not_recommend]
impl Transaction<SeaOrm> for &DatabaseTransaction {
    fn dialect(&self) -> Dialect {
        match self.get_database_backend() {
            DbBackend::Postgres => Dialect::POSTGRES,
            DbBackend::MySql => Dialect::MYSQL,
            DbBackend::Sqlite => Dialect::SQLITE,
            other => Dialect(other.as_str()),
        }
    }

    fn is_open(&mut self) -> bool {
        true
    }

    fn shared(&self) -> Option<usize> {
        Some(ptr::from_ref(*self).addr())
    }

    async fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError> {
        Unstoppable(Some(Box::pin(send(self, statement)))).finish().await.map_err(|error| {
            match error {
                DbErr::Exec(RuntimeErr::SqlxError(error))
                | DbErr::Query(RuntimeErr::SqlxError(error)) => describe(&error, self.dialect()),
                error => SqlError::new(None, error.to_string()),
            }
        })
    }

    fn abandon(&mut self, undo: &Statement<'_>) {
        drop(Unstoppable(Some(Box::pin(send(self, undo)))));
    }
}

/// A statement that is finished even if it is dropped.
struct Unstoppable<'a, T>(Option<BoxFuture<'a, T>>);

impl<T> Unstoppable<'_, T> {
    async fn finish(mut self) -> T {
        let output = self.0.as_mut().expect("it is taken only below").await;
        self.0 = None;
        output
    }
}

impl<T> Drop for Unstoppable<'_, T> {
    /// One poll sends a statement, unless the connection is still waiting for the reply to another. Only
    /// a runtime with other threads can then finish both.
    fn drop(&mut self) {
        let Some(mut statement) = self.0.take() else { return };
        let runtime = Handle::try_current()
            .ok()
            .filter(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
        // Inside a `LocalSet`, tokio refuses to block by panicking.
        let finish = |runtime: Handle| {
            catch_unwind(AssertUnwindSafe(|| block_in_place(|| runtime.block_on(&mut statement))))
                .ok()
        };
        if runtime.and_then(finish).is_none() {
            statement.now_or_never();
        }
    }
}

async fn send(transaction: &DatabaseTransaction, statement: &Statement<'_>) -> Result<Rows, DbErr> {
    if statement.role != Role::Query {
        let mut sent = transaction.execute_unprepared(statement.sql).await;
        // The error may be that of a statement which was dropped, and then the undo was never sent.
        if sent.is_err() && statement.role == Role::Undo {
            sent = transaction.execute_unprepared(statement.sql).await;
        }
        return sent.map(|_| Rows::default());
    }
    let values = statement.params.iter().map(|param| match param {
        Param::Integer(number) => Value::from(*number),
        Param::Bytes(bytes) => Value::from(bytes.to_vec()),
    });
    let backend = transaction.get_database_backend();
    let query = sea_orm::Statement::from_sql_and_values(backend, statement.sql, values);
    if statement.columns.is_empty() {
        return Ok(Rows::new(Vec::new(), transaction.execute_raw(query).await?.rows_affected()));
    }
    let rows = transaction.query_all_raw(query).await?;
    let cells =
        Cell::read(&rows, statement.columns, QueryResult::try_get_by, QueryResult::try_get_by)?;
    Ok(Rows::new(cells, 0))
}
