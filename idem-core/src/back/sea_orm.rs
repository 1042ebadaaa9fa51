//! `tx` for sea-orm 2.
//!
//! sea-orm's nested transaction, if it is dropped while it begins, silently rolls back the one around
//! it. So this adapter sends idem's own savepoint, and a call that is dropped undoes it from `Drop`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use sea_orm::{
    ConnectionTrait, DatabaseTransaction, DbBackend, DbErr, ExecResult, QueryResult, RuntimeErr,
    Value,
};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{block_in_place, unconstrained};
use tokio::time::timeout;

use super::sqlx::v0_9::describe;
use crate::tx::{Cell, Dialect, Param, Role, Rows, SqlError, Statement, Transaction};

/// How long a call that is dropped inside a `LocalSet` may block the set's thread.
const LOCAL_PATIENCE: Duration = Duration::from_secs(2);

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
        let Some(statement) = self.0.take() else { return };
        if !has_other_threads() {
            statement.now_or_never();
            return;
        }
        // The task may have used up its budget, and would then never be woken.
        let mut statement = unconstrained(statement);
        let finish = || block_in_place(|| drop(pollster::block_on(&mut statement)));
        // In a `LocalSet`, `block_in_place` panics, and the set's other tasks cannot go on elsewhere. The
        // statement may be waiting for a lock that one of them holds, so the wait there is limited.
        if catch_unwind(AssertUnwindSafe(finish)).is_err() {
            drop(pollster::block_on(unconstrained(timeout(LOCAL_PATIENCE, statement))));
        }
    }
}

fn has_other_threads() -> bool {
    Handle::try_current()
        .is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread)
}

async fn script(
    transaction: &DatabaseTransaction,
    statement: &Statement<'_>,
) -> Result<ExecResult, DbErr> {
    // Where a drop may be unable to undo the call, a cursor makes the commit fail until the call has
    // ended. PostgreSQL runs a held cursor's query at the commit, and an undo closes the cursor.
    const TRIPWIRE: &str =
        "CURSOR WITH HOLD FOR SELECT current_setting('a call with tx was dropped half way')";
    let has_tripwire =
        transaction.get_database_backend() == DbBackend::Postgres && !has_other_threads();
    let (sql, name) = (statement.sql, statement.sql.rsplit(' ').next().unwrap_or_default());
    let send = async |sql: &str| transaction.execute_unprepared(sql).await;
    match statement.role {
        Role::Open if has_tripwire => {
            send(sql).await?;
            let opened = send(&format!("DECLARE {name} {TRIPWIRE}")).await;
            if opened.is_err() {
                // An earlier call's cursor is in the way. Undo the error, because the commit of an
                // aborted transaction would seem to succeed.
                drop(send(&format!("ROLLBACK TO {sql}; RELEASE {sql}")).await);
            }
            opened
        }
        Role::Keep if has_tripwire => send(&format!("CLOSE {name}; {sql}")).await,
        // The undo is tried twice. The first error may belong to a statement that was dropped, and
        // then the undo was never sent.
        Role::Undo => send(sql).or_else(|_| send(sql)).await,
        _ => send(sql).await,
    }
}

async fn send(transaction: &DatabaseTransaction, statement: &Statement<'_>) -> Result<Rows, DbErr> {
    if statement.role != Role::Query {
        return script(transaction, statement).await.map(|_| Rows::default());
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
