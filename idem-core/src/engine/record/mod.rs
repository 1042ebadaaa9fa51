//! Records: what a store knows about one effect.

pub(crate) mod format;
pub(crate) mod history;
pub(crate) mod kept;

use std::fmt;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use self::format::{FORMAT, Head, Parts, Retention, Sections, Stage, Undecodable};
use self::history::{Event, EventKind, History};
use self::kept::Kept;
use crate::KeyHash;
use crate::engine::attempt::Attempt;
use crate::engine::key::readable;
use crate::engine::time::{LONGEST, Millis, system_time};
use crate::engine::value;
use crate::store::{Applied, Reply, Row, StoreError, Version};

/// Where an effect stands. It is displayed as `running`, `done`, `in-doubt` or `free`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    /// An attempt holds the key, and its lease is live.
    Running,
    /// The effect happened. Calls replay its value.
    Done,
    /// An attempt may have acted, and idem does not know whether it did.
    InDoubt,
    /// The next call runs the body.
    Free,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Done => "done",
            Self::InDoubt => "in-doubt",
            Self::Free => "free",
        })
    }
}

/// One effect's record, as it stood when it was read. Its `Debug` shows no values.
#[derive(Clone)]
pub struct Record(Box<Inner>);

/// A record's contents. They are boxed, because a record is moved far more often than it is made.
#[derive(Clone)]
struct Inner {
    key: KeyHash,
    version: Version,
    /// The store's time at the read.
    now: Millis,
    head: Head,
    /// Shared by the duplicates that one reply serves.
    data: Bytes,
    sections: Sections,
}

impl Record {
    #[inline]
    pub(crate) fn decode(key: KeyHash, row: Row, now: Millis) -> Result<Self, StoreError> {
        let (mut head, sections) = format::decode(&row.data, row.written_at).map_err(|fault| {
            StoreError::refused(match fault {
                Undecodable::Newer(format) => format!(
                    "the record of key {key} has format {format}, and this idem reads only up to \
                     {FORMAT}. Upgrade idem"
                ),
                Undecodable::Corrupt => format!("the record of key {key} is corrupt"),
            })
        })?;
        if row.is_abandoned && head.stage == Stage::Running {
            // The lease has lapsed as of now. Its length stays, because the provider gets that long too.
            head.since = head.since.min(now.saturating_sub(head.lease));
        }
        Ok(Self(Box::new(Inner { key, version: row.version, now, head, data: row.data, sections })))
    }

    /// Decodes the reply to a read of `key`, or to a write that was not made.
    pub(crate) fn found(key: KeyHash, reply: Reply) -> Result<Option<Self>, StoreError> {
        match reply.applied {
            Applied::Found(row) => row.map(|row| Self::decode(key, row, reply.now)).transpose(),
            _ => Err(StoreError::busy(format!("an open transaction holds key {key}. Try again"))),
        }
    }

