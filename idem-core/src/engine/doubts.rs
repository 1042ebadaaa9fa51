//! Tells the program of each new doubt.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use crate::KeyHash;
use crate::engine::idem::Idem;
use crate::engine::record::Record;
use crate::engine::record::history::EventKind;
use crate::engine::sync::lock;

/// How many lapsed leases are remembered as told. Past that, some are told again.
const MOST_TOLD: usize = 100_000;

/// An effect that has just come into doubt. See [`Idem::on_doubt`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Doubt {
    /// The effect's name.
    pub effect: String,
    /// Its key.
    pub key: KeyHash,
    /// The number of the attempt that may have acted.
    pub attempt: u32,
    /// What became of that attempt.
    pub cause: EventKind,
}

type Hook = dyn Fn(&Doubt) + Send + Sync;

#[derive(Default)]
pub(crate) struct Doubts {
    hook: Mutex<Option<Arc<Hook>>>,
    /// The tokens of the dead attempts that the hook has heard of.
    told: Mutex<HashSet<u64>>,
}

impl Idem {
    /// Calls `hook` for each new doubt, in place of any earlier hook. It must be quick and must not
    /// panic, because it may be called while a body is unwinding.
    ///
    /// A failure, a panic or a drop is told at once, by its own process. A dead process can tell nobody,
    /// so that doubt is told once by each process whose calls or reconciler meet it.
    pub fn on_doubt(&self, hook: impl Fn(&Doubt) + Send + Sync + 'static) {
        *lock(&self.0.doubts.hook) = Some(Arc::new(hook));
    }
}

impl Doubts {
    pub(crate) fn arose(&self, doubt: &Doubt) {
        let hook = lock(&self.hook).clone();
        hook.inspect(|hook| hook(doubt));
    }

    /// Tells of `record` if its attempt died, and that is news.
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
