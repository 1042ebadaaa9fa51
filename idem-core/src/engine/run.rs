//! The steps of a call that has a typed result.
//!
//! They are separate because `recover` borrows the arguments that the body then consumes.

use std::fmt;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::Pin;

use super::hold::Hold;
use super::plan::Plan;
use super::types::{Carry, Codec, Judge};
use crate::attempt::Attempt;
use crate::driver::Pending;
use crate::error::Error;
use crate::protocol::{Ending, Refusal};
use crate::record::Record;
use crate::record::format::Stage;

/// A call from its reservation to its result.
pub struct Run<T, E> {
    hold: Hold,
    codec: Codec<T>,
    lift: fn(Error) -> E,
}

/// The call's result, if that step was its last.
type Flow<T, E> = ControlFlow<Result<T, E>>;

impl<T, E> Run<T, E> {
    /// Finds the store.
    #[inline]
    pub fn new(plan: Plan, codec: Codec<T>, lift: fn(Error) -> E) -> Result<Self, E> {
        Ok(Self { hold: Hold::new(plan.start().map_err(lift)?), codec, lift })
    }

    /// Reserves the key, unless the call replays or is refused.
    pub async fn reserve(&mut self) -> Flow<T, E> {
        self.reserve_with(drop).await
    }

    pub(crate) async fn reserve_with(&mut self, replayed: impl FnOnce(Record)) -> Flow<T, E> {
        let result = match self.hold.reserve().await {
            Ok(None) => return Continue(()),
            Ok(Some(record)) => {
                self.codec.replay(&record, &self.hold.scope).inspect(|_| replayed(record))
            }
            Err(error) => Err(error),
        };
        Break(result.map_err(self.lift))
    }

    /// The attempt that holds the key.
    #[must_use]
    pub fn attempt(&self) -> Attempt {
        self.hold.attempt()
    }

    /// Polls `ask` if the key was in doubt, and acts on its answer.
    pub async fn recover<C: Carry<E>>(
        &mut self,
        carrier: C,
        ask: Pin<&mut impl Future<Output = Result<Option<T>, E>>>,
    ) -> Flow<T, E> {
        let Some(doubt) = self.hold.grant.doubt.take() else { return Continue(()) };
        let (kept, pending) = {
            let answer = self.hold.scope.enter(ask).await;
            let (result, pending) = match answer {
                Ok(None) if doubt.may_run_unfound => return Continue(()),
                Ok(None) => {
                    let error = self.hold.scope.refuse(Refusal::TooSoon, Some(doubt.record));
                    (Err((self.lift)(error)), self.hold.end(Ending::Withdrawn))
                }
                Ok(Some(value)) => self.succeed(Stage::Recovered, value),
                Err(error) => (Err(error), self.hold.conclude(Ending::Withdrawn)),
            };
            match carry(carrier, result) {
                Ok(kept) => (kept, pending),
                Err(error) => return Break(Err(error)),
            }
        };
        self.hold.confirm(pending).await;
        Break(kept.map_err(C::restore))
    }

    /// Runs the body, and stores how it ended.
    pub async fn body<C: Carry<E>>(
        &mut self,
        carrier: C,
        judge: Judge<E>,
        body: Pin<&mut impl Future<Output = Result<T, E>>>,
    ) -> Result<T, E> {
        self.hold.body_started = true;
        let (kept, pending) = {
            let result = self.hold.scope.enter(body).await;
            let (result, pending) = match result {
                Ok(value) => self.succeed(Stage::Completed, value),
                Err(error) => self.fail(judge, error),
            };
            (carry(carrier, result)?, pending)
        };
        self.hold.confirm(pending).await;
        kept.map_err(C::restore)
    }

    fn succeed(&mut self, stage: Stage, value: T) -> (Result<T, E>, Option<Pending>) {
        let ending = Ending::Done(stage, self.codec.encode(&value, &self.hold.scope));
        (Ok(value), self.hold.conclude(ending))
    }

    fn fail(&mut self, judge: Judge<E>, error: E) -> (Result<T, E>, Option<Pending>) {
        let ending = if judge(&error) { Ending::Doubt(Stage::Failed) } else { Ending::Released };
        (Err(error), self.hold.conclude(ending))
    }

    /// What lets the rest of the call outlive its caller.
    #[cfg(feature = "tokio")]
    pub fn detacher(&self) -> Result<super::detach::Detacher, E> {
        super::detach::Detacher::new(&self.hold.scope.idem).map_err(self.lift)
    }
}

/// The result in a form that may be kept across an await, or the error if it may not.
pub fn carry<C: Carry<E>, T, E>(_: C, result: Result<T, E>) -> Result<Result<T, C::Carried>, E> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(error) => C::carry(error).map(Err),
    }
}

impl<T, E> fmt::Debug for Run<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.hold.scope.request.key).finish()
    }
}
