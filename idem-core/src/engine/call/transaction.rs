//! Effects whose record is written in the caller's own transaction.
//!
//! A savepoint encloses the reservation, the body and the result, so they commit together or not
//! at all. Nobody else sees the key running, and nothing is ever in doubt.

use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, iter, mem};

use super::admission::Writer;
use super::carry::{Carry, Keep};
use super::codec::Codec;
use super::context::CallContext;
use super::plan::Plan;
use super::savepoint::{Blocking, Savepoint, elsewhere, ended_early};
use super::undo::Turn;
use crate::KeyHash;
use crate::engine::driver::identity;
use crate::engine::error::Error;
use crate::engine::failure::Conclusion;
use crate::engine::protocol::{Call, Ending, Refusal, Request, Step};
use crate::engine::record::Record;
use crate::engine::record::format::Stage;
use crate::engine::sync::block_on;
use crate::engine::time::{backoff, millis};
use crate::store::{Applied, AsyncStore, Op, Reply, StoreError, Verdict, Version};
use crate::tx::{BlockingTransaction, Dialect, Transaction};

/// A call inside a transaction.
pub struct TxCall<T, E> {
    context: CallContext,
    /// One for each key that it holds.
    calls: Vec<Call>,
    /// It is missing after a value that `outcome` took for a failure.
    ending: Option<Ending>,
    /// The write that reopens the opposite effect.
    reopening: Option<Op>,
    codec: Codec<T>,
    lift: fn(Error) -> E,
    attempt: u32,
    pub(crate) replayed: Option<Record>,
}

impl<T, E> TxCall<T, E> {
    /// Finds the store.
    pub fn new(plan: Plan, codec: Codec<T>, lift: fn(Error) -> E) -> Result<Self, E> {
        let context = plan.returning(codec.outline).start().map_err(lift)?;
        Ok(Self {
            calls: Vec::new(),
            ending: None,
            reopening: None,
            context,
            codec,
            lift,
            attempt: 0,
            replayed: None,
        })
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
        let result = match Savepoint::open(transaction, self.context.idem.0.table.clone()).await {
            Ok(mut savepoint) => match self.reserve(&mut savepoint).await {
                Ok(None) => return Continue(savepoint),
                Ok(Some(record)) => {
                    savepoint.undo().await.map_err(|cause| self.failure(cause)).and(Ok(record))
                }
                Err(error) => {
                    drop(savepoint.undo().await);
                    Err(error)
                }
            },
            Err(cause) => Err(self.failure(cause)),
        };
        let value = result
            .and_then(|record| self.codec.replay(self.replayed.insert(record), &self.context));
        Break(value.map_err(self.lift))
    }

    /// Reserves each key, the earlier ones first, or returns the record to replay.
    async fn reserve<X: Transaction<Via>, Via>(
        &mut self,
        savepoint: &mut Savepoint<X, Via>,
    ) -> Result<Option<Record>, Error> {
        // SQLite has one writer, so there the driver would wait for this very transaction.
        let is_sole_writer = savepoint.transaction.dialect() == Dialect::SQLITE;
        let writer = if is_sole_writer { Writer::Caller(None) } else { Writer::Driver };
        let mut unlisted = self.context.admit(writer).await?;
        let identity =
            self.context.idem.0.driver.identity().map_err(|cause| self.failure(cause))?;

        if let Some(opposite) = self.context.opposite {
            self.take_turn(savepoint, opposite)
                .await
                .map_err(|error| self.context.refused(error))?;
        }
        let own = self.context.request.clone();
        for request in mem::take(&mut self.context.earlier).into_iter().chain([own]) {
            match self.reserve_key(savepoint, request.clone()).await {
                Ok(None) => {}
                Err(error) if request.met_another_effect(&error) => {}
                decided => return decided.map_err(|error| self.context.refused(error)),
            }
        }
        let checked = check_identity(&self.context, savepoint, identity).await;
        checked.map_err(|cause| self.failure(cause))?;
        while let Some(write) = unlisted {
            let reply = savepoint.apply(&write).await.map_err(|cause| self.failure(cause))?;
            if reply.applied == Applied::Written {
                break;
            }
            unlisted = self.context.admit(Writer::Caller(Some(reply))).await?;
        }
        Ok(None)
    }

    async fn take_turn<X: Transaction<Via>, Via>(
        &mut self,
        savepoint: &mut Savepoint<X, Via>,
        opposite: KeyHash,
    ) -> Result<(), Error> {
        let mut records = [None, None];
        for (record, read) in records.iter_mut().zip(self.context.turn_reads(opposite)) {
            *record = Record::found(read.key, savepoint.apply(&read).await?)?;
        }
        let [own, opposite] = records;
        let Some(Turn { first, last }) = self.context.take_turn(own.as_ref(), opposite.as_ref())?
        else {
            return Err(Refusal::InProgress.into_error(&self.context.request, opposite));
        };
        self.reopening = last;
        if let Some(first) = first {
            savepoint.apply(&first).await?;
        }
        Ok(())
    }

