//! The driver's decisions: what to send, when to renew, retry or give up, and whom to answer.
//!
//! It does no I/O and is handed the time, so a simulation can run it under any schedule.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::mem;

use futures_channel::oneshot::Sender;

use super::answer::{Answer, Delivery};
use super::job::{Job, JobId, Place, Sleeper};
use super::{FLUSH_TIMEOUT, TIMEOUT};
use crate::hash::KeyHash;
use crate::protocol::{Call, Ending, Refusal, Step};
use crate::store::{Op, Outcome, Reply, Row, StoreError, Verdict};
use crate::time::Millis;

/// A batch stops growing at either limit.
const BATCH_OPS: usize = 512;
const BATCH_BYTES: usize = 4 << 20;

/// How many failures of unknown effect a caller sits through. The first is often just a connection
/// that went stale.
const TRIES: u32 = 3;

/// After this many concurrent replays in a row, calls read their key before they try to reserve it.
/// A batch of reads is much cheaper, and anything but a replay ends the storm.
const RETRY_STORM: u32 = 32;

/// Operations on distinct keys, to apply together.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) ops: Vec<Op>,
    /// For each operation, its job, and the jobs for the same key that share its reply.
    jobs: Vec<(JobId, Vec<JobId>)>,
}

struct Flush {
    pending: BTreeSet<JobId>,
    deadline: Millis,
    reply: Sender<Answer>,
}

pub(crate) struct Queue {
    depth: usize,
    renew_every: Millis,
    next_renewal: Millis,
    next_id: JobId,
    jobs: BTreeMap<JobId, Job>,
    ready: VecDeque<JobId>,
    /// The sleeping jobs, by when they wake and by their key.
    alarms: BTreeSet<(Millis, JobId)>,
    sleepers: BTreeSet<(KeyHash, Sleeper, JobId)>,
    flushes: Vec<Flush>,
    /// Answers to send once the queue is unlocked.
    outbox: Vec<Delivery>,
    replays_in_a_row: u32,
    dead: bool,
}

impl Queue {
    pub(crate) fn new(depth: usize, lease: Millis) -> Self {
        Self {
            depth,
            renew_every: lease / 3,
            next_renewal: lease / 3,
            next_id: 0,
            jobs: BTreeMap::new(),
            ready: VecDeque::new(),
            alarms: BTreeSet::new(),
            sleepers: BTreeSet::new(),
            flushes: Vec::new(),
            outbox: Vec::new(),
            replays_in_a_row: 0,
            dead: false,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    #[cfg(test)]
    pub(crate) fn assume_a_retry_storm(&mut self) {
        self.replays_in_a_row = RETRY_STORM;
    }

    pub(super) fn answers_due(&self) -> usize {
        self.outbox.len()
    }

    pub(super) fn take_outbox(&mut self) -> Vec<Delivery> {
        mem::take(&mut self.outbox)
    }

    /// Takes on a call. This is the only thing that a full queue refuses.
    pub(super) fn submit(
        &mut self,
        mut call: Box<Call>,
        reply: Sender<Answer>,
        now: Millis,
    ) -> Result<JobId, StoreError> {
        if self.dead {
            return Err(super::died());
        }
        if self.jobs.len() >= self.depth {
            return Err(StoreError::refused(format!(
                "{} calls are in flight already. Shed load, or raise `queue_depth`",
                self.depth
            )));
        }
        if self.replays_in_a_row >= RETRY_STORM {
            call.read_first();
        }
        // A retry must not overtake the ending that it is about, and find a false doubt.
        self.wake_up_to(call.request().key.hash(), Sleeper::Ending);
        self.next_id += 1;
        self.jobs.insert(self.next_id, Job::new(call, reply, now));
        self.ready.push_back(self.next_id);
        Ok(self.next_id)
    }

    /// Stores how a job's attempt ended. A job that is gone, or ending already, drops `reply`.
    pub(super) fn end(
        &mut self,
        id: JobId,
        ending: Ending,
        reply: Option<Sender<Answer>>,
        now: Millis,
    ) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.is_ending()) else { return };
        (job.reply, job.deadline, job.failures) = (reply, now + TIMEOUT, 0);
        if job.place == Place::Sent {
            job.deferred = Some(ending);
        } else if job.call.end(ending) {
            self.make_ready(id);
        } else {
            self.remove(id, Answer::Ended);
        }
    }

    /// Wakes the jobs that wait for `key`, so that they need not sit out their pause.
    pub(super) fn wake(&mut self, key: KeyHash) {
        self.wake_up_to(key, Sleeper::Other);
    }

    fn wake_up_to(&mut self, key: KeyHash, last: Sleeper) {
        let range = (key, Sleeper::Ending, 0)..=(key, last, JobId::MAX);
        while let Some(&(_, _, id)) = self.sleepers.range(range.clone()).next() {
            self.make_ready(id);
        }
    }

