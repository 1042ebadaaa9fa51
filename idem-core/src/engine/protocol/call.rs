//! One call's conversation with a store: ask for [`Call::op`], apply it, and [`Call::observe`] the
//! reply.
//!
//! Every write names the version that it replaces and a new one that is never reused. So any
//! operation may be lost, repeated or delayed, and sending it again is always safe.

use std::sync::Arc;

use super::rules::{self, Decision};
use super::{Ending, Leasing, Refusal, Request, local_token, token};
use crate::engine::error::Error;
use crate::engine::record::Record;
use crate::engine::record::format::Stage;
use crate::engine::value::Value;
use crate::store::{Applied, Op, Reply, Row, StoreError, Verdict, Version};

/// A call stops trying to store its value after this many failures, if a small write to its key
/// succeeded after each. A value under `LARGE` bytes is never blamed for a failure.
const STRIKES: u8 = 3;
const LARGE: usize = 64 << 10;

pub(crate) struct Call {
    request: Arc<Request>,
    leasing: Leasing,
    /// The random number that the call's tokens are made from. It is 0 until the first write, so
    /// that a call which only reads does not pay for one.
    drawn: u64,
    /// The token of its latest reservation.
    token: u64,
    /// The revision of the last write that was sent.
    revision: u64,
    phase: Phase,
    /// The version that the next write replaces.
    expected: Option<Version>,
    /// The last record that the call found before it reserved the key. The call restores it if the
    /// body does nothing.
    prior: Option<Record>,
    /// The call's own record, as last seen.
    held: Option<Record>,
    /// A reservation over `prior` got no reply, and may yet land.
    unsure: bool,
    /// A large value failed to be stored. The next write is a small renewal, which shows whether
    /// the value's size caused the failure.
    probing: bool,
    strikes: u8,
    /// The token of another attempt at this key that is alive in this process.
    pub(crate) alive: Option<u64>,
}

enum Phase {
    Reading,
    Reserving,
    /// The reservation was found after its reply was lost. A read can see a row that is not yet on
    /// a standby, so the body waits for a real write.
    Confirming,
    Holding,
    Ending(Ending),
}

/// What to do after a reply.
pub(crate) enum Step {
    /// Send the next operation.
    Again,
    /// The store deferred the operation. Send it again. Its reply will have this many bytes.
    Deferred(usize),
    /// Another attempt has the key. Send the next operation later, or give up.
    Wait,
    /// The key is reserved.
    Granted(Grant),
    /// The lease was renewed, or cannot be for now.
    Holding,
    Replay(Record),
    Refused(Error),
    /// The ending is stored, or there was nothing to store.
    Ended,
    /// Another attempt, or an operator, has the key. The ending overwrote nothing.
    Superseded,
}

/// The right to run the body.
pub(crate) struct Grant {
    pub(crate) number: u32,
    pub(crate) generation: u64,
    pub(crate) token: u64,
    pub(crate) doubt: Option<Doubt>,
}

/// The doubt that a reservation took over.
pub(crate) struct Doubt {
    pub(crate) record: Record,
    pub(crate) may_run_unfound: bool,
}

impl Call {
    pub(crate) fn new(request: Arc<Request>, leasing: Leasing) -> Self {
        Self {
            // A reconciler must not reserve a key that has no record.
            phase: if request.is_resuming { Phase::Reading } else { Phase::Reserving },
            request,
            leasing,
            drawn: 0,
            token: 0,
            revision: 0,
            expected: None,
            prior: None,
            held: None,
            unsure: false,
            probing: false,
            strikes: 0,
            alive: None,
        }
    }

    pub(crate) fn token(&self) -> u64 {
        self.token
    }

    /// Makes the call read its key before it tries to reserve it. No reservation may be in flight.
    pub(crate) fn read_first(&mut self) {
        self.phase = Phase::Reading;
    }

    pub(crate) fn request(&self) -> &Arc<Request> {
        &self.request
    }

    /// Whether the call can use the reply to another call's operation on the same key.
    pub(crate) fn can_share_a_reply(&self) -> bool {
        self.is_seeking() && !self.unsure
    }

    fn is_seeking(&self) -> bool {
        matches!(self.phase, Phase::Reading | Phase::Reserving)
    }

