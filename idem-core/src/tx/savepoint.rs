//! A PostgreSQL savepoint that is safe to drop at any await.
//!
//! sqlx's own nested transaction is not. Dropped while it begins, it rolls back the transaction
//! around it too. Dropped while it commits, it rolls back to an older savepoint of the same name.
//! Both lose the caller's earlier work, and the caller's commit still succeeds.

use sqlx::postgres::PgTransactionManager as Manager;
use sqlx::{AssertSqlSafe, PgConnection};
use sqlx_core::transaction::{TransactionManager, begin_ansi_transaction_sql};

/// Rolls back when it is dropped. Only sqlx can queue that without awaiting, so the savepoint is
/// one of sqlx's levels, and has sqlx's name for that level.
#[derive(Debug)]
pub struct Savepoint<'t, X: AsMut<PgConnection>> {
    /// The caller's transaction, to lend to the body.
    pub transaction: &'t mut X,
    open: bool,
}

impl<'t, X: AsMut<PgConnection>> Savepoint<'t, X> {
    pub(super) async fn begin(transaction: &'t mut X) -> sqlx::Result<Self> {
        Manager::begin(transaction.as_mut(), None).await?;
        Ok(Self { transaction, open: true })
    }

    /// Ends it, keeping its work or not. Wherever this is dropped, the work is all kept or all
    /// undone, and nothing earlier is touched.
    pub(super) async fn end(mut self, keep: bool) -> sqlx::Result<()> {
        let connection = self.transaction.as_mut();
        let create = begin_ansi_transaction_sql(Manager::get_transaction_depth(connection) - 1);
        let create = create.as_str();
        if keep {
            // Moves the savepoint past the work, so that the rollback below has nothing to undo.
            sqlx::raw_sql(AssertSqlSafe(format!("RELEASE {create}; {create}")))
                .execute(&mut *connection)
                .await?;
        }
        Manager::start_rollback(connection);
        self.open = false;
        sqlx::raw_sql(AssertSqlSafe(format!("RELEASE {create}")))
            .execute(connection)
            .await
            .map(drop)
    }
}

impl<X: AsMut<PgConnection>> Drop for Savepoint<'_, X> {
    fn drop(&mut self) {
        if self.open {
            Manager::start_rollback(self.transaction.as_mut());
        }
    }
}
