//! Staying awake for a thread that is about to answer.
//!
//! Waking a thread takes tens of microseconds, which is as long as a quick body or a replay from a
//! nearby store. So the driver lingers for the callers that it has just answered, and a lone caller
//! for the driver. Each gives that up while it does not pay.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

/// How long either waits for the other's next move.
const PATIENCE: Duration = Duration::from_micros(100);

/// How long the driver waits for all its callers. On a saturated machine one yield can take longer.
const LIMIT: Duration = Duration::from_millis(1);

/// How many turns to sit out at most, after waiting in vain.
const MOST_SKIPPED: u32 = 64;

/// The same, after a caller's yield has stalled its executor for longer than [`LIMIT`].
const MOST_SKIPPED_AFTER_A_STALL: u32 = 1 << 16;

/// The penalties grow while lingering fails, so slow bodies and slow stores cost almost no spinning.
/// A race between two callers only miscounts a turn.
#[derive(Default)]
pub(super) struct Linger {
    penalty: AtomicU32,
    /// This one fades slowly, because a saturated machine gives many quick answers too.
    stall_penalty: AtomicU32,
    skip: AtomicU32,
}

impl Linger {
    /// Yields until `arrivals` has grown from `before` by `answered`, or has stopped growing.
    pub(super) fn for_callers(&self, arrivals: &AtomicUsize, before: usize, answered: usize) {
        if self.sits_out() {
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
        self.learn(2 * seen >= answered && start.elapsed() < LIMIT);
    }

    /// Awaits `answer`, at first by asking to be polled again. The executor stays awake, and runs
    /// its other tasks in between. The yield lets the driver run if it shares this core.
    pub(super) async fn for_answer<F: Future + Unpin>(&self, mut answer: F) -> F::Output {
        let mut since = (!self.sits_out()).then(Instant::now);
        poll_fn(move |context| {
            let poll = Pin::new(&mut answer).poll(context);
            match (&poll, since.map(|since| since.elapsed())) {
                (_, None) => {}
                (Poll::Pending, Some(waited)) if waited < PATIENCE => {
                    thread::yield_now();
                    context.waker().wake_by_ref();
                }
                (_, Some(waited)) => {
                    self.learn_from_a_caller(waited);
                    since = None;
                }
            }
            poll
        })
        .await
    }

    fn sits_out(&self) -> bool {
        self.skip.fetch_update(Relaxed, Relaxed, |skip| skip.checked_sub(1)).is_ok()
    }

    fn learn_from_a_caller(&self, waited: Duration) {
        let penalty = self.stall_penalty.load(Relaxed);
        if waited < LIMIT {
            self.stall_penalty.store(penalty.saturating_sub(1), Relaxed);
            return self.learn(waited < PATIENCE);
        }
        let skip = MOST_SKIPPED_AFTER_A_STALL.min(4 * penalty + MOST_SKIPPED);
        self.stall_penalty.store(skip, Relaxed);
        self.skip.store(skip, Relaxed);
    }

    fn learn(&self, paid: bool) {
        let skip = if paid { 0 } else { self.penalty.load(Relaxed) };
        self.skip.store(skip, Relaxed);
        self.penalty.store(if paid { 0 } else { MOST_SKIPPED.min(2 * skip + 1) }, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::pin::pin;
    use std::sync::Arc;
    use std::task::{Context, Wake, Waker};

    use super::*;

    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    /// How often a caller wakes itself while no answer comes.
    fn wakes(linger: &Linger) -> usize {
        let count = Arc::new(Wakes::default());
        let (waker, mut answer) =
            (Waker::from(count.clone()), pin!(linger.for_answer(pending::<()>())));
        for _ in 0..3 {
            assert!(answer.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            thread::sleep(PATIENCE);
        }
        count.0.load(Relaxed)
    }

    #[test]
    fn a_caller_stops_waking_itself_and_with_a_slow_store_seldom_starts() {
        let linger = Linger::default();
        let wakes: Vec<_> = (0..200).map(|_| wakes(&linger)).collect();
        assert_eq!(wakes.iter().max(), Some(&1));
        assert!(wakes.iter().sum::<usize>() <= 9, "{wakes:?}");
    }

    /// How many turns are sat out after each of these waits, in microseconds.
    fn skipped<const N: usize>(waits: [u64; N]) -> [usize; N] {
        let linger = Linger::default();
        waits.map(|waited| {
            linger.learn_from_a_caller(Duration::from_micros(waited));
            std::iter::repeat_with(|| linger.sits_out()).take_while(|sat| *sat).count()
        })
    }

    #[test]
    fn a_quick_answer_forgives_slow_ones_but_not_stalls() {
        assert_eq!(skipped([100, 100, 100, 999, 99, 100]), [0, 1, 3, 7, 0, 0]);
        assert_eq!(skipped([1000, 99, 1000, 99, 1000]), [64, 0, 316, 0, 1324]);
    }
}