    /// Whether the body may run once the call's next write succeeds.
    pub(crate) fn is_reserving(&self) -> bool {
        matches!(self.phase, Phase::Reserving | Phase::Confirming)
    }

    /// Whether the call's key must still have a row at `now`. That holds while its lease is live,
    /// because nobody may take a live lease away, unless an earlier write of its own may have freed
    /// the key.
    pub(crate) fn is_sure_of_its_row(&self, now: u64) -> bool {
        let is_leased = |held: &Record| now < held.head().since + held.head().lease;
        let is_latest = |held: &Record| self.revision <= held.revision() + 1;
        let expires_soon =
            self.request.retention.span().is_some_and(|ttl| ttl < self.leasing.lease);
        self.held.as_ref().is_some_and(|held| match &self.phase {
            Phase::Holding => is_leased(held),
            Phase::Ending(Ending::Done(..)) => is_leased(held) && is_latest(held) && !expires_soon,
            _ => false,
        })
    }

    pub(crate) fn is_holding(&self) -> bool {
        matches!(self.phase, Phase::Holding)
    }

    pub(crate) fn ending(&self) -> Option<&Ending> {
        if let Phase::Ending(ending) = &self.phase { Some(ending) } else { None }
    }

    pub(crate) fn op(&mut self) -> Op {
        let key = self.request.key.hash();
        if matches!(self.phase, Phase::Reading) {
            return Op::read(key);
        }
        if self.drawn == 0 {
            self.drawn = if self.leasing.local { local_token() } else { token() };
        }
        if matches!(self.phase, Phase::Reserving) {
            self.token = rules::owner_after(self.prior.as_ref(), self.drawn);
        }
        let (request, leasing, token) = (&*self.request, self.leasing, self.token);
        let (prior, held) = (self.prior.as_ref(), self.held.as_ref());
        let draft = match (&self.phase, held) {
            (_, Some(held)) if self.probing => rules::renew(held),
            (Phase::Ending(Ending::Done(stage, value)), Some(held)) => {
                rules::complete(held.parts(), *stage, value)
            }
            (Phase::Ending(Ending::Doubt(stage)), Some(held)) => {
                rules::doubt(held, *stage, request)
            }
            (Phase::Ending(ending), _) => {
                let ran = matches!(ending, Ending::Released);
                rules::undo(held, prior, ran, request, leasing, token)
            }
            (_, Some(held)) => rules::renew(held),
            (_, None) => rules::reserve(prior, request, leasing, token),
        };
        self.revision = self.revision.max(self.expected.map_or(0, Version::revision)) + 1;
        let mut write = draft.fenced(self.expected, Version::new(token, self.revision));
        write.is_held = self.probing || self.ending().is_none();
        Op::write(key, write)
    }

    /// Takes the store's answer to `op`. After an error, the same operation may be sent again.
    pub(crate) fn observe(
        &mut self,
        op: Op,
        reply: Result<Reply, StoreError>,
    ) -> Result<Step, StoreError> {
        let Reply { now, applied } = reply.inspect_err(|error| {
            let may_land = matches!(error.verdict(), Verdict::Unknown | Verdict::Lost);
            self.unsure |= may_land && matches!(self.phase, Phase::Reserving);
            self.probing = !self.probing
                && error.verdict() != Verdict::Busy
                && self.has_a_large_value_to_land();
        })?;
        match (applied, op.write) {
            (Applied::Found(row), _) => self.found(row, now),
            (Applied::Deferred(bytes), _) => Ok(Step::Deferred(bytes)),
            // A call whose reservation got no reply may be meeting the lock of that very write, so
            // only other calls wait.
            (Applied::Locked, _) if self.can_share_a_reply() => Ok(Step::Wait),
            (Applied::Locked, _) => {
                Err(StoreError::busy("a transaction that has not committed holds the key"))
            }
            (Applied::Written, None) => Err(StoreError::refused("the store wrote on a read")),
            (Applied::Written, _) if self.ending().is_some() && !self.probing => Ok(Step::Ended),
            (Applied::Written, Some(write)) => {
                let row = Row::new(write.version, now, write.data);
                let held = Record::decode(op.key, row, now)?;
                if self.probing {
                    self.hold(held);
                    self.strike();
                    return Ok(Step::Again);
                }
                let step = if self.is_holding() { Step::Holding } else { self.grant(&held) };
                self.hold(held);
                self.phase = Phase::Holding;
                Ok(step)
            }
        }
    }

