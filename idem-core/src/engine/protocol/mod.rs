//! The protocol, written once for every caller and every store. It does no I/O and reads no clock.
//!
//! [`rules`] is the state machine. [`Call`] turns it into store operations, and copes with
//! conflicts and lost replies. The driver, the memory store and transactions each run a `Call`.

mod call;
pub(crate) mod edits;
mod refusal;
pub(crate) mod rules;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::sync::OnceLock;

pub(crate) use self::call::{Call, Grant, Step};
pub(crate) use self::refusal::Refusal;
use crate::KeyHash;
use crate::engine::compare::rekeyed::NewField;
use crate::engine::compare::{Checks, origin};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::key::Key;
use crate::engine::record::Record;
use crate::engine::record::format::{Retention, Stage};
use crate::engine::record::kept::Arguments;
use crate::engine::time::Millis;
use crate::engine::value::Value;

/// What a caller asks for.
#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) key: Key,
    pub(crate) checks: Checks,
    pub(crate) origin: origin::Hashes,
    pub(crate) retention: Retention,
    pub(crate) wait: Millis,
    pub(crate) rerun_within: Option<Millis>,
    pub(crate) recovers: bool,
    pub(crate) max_attempts: u32,
    /// The generation that a first attempt must have, because another record decides it.
    pub(crate) generation: Option<u64>,
    /// What the `resume` option keeps, if the call has that option.
    pub(crate) keeping: Option<Box<Keeping>>,
    /// Whether a reconciler is calling. Such a call may reserve only a doubt that is due for a try.
    pub(crate) is_resuming: bool,
    /// For a request under an earlier key, the fields that only today's key has.
    pub(crate) new_fields: &'static [NewField],
    /// Whether the program has said that the earlier key covers this call.
    pub(crate) is_covered: bool,
}

/// What a call with `resume` adds to its record.
#[derive(Clone)]
pub(crate) struct Keeping {
    pub(crate) arguments: Arguments,
    pub(crate) enclosing: Option<KeyHash>,
    /// The text of the attempt's error. It is set before the ending is sent to the store.
    pub(crate) error: OnceLock<String>,
}

impl Request {
    pub(crate) fn new(key: Key) -> Self {
        Self {
            key,
            checks: Checks::default(),
            origin: origin::Hashes::default(),
            retention: Retention::Unstated,
            wait: 10_000,
            rerun_within: None,
            recovers: false,
            max_attempts: u32::MAX,
            generation: None,
            keeping: None,
            is_resuming: false,
            new_fields: &[],
            is_covered: false,
        }
    }

    /// Whether `error` shows that the record under an earlier key belongs to another effect,
    /// because it differs in a field that only today's key has.
    pub(crate) fn met_another_effect(&self, error: &Error) -> bool {
        let differs = |met: &Record| self.checks.differs_in(self.new_fields, met.parts().checks);
        error.kind() == ErrorKind::Mismatch && error.record().is_some_and(differs)
    }
}

/// How the attempts on one store hold their keys.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Leasing {
    pub(crate) lease: Millis,
    /// The store lives and dies with this process. So no holder can vanish, and no request can
    /// arrive late.
    pub(crate) local: bool,
}

/// How an attempt ended.
#[derive(Clone)]
pub(crate) enum Ending {
    /// The effect happened. The stage is [`Stage::Completed`] or [`Stage::Recovered`].
    Done(Stage, Value),
    /// The body may have acted. The stage is [`Stage::Failed`], [`Stage::Panicked`] or
    /// [`Stage::Dropped`].
    Doubt(Stage),
    /// The body failed, and did nothing.
    Released,
    /// The body never started.
    Withdrawn,
}

/// A random, non-zero number, straight from the operating system. A generator inside the process
/// would be copied by a fork or a cloned machine, and two attempts would then share a fence.
pub(crate) fn token() -> u64 {
    getrandom::u64().expect("the operating system has no random numbers").max(1)
}

/// A non-zero number that costs no system call, for a store that only this process can reach. A
/// fork has its own copy of that store, so it does no harm if both draw the same token.
fn local_token() -> u64 {
    /// Adding this odd number changes every bit soon, and repeats only after 2^64 steps.
    const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
    thread_local!(static LAST: Cell<u64> = Cell::new(token()));
    let next = |last: &Cell<u64>| {
        last.set(last.get().wrapping_add(STEP));
        last.get().max(1)
    };
    LAST.with(next)
}
