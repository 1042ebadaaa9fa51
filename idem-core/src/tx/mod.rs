//! Effects whose record is written in the caller's own transaction.
//!
//! A savepoint encloses the reservation, the body and the result, so they commit together or not
//! at all. Nobody else sees the key running, and nothing is ever in doubt.

#![allow(clippy::missing_errors_doc, reason = "it is public only for the attribute's expansion")]

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "postgres")]
mod savepoint;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;

use std::fmt;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::Pin;
use std::time::{Duration, Instant};

use crate::engine::plan::Plan;
use crate::engine::scope::Scope;
use crate::engine::types::Codec;
use crate::error::Error;
use crate::protocol::{Call, Ending, Refusal, Step};
use crate::record::Record;
use crate::record::format::Stage;
use crate::store::{Op, Reply, StoreError, Verdict};
use crate::time::backoff;

/// The caller's connection, inside the savepoint.
trait Session {
    async fn apply(&mut self, op: &Op) -> Result<Reply, StoreError>;
    async fn pause(&mut self, pause: Duration);
}

/// A call inside a transaction.
pub struct Enlisted<T, E> {
    scope: Scope,
    call: Call,
    codec: Codec<T>,
    lift: fn(Error) -> E,
    attempt: u32,
    pub(crate) replayed: Option<Record>,
}

impl<T, E> Enlisted<T, E> {
    /// Finds the store.
    pub fn new(plan: Plan, codec: Codec<T>, lift: fn(Error) -> E) -> Result<Self, E> {
        let scope = plan.start().map_err(lift)?;
        Ok(Self { call: scope.call(), scope, codec, lift, attempt: 0, replayed: None })
    }

    /// Reserves the key, or breaks with the value to replay.
    async fn reserve(&mut self, session: &mut impl Session) -> Result<ControlFlow<T>, Error> {
        let (start, wait) = (Instant::now(), Duration::from_millis(self.scope.request.wait));
        let mut polls = 0;
        loop {
            let op = self.call.op();
            let reply = session.apply(&op).await;
            let obstacle = match self.call.observe(op, reply) {
                Ok(Step::Granted(grant)) => {
                    self.attempt = grant.number;
                    return Ok(Continue(()));
                }
                Ok(Step::Replay(record)) => {
                    let record = self.replayed.insert(record);
                    return self.codec.replay(record, &self.scope).map(Break);
                }
                Ok(Step::Refused(error)) => return Err(self.scope.refused(error)),
                Ok(Step::Wait) => Refusal::InProgress,
                Ok(_) => continue,
                Err(error) if error.verdict() == Verdict::Busy => Refusal::Store(error),
                Err(error) => return Err(self.failure(error)),
            };
            let Some(left) = wait.checked_sub(start.elapsed()) else {
                return Err(self.scope.refused(self.call.refuse(obstacle)));
            };
            polls += 1;
            session.pause(left.min(Duration::from_millis(backoff(polls)))).await;
        }
    }

    /// Runs the body. After an error, dropping the savepoint undoes everything.
    pub async fn body(
        &mut self,
        body: Pin<&mut impl Future<Output = Result<T, E>>>,
    ) -> Result<T, E> {
        let value = self.scope.enter(body).await;
        let value =
            value.inspect_err(|_| self.scope.report_ending(&Ending::Released, self.attempt))?;
        self.call.end(Ending::Done(Stage::Completed, self.codec.encode(&value, &self.scope)));
        Ok(value)
    }

    /// Writes the result, over this call's own reservation and nothing else.
    async fn complete(&mut self, session: &mut impl Session) -> Result<(), Error> {
        let op = self.call.op();
        let reply = session.apply(&op).await;
        match self.call.observe(op, reply) {
            Ok(Step::Ended) => Ok(()),
            Ok(_) => Err(self.failure(ended_early())),
            Err(error) => Err(self.failure(error)),
        }
    }

    fn report_success(&self) {
        self.call
            .ending()
            .into_iter()
            .for_each(|ending| self.scope.report_ending(ending, self.attempt));
    }

    fn failure(&self, cause: StoreError) -> Error {
        self.scope.refuse(Refusal::Store(cause), None)
    }
}

impl<T, E> fmt::Debug for Enlisted<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Enlisted").field(&self.scope.request.key).finish()
    }
}

fn elsewhere() -> StoreError {
    StoreError::refused(
        "the transaction is on another database than the store, which would split the records. \
         Open the `Idem` on the transaction's database",
    )
}

fn no_transaction() -> StoreError {
    StoreError::refused("`tx` was given a connection with no open transaction. Begin one first")
}

fn ended_early() -> StoreError {
    StoreError::refused(
        "the transaction ended inside the body, so no success was recorded. The body must not \
         commit or roll back, or ignore a database error",
    )
}