    /// Handles the key's current row, which this call's operation or a duplicate's has read.
    pub(crate) fn found(&mut self, row: Option<Row>, now: u64) -> Result<Step, StoreError> {
        self.probing = false;
        let key = self.request.key.hash();
        let record = row.map(|row| Record::decode(key, row, now)).transpose()?;
        if !self.is_holding() && self.ending().is_none() {
            return Ok(self.meet(record));
        }

        let is_success = matches!(self.ending(), Some(Ending::Done(..)));
        let did_nothing = matches!(self.ending(), Some(Ending::Released | Ending::Withdrawn));
        let is_blank = record.as_ref().is_none_or(|record| record.head().stage == Stage::Released);
        let step = match record {
            Some(record) if rules::may_conclude(&record, self.token, self.ending()) => {
                self.hold(record);
                Step::Again
            }
            // The store lost the reservation. Write the record again, or a retry would run the
            // body.
            record if is_blank && !did_nothing => {
                self.expected = record.as_ref().map(Record::version);
                Step::Again
            }
            _ if self.is_holding() => Step::Holding,
            _ if is_success => Step::Superseded,
            _ => Step::Ended,
        };
        Ok(step)
    }

    fn meet(&mut self, record: Option<Record>) -> Step {
        let is_ours = |record: &Record| {
            record.head().owner == self.token && record.head().stage == Stage::Running
        };
        let record = match record {
            Some(record) if is_ours(&record) => {
                self.hold(record);
                self.phase = Phase::Confirming;
                return Step::Again;
            }
            other => other,
        };

        // The key does not hold this call's reservation, so the call decides afresh from the
        // record.
        (self.unsure, self.held) = (false, None);
        self.expected = record.as_ref().map(Record::version);
        self.phase = Phase::Reading;
        let decision = match &record {
            Some(met) => rules::decide(met, &self.request, self.leasing, self.alive),
            None => rules::decide_free(&self.request),
        };
        match (decision, record) {
            (Decision::Replay, Some(record)) => Step::Replay(record),
            (Decision::Refuse(why), met) => Step::Refused(why.into_error(&self.request, met)),
            (Decision::Wait, met) => {
                self.prior = met;
                Step::Wait
            }
            (_, met) => {
                (self.prior, self.phase) = (met, Phase::Reserving);
                Step::Again
            }
        }
    }

    /// False once the done record has been read back, because a probe would make it running again.
    fn has_a_large_value_to_land(&self) -> bool {
        matches!(self.ending(), Some(Ending::Done(_, value)) if value.bytes.len() >= LARGE)
            && !self.held.as_ref().is_some_and(|held| held.head().stage.is_done())
    }

    /// Counts a failure of the value, and drops the value after `STRIKES` of them. Otherwise the
    /// key would lapse into doubt, and a known success could be run again.
    fn strike(&mut self) {
        (self.probing, self.strikes) = (false, self.strikes + 1);
        if let (STRIKES, Phase::Ending(Ending::Done(_, value))) = (self.strikes, &mut self.phase) {
            *value = Value::given_up();
        }
    }

    /// Whether the store would not take the value, so that the key is done without one.
    pub(crate) fn gave_up_its_value(&self) -> bool {
        self.strikes == STRIKES
    }

    fn hold(&mut self, record: Record) {
        self.expected = Some(record.version());
        self.held = Some(record);
    }

    fn grant(&self, held: &Record) -> Step {
        let doubt = self.prior.as_ref().filter(|prior| prior.head().stage.is_unsettled());
        let doubt = doubt.map(|record| {
            let may_run_unfound = rules::may_run_unfound(record, &self.request, self.leasing);
            Doubt { record: record.clone(), may_run_unfound }
        });
        Step::Granted(Grant {
            number: held.attempts(),
            generation: held.head().generation,
            token: self.token,
            doubt,
        })
    }

    /// The error for a call that stops trying.
    pub(crate) fn refuse(&self, why: Refusal) -> Error {
        why.into_error(&self.request, self.prior.clone())
    }

    /// Makes `ending` the next thing to store, and returns whether there is anything to write. No
    /// operation may be awaiting its reply.
    pub(crate) fn end(&mut self, ending: Ending) -> bool {
        self.phase = Phase::Ending(ending);
        self.held.is_some() || self.unsure
    }
}
