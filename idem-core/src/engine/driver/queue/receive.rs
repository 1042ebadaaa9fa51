//! Acts on the store's replies: answers callers, and retries, polls or gives up for the rest.

use super::job::{JobId, Place};
use super::lanes::Pace;
use super::{Batch, Queue};
use crate::engine::driver::answer::{Answer, Delivery};
use crate::engine::protocol::{Call, Refusal, Step};
use crate::engine::time::Millis;
use crate::engine::value::GIVEN_UP;
use crate::store::{Applied, Op, Reply, StoreError, Verdict};

/// After this many failures of unknown effect, the caller gets the error. The first is often just a
/// connection that went stale.
const TRIES: u32 = 3;

type Replied = Result<Reply, StoreError>;

impl Queue {
    /// Takes the store's replies to a batch.
    pub(crate) fn complete(&mut self, mut batch: Batch, mut replies: Vec<Replied>, now: Millis) {
        self.lanes.in_flight -= 1;
        self.lanes.heavy_in_flight &= !batch.is_heavy;
        let has_failed = |reply: &Replied| {
            reply.as_ref().is_err_and(|error| error.verdict() == Verdict::Unknown)
        };
        if replies.iter().any(Result::is_ok) {
            self.progress = Some(now);
        } else if replies.iter().all(has_failed) {
            self.progress = None;
        }

        let probes = batch.ops.len() - batch.jobs.len();
        let answered = batch.ops.drain(..probes).zip(replies.drain(..probes));
        let mut trust = self.identity.observe(&batch.probes, answered, now);
        if let Some(cause) = self.evidence_of_loss(&batch, &replies) {
            trust = Err(cause);
        }

        let mut is_full = batch.is_full;
        let mut requeued = Vec::new();
        for ((op, (id, sharers)), reply) in batch.ops.into_iter().zip(batch.jobs).zip(replies) {
            if matches!(reply, Ok(Reply { applied: Applied::Deferred(0), .. })) {
                is_full = true;
            } else {
                self.lanes.served = self.lanes.served.wrapping_add(1 + sharers.len());
            }
            let parked = self.lanes.busy.remove(&op.key).unwrap_or_default();
            let reply = self.vouch(id, reply, &trust);
            let shared = sharers.first().map(|_| as_read(&op, &reply));
            self.advance(id, now, &mut requeued, |call| call.observe(op, reply));
            for (sharer, shared) in sharers.into_iter().zip(shared.iter().cycle()) {
                self.advance(sharer, now, &mut requeued, |call| match shared.clone() {
                    Some(read) => call.observe(Op::read(call.request().key.hash()), Ok(read)),
                    None => Ok(Step::Again),
                });
            }
            requeued.extend(parked);
        }
        for id in requeued.into_iter().rev() {
            self.jobs.get(&id).inspect(|job| self.lanes.push_front(id, job));
        }

        if let Some(cause) = trust.err().filter(|cause| cause.verdict() == Verdict::Lost) {
            self.lose(&cause, now);
        }
        if self.lanes.fresh.is_empty() {
            self.lanes.pace = Pace::default();
        } else if is_full && !batch.is_heavy {
            self.lanes
                .pace
                .sample(self.lanes.served.wrapping_sub(batch.served_before), now - batch.sent);
            self.shed(now);
        }
        self.outbox.extend(self.opener.take().map(|reply| Delivery::Answer(reply, Answer::Ended)));
        self.answer_flushes(now);
    }

    /// Returns the cause if the replies show that the store has lost records: either the store says
    /// so, or a key that a live lease holds has no row.
    fn evidence_of_loss(&self, batch: &Batch, replies: &[Replied]) -> Option<StoreError> {
        batch.ops.iter().zip(replies).find_map(|(op, reply)| {
            let reply = match reply {
                Ok(reply) => reply,
                Err(error) => return (error.verdict() == Verdict::Lost).then(|| error.clone()),
            };
            let had_no_row = match reply.applied {
                Applied::Written => op.write_over(None).is_some(),
                ref applied => *applied == Applied::Found(None),
            };
            let holder = self.jobs.get(self.holders.get(&op.key).filter(|_| had_no_row)?)?;
            let cause = "the reservation of a running effect has vanished from it";
            holder.call.is_sure_of_its_row(reply.now).then(|| StoreError::lost(cause))
        })
    }

