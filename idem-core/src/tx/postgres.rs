//! `tx` for sqlx's PostgreSQL transactions.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use sqlx::{Connection, PgConnection, PgTransaction};

use super::{Enlisted, Session, elsewhere, no_transaction};
use crate::error::Error;
use crate::store::postgres::{self, Table};
use crate::store::{Op, Reply, Site, StoreError, Verdict};

impl<T, E> Enlisted<T, E> {
    /// Reserves the key inside a new savepoint, which rolls back if it is dropped. Breaks with the
    /// call's result if there is no body to run.
    pub async fn begin_postgres<'t>(
        &mut self,
        connection: &'t mut PgConnection,
    ) -> ControlFlow<Result<T, E>, PgTransaction<'t>> {
        match self.try_begin(connection).await {
            Ok(flow) => flow.map_break(Ok),
            Err(error) => Break(Err((self.lift)(error))),
        }
    }

    async fn try_begin<'t>(
        &mut self,
        connection: &'t mut PgConnection,
    ) -> Result<ControlFlow<T, PgTransaction<'t>>, Error> {
        let table = self.table()?;
        if !connection.is_in_transaction() {
            return Err(self.failure(no_transaction()));
        }
        let mut savepoint =
            connection.begin().await.map_err(|error| self.failure(failure(error)))?;
        let flow = self.reserve(&mut Caller { table, connection: &mut savepoint }).await?;
        let Break(value) = flow else { return Ok(Continue(savepoint)) };
        savepoint.commit().await.map_err(|error| self.failure(failure(error)))?;
        Ok(Break(value))
    }

    /// Stores the body's value, and releases the savepoint.
    pub async fn commit_postgres(
        &mut self,
        mut savepoint: PgTransaction<'_>,
        value: T,
    ) -> Result<T, E> {
        let commit = async {
            let table = self.table()?;
            self.complete(&mut Caller { table, connection: &mut savepoint }).await?;
            savepoint.commit().await.map_err(|error| self.failure(failure(error)))
        };
        commit.await.map_err(self.lift)?;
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

impl Session for Caller<'_> {
    async fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        loop {
            let mut replies =
                self.table.apply_if_here(self.connection, op).await.map_err(failure)?;
            if let Some(reply) = replies.pop().ok_or_else(elsewhere)? {
                return Ok(reply);
            }
        }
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
