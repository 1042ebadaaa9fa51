//! The driver's decisions: what to send, when to renew, retry or give up, and whom to answer.
//!
//! It does no I/O and is handed the time, so a simulation can run it under any schedule. This file
//! keeps the jobs. `send` makes batches of them, and `receive` acts on the store's replies.

mod job;
mod lanes;
mod receive;
mod send;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;

use futures_channel::oneshot::Sender;

pub(crate) use self::job::JobId;
use self::job::{Job, Place, Sleeper};
use self::lanes::Lanes;
pub(crate) use self::send::Batch;
use super::answer::{Answer, Delivery};
use super::identity::Identity;
use super::{LONGEST_WAIT, Patience, TIMEOUT};
use crate::KeyHash;
use crate::engine::protocol::{Call, Ending, Leasing, Refusal};
use crate::engine::time::Millis;
use crate::store::{Limits, StoreError};

/// After this many concurrent replays in a row, calls read their key before they try to reserve it.
/// A batch of reads is much cheaper, and anything but a replay ends the storm.
const RETRY_STORM: u32 = 32;

struct Flush {
    pending: BTreeSet<JobId>,
    deadline: Millis,
    reply: Sender<Answer>,
}

pub(crate) struct Queue {
    depth: usize,
    limits: Limits,
    renew_every: Millis,
    next_renewal: Millis,
    next_id: JobId,
    jobs: BTreeMap<JobId, Job>,
    lanes: Lanes,
    /// The job whose attempt has each key, from its grant to its last write.
    holders: HashMap<KeyHash, JobId>,
    /// The sleeping jobs, by when they wake and by their key.
    alarms: BTreeSet<(Millis, JobId)>,
    sleepers: BTreeSet<(KeyHash, Sleeper, JobId)>,
    flushes: Vec<Flush>,
    pub(super) identity: Identity,
    /// The caller that opened the store, which waits until the first batch has returned.
    opener: Option<Sender<Answer>>,
    /// When the store last answered a batch, unless it has failed a whole one since.
    progress: Option<Millis>,
    /// Answers to send once the queue is unlocked.
    outbox: Vec<Delivery>,
    replays_in_a_row: u32,
    dead: bool,
}

impl Queue {
    pub(crate) fn new(depth: usize, leasing: Leasing, limits: Limits) -> Self {
        Self {
            depth,
            limits,
            renew_every: leasing.lease / 3,
            next_renewal: leasing.lease / 3,
            next_id: 0,
            jobs: BTreeMap::new(),
            lanes: Lanes::default(),
            holders: HashMap::new(),
            alarms: BTreeSet::new(),
            sleepers: BTreeSet::new(),
            flushes: Vec::new(),
            identity: Identity::new(leasing.local),
            opener: None,
            progress: None,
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

    /// Treats the attempts that are running now as those of another process.
    #[cfg(feature = "testing")]
    pub(crate) fn forget_holders(&mut self) {
        self.holders.clear();
    }

    pub(super) fn answers_due(&self) -> usize {
        self.outbox.len()
    }

    pub(super) fn take_outbox(&mut self) -> Vec<Delivery> {
        mem::take(&mut self.outbox)
    }

    /// The token of the attempt that has `key` in this process.
    pub(super) fn alive(&self, key: KeyHash) -> Option<u64> {
        Some(self.jobs.get(self.holders.get(&key)?)?.call.token())
    }

    /// Adds a call to the queue. A full queue refuses new calls, but never an ending or a renewal.
    pub(super) fn submit(
        &mut self,
        mut call: Box<Call>,
        patience: Patience,
        reply: Sender<Answer>,
        now: Millis,
    ) -> Result<JobId, StoreError> {
        if self.dead {
            return Err(super::died());
        }
        self.identity.check()?;
        if self.jobs.len() >= self.depth {
            return Err(StoreError::refused(format!(
                "{} calls are in flight already. Shed load, or raise `queue_depth`",
                self.depth
            )));
        }
        if self.replays_in_a_row >= RETRY_STORM {
            call.read_first();
        }
        // An ending of this key that is waiting to be retried goes first, so that the new call sees
        // it.
        self.wake_up_to(call.request().key.hash(), Sleeper::Ending);
        let (id, job) = (self.next_id, Job::new(call, patience, reply, now));
        self.next_id += 1;
        self.lanes.push(id, &job);
        self.jobs.insert(id, job);
        self.shed(now);
        Ok(id)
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
        job.reply = reply;
        job.restart_clock(now);
        if job.place == Place::Sent {
            job.next_ending = Some(ending);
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
            self.flushes.push(Flush { pending, deadline: now + LONGEST_WAIT, reply });
            self.answer_flushes(now);
        }
    }

    /// Answers once the first batch has returned, which asks the store for its identity.
    pub(super) fn greet(&mut self, reply: Sender<Answer>, _: Millis) {
        if self.identity.is_unasked() || self.lanes.in_flight > 0 {
            self.opener = (!self.dead).then_some(reply);
        } else {
            self.outbox.push(Delivery::Answer(reply, Answer::Ended));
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
        let mut late = Vec::new();
        for (id, job) in self.jobs.iter_mut().filter(|(_, job)| job.reply.is_some()) {
            job.credit(self.progress.filter(|_| job.place != Place::Sent));
            if job.deadline <= now {
                late.push((*id, job.last_error.take().unwrap_or_else(super::silent)));
            }
        }
        for (id, error) in late {
            self.give_up(id, Refusal::Store(error), now);
        }
        self.answer_flushes(now);
    }

    /// Refuses every call that has not begun its body, now and from now on.
    pub(super) fn lose(&mut self, cause: &StoreError, now: Millis) {
        if self.identity.fail(cause) {
            self.outbox.push(Delivery::Lost(cause.clone()));
        }
        let waiting = self.jobs.iter().filter(|(_, job)| !job.is_ending()).map(|(id, _)| *id);
        for id in waiting.collect::<Vec<_>>() {
            self.give_up(id, Refusal::Store(cause.clone()), now);
        }
    }

    /// Fails every caller, now and from now on.
    pub(crate) fn die(&mut self) {
        self.dead = true;
        let replies = mem::take(&mut self.jobs).into_values().filter_map(|job| job.reply);
        let flushes = self.flushes.drain(..).map(|flush| flush.reply);
        self.outbox.extend(replies.chain(flushes).chain(self.opener.take()).map(Delivery::HangUp));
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
        if self.relocate(id, Place::Ready).is_some_and(|was| was != Place::Ready) {
            self.lanes.push(id, &self.jobs[&id]);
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
        let Some(mut job) = self.jobs.remove(&id) else { return };
        if self.holders.get(&job.key()) == Some(&id) {
            self.holders.remove(&job.key());
        }
        self.outbox.extend(job.answer(answer));
        for flush in &mut self.flushes {
            flush.pending.remove(&id);
        }
    }
}
