//! The audit trail of one effect.
//!
//! A first attempt stores no history: its record implies it. A write that replaces the stage
//! therefore stores the implied events first.

use std::fmt;
use std::time::SystemTime;

use super::format::{Parts, Stage};
use crate::engine::time::{Millis, system_time};

/// How many events a record keeps. The oldest go first.
const LIMIT: usize = 64;

/// Something that happened to an effect.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// When it happened, by the store's clock.
    pub at: SystemTime,
    /// What happened.
    pub kind: EventKind,
    /// The number of the latest attempt at the time.
    pub attempt: u32,
    /// The host that started the attempt, or the operator who settled it. Otherwise empty.
    pub by: String,
    /// The operator's reason. Otherwise empty.
    pub reason: String,
}

/// What an [`Event`] was. It is displayed as a short phrase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// An attempt reserved the key.
    Reserved = 0,
    /// The attempt failed, and did nothing.
    Released = 1,
    /// In doubt: the attempt's process died, or lost the store, and its lease ran out.
    LeaseLapsed = 2,
    /// In doubt: the body returned an error that may have acted.
    Failed = 3,
    /// In doubt: the body panicked.
    Panicked = 4,
    /// In doubt: the call was dropped while its body ran.
    Dropped = 5,
    /// The body succeeded.
    Completed = 6,
    /// `recover` found that the effect had happened.
    Recovered = 7,
    /// An operator said that the effect happened.
    Happened = 8,
    /// An operator said that the effect did not happen.
    NotHappened = 9,
    /// The effect was undone, or an operator reopened it, so that it may run again.
    Reopened = 10,
}

impl EventKind {
    /// In the order of their stored numbers.
    const ALL: [(Self, &str); 11] = [
        (Self::Reserved, "the key was reserved"),
        (Self::Released, "the attempt failed and did nothing"),
        (Self::LeaseLapsed, "the lease lapsed: the process died or lost the store"),
        (Self::Failed, "the body failed in a way that may have acted"),
        (Self::Panicked, "the body panicked"),
        (Self::Dropped, "the call was dropped while its body ran"),
        (Self::Completed, "the body succeeded"),
        (Self::Recovered, "`recover` found that it had happened"),
        (Self::Happened, "resolved as happened"),
        (Self::NotHappened, "resolved as not happened"),
        (Self::Reopened, "reopened"),
    ];

    /// The event that ends a stage. For `Running` that is the lapse of its lease.
    pub(crate) fn ending(stage: Stage) -> Self {
        match stage {
            Stage::Released => Self::Released,
            Stage::Running => Self::LeaseLapsed,
            Stage::Failed => Self::Failed,
            Stage::Panicked => Self::Panicked,
            Stage::Dropped => Self::Dropped,
            Stage::Completed => Self::Completed,
            Stage::Recovered => Self::Recovered,
            Stage::Resolved => Self::Happened,
            Stage::Cleared => Self::NotHappened,
        }
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::ALL[*self as usize].1)
    }
}

/// Events as they are stored: time, kind, attempt, by, reason.
pub(crate) struct History(Vec<(Millis, u8, u32, String, String)>);

impl History {
    /// The stored events, and the reservation that an empty history implies.
    pub(crate) fn before_stage(parts: &Parts<'_>) -> Self {
        let mut history = Self(rmp_serde::from_slice(parts.history).unwrap_or_default());
        if history.0.is_empty() {
            let host = String::from_utf8_lossy(parts.host);
            history.push(parts.head.started, EventKind::Reserved, 1, &host, "");
        }
        history
    }

    /// Every event up to `now`.
    pub(crate) fn of(parts: &Parts<'_>, now: Millis) -> Self {
        let head = &parts.head;
        let mut history = Self::before_stage(parts);
        let running = head.stage == Stage::Running;
        let ended = if running { head.since + head.lease } else { head.since };
        if !head.logged && (!running || ended <= now) {
            history.push(ended, EventKind::ending(head.stage), head.attempts, "", "");
        }
        history
    }

    pub(crate) fn push(
        &mut self,
        at: Millis,
        kind: EventKind,
        attempt: u32,
        by: &str,
        reason: &str,
    ) {
        self.0.push((at, kind as u8, attempt, by.to_owned(), reason.to_owned()));
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let latest = &self.0[self.0.len().saturating_sub(LIMIT)..];
        rmp_serde::to_vec(latest).expect("a Vec takes any tuple")
    }

    pub(crate) fn into_events(self) -> Vec<Event> {
        let events = self.0.into_iter().filter_map(|(at, kind, attempt, by, reason)| {
            let (kind, _) = *EventKind::ALL.get(usize::from(kind))?;
            Some(Event { at: system_time(at), kind, attempt, by, reason })
        });
        events.collect()
    }
}
