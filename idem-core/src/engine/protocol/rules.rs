//! The state machine: pure functions of a record, a request and the time that the record was read.
//!
//! ```text
//!            reserve              Ok
//!   free ─────────────▶ running ──────▶ done ──(ttl)──▶ free
//!     ▲                  │ │ ▲
//!     └── did nothing ───┘ │ └── recover, rerun_within
//!                          ▼                  │
//!                       in doubt ─────────────┘
//! ```
//!
//! A lease never makes a key free. It only tells running from in doubt, so safety does not rest on
//! any clock: at worst a slow attempt is shown as in doubt, and its result is still stored.

use std::sync::LazyLock;

use super::{Ending, Leasing, Refusal, Request, token};
use crate::engine::attempt::ROUND;
use crate::engine::record::format::{AT_WRITE, Head, Parts, Retention, Stage};
use crate::engine::record::history::{EventKind, History};
use crate::engine::record::kept::Kept;
use crate::engine::record::{Record, State};
use crate::engine::time::{DAY, LONGEST, Millis};
use crate::engine::value::{Encoding, Value};
use crate::store::{Op, Version, Write};

/// How long a released key keeps its row, so that a delayed reservation finds it taken.
const FENCE_LIFE: Millis = 60 * 60 * 1000;

/// A reconciler's longest pause is 32 leases.
const MOST_DOUBLINGS: u32 = 5;

pub(super) static HOST: LazyLock<String> =
    LazyLock::new(|| hostname::get().unwrap_or_default().to_string_lossy().into_owned());

pub(crate) enum Decision {
    Reserve,
    Replay,
    Wait,
    Refuse(Refusal),
}

/// Decides what a call does when it finds `record`. `alive` is the token of an attempt at this key
/// that is running in this process. That attempt counts as running even if its lease has lapsed.
pub(crate) fn decide(
    record: &Record,
    request: &Request,
    leasing: Leasing,
    alive: Option<u64>,
) -> Decision {
    let is_alive = record.head().stage == Stage::Running && alive == Some(record.head().owner);
    let state = if is_alive { State::Running } else { record.state_under(request.retention) };
    if state != State::Free
        && let Some(mismatch) = mismatch(record, request)
    {
        return Decision::Refuse(mismatch);
    }
    match state {
        State::InDoubt if request.is_resuming && !is_due(record, leasing) => {
            Decision::Refuse(Refusal::NotDue)
        }
        State::Free => decide_free(request),
        State::Done if is_stale(record, request) => Decision::Refuse(Refusal::Stale),
        State::Done => Decision::Replay,
        State::Running => Decision::Wait,
        State::InDoubt if request.recovers || may_rerun(record, request) => Decision::Reserve,
        State::InDoubt if is_exhausted(record, request) => Decision::Refuse(Refusal::Exhausted),
        State::InDoubt => Decision::Refuse(Refusal::InDoubt),
    }
}

pub(super) fn decide_free(request: &Request) -> Decision {
    if request.is_resuming { Decision::Refuse(Refusal::NotDue) } else { Decision::Reserve }
}

fn mismatch(record: &Record, request: &Request) -> Option<Refusal> {
    if request.origin.rule_out(record.head().origin) {
        return Some(Refusal::OtherFunction);
    }
    let (Request { checks, new_fields, .. }, stored) = (request, record.parts().checks);
    if !new_fields.is_empty() && !request.is_covered && !checks.differs_in(new_fields, stored) {
        let names = checks.unvouched(new_fields, stored);
        if !names.is_empty() {
            return Some(Refusal::Unvouched(names));
        }
    }
    let names = checks.differences(stored);
    (!names.is_empty()).then_some(Refusal::OtherArguments(names))
}

fn is_stale(record: &Record, request: &Request) -> bool {
    record.retention_or(request.retention) == Retention::Unstated && record.time_in_state() > DAY
}

fn may_rerun(doubt: &Record, request: &Request) -> bool {
    let elapsed = doubt.now().saturating_sub(doubt.head().started);
    request.rerun_within.is_some_and(|window| elapsed <= window) && !is_exhausted(doubt, request)
}

pub(crate) fn is_exhausted(doubt: &Record, request: &Request) -> bool {
    doubt.attempts() >= request.max_attempts
}

/// Whether a reconciler should try a doubt now. It waits one lease, so that the first lookup is
/// conclusive, and then twice as long after each try.
pub(crate) fn is_due(doubt: &Record, leasing: Leasing) -> bool {
    let Kept { tries, tried_at, .. } = doubt.kept();
    let pause = leasing.lease.saturating_mul(1 << tries.saturating_sub(1).min(MOST_DOUBLINGS));
    doubt.time_in_state() >= leasing.lease && doubt.now() >= tried_at.saturating_add(pause)
}

/// Whether the body may run if `recover` finds no trace of the effect. Until the doubt is a lease
/// old, the provider may still be working on it.
pub(super) fn may_run_unfound(doubt: &Record, request: &Request, leasing: Leasing) -> bool {
    doubt.time_in_state() >= leasing.lease && !is_exhausted(doubt, request)
        || may_rerun(doubt, request)
}

