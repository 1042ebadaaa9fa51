//! Effects whose record is written in the caller's own transaction.
//!
//! A savepoint encloses the reservation, the body and the result, so they commit together or not
//! at all. Nobody else sees the key running, and nothing is ever in doubt.

use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::{Pin, pin};
use std::{fmt, slice};

use super::admission::Writer;
use super::carry::{Carry, Keep};
use super::claim::{self, Claim};
use super::codec::Codec;
use super::plan::Plan;
use super::savepoint::{Blocking, Savepoint};
use crate::engine::error::Error;
use crate::engine::failure::Conclusion;
use crate::engine::protocol::Refusal;
use crate::engine::record::Record;
use crate::engine::sync::block_on;
use crate::store::{Applied, StoreError};
use crate::tx::{BlockingTransaction, Transaction};

/// A call inside a transaction.
pub struct TxCall<T, E> {
    claim: Claim,
    /// Whether the body returned a value that `outcome` counts as done.
    is_done: bool,
    codec: Codec<T>,
    lift: fn(Error) -> E,
    pub(crate) replayed: Option<Record>,
}

impl<T, E> TxCall<T, E> {
    /// Finds the store.
    pub fn new(plan: Plan, codec: Codec<T>, lift: fn(Error) -> E) -> Result<Self, E> {
        let claim = Claim::new(plan.returning(codec.outline).start().map_err(lift)?);
        Ok(Self { claim, is_done: false, codec, lift, replayed: None })
    }

    /// The whole call, for a sync function. `body` is lent the transaction.
    pub fn run_blocking<X: BlockingTransaction<Via>, Via>(
        &mut self,
        transaction: X,
        body: impl FnOnce(&mut X) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut savepoint = match block_on(self.begin(Blocking(transaction))) {
            Continue(savepoint) => savepoint,
            Break(result) => return result,
        };
        let result = block_on(self.body(pin!(async { body(&mut savepoint.transaction.0) })));
        block_on(self.end(Keep, savepoint, result))
    }

    /// Reserves the key inside a new savepoint. Breaks with the call's result if there is no body
    /// to run.
    pub async fn begin<X: Transaction<Via>, Via>(
        &mut self,
        transaction: X,
    ) -> ControlFlow<Result<T, E>, Savepoint<X, Via>> {
        let record = match Savepoint::new(transaction, &self.claim.context) {
            Ok(mut savepoint) => match self.open(&mut savepoint).await.transpose() {
                None => return Continue(savepoint),
                Some(record) => record,
            },
            Err(cause) => Err(self.failure(cause)),
        };
        let replay = |record| self.codec.replay(self.replayed.insert(record), &self.claim.context);
        Break(record.and_then(replay).map_err(self.lift))
    }

    /// Leaves the savepoint open only if the call holds its keys.
    async fn open<X: Transaction<Via>, Via>(
        &mut self,
        savepoint: &mut Savepoint<X, Via>,
    ) -> Result<Option<Record>, Error> {
        savepoint.open().await.map_err(|cause| self.failure(cause))?;
        let Some(decided) = self.reserve(savepoint).await.transpose() else { return Ok(None) };
        let undone = savepoint.undo().await;
        let record = decided?;
        undone.map_err(|cause| self.failure(cause)).and(Ok(Some(record)))
    }

    /// Reserves each key, or returns the record to replay.
    async fn reserve<X: Transaction<Via>, Via>(
        &mut self,
        savepoint: &mut Savepoint<X, Via>,
    ) -> Result<Option<Record>, Error> {
        let writer =
            if savepoint.table.has_one_writer() { Writer::Caller(None) } else { Writer::Driver };
        let mut unlisted = self.claim.context.admit(writer).await?;
        let reserved = claim::reserve(savepoint, slice::from_mut(&mut self.claim)).await;
        reserved.map_err(|cause| self.failure(cause))?;
        if let Some(decided) = self.claim.decided.take() {
            return decided.map(Some);
        }
        while let Some(write) = unlisted {
            let reply = savepoint.apply(&write).await.map_err(|cause| self.failure(cause))?;
            if reply.applied == Applied::Written {
                break;
            }
            unlisted = self.claim.context.admit(Writer::Caller(Some(reply))).await?;
        }
        self.claim.context.heed_deadline().map_err(|late| self.claim.context.refused(late))?;
        Ok(None)
    }

    /// Runs the body.
    pub async fn body(
        &mut self,
        body: Pin<&mut impl Future<Output = Result<T, E>>>,
    ) -> Result<T, E> {
        let result = self.claim.context.enter(body).await;
        match &result {
            Ok(value) if (self.codec.outcome)(value) == Conclusion::Done => {
                self.claim.succeed(&self.codec, value);
                self.is_done = true;
            }
            _ => self.claim.report(),
        }
        result
    }

    /// Stores the body's value and keeps its work, or undoes it. `result` has been through
    /// [`carry`](super::carry::carry).
    pub async fn end<C: Carry<E>, X: Transaction<Via>, Via>(
        &mut self,
        _: C,
        mut savepoint: Savepoint<X, Via>,
        result: Result<T, C::Carried>,
    ) -> Result<T, E> {
        // If the body failed, its error is returned even if the undo fails too. The caller's next
        // statement meets the undo's error.
        let value = match result {
            Ok(value) => value,
            Err(error) => {
                drop(savepoint.undo().await);
                return Err(C::restore(error));
            }
        };
        if !self.is_done {
            let undone = savepoint.undo().await;
            return undone.map_err(|cause| (self.lift)(self.failure(cause))).and(Ok(value));
        }
        let stored = claim::keep(&mut savepoint, slice::from_mut(&mut self.claim)).await;
        stored.map_err(|cause| (self.lift)(self.failure(cause))).and(Ok(value))
    }

    fn failure(&self, cause: StoreError) -> Error {
        self.claim.context.refuse(Refusal::Store(cause), None)
    }
}

impl<T, E> fmt::Debug for TxCall<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TxCall").field(&self.claim.context.request.key).finish()
    }
}