    /// Answers once every ending that is queued now has been stored.
    pub(super) fn flush(&mut self, reply: Sender<Answer>, now: Millis) {
        let ending = self.jobs.iter().filter(|(_, job)| job.is_ending());
        let pending = ending.map(|(id, _)| *id).collect();
        if !self.dead {
            self.flushes.push(Flush { pending, deadline: now + FLUSH_TIMEOUT, reply });
            self.answer_flushes(now);
        }
    }

    /// When [`take_batch`](Self::take_batch) next has work, unless more is submitted.
    pub(super) fn next_due(&self) -> Option<Millis> {
        let alarm = self.alarms.first().map_or(Millis::MAX, |(due, _)| *due);
        (!self.is_empty()).then_some(alarm.min(self.next_renewal))
    }

    /// Everything that is ready, with no waiting for more, and one operation for each key.
    pub(crate) fn take_batch(&mut self, now: Millis) -> Batch {
        self.run_alarms(now);
        let size = self.ready.len().min(BATCH_OPS);
        let mut batch = Batch { ops: Vec::with_capacity(size), jobs: Vec::with_capacity(size) };
        let mut slots = HashMap::<KeyHash, usize>::with_capacity(size);
        let (mut bytes, mut postponed) = (0, Vec::new());
        while batch.ops.len() < BATCH_OPS
            && bytes < BATCH_BYTES
            && let Some(id) = self.ready.pop_front()
        {
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            match slots.entry(job.key()) {
                Entry::Vacant(slot) => {
                    slot.insert(batch.ops.len());
                    let op = job.call.op();
                    bytes += op.write.as_ref().map_or(0, |write| write.data.len());
                    batch.ops.push(op);
                    batch.jobs.push((id, Vec::new()));
                }
                Entry::Occupied(slot) if job.call.can_share_a_reply() => {
                    batch.jobs[*slot.get()].1.push(id);
                }
                Entry::Occupied(_) => {
                    postponed.push(id);
                    continue;
                }
            }
            job.place = Place::Sent;
        }
        for id in postponed.into_iter().rev() {
            self.ready.push_front(id);
        }
        batch
    }

    fn run_alarms(&mut self, now: Millis) {
        while let Some(&(_, id)) = self.alarms.first().filter(|(due, _)| *due <= now) {
            self.make_ready(id);
        }
        // Every lease is renewed on one beat, so renewals travel in batches and need no timers.
        if now >= self.next_renewal {
            self.next_renewal = now + self.renew_every;
            for (id, job) in self.jobs.iter_mut().filter(|(_, job)| job.place == Place::Idle) {
                job.place = Place::Ready;
                self.ready.push_front(*id);
            }
        }
    }

    /// Takes the store's replies to a batch.
    pub(crate) fn complete(
        &mut self,
        batch: Batch,
        replies: Vec<Result<Reply, StoreError>>,
        now: Millis,
    ) {
        assert_eq!(replies.len(), batch.ops.len(), "a store must answer every operation");
        for ((op, (id, sharers)), reply) in batch.ops.into_iter().zip(batch.jobs).zip(replies) {
            for sharer in sharers {
                let seen = reply.as_ref().ok().and_then(|reply| row_after(&op, reply));
                self.advance(sharer, now, |call| match seen {
                    Some((row, at)) => call.found(row, at),
                    None if reply.is_ok() => Ok(Step::Wait),
                    None => Ok(Step::Again),
                });
            }
            self.advance(id, now, |call| call.observe(op, reply));
        }
        self.answer_flushes(now);
    }

