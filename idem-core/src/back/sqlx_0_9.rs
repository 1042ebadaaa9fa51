//! `tx` for sqlx 0.9 on PostgreSQL.
//!
//! Only sqlx can queue a rollback without awaiting, and only of a savepoint that it counts as one of
//! its own levels. So this adapter sends sqlx's savepoint in place of idem's.
//!
//! sqlx's nested transaction would not do. Dropped while it begins, it rolls back the transaction
//! around it too. Dropped while it commits, it rolls back to an older savepoint of the same name.

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgDatabaseError, PgSeverity, PgTransactionManager as Manager};
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgTransaction, Postgres, Row};
use sqlx_core::transaction::{TransactionManager, begin_ansi_transaction_sql};

use crate::tx::{Cell, Column, Dialect, Param, Role, Rows, SqlError, Statement, Transaction};

/// Marks this adapter's implementations.
#[derive(Debug)]
pub struct Sqlx;

macro_rules! transactions {
    ($($ty:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Transaction<Sqlx> for $ty {
            fn dialect(&self) -> Dialect {
                Dialect::POSTGRES
            }

            fn is_open(&self) -> bool {
                self.is_in_transaction()
            }

            async fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError> {
                send(self, statement).await.map_err(|error| describe(&error))
            }

            fn abandon(&mut self, _: &Statement<'_>) {
                Manager::start_rollback(self);
            }
        }
    )*};
}

transactions!(&mut PgConnection, &mut PgTransaction<'_>, &mut PoolConnection<Postgres>);

async fn send(connection: &mut PgConnection, statement: &Statement<'_>) -> sqlx::Result<Rows> {
    match statement.role {
        Role::Query => return query(connection, statement).await,
        Role::Open => Manager::begin(connection, None).await?,
        Role::Keep | Role::Undo => end(connection, statement.role == Role::Keep).await?,
    }
    Ok(Rows::default())
}

/// Wherever this is dropped, the work is all kept or all undone, and nothing earlier is touched.
async fn end(connection: &mut PgConnection, keep: bool) -> sqlx::Result<()> {
    struct RollBack<'c>(&'c mut PgConnection);
    impl Drop for RollBack<'_> {
        fn drop(&mut self) {
            Manager::start_rollback(self.0);
        }
    }
    let create = begin_ansi_transaction_sql(Manager::get_transaction_depth(connection) - 1);
    let (create, guard) = (create.as_str(), RollBack(connection));
    if keep {
        // Moves the savepoint past the work, so that the rollback has nothing to undo.
        sqlx::raw_sql(AssertSqlSafe(format!("RELEASE {create}; {create}")))
            .execute(&mut *guard.0)
            .await?;
    }
    drop(guard);
    sqlx::raw_sql(AssertSqlSafe(format!("RELEASE {create}"))).execute(connection).await.map(drop)
}

async fn query(connection: &mut PgConnection, statement: &Statement<'_>) -> sqlx::Result<Rows> {
    // The caller may be behind a pooler that cannot keep a statement by name. One that has named any
    // of its own is not.
    let is_named = connection.cached_statements_size() > 0;
    let query = sqlx::query(AssertSqlSafe(statement.sql)).persistent(is_named);
    let query = statement.params.iter().fold(query, |query, param| match *param {
        Param::Integer(number) => query.bind(number),
        Param::Bytes(bytes) => query.bind(bytes),
    });
    let mut cells = Vec::new();
    for row in query.fetch_all(connection).await? {
        for (index, column) in statement.columns.iter().enumerate() {
            cells.push(match column {
                Column::Integer => Cell::Integer(row.try_get(index)?),
                Column::Bytes => Cell::Bytes(row.try_get(index)?),
            });
        }
    }
    Ok(Rows::new(cells, 0))
}

fn describe(error: &sqlx::Error) -> SqlError {
    match error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>()) {
        Some(error) => {
            let is_definite = error.severity() == PgSeverity::Error;
            SqlError::new(is_definite.then(|| error.code().into()), error.message())
        }
        None => SqlError::new(None, error.to_string()),
    }
}
