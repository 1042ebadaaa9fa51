//! The savepoint that encloses a call in a caller's transaction. It is undone if it is dropped.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::context::CallContext;
use crate::store::{Op, Reply, StoreError};
use crate::tx::{
    BlockingTransaction, Dialect, Role, Rows, SqlError, Statement, Table, Transaction,
};

/// A call's savepoint.
pub struct Savepoint<X: Transaction<Via>, Via> {
    /// The caller's transaction, to lend to the body.
    pub transaction: X,
    table: Arc<dyn Table>,
    /// A nested call has another name, so one that is dropped half open cannot hide its parent's.
    depth: usize,
    is_open: bool,
    via: PhantomData<fn(Via)>,
}

impl<X: Transaction<Via>, Via> Savepoint<X, Via> {
    pub(super) async fn open(
        transaction: X,
        table: Option<Arc<dyn Table>>,
    ) -> Result<Self, StoreError> {
        let table =
            table.filter(|table| table.dialect() == transaction.dialect()).ok_or_else(elsewhere)?;
        if !transaction.is_open() {
            return Err(StoreError::refused(
                "`tx` was given a connection with no open transaction. Begin one first",
            ));
        }
        let mut savepoint = Self {
            transaction,
            table,
            depth: CallContext::depth(),
            is_open: false,
            via: PhantomData,
        };
        savepoint.script(Role::Open).await?;
        savepoint.is_open = true;
        Ok(savepoint)
    }

    pub(super) async fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        match self.try_apply(op).await? {
            Some(reply) => Ok(reply),
            None if op.write.is_none() => Err(elsewhere()),
            None => {
                Ok(self.try_apply(&Op::read(op.key)).await?.ok_or_else(elsewhere)?.explaining(op))
            }
        }
    }

    async fn try_apply(&mut self, op: &Op) -> Result<Option<Reply>, StoreError> {
        let statement = self.table.statement(op);
        let rows = self.transaction.send(&statement).await.map_err(|error| self.failure(error))?;
        Ok(self.table.reply(&statement, rows))
    }

    /// If this is dropped part way, the body's work and its record are still kept or undone together.
    pub(super) async fn keep(mut self) -> Result<(), StoreError> {
        self.is_open = false;
        self.script(Role::Keep).await
    }

    pub(super) async fn undo(mut self) -> Result<(), StoreError> {
        self.is_open = false;
        self.script(Role::Undo).await
    }

    async fn script(&mut self, role: Role) -> Result<(), StoreError> {
        let sql = self.sql(role);
        let sent = self.transaction.send(&Statement::script(role, &sql)).await;
        sent.map(drop).map_err(|error| self.failure(error))
    }

    fn sql(&self, role: Role) -> String {
        let depth = self.depth;
        match role {
            Role::Undo => {
                format!("ROLLBACK TO SAVEPOINT idem_{depth}; RELEASE SAVEPOINT idem_{depth}")
            }
            Role::Keep => format!("RELEASE SAVEPOINT idem_{depth}"),
            Role::Open | Role::Query => format!("SAVEPOINT idem_{depth}"),
        }
    }

    fn failure(&self, error: SqlError) -> StoreError {
        self.table.failure(error).unwrap_or_else(elsewhere)
    }
}

impl<X: Transaction<Via>, Via> Drop for Savepoint<X, Via> {
    fn drop(&mut self) {
        if self.is_open {
            let sql = self.sql(Role::Undo);
            self.transaction.abandon(&Statement::script(Role::Undo, &sql));
        }
    }
}

impl<X: Transaction<Via>, Via> fmt::Debug for Savepoint<X, Via> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Savepoint").finish_non_exhaustive()
    }
}

/// A blocking transaction, whose futures are ready at once.
pub(super) struct Blocking<X>(pub(super) X);

#[diagnostic::do_not_recommend]
impl<X: BlockingTransaction<Via>, Via> Transaction<Via> for Blocking<X> {
    fn dialect(&self) -> Dialect {
        self.0.dialect()
    }

    fn is_open(&self) -> bool {
        self.0.is_open()
    }

    async fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError> {
        self.0.send(statement)
    }

    fn abandon(&mut self, undo: &Statement<'_>) {
        // This fails where the transaction has gone, and the savepoint with it.
        drop(self.0.send(undo));
    }
}

pub(super) fn elsewhere() -> StoreError {
    StoreError::refused(
        "the transaction is on another database than the store, which would split the records. \
         Open the `Idem` on the transaction's database. A store that wraps another must pass on its \
         `table`",
    )
}

pub(super) fn ended_early() -> StoreError {
    StoreError::refused(
        "the transaction ended inside the body, so no success was recorded. The body must not \
         commit or roll back, or ignore a database error",
    )
}
