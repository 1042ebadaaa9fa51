//! Staying awake for callers that are about to come back.
//!
//! Waking a thread takes tens of microseconds, which is as long as a quick body. So after answering
//! a batch, the driver's thread yields while those callers keep returning with more work. It stops
//! doing so while they do not.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// How long the driver waits for the next caller.
const PATIENCE: Duration = Duration::from_micros(100);

/// How long the driver waits for all its callers. On a saturated machine one yield can take longer.
const LIMIT: Duration = Duration::from_millis(1);

/// How many turns to sit out at most, after waiting in vain.
const MOST_SKIPPED: u32 = 64;

/// The penalty doubles while lingering fails, so slow bodies cost almost no processor time.
#[derive(Default)]
pub(super) struct Linger {
    penalty: u32,
    skip: u32,
}

impl Linger {
    /// Yields until `arrivals` has grown from `before` by `answered`, or has stopped growing.
    pub(super) fn for_callers(&mut self, arrivals: &AtomicUsize, before: usize, answered: usize) {
        if let Some(skip) = self.skip.checked_sub(1) {
            self.skip = skip;
            return;
        }
        let start = Instant::now();
        let (mut seen, mut last_arrival) = (0, start);
        while seen < answered && last_arrival.elapsed() < PATIENCE && start.elapsed() < LIMIT {
            thread::yield_now();
            let arrived = arrivals.load(Relaxed).wrapping_sub(before);
            if arrived > seen {
                (seen, last_arrival) = (arrived, Instant::now());
            }
        }
        let paid = 2 * seen >= answered && start.elapsed() < LIMIT;
        self.skip = if paid { 0 } else { self.penalty };
        self.penalty = if paid { 0 } else { MOST_SKIPPED.min(2 * self.skip + 1) };
    }
}
