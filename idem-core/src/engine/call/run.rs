//! The steps of a call that has a typed result.
//!
//! They are separate because `recover` borrows the arguments that the body then consumes.

use std::fmt::Display;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::Pin;

use super::carry::{Carry, carry};
use super::codec::Codec;
use super::plan::Plan;
use super::reservation::Reservation;
use crate::engine::attempt::Attempt;
use crate::engine::driver::Pending;
use crate::engine::error::Error;
use crate::engine::failure::Conclusion;
use crate::engine::protocol::{Ending, Refusal, rules};
use crate::engine::record::Record;
use crate::engine::record::format::Stage;

/// A call from its reservation to its result.
#[derive(Debug)]
pub struct Run<T, E> {
    reservation: Reservation,
    codec: Codec<T>,
    lift: fn(Error) -> E,
    describe: Option<Describe<E>>,
}

/// Gives an error's text, for `resume` to keep.
pub(crate) type Describe<E> = fn(&E) -> String;

pub(crate) fn describe<E: Display>(error: &E) -> String {
    // The alternate form has the causes too, with anyhow and the like.
    format!("{error:#}")
}

/// The outcome of a step, which breaks with the call's result if the call has ended.
type Flow<T, E> = ControlFlow<Result<T, E>>;

impl<T, E> Run<T, E> {
    /// Finds the store.
    #[inline]
    pub fn new(plan: Plan, codec: Codec<T>, lift: fn(Error) -> E) -> Result<Self, E> {
        let context = plan.returning(codec.outline).start().map_err(lift)?;
        Ok(Self { reservation: Reservation::new(context), codec, lift, describe: None })
    }

    /// Has `resume` keep the text of an error.
    pub fn describe_errors(&mut self, describe: Option<Describe<E>>) {
        self.describe = describe;
    }

    fn keep_error(&self, error: &E) {
        self.reservation.context.keep_error(|| self.describe.map(|describe| describe(error)));
    }

    /// Reserves the key, unless the call replays or is refused.
    pub async fn reserve(&mut self) -> Flow<T, E> {
        self.reserve_with(drop).await
    }

    pub(crate) async fn reserve_with(&mut self, replayed: impl FnOnce(Record)) -> Flow<T, E> {
        let result = match self.reservation.acquire().await {
            Ok(None) => return Continue(()),
            Ok(Some(record)) => {
                self.codec.replay(&record, &self.reservation.context).inspect(|_| replayed(record))
            }
            Err(error) => Err(error),
        };
        Break(result.map_err(self.lift))
    }

    /// The attempt that holds the key.
    #[must_use]
    pub fn attempt(&self) -> Attempt {
        self.reservation.attempt()
    }

    /// Polls `ask` if the key was in doubt, and acts on its answer.
    pub async fn recover<C: Carry<E>>(
        &mut self,
        carrier: C,
        ask: Pin<&mut impl Future<Output = Result<Option<T>, E>>>,
    ) -> Flow<T, E> {
        let Some(doubt) = self.reservation.grant.doubt.take() else { return Continue(()) };
        let (kept, pending) = {
            let answer = self.reservation.context.enter(ask).await;
            let (result, pending) = match answer {
                Ok(None) if doubt.may_run_unfound => return Continue(()),
                Ok(None) => {
                    let context = &self.reservation.context;
                    let why = if rules::is_exhausted(&doubt.record, &context.request) {
                        Refusal::Exhausted
                    } else {
                        Refusal::TooSoon(
                            context
                                .idem
                                .0
                                .leasing
                                .lease
                                .saturating_sub(doubt.record.time_in_state()),
                        )
                    };
                    let error = context.refuse(why, Some(doubt.record));
                    (Err((self.lift)(error)), self.reservation.end(Ending::Withdrawn))
                }
                Ok(Some(value)) => self.succeed(Stage::Recovered, value),
                Err(error) => {
                    self.keep_error(&error);
                    (Err(error), self.reservation.conclude(Ending::Withdrawn))
                }
            };
            match carry(carrier, result) {
                Ok(kept) => (kept, pending),
                Err(error) => return Break(Err(error)),
            }
        };
        self.reservation.confirm(pending).await;
        Break(kept.map_err(C::restore))
    }

    /// Runs the body, and stores how it ended.
    pub async fn body<C: Carry<E>>(
        &mut self,
        carrier: C,
        judge: impl FnOnce(&E) -> bool,
        body: Pin<&mut impl Future<Output = Result<T, E>>>,
    ) -> Result<T, E> {
        self.reservation.may_have_acted = true;
        let (kept, pending) = {
            let result = self.reservation.context.enter(body).await;
            let (result, pending) = match result {
                Ok(value) => match (self.codec.outcome)(&value) {
                    Conclusion::Done => self.succeed(Stage::Completed, value),
                    Conclusion::Released => {
                        (Ok(value), self.reservation.conclude(Ending::Released))
                    }
                    Conclusion::InDoubt => {
                        (Ok(value), self.reservation.conclude(Ending::Doubt(Stage::Failed)))
                    }
                },
                Err(error) => self.fail(judge, error),
            };
            (carry(carrier, result)?, pending)
        };
        self.reservation.confirm(pending).await;
        kept.map_err(C::restore)
    }

    fn succeed(&mut self, stage: Stage, value: T) -> (Result<T, E>, Option<Pending>) {
        let ending = Ending::Done(stage, self.codec.encode(&value, &self.reservation.context));
        (Ok(value), self.reservation.conclude(ending))
    }

    fn fail(
        &mut self,
        judge: impl FnOnce(&E) -> bool,
        error: E,
    ) -> (Result<T, E>, Option<Pending>) {
        self.keep_error(&error);
        let ending = if judge(&error) { Ending::Doubt(Stage::Failed) } else { Ending::Released };
        (Err(error), self.reservation.conclude(ending))
    }

    /// Returns the `Detacher` that lets the rest of the call outlive its caller.
    #[cfg(feature = "tokio")]
    pub fn detacher(&self) -> Result<super::detach::Detacher, E> {
        self.reservation.context.idem.detacher().map_err(self.lift)
    }
}
