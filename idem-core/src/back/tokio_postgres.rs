//! `tx` for tokio-postgres 0.7, and for pools whose transactions dereference to its own.
//!
//! The client sends a request when its future is first polled, and answers requests in order. So a
//! statement takes effect whether or not anyone waits for it.

use std::error::Error as _;
use std::iter;

use tokio_postgres::error::Severity;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Error, Row};

use crate::tx::{Cell, Column, Param, SqlError};

#[cfg(feature = "tokio-postgres-0_7")]
mod adapter {
    use std::mem::DropGuard;
    use std::ops::Deref;

    use futures_util::FutureExt;
    use futures_util::future::join;
    use tokio_postgres::Transaction as Open;

    use super::{Error, bind, cells, describe};
    use crate::tx::{Dialect, Role, Rows, SqlError, Statement, Transaction};

    /// Marks the implementation for the library's own transaction.
    #[derive(Debug)]
    pub struct TokioPostgres;

    /// Marks the implementation for a pool's transaction.
    #[derive(Debug)]
    pub struct Pooled;

    macro_rules! transaction {
        ([$($generics:tt)*] $via:ty, $ty:ty) => {
            #[diagnostic::do_not_recommend]
            impl<$($generics)*> Transaction<$via> for &mut $ty {
                fn dialect(&self) -> Dialect {
                    Dialect::POSTGRES
                }

                fn is_open(&mut self) -> bool {
                    true
                }

                async fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError> {
                    send(self, statement).await.map_err(|error| describe(&error))
                }

                async fn send_both(
                    &mut self,
                    completion: &Statement<'_>,
                    keep: &Statement<'_>,
                ) -> Option<Result<(), SqlError>> {
                    Some(send_both(self, completion, keep).await.map_err(|error| describe(&error)))
                }

                fn abandon(&mut self, undo: &Statement<'_>) {
                    queue(self, undo.sql);
                }
            }
        };
    }
    transaction!([] TokioPostgres, Open<'_>);
    transaction!(['t, T: Deref<Target = Open<'t>>] Pooled, T);

    async fn send(transaction: &Open<'_>, statement: &Statement<'_>) -> Result<Rows, Error> {
        match statement.role {
            // If this fails, the transaction is aborted, and the query behind it says so. If the caller has
            // ended the transaction with SQL of its own, it is the release that fails.
            Role::Open => queue(transaction, statement.sql),
            // A failed release must be awaited, because the client reports an aborted commit as a success.
            Role::Keep | Role::Undo => transaction.batch_execute(statement.sql).await?,
            Role::Query => {
                let rows = transaction.query_typed(statement.sql, &bind(&statement.params)).await?;
                return Ok(Rows::new(cells(&rows, statement.columns)?, 0));
            }
        }
        Ok(Rows::default())
    }

    async fn send_both(
        transaction: &Open<'_>,
        completion: &Statement<'_>,
        keep: &Statement<'_>,
    ) -> Result<(), Error> {
        // Undoes the savepoint if its release has failed. An aborted transaction refuses the new savepoint,
        // and so the rollback finds the old one. Otherwise it finds the new one, and undoes nothing.
        let guard = DropGuard::new(keep.sql.trim_prefix("RELEASE "), |savepoint| {
            queue(transaction, savepoint);
            queue(transaction, &format!("ROLLBACK TO {savepoint}; RELEASE {savepoint}"));
        });
        let (completed, kept) = join(send(transaction, completion), send(transaction, keep)).await;
        completed.and(kept)?;
        DropGuard::dismiss(guard);
        Ok(())
    }

    fn queue(transaction: &Open<'_>, sql: &str) {
        drop(transaction.batch_execute(sql).now_or_never());
    }
}

pub(super) fn bind<'a>(params: &'a [Param<'_>]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    let bind = |param: &'a Param<'_>| match param {
        Param::Integer(number) => (number as _, Type::INT8),
        Param::Bytes(bytes) => (bytes as _, Type::BYTEA),
    };
    params.iter().map(bind).collect()
}

pub(super) fn cells(rows: &[Row], columns: &[Column]) -> Result<Vec<Cell>, Error> {
    Cell::read(rows, columns, |row, index| row.try_get(index), |row, index| row.try_get(index))
}

/// Keeps only the server's message, because its detail can quote a row. A fatal error gets no code,
/// because it can follow a commit.
pub(super) fn describe(error: &Error) -> SqlError {
    if let Some(error) = error.as_db_error() {
        let is_definite = error.parsed_severity() == Some(Severity::Error);
        return SqlError::new(is_definite.then(|| error.code().code().into()), error.message());
    }
    let causes = iter::successors(error.source(), |&cause| cause.source());
    SqlError::new(
        None,
        causes.fold(error.to_string(), |message, cause| format!("{message}: {cause}")),
    )
}
