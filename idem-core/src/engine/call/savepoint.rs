//! The savepoint that encloses a call in a caller's transaction. It is undone if it is dropped.

use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, slice};

use super::context::CallContext;
use super::sharing::Use;
use crate::store::{Applied, Op, Reply, StoreError};
use crate::tx::{
    BlockingTransaction, Cell, Column, Dialect, PartialReplies, Role, Rows, SqlError, Statement,
    Table, Transaction,
};

/// A call's savepoint.
pub struct Savepoint<X: Transaction<Via>, Via> {
    /// The caller's transaction, to lend to the body.
    pub transaction: X,
    pub(super) table: Arc<dyn Table>,
    /// How many bodies enclose the call. It is part of the savepoint's name, so that a nested call
    /// which is dropped while it opens its savepoint cannot hide its parent's.
    depth: usize,
    is_open: bool,
    _use: Option<Use>,
    via: PhantomData<fn(Via)>,
}

type Replies = Vec<Result<Reply, StoreError>>;

/// A statement takes no more operations once their data has this many bytes.
const STATEMENT_BYTES: usize = 16 << 20;

impl<X: Transaction<Via>, Via> Savepoint<X, Via> {
    /// A savepoint that is not open yet.
    pub(super) fn new(transaction: X, context: &CallContext) -> Result<Self, StoreError> {
        let table = context.idem.0.table.clone();
        let table =
            table.filter(|table| table.dialect() == transaction.dialect()).ok_or_else(elsewhere)?;
        let key = context.request.key.hash();
        Ok(Self {
            _use: transaction.shared().map(|address| Use::begin(address, key)).transpose()?,
            transaction,
            table,
            depth: CallContext::depth(),
            is_open: false,
            via: PhantomData,
        })
    }

    pub(super) async fn open(&mut self) -> Result<(), StoreError> {
        if !self.transaction.is_open() {
            return Err(StoreError::refused(
                "`tx` was given a connection with no open transaction. Begin one first",
            ));
        }
        self.script(Role::Open).await?;
        self.is_open = true;
        Ok(())
    }

    /// Whether one statement has room for this many operations.
    pub(super) fn takes(&self, ops: usize) -> bool {
        ops <= self.table.capacity()
    }

    /// How many of `ops`, from the first, fit in one statement.
    pub(super) fn room_for(&self, ops: &[Op]) -> usize {
        let mut bytes = 0;
        let fits = |op: &&Op| {
            let fits = bytes < STATEMENT_BYTES;
            bytes += op.write.as_ref().map_or(0, |write| write.data.len());
            fits
        };
        ops.iter().take(self.table.capacity()).take_while(fits).count()
    }

    pub(super) async fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        self.apply_all(slice::from_ref(op)).await?.remove(0)
    }

    /// Applies operations on distinct keys, in order. It stops after a statement that fails or
    /// meets a lock, so that two transactions never each hold a key that the other waits for.
    pub(super) async fn apply_all(&mut self, ops: &[Op]) -> Result<Replies, StoreError> {
        let writes = ops.iter().any(|op| op.write.is_some());
        let Some(setting) = self.table.setting().filter(|_| writes) else {
            return Ok(self.apply_in_parts(ops).await);
        };
        if self.is_on(setting.read).await? {
            return Ok(self.apply_in_parts(ops).await);
        }
        self.is_on(setting.on).await?;
        let replies = self.apply_in_parts(ops).await;
        self.is_on(setting.off).await.and(Ok(replies))
    }

    async fn is_on(&mut self, query: &str) -> Result<bool, StoreError> {
        let sent =
            self.transaction.send(&Statement::query(query, Vec::new(), &[Column::Integer])).await;
        Ok(!matches!(
            sent.map_err(|error| self.failure(error))?.cells[..],
            [Cell::Integer(Some(0))]
        ))
    }

    async fn apply_in_parts(&mut self, mut ops: &[Op]) -> Replies {
        let mut replies = Vec::with_capacity(ops.len());
        while !ops.is_empty() {
            let part;
            (part, ops) = ops.split_at(self.room_for(ops));
            let before = replies.len();
            match self.apply_part(part).await {
                Ok(answered) => replies.extend(answered.into_iter().map(Ok)),
                Err(cause) => replies.resize(before + part.len(), Err(cause)),
            }
            if replies[before..]
                .iter()
                .any(|it| matches!(it, Err(_) | Ok(Reply { applied: Applied::Locked, .. })))
            {
                break;
            }
        }
        replies
    }

    /// Sends one statement, and then reads the keys of the writes that it did not make.
    async fn apply_part(&mut self, ops: &[Op]) -> Result<Vec<Reply>, StoreError> {
        let replies = PartialReplies::new(ops, self.send(ops).await?);
        let reads = replies.reads();
        let found = if reads.is_empty() { Vec::new() } else { self.send(&reads).await? };
        replies.complete(found).ok_or_else(elsewhere)
    }

    async fn send(&mut self, ops: &[Op]) -> Result<Vec<Option<Reply>>, StoreError> {
        let statement = self.table.statement(ops);
        let rows = self.transaction.send(&statement).await.map_err(|error| self.failure(error))?;
        Ok(self.table.replies(&statement, rows))
    }

    /// Sends `completion`, and then keeps the savepoint's work, or undoes it if `completion` fails.
    pub(super) async fn complete(&mut self, completion: &Statement<'_>) -> Result<(), StoreError> {
        let (table, keep) = (self.table.clone(), self.sql(Role::Keep));
        let failure = |error| table.failure(error).unwrap_or_else(ended_early);
        self.is_open = false;
        if let Some(sent) =
            self.transaction.send_both(completion, &Statement::script(Role::Keep, &keep)).await
        {
            return sent.map_err(failure);
        }
        self.is_open = true;
        let completed = self.transaction.send(completion).await;
        self.keep_if(completed.map(drop).map_err(failure)).await
    }

    /// Keeps the savepoint's work if its results were `stored`, and otherwise undoes it. If this future
    /// is dropped part way, the body's work and its record are still kept or undone together.
    pub(super) async fn keep_if(
        &mut self,
        stored: Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        if stored.is_err() {
            drop(self.undo().await);
            return stored;
        }
        self.is_open = false;
        self.script(Role::Keep).await
    }

    pub(super) async fn undo(&mut self) -> Result<(), StoreError> {
        self.is_open = false;
        self.script(Role::Undo).await
    }

    async fn script(&mut self, role: Role) -> Result<(), StoreError> {
        let sql = self.sql(role);
        let sent = self.transaction.send(&Statement::script(role, &sql)).await;
        sent.map(drop).map_err(|error| self.failure(error))
    }

    fn sql(&self, role: Role) -> String {
        let name = format!("idem_{}", self.depth);
        match role {
            Role::Undo => format!("ROLLBACK TO SAVEPOINT {name}; RELEASE SAVEPOINT {name}"),
            Role::Keep => format!("RELEASE SAVEPOINT {name}"),
            Role::Open | Role::Query => self.table.savepoint(&name),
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
pub(crate) struct Blocking<X>(pub(crate) X);

#[diagnostic::do_not_recommend]
impl<X: BlockingTransaction<Via>, Via> Transaction<Via> for Blocking<X> {
    fn dialect(&self) -> Dialect {
        self.0.dialect()
    }

    fn is_open(&mut self) -> bool {
        self.0.is_open()
    }

    async fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError> {
        self.0.send(statement)
    }

    fn abandon(&mut self, undo: &Statement<'_>) {
        // The undo fails if the transaction has ended, but then the savepoint is gone too.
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
