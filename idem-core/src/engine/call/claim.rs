//! Reserves keys and stores results inside a savepoint, for one call or for many at once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;
use std::{iter, mem};

use super::codec::Codec;
use super::context::CallContext;
use super::savepoint::{Savepoint, elsewhere, ended_early};
use super::undo::Turn;
use crate::engine::driver::identity;
use crate::engine::error::Error;
use crate::engine::protocol::{Call, Ending, Refusal, Request, Step};
use crate::engine::record::Record;
use crate::engine::record::format::Stage;
use crate::engine::time::{Millis, backoff, millis};
use crate::store::{Applied, AsyncStore, Op, Reply, StoreError, Verdict, Version};
use crate::tx::Transaction;

/// The keys that one call reserves inside a transaction, and how far it has got.
pub(super) struct Claim {
    pub(super) context: CallContext,
    /// The keys that the call has yet to ask for, starting with those of its `was` options.
    wanted: VecDeque<Arc<Request>>,
    seeking: Option<Call>,
    held: Vec<Call>,
    /// The write that reopens the opposite effect.
    reopening: Option<Op>,
    attempt: u32,
    /// The record to replay, or the refusal. A claim that has neither holds its keys.
    pub(super) decided: Option<Result<Record, Error>>,
}

impl Claim {
    pub(super) fn new(context: CallContext) -> Self {
        let (wanted, held) = (VecDeque::new(), Vec::new());
        Self { context, wanted, seeking: None, held, reopening: None, attempt: 0, decided: None }
    }

    /// Gives the claim the value that [`keep`] will store.
    pub(super) fn succeed<T>(&mut self, codec: &Codec<T>, value: &T) {
        let ending = Ending::Done(Stage::Completed, codec.encode(value, &self.context));
        for (ending, call) in iter::repeat_n(ending, self.held.len()).zip(&mut self.held) {
            call.end(ending);
        }
    }

    /// Reports the call's outcome to telemetry: done if it has a value, and otherwise released.
    pub(super) fn report(&self) {
        let ending = self.held.last().and_then(Call::ending);
        self.context.report_ending(ending.unwrap_or(&Ending::Released), self.attempt);
    }

    async fn start<X: Transaction<Via>, Via>(
        &mut self,
        savepoint: &mut Savepoint<X, Via>,
    ) -> Result<(), StoreError> {
        if let Err(late) = self.context.heed_deadline() {
            self.decide(Err(late));
            return Ok(());
        }
        if let Some(key) = self.context.opposite {
            let mut records = [None, None];
            for (record, read) in records.iter_mut().zip(self.context.turn_reads(key)) {
                *record = Record::found(read.key, savepoint.apply(&read).await?)?;
            }
            let [own, opposite] = records;
            let turn = self.context.take_turn(own.as_ref(), opposite.as_ref());
            let running = || Refusal::InProgress.into_error(&self.context.request, opposite);
            match turn.and_then(|turn| turn.ok_or_else(running)) {
                Ok(Turn { first, last }) => {
                    self.reopening = last;
                    if let Some(first) = first {
                        savepoint.apply(&first).await?;
                    }
                }
                Err(error) => {
                    self.decide(Err(error));
                    return Ok(());
                }
            }
        }
        self.wanted = mem::take(&mut self.context.earlier).into();
        self.wanted.push_back(self.context.request.clone());
        self.seek_the_next_key();
        Ok(())
    }

    fn seek_the_next_key(&mut self) {
        let leasing = self.context.idem.0.leasing;
        self.seeking = self.wanted.pop_front().map(|request| Call::new(request, leasing));
    }

    fn decide(&mut self, decision: Result<Record, Error>) {
        self.seeking = None;
        self.decided = Some(decision.map_err(|error| self.context.refused(error)));
    }

    /// Handles the reply to the claim's operation. If the claim must wait for its key, returns how
    /// much of its `wait` is left.
    fn observe(
        &mut self,
        op: Op,
        reply: Result<Reply, StoreError>,
        waited: Millis,
    ) -> Result<Option<Millis>, StoreError> {
        let Some(call) = &mut self.seeking else { return Ok(None) };
        call.alive = self.context.idem.0.driver.alive(op.key);
        let obstacle = match call.observe(op, reply) {
            Ok(Step::Wait) => Refusal::InProgress,
            Err(error) if error.verdict() == Verdict::Busy => Refusal::Store(error),
            step => {
                match step? {
                    Step::Granted(grant) => {
                        self.attempt = grant.number;
                        self.held.extend(self.seeking.take());
                        self.seek_the_next_key();
                    }
                    Step::Refused(error) if call.request().met_another_effect(&error) => {
                        self.seek_the_next_key();
                    }
                    Step::Refused(error) => self.decide(Err(error)),
                    Step::Replay(record) => self.decide(Ok(record)),
                    _ => {}
                }
                return Ok(None);
            }
        };
        let left = call.request().wait.saturating_sub(waited);
        if left == 0 {
            let error = call.refuse(obstacle);
            self.decide(Err(error));
        }
        Ok(Some(left).filter(|left| *left > 0))
    }
}