/// Whether the attempt with `token` may still write over `record`. An operator who cleared the key
/// is overruled by an attempt that turns out to be alive, or to have acted.
pub(super) fn may_conclude(record: &Record, token: u64, ending: Option<&Ending>) -> bool {
    let head = record.head();
    match ending {
        // The record is the attempt's own write, whose reply was lost. Writing it again proves that
        // it is durable.
        Some(Ending::Done(..)) if record.version().token() == token => true,
        _ if head.owner != token => false,
        Some(Ending::Released | Ending::Withdrawn) => head.stage.is_unsettled(),
        _ => true,
    }
}

/// A record to write, which does not yet have its version or the version that it replaces.
pub(crate) struct Draft {
    unsettled: bool,
    life: Option<Millis>,
    data: Vec<u8>,
}

impl Draft {
    /// Encodes `parts`. `now` is used only to work out how much `ttl` is left to a record that an
    /// earlier write completed.
    #[inline]
    pub(super) fn of(parts: Parts<'_>, now: Millis) -> Self {
        let mut parts = parts;
        let head = &mut parts.head;
        if head.erased {
            head.encoding = Encoding::Absent;
            (parts.fields, parts.value) = (b"{}", b"");
            if head.stage.is_done() {
                // The hashes go too, because a short value can be guessed from its hash, and no
                // call can replay or run now.
                parts.checks = b"";
            }
        }
        let age = if head.since == AT_WRITE { 0 } else { now.saturating_sub(head.since) };
        let ttl = head.retention.span().filter(|_| head.stage.is_done());
        let (unsettled, life) = (head.stage.is_unsettled(), ttl.map(|ttl| ttl.saturating_sub(age)));
        Self { unsettled, life, data: parts.encode() }
    }

    pub(super) fn lasting(self, life: Option<Millis>) -> Self {
        Self { life, ..self }
    }

    #[inline]
    pub(crate) fn fenced(self, expected: Option<Version>, version: Version) -> Write {
        Write {
            expected,
            version,
            unsettled: self.unsettled,
            life: self.life,
            is_held: false,
            data: self.data.into(),
        }
    }

    /// Returns the operation that replaces `record` with this draft, unless `record` has changed in
    /// the store.
    pub(crate) fn over(self, record: &Record) -> Op {
        let version = Version::new(token(), record.revision().saturating_add(1));
        Op::write(record.key(), self.fenced(Some(record.version()), version))
    }
}

/// The record that reserves the key in place of `prior`.
pub(super) fn reserve(
    prior: Option<&Record>,
    request: &Request,
    leasing: Leasing,
    token: u64,
) -> Draft {
    let kept = keep(prior, request);
    let mut parts = Parts { value: &kept, ..first_attempt(prior, request, leasing, token) };
    let Some(prior) = prior.filter(|prior| has_a_past(prior)) else { return Draft::of(parts, 0) };

    let old = prior.parts();
    parts.head.attempts = old.head.attempts.saturating_add(1);
    // A reopened key has a history, and no attempt yet.
    parts.head.started = if old.head.attempts == 0 { AT_WRITE } else { old.head.started };
    if old.head.stage.is_unsettled() {
        // Later calls are still compared with the call that left the doubt.
        (parts.checks, parts.head.origin) = (old.checks, old.head.origin);
        parts.head.erased = old.head.erased;
    }
    let mut history = History::of(&old, prior.now());
    history.push(prior.now(), EventKind::Reserved, parts.head.attempts, &HOST, "");
    Draft::of(Parts { history: &history.encode(), ..parts }, 0)
}

/// Returns the token for a reservation that replaces `prior`. It is the random number `drawn`, with
/// the [`ROUND`] bits of `prior` if that is unsettled.
#[inline]
pub(super) fn owner_after(prior: Option<&Record>, drawn: u64) -> u64 {
    let doubt = prior.map(Record::head).filter(|head| head.stage.is_unsettled());
    doubt.map_or(drawn, |doubt| (doubt.owner & ROUND | drawn & !ROUND).max(1))
}

/// Returns the encoded [`Kept`] for a reservation that replaces `prior`. It is empty unless this
/// call or an earlier attempt had `resume`.
#[inline]
fn keep(prior: Option<&Record>, request: &Request) -> Vec<u8> {
    let doubt = prior.filter(|prior| prior.head().stage.is_unsettled());
    if request.keeping.is_none() && !request.is_resuming {
        return doubt.map_or_default(|doubt| doubt.parts().value.into());
    }
    let mut kept = doubt.map_or_default(Record::kept);
    if let Some(doubt) = doubt.filter(|_| request.is_resuming) {
        kept.count_try(doubt.now());
    }
    if let Some(keeping) = &request.keeping {
        kept.arguments = Some(keeping.arguments.clone());
        kept.enclosing = keeping.enclosing.or(kept.enclosing);
    }
    kept.encode()
}