    /// Turns a successful reservation into an error, unless the same batch showed that the store
    /// has lost no records.
    fn vouch(&self, id: JobId, reply: Replied, trust: &Result<(), StoreError>) -> Replied {
        let is_reserving = || self.jobs.get(&id).is_some_and(|job| job.call.is_reserving());
        match (&reply, trust) {
            (Ok(Reply { applied: Applied::Written, .. }), Err(cause)) if is_reserving() => {
                let is_lost = cause.verdict() == Verdict::Lost;
                Err(if is_lost { cause.clone() } else { StoreError::unknown(cause.clone()) })
            }
            _ => reply,
        }
    }

    /// Gives a reply to a job's call, and acts on the next step. A job that must be sent again at
    /// once, ahead of the rest, is added to `requeued`.
    fn advance(
        &mut self,
        id: JobId,
        now: Millis,
        requeued: &mut Vec<JobId>,
        observe: impl FnOnce(&mut Call) -> Result<Step, StoreError>,
    ) {
        let Some(key) = self.jobs.get(&id).map(super::Job::key) else { return };
        let (is_concurrent, alive) = (self.jobs.len() > 1, self.alive(key));
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.call.alive = alive;
        let step = observe(&mut job.call);
        self.replays_in_a_row = match step {
            Ok(Step::Replay(_)) => self.replays_in_a_row.saturating_add(is_concurrent.into()),
            Ok(Step::Deferred(_)) => self.replays_in_a_row,
            _ => 0,
        };
        job.place = Place::Idle;
        if let Some(ending) = job.next_ending.take() {
            if !job.call.end(ending) {
                return self.remove(id, Answer::Ended);
            }
            job.place = Place::Ready;
            return requeued.push(id);
        }

        match step {
            Ok(step @ (Step::Again | Step::Deferred(_))) => {
                if let Step::Deferred(bytes) = step {
                    job.row_size = job.row_size.max(bytes);
                }
                job.place = Place::Ready;
                requeued.push(id);
            }
            Ok(Step::Holding) => job.failures = 0,
            Ok(Step::Granted(grant)) => {
                job.failures = 0;
                self.holders.insert(key, id);
                self.outbox.extend(job.answer(Answer::Granted(grant)));
            }
            Ok(Step::Wait) if now >= job.wait_until => self.give_up(id, Refusal::InProgress, now),
            Ok(Step::Wait) => {
                let due = job.next_poll(now);
                self.sleep(id, due);
            }
            Ok(Step::Replay(record)) => {
                self.remove(id, Answer::Replay(record));
                // The other waiters then share one read, instead of each polling for a copy.
                self.wake(key);
            }
            Ok(Step::Refused(error)) => self.remove(id, Answer::Refused(error)),
            Ok(Step::Ended) => {
                if job.call.gave_up_its_value() {
                    self.outbox.push(Delivery::Unstored(job.call.request().clone(), GIVEN_UP));
                }
                self.remove(id, Answer::Ended);
                self.wake(key);
            }
            Ok(Step::Superseded) => {
                let cause = "another attempt or an operator took the key first";
                self.outbox.push(Delivery::Unstored(job.call.request().clone(), cause));
                self.remove(id, Answer::Ended);
            }
            Err(error) => self.retry(id, error, now),
        }
    }

    fn retry(&mut self, id: JobId, error: StoreError, now: Millis) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if error.verdict() == Verdict::Lost && job.is_ending() {
            // The store itself says that nothing written there will be seen again.
            return self.remove(id, Answer::Refused(error.into()));
        }
        let due = job.next_retry(now);
        let is_hopeless = match error.verdict() {
            Verdict::Refused | Verdict::Lost => true,
            Verdict::Unknown => job.failures >= TRIES,
            Verdict::Busy => false,
        };
        job.last_error = Some(error.clone());
        self.sleep(id, due);
        if is_hopeless {
            self.give_up(id, Refusal::Store(error), now);
        }
    }
}

/// What a read would have been told just after `op`, unless that failed.
fn as_read(op: &Op, reply: &Replied) -> Option<Reply> {
    let reply = reply.as_ref().ok()?;
    Some(match (&reply.applied, &op.write) {
        (Applied::Written, Some(write)) => Reply::found(reply.now, Some(write.row(reply.now))),
        _ => reply.clone(),
    })
}
