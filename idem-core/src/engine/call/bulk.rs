//! A batch of calls inside one transaction. One run of the body handles all the new calls.
//!
//! They share one savepoint. If the body fails, its calls are halved and tried again, until each
//! failure stands alone.

use std::collections::HashMap;
use std::mem;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use super::claim::{self, Claim};
use super::codec::Codec;
use super::context::CallContext;
use super::plan::Plan;
use super::savepoint::Savepoint;
use crate::engine::error::Error;
use crate::engine::protocol::Refusal;
use crate::engine::record::Record;
use crate::store::StoreError;
use crate::tx::Transaction;

/// A call's value, and the record that it was replayed from, if it was.
pub(crate) type Answer<T, E> = Result<(T, Option<Record>), E>;

/// Calls that have distinct keys, each with its place in the batch.
type Part = Vec<(usize, CallContext)>;

/// Alternate [`next`](Self::next) and [`end`](Self::end), with the body between them. An error from
/// either means that the transaction is unfit to commit.
pub(crate) struct Bulk<X: Transaction<Via>, Via, T, E> {
    savepoint: Savepoint<X, Via>,
    codec: Codec<T>,
    /// The call in whose name the body runs, and the batch's own failures are reported.
    first: CallContext,
    /// The parts that are still to run, as a stack: the next one is last.
    parts: Vec<Part>,
    /// The calls whose body is due, and their claims.
    new: (Part, Vec<Claim>),
    answers: Vec<Option<Answer<T, E>>>,
}

impl<X: Transaction<Via>, Via, T, E: From<Error>> Bulk<X, Via, T, E> {
    /// Breaks with the answers if none of the calls can start.
    pub(crate) fn new(
        transaction: X,
        plans: impl Iterator<Item = Result<Plan, Error>>,
        codec: Codec<T>,
    ) -> Result<ControlFlow<Vec<Answer<T, E>>, Self>, Error> {
        let (mut answers, mut calls) = (Vec::new(), Part::new());
        for (index, plan) in plans.enumerate() {
            let started = plan.and_then(Plan::start).map(|context| calls.push((index, context)));
            answers.push(started.err().map(|error| Err(error.into())));
        }
        let Some(first) = calls.first().map(|(_, context)| context.clone()) else {
            return Ok(Break(answers.into_iter().flatten().collect()));
        };
        let savepoint = if calls.iter().all(|(_, it)| Arc::ptr_eq(&it.idem.0, &first.idem.0)) {
            Savepoint::new(transaction, &first)
        } else {
            Err(StoreError::refused("the effects of one transaction's batch must share one `Idem`"))
        };
        let savepoint = savepoint.map_err(|cause| failure(&first, cause))?;
        let parts = rounds(calls).into_iter().rev().collect();
        Ok(Continue(Self { savepoint, codec, first, parts, new: Default::default(), answers }))
    }

    /// Reserves keys until there are new ones, and returns the places of their calls.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<usize>>, Error> {
        while let Some(part) = self.parts.pop() {
            self.reserve(part).await.map_err(|cause| failure(&self.first, cause))?;
            if !self.new.0.is_empty() {
                return Ok(Some(self.new.0.iter().map(|(index, _)| *index).collect()));
            }
        }
        Ok(None)
    }

    /// Leaves the savepoint open only if some of the calls are new.
    async fn reserve(&mut self, part: Part) -> Result<(), StoreError> {
        let mut claims: Vec<_> =
            part.iter().map(|(_, context)| Claim::new(context.clone())).collect();
        self.savepoint.open().await?;
        if let Err(cause) = claim::reserve(&mut self.savepoint, &mut claims).await {
            drop(self.savepoint.undo().await);
            return Err(cause);
        }
        // If an event's deadline passed while the batch waited, the part is reserved again, and
        // that event is then refused.
        if claims
            .iter_mut()
            .any(|claim| claim.decided.is_none() && claim.context.heed_deadline().is_err())
        {
            self.parts.push(part);
            return self.savepoint.undo().await;
        }
        for (mut claim, (index, context)) in claims.into_iter().zip(part) {
            if let Some(decided) = claim.decided.take() {
                let replay = |record| Ok((self.codec.replay(&record, &context)?, Some(record)));
                self.answers[index] = Some(decided.and_then(replay).map_err(E::from));
            } else {
                self.new.0.push((index, context));
                self.new.1.push(claim);
            }
        }
        if self.new.0.is_empty() { self.savepoint.undo().await } else { Ok(()) }
    }

    /// The transaction for the body, and the context to run it in.
    pub(crate) fn lend(&mut self) -> (&mut X, &CallContext) {
        (&mut self.savepoint.transaction, &self.first)
    }

    /// Stores the body's values. If the body failed, undoes its work, and halves the part unless it
    /// has only one call.
    pub(crate) async fn end(&mut self, result: Result<Vec<T>, E>) -> Result<(), Error> {
        let (mut part, mut claims) = mem::take(&mut self.new);
        let ended = match result {
            Ok(values) => {
                assert_eq!(
                    values.len(),
                    part.len(),
                    "a batch's body must return one value for each event"
                );
                for ((claim, (index, _)), value) in claims.iter_mut().zip(part).zip(values) {
                    claim.succeed(&self.codec, &value);
                    self.answers[index] = Some(Ok((value, None)));
                }
                claim::keep(&mut self.savepoint, &mut claims).await
            }
            Err(error) => {
                if let [(index, _)] = part[..] {
                    self.answers[index] = Some(Err(error));
                    claims[0].report();
                } else {
                    self.parts.extend([part.split_off(part.len() / 2), part]);
                }
                self.savepoint.undo().await
            }
        };
        ended.map_err(|cause| failure(&self.first, cause))
    }

    pub(crate) fn into_answers(self) -> Vec<Answer<T, E>> {
        self.answers.into_iter().flatten().collect()
    }
}

fn failure(context: &CallContext, cause: StoreError) -> Error {
    context.refuse(Refusal::Store(cause), None)
}

/// Puts each call in the round after the last one that has its key, or the key that it undoes.
fn rounds(calls: Part) -> Vec<Part> {
    let (mut rounds, mut next) = (Vec::<Part>::new(), HashMap::new());
    for (index, context) in calls {
        let keys = [Some(context.request.key.hash()), context.opposite].into_iter().flatten();
        let round = keys.clone().filter_map(|key| next.get(&key).copied()).max().unwrap_or(0);
        next.extend(keys.map(|key| (key, round + 1)));
        rounds.resize_with(rounds.len().max(round + 1), Part::new);
        rounds[round].push((index, context));
    }
    rounds
}
