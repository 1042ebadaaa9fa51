//! One call in the driver's care, from its reservation to its last write.

use futures_channel::oneshot::Sender;

use super::{LONGEST_WAIT, Patience, TIMEOUT};
use crate::KeyHash;
use crate::engine::driver::answer::{Answer, Delivery};
use crate::engine::protocol::{Call, Ending};
use crate::engine::time::{Millis, backoff};
use crate::store::StoreError;

/// A waiting call looks at its key a last time at its deadline, and the store has this long to answer.
const LAST_LOOK: Millis = 500;

pub(crate) type JobId = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Ready,
    /// In a batch that the store has not answered.
    Sent,
    /// Waiting until this time to poll the key or to retry.
    Asleep(Millis, Sleeper),
    /// Its body is running.
    Idle,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sleeper {
    Ending,
    Other,
}

pub(super) struct Job {
    pub(super) call: Box<Call>,
    pub(super) place: Place,
    /// The caller, while it is waiting.
    pub(super) reply: Option<Sender<Answer>>,
    /// When the caller stops waiting for the store.
    pub(super) deadline: Millis,
    /// The latest time to which the store's progress can extend `deadline`.
    last_deadline: Millis,
    /// The call's own deadline, after which it will not start its body.
    cutoff: Millis,
    /// When the caller stops waiting for another attempt.
    pub(super) wait_until: Millis,
    /// An ending that arrived while the job was [`Place::Sent`].
    pub(super) next_ending: Option<Ending>,
    /// The size of its key's row, if the store has said so.
    pub(super) row_size: usize,
    pub(super) failures: u32,
    pub(super) last_error: Option<StoreError>,
    polls: u32,
}

impl Job {
    pub(super) fn new(
        call: Box<Call>,
        patience: Patience,
        reply: Sender<Answer>,
        now: Millis,
    ) -> Self {
        let cutoff = now.saturating_add(patience.left);
        Self {
            cutoff,
            wait_until: now + call.request().wait,
            deadline: cutoff.min(now + TIMEOUT.saturating_sub(patience.spent)),
            last_deadline: cutoff.min(now + LONGEST_WAIT),
            call,
            place: Place::Ready,
            reply: Some(reply),
            next_ending: None,
            row_size: 0,
            failures: 0,
            last_error: None,
            polls: 0,
        }
    }

    pub(super) fn key(&self) -> KeyHash {
        self.call.request().key.hash()
    }

    pub(super) fn is_ending(&self) -> bool {
        self.next_ending.is_some() || self.call.ending().is_some()
    }

    /// About how many bytes its next operation moves, one way or the other.
    pub(super) fn weight(&self) -> usize {
        match self.call.ending() {
            Some(Ending::Done(_, value)) => value.bytes.len(),
            _ if self.call.can_share_a_reply() => self.row_size,
            _ => 0,
        }
    }

    /// Restarts the caller's timeout from `now`, and forgets earlier failures.
    pub(super) fn restart_clock(&mut self, now: Millis) {
        (self.deadline, self.last_deadline) = (now + TIMEOUT, now + LONGEST_WAIT);
        (self.failures, self.last_error) = (0, None);
    }

    /// Extends the deadline while the store is answering other jobs, unless this job has met a
    /// failure. `progress` is when the store last answered.
    pub(super) fn credit(&mut self, progress: Option<Millis>) {
        if let Some(progress) = progress.filter(|_| self.failures == 0) {
            self.deadline = self.deadline.max(self.last_deadline.min(progress + TIMEOUT));
        }
    }

    pub(super) fn answer(&mut self, answer: Answer) -> Option<Delivery> {
        self.last_error = None;
        Some(Delivery::Answer(self.reply.take()?, answer))
    }

    /// When to look again at a key that another attempt holds. The store has just answered, so the
    /// caller's wait for it starts again.
    pub(super) fn next_poll(&mut self, now: Millis) -> Millis {
        self.polls = self.polls.saturating_add(1);
        let due = self.wait_until.min(now + backoff(self.polls));
        self.restart_clock(due);
        self.last_deadline = self.last_deadline.min(self.cutoff.saturating_add(LAST_LOOK));
        self.deadline = self.deadline.min(self.last_deadline);
        due
    }

    pub(super) fn next_retry(&mut self, now: Millis) -> Millis {
        self.failures = self.failures.saturating_add(1);
        now + backoff(self.failures)
    }
}
