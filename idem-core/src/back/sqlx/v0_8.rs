//! `tx` for sqlx 0.8, on PostgreSQL.

use std::mem::ManuallyDrop;

use sqlx_core_0_8::connection::Connection;
use sqlx_core_0_8::executor::Executor;
use sqlx_core_0_8::pool::PoolConnection;
use sqlx_core_0_8::row::Row;
use sqlx_core_0_8::transaction::{Transaction as Open, TransactionManager};
use sqlx_core_0_8::{Error, query};
use sqlx_postgres_0_8::{PgConnection, PgTransactionManager as Manager, Postgres};

use super::{Levels, end};
use crate::tx::{Cell, Dialect, Param, Role, Rows, SqlError, Statement, Transaction};

/// Marks this adapter's implementations.
#[derive(Debug)]
pub struct Sqlx;

macro_rules! transactions {
    ($($ty:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Transaction<Sqlx> for &mut $ty {
            fn dialect(&self) -> Dialect {
                Dialect::POSTGRES
            }

            fn is_open(&mut self) -> bool {
                self.is_in_transaction()
            }

            async fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError> {
                send(self, statement).await.map_err(|error| match error.as_database_error() {
                    Some(error) => SqlError::new(error.code().map(Into::into), error.message()),
                    None => SqlError::new(None, error.to_string()),
                })
            }

            fn abandon(&mut self, _: &Statement<'_>) {
                Manager::start_rollback(self);
            }
        }
    )*};
}
transactions!(PgConnection, Open<'_, Postgres>, PoolConnection<Postgres>);

async fn send(connection: &mut PgConnection, statement: &Statement<'_>) -> Result<Rows, Error> {
    match statement.role {
        Role::Query => return fetch(connection, statement).await,
        Role::Open => {
            // Flush first: if `begin` met a dropped statement's error, it would roll everything
            // back.
            connection.flush().await?;
            // Dropping this half way would roll back the caller's whole transaction. Leaking it
            // costs a few hundred bytes, and leaves only an unused savepoint.
            let mut begin = ManuallyDrop::new(Manager::begin(connection, None));
            let result = begin.as_mut().await;
            drop(ManuallyDrop::into_inner(begin));
            result?;
        }
        role => end(connection, role == Role::Keep).await?,
    }
    Ok(Rows::default())
}

async fn fetch(connection: &mut PgConnection, statement: &Statement<'_>) -> Result<Rows, Error> {
    // A connection that has named no statement of its own may be behind a pooler that cannot keep one.
    let query = query::query(statement.sql).persistent(connection.cached_statements_size() > 0);
    let query = statement.params.iter().fold(query, |query, param| match param {
        Param::Integer(number) => query.bind(number),
        Param::Bytes(bytes) => query.bind(&**bytes),
    });
    let rows = query.fetch_all(connection).await?;
    let cells =
        Cell::read(&rows, statement.columns, |row, at| row.try_get(at), |row, at| row.try_get(at))?;
    Ok(Rows::new(cells, 0))
}

impl Levels for PgConnection {
    type Error = Error;

    fn depth(&self) -> usize {
        Manager::get_transaction_depth(self)
    }

    fn start_rollback(&mut self) {
        Manager::start_rollback(self);
    }

    async fn script(&mut self, sql: String) -> Result<(), Error> {
        self.execute(&*sql).await.map(drop)
    }
}