    async fn reserve_key<X: Transaction<Via>, Via>(
        &mut self,
        savepoint: &mut Savepoint<X, Via>,
        request: Arc<Request>,
    ) -> Result<Option<Record>, Error> {
        let (idem, start, mut polls) = (&self.context.idem.0, Instant::now(), 0);
        let mut call = Call::new(request, idem.leasing);
        loop {
            let op = call.op();
            let reply = savepoint.apply(&op).await;
            call.alive = idem.driver.alive(op.key);
            let obstacle = match call.observe(op, reply) {
                Ok(Step::Granted(grant)) => {
                    self.attempt = grant.number;
                    self.calls.push(call);
                    return Ok(None);
                }
                Ok(Step::Replay(record)) => return Ok(Some(record)),
                Ok(Step::Refused(error)) => return Err(error),
                Ok(Step::Wait) => Refusal::InProgress,
                Ok(_) => continue,
                Err(error) if error.verdict() == Verdict::Busy => Refusal::Store(error),
                Err(error) => return Err(Refusal::Store(error).into_error(call.request(), None)),
            };
            let left = call.request().wait.saturating_sub(millis(start.elapsed()));
            if left == 0 {
                return Err(call.refuse(obstacle));
            }
            polls += 1;
            idem.driver.sleep(left.min(backoff(polls))).await;
        }
    }

    /// Runs the body.
    pub async fn body(
        &mut self,
        body: Pin<&mut impl Future<Output = Result<T, E>>>,
    ) -> Result<T, E> {
        let value = self.context.enter(body).await;
        let value =
            value.inspect_err(|_| self.context.report_ending(&Ending::Released, self.attempt))?;
        if (self.codec.outcome)(&value) == Conclusion::Done {
            self.ending =
                Some(Ending::Done(Stage::Completed, self.codec.encode(&value, &self.context)));
        } else {
            self.context.report_ending(&Ending::Released, self.attempt);
        }
        Ok(value)
    }

    /// Stores the body's value and keeps its work, or undoes it. `result` has been through
    /// [`carry`](super::carry::carry).
    pub async fn end<C: Carry<E>, X: Transaction<Via>, Via>(
        &mut self,
        _: C,
        mut savepoint: Savepoint<X, Via>,
        result: Result<T, C::Carried>,
    ) -> Result<T, E> {
        // After a failure, the undo's own error matters less, and the caller's next statement meets it.
        let value = match result {
            Ok(value) => value,
            Err(error) => {
                drop(savepoint.undo().await);
                return Err(C::restore(error));
            }
        };
        let Some(ending) = self.ending.take() else {
            let undone = savepoint.undo().await;
            return undone.map_err(|cause| (self.lift)(self.failure(cause))).and(Ok(value));
        };
        let stored = match self.complete(&mut savepoint, ending).await {
            Ok(()) => savepoint.keep().await,
            Err(cause) => {
                drop(savepoint.undo().await);
                Err(cause)
            }
        };
        stored.map_err(|cause| (self.lift)(self.failure(cause)))?;
        self.calls
            .last()
            .and_then(Call::ending)
            .inspect(|ending| self.context.report_ending(ending, self.attempt));
        Ok(value)
    }

    /// Writes the result, over this call's own reservation and nothing else.
    async fn complete<X: Transaction<Via>, Via>(
        &mut self,
        savepoint: &mut Savepoint<X, Via>,
        ending: Ending,
    ) -> Result<(), StoreError> {
        // The database can end a transaction by itself, and a write would then commit alone.
        if !savepoint.transaction.is_open() {
            return Err(ended_early());
        }
        let endings = iter::repeat_n(ending, self.calls.len());
        for (call, ending) in self.calls.iter_mut().zip(endings) {
            call.end(ending);
            let op = call.op();
            let reply = savepoint.apply(&op).await;
            let Step::Ended = call.observe(op, reply)? else { return Err(ended_early()) };
        }
        if let Some(reopening) = &self.reopening {
            savepoint.apply(reopening).await?;
        }
        Ok(())
    }

    fn failure(&self, cause: StoreError) -> Error {
        self.context.refuse(Refusal::Store(cause), None)
    }
}

/// Checks that the transaction sees the store that was opened. The witness is not needed, because a
/// backup that lacks the record lacks the effect too.
async fn check_identity<X: Transaction<Via>, Via>(
    context: &CallContext,
    savepoint: &mut Savepoint<X, Via>,
    expected: Option<Version>,
) -> Result<(), StoreError> {
    let is_expected = |reply: &Reply| {
        expected.is_none()
            || matches!(&reply.applied, Applied::Found(Some(row)) if Some(row.version) == expected)
    };
    let read = || Op::read(*identity::KEY);
    if is_expected(&savepoint.apply(&read()).await?) {
        return Ok(());
    }
    let driver = &context.idem.0.driver;
    let cause = match driver
        .run(move |store| async move { store.apply(&[read()]).await.remove(0) })
        .await
    {
        Ok(reply) if is_expected(&reply) => return Err(elsewhere()),
        Ok(_) => identity::replaced(),
        Err(cause) => cause,
    };
    if cause.verdict() == Verdict::Lost {
        driver.lose(&cause);
    }
    Err(cause)
}

impl<T, E> fmt::Debug for TxCall<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TxCall").field(&self.context.request.key).finish()
    }
}
