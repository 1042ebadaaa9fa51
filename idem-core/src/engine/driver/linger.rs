//! Waiting a moment for callers that are about to come back.
//!
//! The callers of one batch often return together, with their results or their next calls. If the driver
//! sent the first at once, the rest would wait for its sync, and every batch would be half as large. So
//! after answering several callers, the driver's thread sleeps while they keep arriving.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use crate::engine::sync::lock;

/// How long the driver waits for the next caller.
const PATIENCE: Duration = Duration::from_micros(100);
/// How long the driver waits for all its callers.
const LIMIT: Duration = Duration::from_millis(1);
/// The most batches for which the driver does not linger, after it has lingered in vain.
const MOST_SKIPPED: u32 = 64;

/// Counts the times that a caller has brought the driver work.
#[derive(Default)]
pub(super) struct Arrivals {
    count: AtomicUsize,
    /// The count at which the driver wants to be woken.
    awaited: AtomicUsize,
    sleeping: Mutex<()>,
    all_here: Condvar,
}

impl Arrivals {
    pub(super) fn count(&self) -> usize {
        self.count.load(SeqCst)
    }

    pub(super) fn add(&self) {
        if self.count.fetch_add(1, SeqCst).wrapping_add(1) == self.awaited.load(SeqCst) {
            drop(lock(&self.sleeping));
            self.all_here.notify_one();
        }
    }
}

/// Decides whether to linger. Each wait in vain doubles the number of batches that skip it, so
/// callers with slow bodies are seldom delayed.
#[derive(Default)]
pub(super) struct Linger {
    penalty: u32,
    skip: u32,
}

impl Linger {
    /// Sleeps until `arrivals` has grown from `before` by `answered`, or has stopped growing.
    pub(super) fn for_callers(&mut self, arrivals: &Arrivals, before: usize, answered: usize) {
        if answered < 2 {
            return;
        }
        if let Some(skip) = self.skip.checked_sub(1) {
            self.skip = skip;
            return;
        }
        arrivals.awaited.store(before.wrapping_add(answered), SeqCst);
        let arrived = || arrivals.count().wrapping_sub(before);
        let (start, mut seen) = (Instant::now(), 0);
        loop {
            drop(
                arrivals.all_here.wait_timeout_while(lock(&arrivals.sleeping), PATIENCE, |()| {
                    arrived() < answered
                }),
            );
            let earlier = std::mem::replace(&mut seen, arrived());
            if seen == earlier || seen >= answered || start.elapsed() >= LIMIT {
                break;
            }
        }
        let was_worth_it = 2 * seen >= answered;
        self.skip = if was_worth_it { 0 } else { self.penalty };
        self.penalty = if was_worth_it { 0 } else { MOST_SKIPPED.min(2 * self.skip + 1) };
    }
}
