//! Notices when the store is no longer the one that this process has been writing to.
//!
//! Two ordinary rows do it, so it works on every store:
//!
//! - The **identity** is written once, by the first process to open the store. A store that is
//!   emptied or replaced has none, or a new one.
//! - A **witness** belongs to one process, which rewrites it in the same batch as its results. A
//!   backup or a replica that lacks those results has an older witness, or none.
//!
//! Every batch that could let a body run also reads one of them, so neither costs a round trip.

use std::sync::LazyLock;

use crate::KeyHash;
use crate::engine::protocol::{rules, token};
use crate::engine::time::{DAY, Millis};
use crate::store::{Applied, Op, Reply, Row, StoreError, Verdict, Version};

/// No effect has this key, because the text of an effect's key starts with a bracket.
pub(crate) static KEY: LazyLock<KeyHash> = LazyLock::new(|| KeyHash::of(&[b"idem.identity"]));

/// How long a witness outlasts its process's last write.
const WITNESS_LIFE: Millis = 30 * DAY;

const MOST_DOUBLINGS: u32 = 16;

pub(super) struct Identity {
    status: Status,
    witness: Witness,
}

enum Status {
    /// No check is needed, because the store dies with the process and cannot lose records.
    Needless,
    /// The identity has not been read yet. `is_asked` is true once a read has been tried.
    Unknown {
        is_asked: bool,
    },
    Known(Version),
    Lost(StoreError),
}

#[derive(Default)]
struct Witness {
    /// A random number that is part of the row's key, and of each of its versions.
    token: u64,
    /// The revision of the last write that was sent.
    revision: u64,
    expected: Option<Version>,
    confirmed: Option<Confirmed>,
    is_being_written: bool,
    /// The witness does not cover every result yet, because its write failed or was already in flight.
    is_behind: bool,
    /// How many writes have failed in a row, and when an idle process tries the next.
    failures: u32,
    retry_at: Millis,
}

/// A write of the witness that the store acknowledged.
#[derive(Clone, Copy)]
struct Confirmed {
    revision: u64,
    at: Millis,
}

/// What a batch asks of the identity.
#[derive(Clone, Copy)]
pub(super) struct Need {
    /// The batch may let a body run, so the store must be checked.
    pub(super) check: bool,
    /// The batch renews a lease or stores an ending, so the witness must be rewritten.
    pub(super) witness: bool,
    /// The batch is empty, and no other is in flight.
    pub(super) is_idle: bool,
}

/// The witness's last confirmed write when a batch was sent. The store must be at least that
/// recent.
#[derive(Default)]
pub(super) struct Probes(Option<Confirmed>);

impl Identity {
    pub(super) fn new(is_local: bool) -> Self {
        let status = if is_local { Status::Needless } else { Status::Unknown { is_asked: false } };
        Self { status, witness: Witness::default() }
    }

    pub(super) fn check(&self) -> Result<(), StoreError> {
        if let Status::Lost(cause) = &self.status { Err(cause.clone()) } else { Ok(()) }
    }

    /// The version that the identity's row must have, once it has been read.
    pub(super) fn version(&self) -> Option<Version> {
        if let Status::Known(version) = self.status { Some(version) } else { None }
    }

    /// When an idle process should next write its witness, if that is behind.
    pub(super) fn next_due(&self) -> Option<Millis> {
        (self.witness.is_behind && self.version().is_some()).then_some(self.witness.retry_at)
    }

    pub(super) fn is_unasked(&self) -> bool {
        matches!(self.status, Status::Unknown { is_asked: false })
    }

    /// Marks the store as lost. Returns false if it was marked already.
    pub(super) fn fail(&mut self, cause: &StoreError) -> bool {
        let is_first = self.check().is_ok();
        if is_first {
            self.status = Status::Lost(cause.clone());
        }
        is_first
    }

    /// How many batches may be in flight. Until the identity is known, only one may be, so that two
    /// do not both try to create it.
    pub(super) fn most_in_flight(&self) -> usize {
        if let Status::Unknown { .. } = self.status { 1 } else { usize::MAX }
    }

    /// The operations to add to a batch.
    pub(super) fn probe(&mut self, need: Need, now: Millis) -> (Probes, Vec<Op>) {
        let (witness, mut ops) = (&mut self.witness, Vec::new());
        match &mut self.status {
            Status::Unknown { is_asked } if need.check || !*is_asked => {
                *is_asked = true;
                let write =
                    rules::note("idem.identity", b"", None).fenced(None, Version::new(token(), 1));
                ops.push(Op::write(*KEY, write));
            }
            Status::Known(_) => {
                witness.is_behind |= need.witness;
                let writes = witness.is_behind
                    && !witness.is_being_written
                    && (need.witness || need.is_idle && now >= witness.retry_at);
                match witness.confirmed {
                    None if need.check || writes => ops.push(Op::read(*KEY)),
                    Some(_) if need.check && !writes => ops.push(Op::read(witness.key())),
                    _ => {}
                }
                ops.extend(writes.then(|| witness.write()));
            }
            _ => {}
        }
        (Probes(witness.confirmed), ops)
    }

