//! One call's conversation with a store: ask for [`Call::op`], apply it, and [`Call::observe`] the
//! reply.
//!
//! Every write names the version that it replaces and a new one that is never reused. So any
//! operation may be lost, repeated or delayed, and sending it again is always safe.

use std::sync::Arc;

use super::rules::{self, Decision};
use super::{Ending, Refusal, Request, Terms, token};
use crate::error::Error;
use crate::record::Record;
use crate::record::format::Stage;
use crate::store::{Op, Outcome, Reply, Row, StoreError, Verdict, Version};
use crate::value::{Encoding, Value};

/// A value is given up once it has failed this often while a small write to its key succeeded. A
/// value under `LARGE` bytes is never what is wrong.
const STRIKES: u8 = 3;
const LARGE: usize = 64 << 10;

pub(crate) struct Call {
    request: Arc<Request>,
    terms: Terms,
    token: u64,
    /// The revision of the last write that was sent.
    revision: u64,
    phase: Phase,
    /// The version that the next write replaces.
    expected: Option<Version>,
    /// What the call last met before it had the key, and puts back if it does nothing.
    prior: Option<Record>,
    /// The call's own record, as last seen.
    held: Option<Record>,
    /// A reservation over `prior` got no reply, and may yet land.
    unsure: bool,
    /// A large value failed to be stored. The next write is a renewal, to learn whether it is why.
    probing: bool,
    strikes: u8,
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
    pub(crate) doubt: Option<Doubt>,
}

/// The doubt that a reservation took over.
pub(crate) struct Doubt {
    pub(crate) record: Record,
    pub(crate) may_run_unfound: bool,
}

impl Call {
    pub(crate) fn new(request: Arc<Request>, terms: Terms) -> Self {
        Self {
            request,
            terms,
            token: token(),
            revision: 0,
            phase: Phase::Reserving,
            expected: None,
            prior: None,
            held: None,
            unsure: false,
            probing: false,
            strikes: 0,
        }
    }

    pub(super) fn with_token(self, token: u64) -> Self {
        Self { token, ..self }
    }

    /// Has a call with no reservation on its way read the key before it tries one.
    pub(crate) fn read_first(&mut self) {
        self.phase = Phase::Reading;
    }

    pub(crate) fn request(&self) -> &Arc<Request> {
        &self.request
    }

    /// Whether any reply about its key would serve it as well as its own.
    pub(crate) fn can_share_a_reply(&self) -> bool {
        matches!(self.phase, Phase::Reading | Phase::Reserving) && !self.unsure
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
            return Op { key, write: None };
        }
        let (request, terms, token) = (&*self.request, self.terms, self.token);
        let (prior, held) = (self.prior.as_ref(), self.held.as_ref());
        let draft = match (&self.phase, held) {
            (_, Some(held)) if self.probing => rules::renew(held),
            (Phase::Ending(Ending::Done(stage, value)), Some(held)) => {
                rules::complete(held.parts(), *stage, value)
            }
            (Phase::Ending(Ending::Doubt(stage)), Some(held)) => rules::doubt(held, *stage),
            (Phase::Ending(ending), _) => {
                let ran = matches!(ending, Ending::Released);
                rules::undo(held, prior, ran, request, terms, token)
            }
            (_, Some(held)) => rules::renew(held),
            (_, None) => rules::reserve(prior, request, terms, token),
        };
        self.revision = self.revision.max(self.expected.map_or(0, Version::revision)) + 1;
        Op { key, write: Some(draft.fenced(self.expected, Version::new(token, self.revision))) }
    }

    /// Takes the store's answer to `op`. After an error, the same operation may be sent again.
    pub(crate) fn observe(
        &mut self,
        op: Op,
        reply: Result<Reply, StoreError>,
    ) -> Result<Step, StoreError> {
        let seeking = matches!(self.phase, Phase::Reading | Phase::Reserving);
        let Reply { now, outcome } = reply.inspect_err(|error| {
            self.unsure |=
                matches!(self.phase, Phase::Reserving) && error.verdict() == Verdict::Unknown;
            self.probing = !self.probing
                && error.verdict() != Verdict::Busy
                && self.has_a_large_value_to_land();
        })?;
        match (outcome, op.write) {
            (Outcome::Found(row), _) => self.found(row, now),
            (Outcome::Locked, _) if seeking => Ok(Step::Wait),
            (Outcome::Locked, _) => Err(StoreError::busy("an open transaction holds the key")),
            (Outcome::Written, None) => Err(StoreError::refused("the store wrote on a read")),
            (Outcome::Written, _) if self.ending().is_some() && !self.probing => Ok(Step::Ended),
            (Outcome::Written, Some(write)) => {
                let row = Row { version: write.version, written_at: now, data: write.data };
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

    /// Takes what the key holds, from the call's own operation or from another's.
    pub(crate) fn found(&mut self, row: Option<Row>, now: u64) -> Result<Step, StoreError> {
        self.probing = false;
        let key = self.request.key.hash();
        let record = row.map(|row| Record::decode(key, row, now)).transpose()?;
        if !self.is_holding() && self.ending().is_none() {
            return Ok(self.meet(record));
        }

        let is_success = matches!(self.ending(), Some(Ending::Done(..)));
        let step = match record {
            Some(record) if rules::may_conclude(&record, self.token, self.ending()) => {
                self.hold(record);
                Step::Again
            }
            // The store forgot the reservation. Until it is back, a retry would run the body.
            None if !matches!(self.ending(), Some(Ending::Released | Ending::Withdrawn)) => {
                self.expected = None;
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

        // The key has moved on, so a reservation that is still on its way can no longer land.
        (self.unsure, self.held) = (false, None);
        self.expected = record.as_ref().map(Record::version);
        self.phase = Phase::Reading;
        let decision =
            record.as_ref().map_or(Decision::Reserve, |met| rules::decide(met, &self.request));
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

    /// Not once it is seen to have landed: a probe would turn the done record back into running.
    fn has_a_large_value_to_land(&self) -> bool {
        matches!(self.ending(), Some(Ending::Done(_, value)) if value.bytes.len() >= LARGE)
            && !self.held.as_ref().is_some_and(|held| held.head().stage.is_done())
    }

    /// Without this the key would lapse into doubt, and a known success could be run again.
    fn strike(&mut self) {
        (self.probing, self.strikes) = (false, self.strikes + 1);
        if let (STRIKES, Phase::Ending(Ending::Done(_, value))) = (self.strikes, &mut self.phase) {
            *value = Value::missing(Encoding::TooLarge);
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
            let may_run_unfound = rules::may_run_unfound(record, &self.request, self.terms);
            Doubt { record: record.clone(), may_run_unfound }
        });
        Step::Granted(Grant { number: held.attempts(), generation: held.head().generation, doubt })
    }

    /// The error for a call that stops trying.
    pub(crate) fn refuse(&self, why: Refusal) -> Error {
        why.into_error(&self.request, self.prior.clone())
    }

    /// Turns to storing `ending`, and says whether there is anything to write. No operation may be
    /// awaiting its reply.
    pub(crate) fn end(&mut self, ending: Ending) -> bool {
        self.phase = Phase::Ending(ending);
        self.held.is_some() || self.unsure
    }
}
