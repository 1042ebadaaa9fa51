//! `tx` for sqlx's PostgreSQL transactions.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use sqlx::{Connection, PgConnection};

use super::savepoint::Savepoint;
use super::{Enlisted, Session, elsewhere, no_transaction};
use crate::engine::types::Carry;
use crate::error::Error;
use crate::store::postgres::{self, Table};
use crate::store::{Op, Reply, Site, StoreError, Verdict};

impl<T, E> Enlisted<T, E> {
    /// Reserves the key inside a new savepoint. Breaks with the call's result if there is no body
    /// to run.
    pub async fn begin_postgres<'t, X: AsMut<PgConnection>>(
        &mut self,
        transaction: &'t mut X,
    ) -> ControlFlow<Result<T, E>, Savepoint<'t, X>> {
        match self.try_begin(transaction).await {
            Ok(flow) => flow.map_break(Ok),
            Err(error) => Break(Err((self.lift)(error))),
        }
    }

    async fn try_begin<'t, X: AsMut<PgConnection>>(
        &mut self,
        transaction: &'t mut X,
    ) -> Result<ControlFlow<T, Savepoint<'t, X>>, Error> {
        let table = self.table()?;
        if !transaction.as_mut().is_in_transaction() {
            return Err(self.failure(no_transaction()));
        }
        let savepoint =
            Savepoint::begin(transaction).await.map_err(|error| self.failure(failure(error)))?;
        let result = match self
            .reserve(&mut Caller { table, connection: savepoint.transaction.as_mut() })
            .await
        {
            Ok(Continue(())) => return Ok(Continue(savepoint)),
            Ok(Break(value)) => Ok(value),
            Err(error) => Err(error),
        };
        let ended = savepoint.end(false).await;
        let value = result?;
        ended.map_err(|error| self.failure(failure(error))).and(Ok(Break(value)))
    }

    /// Stores the body's value and keeps its work, or undoes it. `result` has been through
    /// [`carry`](crate::engine::run::carry).
    pub async fn end_postgres<C: Carry<E>, X: AsMut<PgConnection>>(
        &mut self,
        _: C,
        savepoint: Savepoint<'_, X>,
        result: Result<T, C::Carried>,
    ) -> Result<T, E> {
        let value = match result {
            Ok(value) => value,
            Err(error) => {
                // The body's error matters more, and the caller's next statement meets this one.
                drop(savepoint.end(false).await);
                return Err(C::restore(error));
            }
        };
        let keep = async {
            let table = self.table()?;
            let stored = self
                .complete(&mut Caller { table, connection: savepoint.transaction.as_mut() })
                .await;
            let ended = savepoint.end(stored.is_ok()).await;
            stored.and_then(|()| ended.map_err(|error| self.failure(failure(error))))
        };
        keep.await.map_err(self.lift)?;
        self.report_success();
        Ok(value)
    }

    fn table(&self) -> Result<Table, Error> {
        match &self.scope.idem.0.site {
            Site::Postgres(table) => Ok(table.clone()),
            _ => Err(self.failure(elsewhere())),
        }
    }
}

struct Caller<'c> {
    table: Table,
    connection: &'c mut PgConnection,
}

impl Caller<'_> {
    async fn send(&mut self, op: &Op) -> Result<Option<Reply>, StoreError> {
        self.table
            .apply_if_here(self.connection, op)
            .await
            .map_err(failure)?
            .pop()
            .ok_or_else(elsewhere)
    }
}

impl Session for Caller<'_> {
    async fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        // An update follows a read on this connection, which has shown that it is the right database.
        if op.write.as_ref().is_some_and(|write| write.expected.is_some())
            && let Some(reply) = self.table.write_one(self.connection, op).await.map_err(failure)?
        {
            return Ok(reply);
        }
        if let Some(reply) = self.send(op).await? {
            return Ok(reply);
        }
        let read = self.send(&Op { key: op.key, write: None }).await?;
        Ok(postgres::explain(op, read.expect("a read is always answered")))
    }

    async fn pause(&mut self, pause: Duration) {
        tokio::time::sleep(pause).await;
    }
}

/// Any error aborts the savepoint, so none is worth trying again inside it.
fn failure(error: sqlx::Error) -> StoreError {
    let code = error.as_database_error().and_then(sqlx::error::DatabaseError::code);
    // No such table, or no such schema.
    if matches!(code.as_deref(), Some("42P01" | "3F000")) {
        return elsewhere();
    }
    match postgres::failure(error) {
        error if error.verdict() == Verdict::Busy => {
            StoreError::refused(format!("{error}. Roll back, and retry the whole transaction"))
        }
        error => error,
    }
}
