//! One call in the driver's care, from its reservation to its last write.

use futures_channel::oneshot::Sender;

use super::TIMEOUT;
use super::answer::{Answer, Delivery};
use crate::hash::KeyHash;
use crate::protocol::{Call, Ending};
use crate::store::StoreError;
use crate::time::{Millis, backoff};

pub(crate) type JobId = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Ready,
    /// In a batch that the store has not answered.
    Sent,
    /// Until this time.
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
    /// When the caller stops waiting for another attempt.
    pub(super) wait_until: Millis,
    /// An ending that arrived while the job was [`Place::Sent`].
    pub(super) deferred: Option<Ending>,
    pub(super) failures: u32,
    pub(super) last_error: Option<StoreError>,
    polls: u32,
}

impl Job {
    pub(super) fn new(call: Box<Call>, reply: Sender<Answer>, now: Millis) -> Self {
        Self {
            wait_until: now + call.request().wait,
            call,
            place: Place::Ready,
            reply: Some(reply),
            deadline: now + TIMEOUT,
            deferred: None,
            failures: 0,
            last_error: None,
            polls: 0,
        }
    }

    pub(super) fn key(&self) -> KeyHash {
        self.call.request().key.hash()
    }

    pub(super) fn is_ending(&self) -> bool {
        self.deferred.is_some() || self.call.ending().is_some()
    }

    pub(super) fn answer(&mut self, answer: Answer) -> Option<Delivery> {
        self.last_error = None;
        Some(Delivery::Answer(self.reply.take()?, answer))
    }

    /// When to look again at a key that another attempt holds. The store has just answered, so its
    /// time starts anew.
    pub(super) fn next_poll(&mut self, now: Millis) -> Millis {
        self.polls = self.polls.saturating_add(1);
        let due = self.wait_until.min(now + backoff(self.polls));
        (self.deadline, self.failures, self.last_error) = (due + TIMEOUT, 0, None);
        due
    }

    pub(super) fn next_retry(&mut self, now: Millis) -> Millis {
        self.failures = self.failures.saturating_add(1);
        now + backoff(self.failures)
    }
}