/// Returns the encoded [`Kept`] of `held`, updated with the error that its attempt ended in.
fn kept_after(held: &Record, request: &Request) -> Vec<u8> {
    let Some(error) = request.keeping.as_ref().and_then(|keeping| keeping.error.get()) else {
        return held.parts().value.into();
    };
    let mut kept = held.kept();
    kept.set_error(error);
    kept.encode()
}

/// Returns a reservation with no history and no earlier attempts.
#[inline]
fn first_attempt<'a>(
    prior: Option<&Record>,
    request: &'a Request,
    leasing: Leasing,
    token: u64,
) -> Parts<'a> {
    Parts {
        head: Head {
            owner: token,
            attempts: 1,
            lease: if leasing.local { LONGEST } else { leasing.lease },
            retention: request.retention,
            origin: request.origin.written,
            ..Head::new(Stage::Running, generation(prior, request, token))
        },
        effect: request.key.effect_bytes(),
        fields: request.key.readable(),
        checks: request.checks.as_bytes(),
        host: if leasing.local { b"" } else { HOST.as_bytes() },
        history: b"",
        value: b"",
    }
}

/// Whether the next attempt keeps this record's history and its count of attempts.
fn has_a_past(record: &Record) -> bool {
    let stage = record.head().stage;
    stage.is_unsettled() || stage == Stage::Cleared
}

/// Returns the generation of a reservation that replaces `prior`. An effect without a `ttl` happens
/// once, so it starts in generation 0, and its provider key stays the same even if the store
/// forgets it.
#[inline]
fn generation(prior: Option<&Record>, request: &Request, token: u64) -> u64 {
    match (prior.map(Record::head), request.generation) {
        (Some(head), _) if head.stage.is_unsettled() => head.generation,
        (_, Some(generation)) => generation,
        (Some(head), _) if !head.stage.is_done() => head.generation,
        (None, _) if request.retention.span().is_none() => 0,
        _ => token,
    }
}

/// Returns `held` with its lease restarted.
pub(super) fn renew(held: &Record) -> Draft {
    Draft::of(advance(held.parts(), Stage::Running), 0)
}

/// Returns `held` as a done record with `value`.
#[inline]
pub(super) fn complete(held: Parts<'_>, stage: Stage, value: &Value) -> Draft {
    let mut parts = advance(held, stage);
    parts.head = Head { owner: 0, lease: 0, ..parts.head };
    (parts.head.encoding, parts.value) = (value.encoding, &value.bytes);
    Draft::of(parts, 0)
}

/// Returns `held` as an in-doubt record.
pub(super) fn doubt(held: &Record, stage: Stage, request: &Request) -> Draft {
    Draft::of(Parts { value: &kept_after(held, request), ..advance(held.parts(), stage) }, 0)
}

#[inline]
pub(super) fn advance(parts: Parts<'_>, stage: Stage) -> Parts<'_> {
    Parts { head: Head { stage, since: AT_WRITE, logged: false, ..parts.head }, ..parts }
}

/// Restores the key to its state before an attempt that did nothing: free, or still in doubt.
/// `held` is `None` if the store never confirmed the reservation.
pub(super) fn undo(
    held: Option<&Record>,
    prior: Option<&Record>,
    ran: bool,
    request: &Request,
    leasing: Leasing,
    token: u64,
) -> Draft {
    let Some(prior) = prior.filter(|prior| has_a_past(prior)) else {
        // The row also keeps the generation, so that a retry gives its provider the same key.
        let fence = if leasing.local { 0 } else { FENCE_LIFE };
        let life = fence.max(request.retention.span().unwrap_or(0));
        return blank(generation(prior, request, token), life);
    };

    let still_in_doubt = held.filter(|_| prior.head().stage.is_unsettled());
    let kept = still_in_doubt.map(|held| kept_after(held, request));
    let mut parts = prior.parts();
    parts.value = kept.as_deref().unwrap_or(parts.value);
    parts.head.erased |= held.is_some_and(Record::is_erased);
    let Some(held) = held.filter(|_| ran) else { return Draft::of(parts, 0) };
    let mut history = History::before_stage(&held.parts());
    history.push(held.now(), EventKind::Released, held.attempts(), "", "");
    parts.head = Head { attempts: held.attempts(), logged: true, ..parts.head };
    Draft::of(Parts { history: &history.encode(), ..parts }, 0)
}

/// A free record that says nothing of the effect, and may be purged after `life`.
pub(crate) fn blank(generation: u64, life: Millis) -> Draft {
    let parts = Parts::new(Head::new(Stage::Released, generation), b"", [0; 6]);
    Draft::of(parts, 0).lasting(Some(life))
}

/// A row that idem keeps for itself. It is a free record, so that no listing shows it.
pub(crate) fn note(name: &str, value: &[u8], life: Option<Millis>) -> Draft {
    let parts = Parts::new(Head::new(Stage::Released, 0), b"", [0; 6]);
    Draft::of(Parts { effect: name.as_bytes(), value, ..parts }, 0).lasting(life)
}