    #[inline]
    pub(crate) fn parts(&self) -> Parts<'_> {
        Parts::new(self.0.head, &self.0.data, self.0.sections)
    }

    pub(crate) fn head(&self) -> &Head {
        &self.0.head
    }

    pub(crate) fn version(&self) -> Version {
        self.0.version
    }

    pub(crate) fn now(&self) -> Millis {
        self.0.now
    }

    /// Returns the state, applying the caller's `retention` if the record was stored without one.
    pub(crate) fn state_under(&self, retention: Retention) -> State {
        let Head { stage, since, lease, .. } = self.0.head;
        let over = |span| since + span <= self.0.now;
        match stage {
            Stage::Running if !over(lease) => State::Running,
            _ if stage.is_unsettled() => State::InDoubt,
            _ if stage.is_done() && !self.retention_or(retention).span().is_some_and(over) => {
                State::Done
            }
            _ => State::Free,
        }
    }

    pub(crate) fn retention_or(&self, fallback: Retention) -> Retention {
        if self.0.head.retention == Retention::Unstated { fallback } else { self.0.head.retention }
    }

    /// How long the record has been in its state. A running record counts from its last renewal.
    pub(crate) fn time_in_state(&self) -> Millis {
        let lapsed = self.0.head.stage == Stage::Running && self.state() == State::InDoubt;
        self.0.now.saturating_sub(self.0.head.since + if lapsed { self.0.head.lease } else { 0 })
    }

    pub(crate) fn kept(&self) -> Kept {
        let value = self.parts().value;
        if value.is_empty() || self.head().stage.is_done() {
            Kept::default()
        } else {
            Kept::decode(value)
        }
    }

    /// Whether its key has a redacted field, or has fields that were cut and so may have one.
    pub(crate) fn is_redacted(&self) -> bool {
        self.fields().contains(readable::REDACTED) || self.fields().contains('…')
    }

    /// The key's hash.
    #[must_use]
    pub fn key(&self) -> KeyHash {
        self.0.key
    }

    /// The effect's name.
    #[must_use]
    pub fn effect(&self) -> &str {
        str::from_utf8(self.parts().effect).unwrap_or_default()
    }

    /// The key's fields, as a JSON object of at most 1 KiB. Long values are cut, redacted ones are
    /// replaced by a hash, and an erased record has none.
    #[must_use]
    pub fn fields(&self) -> &str {
        str::from_utf8(self.parts().fields).unwrap_or_default()
    }

    /// Where the effect stands.
    #[must_use]
    pub fn state(&self) -> State {
        self.state_under(Retention::Unstated)
    }

    /// Why the effect is in doubt, if it is.
    #[must_use]
    pub fn doubt(&self) -> Option<EventKind> {
        (self.state() == State::InDoubt).then(|| EventKind::ending(self.0.head.stage))
    }

    /// How long a running record has before it is in doubt, unless its process renews it.
    #[must_use]
    pub fn lease_left(&self) -> Option<Duration> {
        let left = (self.0.head.since + self.0.head.lease).saturating_sub(self.0.now);
        (self.state() == State::Running).then_some(Duration::from_millis(left))
    }

    /// How long until the doubt has lasted for one lease. Until then a provider may still be
    /// working on the effect, so finding no trace of it proves nothing. It is `None` for an older
    /// doubt, and in other states.
    #[must_use]
    pub fn settling_left(&self) -> Option<Duration> {
        let left = self.0.head.lease.saturating_sub(self.time_in_state());
        // The memory store's attempts have no lease.
        let is_leased = self.0.head.lease < LONGEST;
        (self.state() == State::InDoubt && left > 0 && is_leased)
            .then_some(Duration::from_millis(left))
    }

    /// The arguments that `resume` keeps until the effect is settled, as JSON text.
    #[must_use]
    pub fn arguments_json(&self) -> Option<String> {
        self.kept().arguments?.to_json()
    }

    /// The text of the last error, which `resume` keeps until the effect is settled.
    #[must_use]
    pub fn last_error(&self) -> Option<String> {
        self.kept().error().map(Into::into)
    }

    /// The key of the effect whose body made this call, which `resume` keeps until it is settled.
    #[must_use]
    pub fn enclosing(&self) -> Option<KeyHash> {
        self.kept().enclosing
    }

    /// How many attempts there have been.
    #[must_use]
    pub fn attempts(&self) -> u32 {
        self.0.head.attempts
    }

    /// The latest attempt, whose key is the one to look for at a provider.
    #[must_use]
    pub fn attempt(&self) -> Attempt {
        Attempt::new(self.0.key, self.0.head.generation, self.0.head.owner, self.0.head.attempts)
    }

    /// A number that grows with every write to the record.
    #[must_use]
    pub fn revision(&self) -> u64 {
        self.0.version.revision()
    }

    /// When the first attempt began, by the store's clock.
    #[must_use]
    pub fn started_at(&self) -> SystemTime {
        system_time(self.0.head.started)
    }

    /// When the result was stored, if it has been.
    #[must_use]
    pub fn completed_at(&self) -> Option<SystemTime> {
        self.0.head.stage.is_done().then(|| system_time(self.0.head.since))
    }

    /// When the record's `ttl` runs out, if it is done and was stored with one.
    #[must_use]
    pub fn expires_at(&self) -> Option<SystemTime> {
        Some(self.completed_at()? + Duration::from_millis(self.0.head.retention.span()?))
    }

    /// The time from the first attempt to this read.
    #[must_use]
    pub fn age(&self) -> Duration {
        Duration::from_millis(self.0.now.saturating_sub(self.0.head.started))
    }

    /// Whether an operator has removed its fields and its result.
    #[must_use]
    pub fn is_erased(&self) -> bool {
        self.0.head.erased
    }

    /// The stored result as JSON text. Bytes become arrays of numbers, and what JSON cannot hold,
    /// such as a NaN or a tuple as a map's key, becomes text.
    ///
    /// # Errors
    ///
    /// A phrase that says why the record has no result, such as that it was erased.
    pub fn result_json(&self) -> Result<String, String> {
        if !self.head().stage.is_done() {
            return Err("the effect is not done".into());
        }
        value::to_json(self.head().encoding, self.parts().value)
    }

    /// The latest events, oldest first.
    #[must_use]
    pub fn history(&self) -> Vec<Event> {
        History::of(&self.parts(), self.0.now).into_events()
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("effect", &self.effect())
            .field("key", &self.0.key)
            .field("state", &self.state())
            .field("attempts", &self.attempts())
            .finish_non_exhaustive()
    }
}