    fn advance(
        &mut self,
        id: JobId,
        now: Millis,
        observe: impl FnOnce(&mut Call) -> Result<Step, StoreError>,
    ) {
        let is_concurrent = self.jobs.len() > 1;
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let step = observe(&mut job.call);
        self.replays_in_a_row = match step {
            Ok(Step::Replay(_)) => self.replays_in_a_row.saturating_add(is_concurrent.into()),
            _ => 0,
        };
        job.place = Place::Idle;
        if let Some(ending) = job.deferred.take() {
            // It goes first, as it would have if its last operation had not been in flight.
            if job.call.end(ending) {
                job.place = Place::Ready;
                return self.ready.push_front(id);
            }
            return self.remove(id, Answer::Ended);
        }

        match step {
            Ok(Step::Again) => self.make_ready(id),
            Ok(Step::Holding) => job.failures = 0,
            Ok(Step::Granted(grant)) => {
                job.failures = 0;
                self.outbox.extend(job.answer(Answer::Granted(grant)));
            }
            Ok(Step::Wait) if now >= job.wait_until => self.give_up(id, Refusal::InProgress, now),
            Ok(Step::Wait) => {
                let due = job.next_poll(now);
                self.sleep(id, due);
            }
            Ok(Step::Replay(record)) => self.remove(id, Answer::Replay(record)),
            Ok(Step::Refused(error)) => self.remove(id, Answer::Refused(error)),
            Ok(Step::Ended) => {
                let key = job.key();
                if job.call.gave_up_its_value() {
                    let cause =
                        "the store kept failing on a value of its size, so retries get Unreadable";
                    self.outbox.push(Delivery::Unstored(job.call.request().clone(), cause));
                }
                self.remove(id, Answer::Ended);
                self.wake(key);
            }
            Ok(Step::Superseded) => {
                let cause = "another attempt or an operator took the key first";
                self.outbox.push(Delivery::Unstored(job.call.request().clone(), cause));
                self.remove(id, Answer::Ended);
            }
            Err(error) => {
                let due = job.next_retry(now);
                let hopeless = match error.verdict() {
                    Verdict::Refused => true,
                    Verdict::Unknown => job.failures >= TRIES,
                    Verdict::Busy => false,
                };
                job.last_error = Some(error.clone());
                self.sleep(id, due);
                if hopeless {
                    self.give_up(id, Refusal::Store(error), now);
                }
            }
        }
    }

    /// Stops a caller's wait. An ending goes on being retried, and a reservation is taken back.
    fn give_up(&mut self, id: JobId, why: Refusal, now: Millis) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.reply.is_some()) else { return };
        let error = job.call.refuse(why);
        self.outbox.extend(job.answer(Answer::Refused(error)));
        self.end(id, Ending::Withdrawn, None, now);
    }

    /// Gives up for every caller whose time is up, even while the store is stuck in a batch.
    pub(crate) fn expire(&mut self, now: Millis) {
        let late =
            self.jobs.iter_mut().filter(|(_, job)| job.reply.is_some() && job.deadline <= now);
        let late: Vec<_> = late.map(|(id, job)| (*id, job.last_error.take())).collect();
        for (id, error) in late {
            let error = error.unwrap_or_else(super::silent);
            self.give_up(id, Refusal::Store(error), now);
        }
        self.answer_flushes(now);
    }

    /// Fails every caller, now and from now on.
    pub(crate) fn die(&mut self) {
        self.dead = true;
        let replies = mem::take(&mut self.jobs).into_values().filter_map(|job| job.reply);
        let flushes = self.flushes.drain(..).map(|flush| flush.reply);
        self.outbox.extend(replies.chain(flushes).map(Delivery::HangUp));
        self.alarms.clear();
        self.sleepers.clear();
    }

    fn answer_flushes(&mut self, now: Millis) {
        let due = |flush: &mut Flush| flush.pending.is_empty() || flush.deadline <= now;
        for Flush { pending, reply, .. } in self.flushes.extract_if(.., due) {
            let answer = match pending.len() {
                0 => Answer::Ended,
                count => {
                    let message = format!("{count} outcomes are still waiting for the store");
                    Answer::Refused(StoreError::unknown(message).into())
                }
            };
            self.outbox.push(Delivery::Answer(reply, answer));
        }
    }

    fn sleep(&mut self, id: JobId, due: Millis) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let sleeper = if job.is_ending() { Sleeper::Ending } else { Sleeper::Other };
        job.place = Place::Asleep(due, sleeper);
        self.alarms.insert((due, id));
        self.sleepers.insert((job.key(), sleeper, id));
    }

    fn make_ready(&mut self, id: JobId) {
        if self.relocate(id, Place::Ready) != Some(Place::Ready) {
            self.ready.push_back(id);
        }
    }

    /// Moves a job, cancelling its alarm, and says where it was.
    fn relocate(&mut self, id: JobId, place: Place) -> Option<Place> {
        let job = self.jobs.get_mut(&id)?;
        let was = mem::replace(&mut job.place, place);
        if let Place::Asleep(due, sleeper) = was {
            self.alarms.remove(&(due, id));
            self.sleepers.remove(&(job.key(), sleeper, id));
        }
        Some(was)
    }

    fn remove(&mut self, id: JobId, answer: Answer) {
        self.relocate(id, Place::Idle);
        self.outbox.extend(self.jobs.remove(&id).and_then(|mut job| job.answer(answer)));
        for flush in &mut self.flushes {
            flush.pending.remove(&id);
        }
    }
}

/// What a read would have found just after `op`, and when.
fn row_after(op: &Op, reply: &Reply) -> Option<(Option<Row>, Millis)> {
    let row = match &reply.outcome {
        Outcome::Found(row) => row.clone(),
        Outcome::Written => {
            let write = op.write.as_ref()?;
            Some(Row { version: write.version, written_at: reply.now, data: write.data.clone() })
        }
        Outcome::Locked => return None,
    };
    Some((row, reply.now))
}
