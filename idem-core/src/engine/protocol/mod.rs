//! The protocol, written once for every caller and every store. It does no I/O and reads no clock.
//!
//! [`rules`] is the state machine. [`Call`] turns it into store operations, and copes with
//! conflicts and lost replies. The driver, the memory store and transactions each run a `Call`.

mod call;
mod refusal;
pub(crate) mod rules;
#[cfg(test)]
mod tests;

pub(crate) use self::call::{Call, Grant, Step};
pub(crate) use self::refusal::Refusal;
use crate::engine::compare::Checks;
use crate::engine::key::Key;
use crate::engine::record::format::{Retention, Stage};
use crate::engine::time::Millis;
use crate::engine::value::Value;

/// What a caller asks for.
pub(crate) struct Request {
    pub(crate) key: Key,
    pub(crate) checks: Checks,
    /// The hash of the function's origin, or 0.
    pub(crate) origin: u64,
    pub(crate) retention: Retention,
    pub(crate) wait: Millis,
    pub(crate) rerun_within: Option<Millis>,
    pub(crate) recovers: bool,
}

impl Request {
    pub(crate) fn new(key: Key) -> Self {
        Self {
            key,
            checks: Checks::default(),
            origin: 0,
            retention: Retention::Unstated,
            wait: 10_000,
            rerun_within: None,
            recovers: false,
        }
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
pub(crate) enum Ending {
    /// With [`Stage::Completed`] or [`Stage::Recovered`].
    Done(Stage, Value),
    /// With [`Stage::Failed`], [`Stage::Panicked`] or [`Stage::Dropped`].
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
