//! `tx` for sea-orm 2.
//!
//! sea-orm's nested transaction, if it is dropped while it begins, silently rolls back the one around
//! it. So this adapter sends idem's own savepoint, and a call that is dropped undoes it from `Drop`.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{mem, ptr};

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

    async fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError> {
        let turn = match statement.role {
            Role::Query => None,
            Role::Open => Some(Turn::take(self, statement)?),
            Role::Keep | Role::Undo => Some(Turn::of(self, statement)),
        };
        let sent = Unstoppable(Some(Box::pin(send(self, statement))));
        let rows = sent.finish().await.map_err(|error| match error {
            DbErr::Exec(RuntimeErr::SqlxError(error))
            | DbErr::Query(RuntimeErr::SqlxError(error)) => describe(&error, self.dialect()),
            error => SqlError::new(None, error.to_string()),
        })?;
        if statement.role == Role::Open {
            turn.into_iter().for_each(Turn::hold);
        }
        Ok(rows)
    }

    fn abandon(&mut self, undo: &Statement<'_>) {
        let _turn = Turn::of(self, undo);
        drop(Unstoppable(Some(self.execute_unprepared(undo.sql))));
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
        match Handle::try_current() {
            Ok(runtime) if runtime.runtime_flavor() == RuntimeFlavor::MultiThread => {
                drop(block_in_place(|| runtime.block_on(statement)));
            }
            Ok(_) => drop(statement.now_or_never()),
            // The runtime has gone, so nothing can commit.
            Err(_) => {}
        }
    }
}

async fn send(transaction: &DatabaseTransaction, statement: &Statement<'_>) -> Result<Rows, DbErr> {
    if statement.role != Role::Query {
        return transaction.execute_unprepared(statement.sql).await.map(|_| Rows::default());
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

/// The right to one savepoint's name on one transaction. The transaction is shared, so two calls
/// could otherwise overlap, and the failure of one would undo the success of the other.
struct Turn(Option<(usize, String)>);

fn taken() -> MutexGuard<'static, BTreeSet<(usize, String)>> {
    static TAKEN: Mutex<BTreeSet<(usize, String)>> = Mutex::new(BTreeSet::new());
    TAKEN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Turn {
    /// The savepoint's name is the last word of each of its statements.
    fn of(transaction: &DatabaseTransaction, statement: &Statement<'_>) -> Self {
        let name = statement.sql.rsplit(' ').next();
        Self(name.map(|name| (ptr::from_ref(transaction).addr(), name.into())))
    }

    fn take(transaction: &DatabaseTransaction, open: &Statement<'_>) -> Result<Self, SqlError> {
        let turn = Self::of(transaction, open);
        if turn.0.clone().is_some_and(|name| taken().insert(name)) {
            return Ok(turn);
        }
        turn.hold();
        Err(SqlError::new(
            None,
            "another call is using this transaction. Await one call before you start the next, or use a `Batch`",
        ))
    }

    /// Leaves the name taken.
    fn hold(mut self) {
        drop(mem::take(&mut self.0));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.take().map(|name| taken().remove(&name));
    }
}
