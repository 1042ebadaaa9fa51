//! Tells the program of each new doubt.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use crate::KeyHash;
use crate::engine::record::Record;
use crate::engine::record::history::EventKind;
use crate::engine::sync::lock;

/// How many reported lapsed leases are remembered. Past that, the hook may hear of some twice.
const MOST_TOLD: usize = 100_000;

/// An effect that has just come into doubt. See [`Idem::on_doubt`](crate::Idem::on_doubt).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Doubt {
    /// The effect's name.
    pub effect: String,
    /// Its key.
    pub key: KeyHash,
    /// The number of the attempt that may have acted.
    pub attempt: u32,
    /// Why that attempt's outcome is unknown.
    pub cause: EventKind,
}

type Hook = dyn Fn(&Doubt) + Send + Sync;

#[derive(Default)]
pub(crate) struct Doubts {
    hook: Mutex<Option<Arc<Hook>>>,
    /// The tokens of the dead attempts that the hook has heard of.
    told: Mutex<HashSet<u64>>,
}

impl Doubts {
    pub(crate) fn set_hook(&self, hook: Arc<Hook>) {
        *lock(&self.hook) = Some(hook);
    }

    pub(crate) fn arose(&self, doubt: &Doubt) {
        let hook = lock(&self.hook).clone();
        hook.inspect(|hook| hook(doubt));
    }

    /// Calls the hook if the lease of `record` has lapsed, unless the hook has already heard of
    /// that attempt.
    pub(crate) fn met(&self, record: &Record) {
        let Some(cause @ EventKind::LeaseLapsed) = record.doubt() else { return };
        let mut told = lock(&self.told);
        if told.len() >= MOST_TOLD {
            told.clear();
        }
        if told.insert(record.head().owner) {
            drop(told);
            let (effect, key, attempt) = (record.effect().into(), record.key(), record.attempts());
            self.arose(&Doubt { effect, key, attempt, cause });
        }
    }
}