    /// Says whether the batch's reservations can be trusted. An error with the verdict `Lost` means
    /// that the store is known to have changed, and any other that the probe got no answer.
    pub(super) fn observe(
        &mut self,
        probes: &Probes,
        answered: impl Iterator<Item = (Op, Result<Reply, StoreError>)>,
        now: Millis,
    ) -> Result<(), StoreError> {
        let mut trust = self.check();
        for (op, reply) in answered {
            let verdict = if op.key == *KEY {
                reply.and_then(|reply| self.observe_identity(&op, reply))
            } else {
                if op.write.is_some() {
                    self.witness.note_write(reply.is_ok(), now);
                }
                self.witness.observe(probes.0, &op, reply)
            };
            trust = match verdict {
                Err(cause) if cause.verdict() == Verdict::Lost => Err(cause),
                verdict => trust.and(verdict),
            };
        }
        trust
    }

    fn observe_identity(&mut self, op: &Op, reply: Reply) -> Result<(), StoreError> {
        let found = row_after(op, reply)?.map(|row| row.version);
        match (&self.status, found) {
            (Status::Unknown { .. }, Some(version)) => self.status = Status::Known(version),
            (Status::Known(version), found) if found != Some(*version) => return Err(replaced()),
            (_, None) => return Err(unanswered()),
            _ => {}
        }
        Ok(())
    }
}

impl Witness {
    fn key(&self) -> KeyHash {
        KeyHash::of(&[b"idem.witness", &self.token.to_be_bytes()])
    }

    fn write(&mut self) -> Op {
        if self.token == 0 {
            self.token = token();
        }
        (self.is_being_written, self.is_behind) = (true, false);
        self.revision += 1;
        let version = Version::new(self.token, self.revision);
        Op::write(
            self.key(),
            rules::note("idem.witness", b"", Some(WITNESS_LIFE)).fenced(self.expected, version),
        )
    }

    /// A write that failed is tried again, after a pause that doubles up to about a minute.
    fn note_write(&mut self, was_answered: bool, now: Millis) {
        self.is_being_written = false;
        self.is_behind |= !was_answered;
        self.failures = if was_answered { 0 } else { MOST_DOUBLINGS.min(self.failures + 1) };
        self.retry_at = if was_answered { 0 } else { now + (1 << self.failures) };
    }

    fn observe(
        &mut self,
        floor: Option<Confirmed>,
        op: &Op,
        reply: Result<Reply, StoreError>,
    ) -> Result<(), StoreError> {
        let reply = reply?;
        let (now, is_written) = (reply.now, reply.applied == Applied::Written);
        let found = row_after(op, reply)?.map(|row| row.version);
        if op.write.is_some() {
            (self.expected, self.is_behind) = (found, self.is_behind || !is_written);
        }
        match (floor, found) {
            (_, Some(version)) if is_written => {
                self.confirmed = Some(Confirmed { revision: version.revision(), at: now });
            }
            (None, _) => {}
            (Some(floor), Some(version)) if version.revision() >= floor.revision => {}
            (Some(floor), None) if now >= floor.at + WITNESS_LIFE => {
                // The witness expired while the process was idle. The next batch checks the
                // identity.
                (self.confirmed, self.expected) = (None, None);
                return Err(unanswered());
            }
            (Some(_), _) => {
                return Err(StoreError::lost(
                    "it lacks writes that it confirmed to this process, so it was emptied or replaced, \
                     or a backup or a lagging replica has taken over",
                ));
            }
        }
        Ok(())
    }
}

fn row_after(op: &Op, reply: Reply) -> Result<Option<Row>, StoreError> {
    match (reply.applied, &op.write) {
        (Applied::Found(row), _) => Ok(row),
        (Applied::Written, Some(write)) => Ok(Some(write.row(reply.now))),
        _ => Err(unanswered()),
    }
}

pub(crate) fn replaced() -> StoreError {
    StoreError::lost("it is not the one that this process opened, so it was emptied or replaced")
}

fn unanswered() -> StoreError {
    StoreError::unknown("the store's identity could not be checked")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opening_waits_only_for_a_durable_store_that_has_not_been_asked() {
        let (local, mut durable) = (Identity::new(true), Identity::new(false));
        assert_eq!((local.is_unasked(), durable.is_unasked()), (false, true));
        durable.probe(Need { check: false, witness: false, is_idle: true }, 0);
        assert!(!durable.is_unasked());
    }
}
