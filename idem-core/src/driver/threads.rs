//! The driver's thread, and the watchdog that answers callers while that one is stuck in the store.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::Shared;
use super::linger::Linger;
use super::queue::{Batch, Queue};
use crate::store::Store;
use crate::sync::lock;
use crate::telemetry;
use crate::time::Millis;

const WATCHDOG_BEAT: Duration = Duration::from_millis(200);

/// Expired rows go this many at a time, so that calls wait for at most one such batch.
const PURGE_BATCH: usize = 1000;
/// The pause between purges doubles while they find nothing.
const PURGE_PAUSE: (Millis, Millis) = (1_000, 60_000);

/// Never carries a message. It disconnects when the driver's thread has ended.
type Ended = mpsc::Receiver<Infallible>;

pub(super) struct Threads {
    driver: Thread,
    ended: Mutex<Ended>,
}

impl Threads {
    pub(super) fn spawn(store: Box<dyn Store>, shared: &Arc<Shared>) -> Self {
        let ((for_owner, ended), (for_watchdog, watched)) = (mpsc::channel(), mpsc::channel());
        let worker = Worker { store, shared: shared.clone(), _alive: [for_owner, for_watchdog] };
        let driver = spawn("idem-driver", move || worker.run());

        let shared = shared.clone();
        spawn("idem-watchdog", move || {
            while watched.recv_timeout(WATCHDOG_BEAT) == Err(mpsc::RecvTimeoutError::Timeout) {
                shared.with_queue(Queue::expire);
            }
        });
        Self { driver, ended: Mutex::new(ended) }
    }

    pub(super) fn rouse(&self) {
        self.driver.unpark();
    }

    pub(super) fn join(self, timeout: Duration) {
        self.rouse();
        // Waking a task can drop it, and with it the last handle, on the driver's own thread.
        if thread::current().id() != self.driver.id() {
            let Err(_) = lock(&self.ended).recv_timeout(timeout);
        }
    }
}

fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Thread {
    let thread = thread::Builder::new().name(name.into()).spawn(run);
    thread.expect("the system refused idem a thread").thread().clone()
}

struct Worker {
    store: Box<dyn Store>,
    shared: Arc<Shared>,
    /// Last, so that the store is closed before anyone is told.
    _alive: [mpsc::Sender<Infallible>; 2],
}

impl Worker {
    fn run(mut self) {
        let (mut next_purge, mut pause) = (PURGE_PAUSE.0, PURGE_PAUSE.0);
        let linger = Linger::default();
        loop {
            let (batch, due, now) =
                self.shared.with_queue(|queue, now| (queue.take_batch(now), queue.next_due(), now));
            let task = lock(&self.shared.tasks).as_mut().and_then(VecDeque::pop_front);

            // A store may park this thread too, and use up a wake-up that was meant for the driver.
            // So the driver sleeps only if it has not called the store since it last looked.
            if batch.ops.is_empty() && task.is_none() && now < next_purge {
                if self.shared.closing.load(Relaxed) && lock(&self.shared.queue).is_empty() {
                    return;
                }
                let wake_at = due.map_or(next_purge, |due| due.min(next_purge));
                thread::park_timeout(Duration::from_millis(wake_at.saturating_sub(now)));
                continue;
            }
            if !batch.ops.is_empty() {
                self.apply(batch, &linger);
            }
            if let Some(task) = task {
                task(&mut self.store);
            }
            if now >= next_purge {
                // A failed purge loses nothing, and the calls that follow report the cause.
                let removed = self.store.purge(PURGE_BATCH).unwrap_or(0);
                pause = if removed == 0 { PURGE_PAUSE.1.min(2 * pause) } else { PURGE_PAUSE.0 };
                next_purge = if removed < PURGE_BATCH { now + pause } else { now };
            }
        }
    }

    fn apply(&mut self, batch: Batch, linger: &Linger) {
        let start = Instant::now();
        let replies = self.store.apply_batch(&batch.ops);
        telemetry::batch(batch.ops.len(), start);
        let before = self.shared.arrivals.load(Relaxed);
        let answered = self.shared.with_queue(|queue, now| {
            queue.complete(batch, replies, now);
            queue.answers_due()
        });
        linger.for_callers(&self.shared.arrivals, before, answered);
    }
}

impl Drop for Worker {
    /// Also runs if the store panics, so that nobody waits for ever.
    fn drop(&mut self) {
        *lock(&self.shared.tasks) = None;
        self.shared.with_queue(|queue, _| queue.die());
    }
}
