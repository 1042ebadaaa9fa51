//! Staying awake for the callers that were just answered.
//!
//! A caller with a quick body is back within microseconds. Waking the driver's thread for it takes
//! longer than that, and a batch that leaves just before it arrives costs it a whole sync.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// The longest that the driver waits for the next of them.
const PATIENCE: Duration = Duration::from_micros(100);

/// The longest that it waits for all of them. On a saturated machine one yield can take longer.
const LIMIT: Duration = Duration::from_millis(1);

/// How many batches to sit out at most, after waiting in vain.
const MOST_SKIPPED: u32 = 64;

#[derive(Default)]
pub(super) struct Linger {
    /// Both grow while callers do not come straight back, so slow bodies cost almost no spinning.
    penalty: u32,
    skip: u32,
}

impl Linger {
    /// Yields until `arrivals` has grown from `before` by `answered`, or has stopped growing.
    pub(super) fn linger(&mut self, arrivals: &AtomicUsize, before: usize, answered: usize) {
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
        let was_worth_it = 2 * seen >= answered && start.elapsed() < LIMIT;
        self.skip = if was_worth_it { 0 } else { self.penalty };
        self.penalty = if was_worth_it { 0 } else { MOST_SKIPPED.min(2 * self.penalty + 1) };
    }
}