/// Goes on until each claim holds its keys, or has a replay or a refusal. The claims must be on one
/// store, and no two may share a key.
pub(super) async fn reserve<X: Transaction<Via>, Via>(
    savepoint: &mut Savepoint<X, Via>,
    claims: &mut [Claim],
) -> Result<(), StoreError> {
    let Some(idem) = claims.first().map(|claim| claim.context.idem.clone()) else { return Ok(()) };
    let (driver, start, mut polls) = (&idem.0.driver, Instant::now(), 0);
    let (expected, mut found) = (driver.identity()?, None);
    for claim in &mut *claims {
        claim.start(savepoint).await?;
    }
    loop {
        let mut asked = Vec::new();
        for claim in &mut *claims {
            asked.extend(claim.seeking.as_mut().map(Call::op).map(|op| (op, claim)));
        }
        if asked.is_empty() {
            break;
        }
        // Every transaction takes its keys in the same order, so that none deadlocks with another.
        asked.sort_by_key(|(op, _)| op.key);
        let (mut ops, asking): (Vec<_>, Vec<_>) = asked.into_iter().unzip();
        if found.is_none() && savepoint.takes(ops.len() + 1) {
            ops.push(Op::read(*identity::KEY));
        }
        let mut replies = savepoint.apply_all(&ops).await?;
        if replies.len() > asking.len() {
            found = replies.pop().transpose()?;
        }
        let (waited, mut pause) = (millis(start.elapsed()), None);
        for ((claim, op), reply) in asking.into_iter().zip(ops).zip(replies) {
            pause = pause.into_iter().chain(claim.observe(op, reply, waited)?).min();
        }
        if let Some(pause) = pause {
            polls += 1;
            driver.sleep(pause.min(backoff(polls))).await;
        }
    }
    let Some(granted) = claims.iter().find(|claim| claim.decided.is_none()) else { return Ok(()) };
    let found = match found {
        Some(found) => found,
        None => savepoint.apply(&Op::read(*identity::KEY)).await?,
    };
    check_identity(&granted.context, &found, expected).await
}

/// Stores each claim's value and keeps the savepoint's work. If storing fails, undoes the work.
pub(super) async fn keep<X: Transaction<Via>, Via>(
    savepoint: &mut Savepoint<X, Via>,
    claims: &mut [Claim],
) -> Result<(), StoreError> {
    // The database can end a transaction by itself, and a write would then commit alone.
    if !savepoint.transaction.is_open() {
        return savepoint.keep_if(Err(ended_early())).await;
    }
    let ops: Vec<_> = claims.iter_mut().flat_map(|claim| &mut claim.held).map(Call::op).collect();
    let is_one_statement = savepoint.room_for(&ops) == ops.len()
        && claims.iter().all(|claim| claim.reopening.is_none());
    let table = savepoint.table.clone();
    if let Some(completion) = is_one_statement.then(|| table.completion(&ops)).flatten() {
        savepoint.complete(&completion).await?;
    } else {
        let stored = store(savepoint, claims, ops).await;
        savepoint.keep_if(stored).await?;
    }
    claims.iter().for_each(Claim::report);
    Ok(())
}

/// Applies `ops`, which write each claim's value over its own reservation and nothing else.
async fn store<X: Transaction<Via>, Via>(
    savepoint: &mut Savepoint<X, Via>,
    claims: &mut [Claim],
    ops: Vec<Op>,
) -> Result<(), StoreError> {
    let replies = savepoint.apply_all(&ops).await?;
    let mut answered = ops.into_iter().zip(replies);
    for call in claims.iter_mut().flat_map(|claim| &mut claim.held) {
        let step = answered.next().map(|(op, reply)| call.observe(op, reply)).transpose()?;
        let Some(Step::Ended) = step else { return Err(ended_early()) };
    }
    // The reopenings go last, because only the writes above prove that the transaction is open.
    let reopenings: Vec<_> = claims.iter_mut().filter_map(|claim| claim.reopening.take()).collect();
    savepoint.apply_all(&reopenings).await?.into_iter().try_for_each(|reply| reply.map(drop))
}

/// Checks that the transaction sees the store that was opened. The witness is not needed, because a
/// backup that lacks the record lacks the effect too.
async fn check_identity(
    context: &CallContext,
    found: &Reply,
    expected: Option<Version>,
) -> Result<(), StoreError> {
    let is_expected = |reply: &Reply| {
        expected.is_none()
            || matches!(&reply.applied, Applied::Found(Some(row)) if Some(row.version) == expected)
    };
    if is_expected(found) {
        return Ok(());
    }
    let driver = &context.idem.0.driver;
    let cause = match driver
        .run(move |store| async move { store.apply(&[Op::read(*identity::KEY)]).await.remove(0) })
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
