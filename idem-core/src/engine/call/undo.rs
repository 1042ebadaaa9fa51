//! Two effects that undo each other take turns.
//!
//! Completing one reopens the other, but a crash can come between those two writes. So each turn also
//! has the generation after that of the turn before it. If both keys are done, that shows which one is
//! stale, and its next call reopens it.

use std::sync::Arc;
use std::time::Instant;

use super::context::CallContext;
use super::reservation::Reservation;
use crate::KeyHash;
use crate::engine::driver::TIMEOUT;
use crate::engine::error::Error;
use crate::engine::protocol::{Ending, Refusal, edits, token};
use crate::engine::record::format::Retention;
use crate::engine::record::{Record, State};
use crate::engine::time::{backoff, millis};
use crate::store::{Applied, Op, Reply};

/// The writes that go with a call's turn.
#[derive(Default)]
pub(super) struct Turn {
    /// The write that reopens the call's own stale key, before the call reserves it.
    pub(super) first: Option<Op>,
    /// Reopens the opposite effect, once the call has completed.
    pub(super) last: Option<Op>,
}

impl Reservation {
    /// Reserves the call's own key, at a time when the opposite effect is not running.
    pub(super) async fn acquire_in_turn(&mut self, key: KeyHash) -> Result<Option<Record>, Error> {
        let (start, mut polls) = (Instant::now(), 0);
        loop {
            let mut records = self.context.apply(self.context.turn_reads(key).into()).await?;
            let (opposite, own) = (records.pop().flatten(), records.pop().flatten());
            if let Some(Turn { first, last }) =
                self.context.take_turn(own.as_ref(), opposite.as_ref())?
            {
                if let Some(first) = first {
                    self.context.apply(vec![first]).await?;
                }
                if let Some(record) = self.acquire_own_key().await? {
                    return Ok(Some(record));
                }
                // Each of the two effects reads the other's key again after reserving its own, so
                // they cannot both run.
                let again = self.context.apply(vec![Op::read(key)]).await?.pop().flatten();
                if again.as_ref().map(Record::version) == opposite.as_ref().map(Record::version) {
                    // If the reopening fails, the opposite effect's next call sees that its own
                    // record is stale.
                    let idem = self.context.idem.clone();
                    let reopen = async move |op| drop(idem.0.driver.apply(vec![op], TIMEOUT).await);
                    self.reopening = last.map(|op| Box::pin(async move { reopen(op).await }) as _);
                    return Ok(None);
                }
                self.grant.doubt = None;
                let pending = self.end_own_key(Ending::Withdrawn);
                self.confirm(pending).await;
            }
            if polls > 0 && millis(start.elapsed()) >= self.context.request.wait {
                return Err(Refusal::InProgress.into_error(&self.context.request, opposite));
            }
            polls += 1;
            self.context.idem.0.driver.sleep(token() % backoff(polls) + 1).await;
        }
    }
}

impl CallContext {
    /// Applies `ops` outside the driver's queue. Returns the record that each one found, or `None`
    /// if it wrote or the key has no record.
    async fn apply(&self, ops: Vec<Op>) -> Result<Vec<Option<Record>>, Error> {
        let keys: Vec<_> = ops.iter().map(|op| op.key).collect();
        let found = |(key, reply): (KeyHash, Result<Reply, _>)| match reply? {
            Reply { applied: Applied::Written, .. } => Ok(None),
            reply => Record::found(key, reply),
        };
        let replies = self.idem.0.driver.apply(ops, TIMEOUT).await;
        let records =
            replies.and_then(|replies| keys.into_iter().zip(replies).map(found).collect());
        records.map_err(|cause| Refusal::Store(cause).into_error(&self.request, None))
    }

    /// The reads that [`take_turn`](Self::take_turn) needs.
    pub(super) fn turn_reads(&self, opposite: KeyHash) -> [Op; 2] {
        [Op::read(self.request.key.hash()), Op::read(opposite)]
    }

    /// Works out the writes of the call's turn, and sets the request's generation and retention.
    /// Returns `None` while the opposite effect is running.
    pub(super) fn take_turn(
        &mut self,
        own: Option<&Record>,
        opposite: Option<&Record>,
    ) -> Result<Option<Turn>, Error> {
        let reopen = |record: &Record, after: u64, by: &str| {
            edits::reopen(record, after.wrapping_add(1), by, "it was undone").over(record)
        };
        let done = match opposite.map(|record| (record, record.state())) {
            Some((_, State::Running)) => return Ok(None),
            Some((doubt, State::InDoubt)) => {
                return Err(Refusal::OppositeInDoubt.into_error(&self.request, Some(doubt.clone())));
            }
            Some((record, State::Done)) => Some(record),
            _ => None,
        };
        let turn = done.map(|opposite| opposite.head().generation.wrapping_add(1));
        let request = Arc::make_mut(&mut self.request);
        request.generation = turn;
        let (Some(opposite), Some(turn)) = (done, turn) else {
            return Ok(Some(Turn::default()));
        };
        // Only this turn's record shows that the opposite record is stale, so it must be kept for
        // at least as long as that one.
        if let Some(ttl) = request.retention.span() {
            let theirs = opposite.head().retention.span();
            request.retention = theirs.map_or(Retention::Forever, |it| Retention::For(it.max(ttl)));
        }

        let is_stale = |own: &&Record| {
            let (ours, theirs) = (own.head(), opposite.head());
            // If the generations are not consecutive, the older record is the stale one.
            own.state() == State::Done
                && ours.generation != turn
                && (ours.generation.wrapping_add(1) == theirs.generation
                    || ours.since < theirs.since)
        };
        Ok(Some(Turn {
            first: own
                .filter(is_stale)
                .map(|own| reopen(own, opposite.head().generation, opposite.effect())),
            last: Some(reopen(opposite, turn, self.request.key.effect())),
        }))
    }
}
