//! The driver: one thread that owns the store, and the handle through which callers reach it.
//!
//! Callers only queue work and await a channel, so they need no particular executor, and a `Drop`
//! can queue a write.

mod answer;
mod job;
mod linger;
pub(crate) mod queue;
mod threads;

use std::collections::VecDeque;
use std::process;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use futures_channel::oneshot;

pub(crate) use self::answer::Answer;
use self::answer::Delivery;
pub(crate) use self::job::JobId;
use self::linger::Linger;
use self::queue::Queue;
use self::threads::Threads;
use crate::error::Error;
use crate::hash::KeyHash;
use crate::protocol::{Call, Ending};
use crate::store::{Store, StoreError};
use crate::sync::lock;
use crate::time::Millis;

/// How long a caller waits for the store. With the watchdog's beat it stays under five seconds.
pub(crate) const TIMEOUT: Millis = 4_500;
const FLUSH_TIMEOUT: Millis = 30_000;
const TASK_TIMEOUT: Duration = Duration::from_secs(30);

type Task = Box<dyn FnOnce(&mut dyn Store) + Send>;
type Clock = Box<dyn Fn() -> Millis + Send + Sync>;

pub(crate) struct Driver {
    shared: Arc<Shared>,
    threads: Option<Threads>,
    linger: Linger,
    /// The process that has the threads.
    process: u32,
}

struct Shared {
    queue: Mutex<Queue>,
    /// An operator's work, which runs between batches. `None` once the driver has stopped.
    tasks: Mutex<Option<VecDeque<Task>>>,
    /// Whether the queue has any job. It spares inline calls the lock.
    busy: AtomicBool,
    closing: AtomicBool,
    /// Counts the times that a caller has brought the driver work.
    arrivals: AtomicUsize,
    clock: Clock,
}

impl Shared {
    fn with_queue<R>(&self, act: impl FnOnce(&mut Queue, Millis) -> R) -> R {
        let now = (self.clock)();
        let mut queue = lock(&self.queue);
        let result = act(&mut queue, now);
        self.busy.store(!queue.is_empty(), Relaxed);
        let outbox = queue.take_outbox();
        drop(queue);
        outbox.into_iter().for_each(Delivery::deliver);
        result
    }
}

/// A call that has yet to hear of its key.
pub(crate) struct Submitted {
    pub(crate) id: JobId,
    answer: oneshot::Receiver<Answer>,
    /// Whether the driver had no other call.
    alone: bool,
}

/// An ending or a flush on its way to the store.
pub(crate) struct Pending(oneshot::Receiver<Answer>);

impl Pending {
    pub(crate) async fn stored(self) -> Result<(), Error> {
        if let Answer::Refused(error) = self.0.await.map_err(|_| died())? {
            Err(error)
        } else {
            Ok(())
        }
    }
}

impl Driver {
    pub(crate) fn start(store: Box<dyn Store>, queue: Queue) -> Self {
        let epoch = Instant::now();
        let mut driver = Self::stopped(queue, Box::new(move || elapsed(epoch)));
        driver.threads = Some(Threads::spawn(store, &driver.shared));
        driver
    }

    /// A driver with no threads, whose queue someone else must turn.
    pub(crate) fn stopped(queue: Queue, clock: Clock) -> Self {
        let shared = Shared {
            queue: Mutex::new(queue),
            tasks: Mutex::new(Some(VecDeque::new())),
            busy: AtomicBool::new(false),
            closing: AtomicBool::new(false),
            arrivals: AtomicUsize::new(0),
            clock,
        };
        Self {
            shared: Arc::new(shared),
            threads: None,
            linger: Linger::default(),
            process: process::id(),
        }
    }

    /// Fails in the child of a fork. It has none of the driver's threads, and its copy of a lock may
    /// be held for ever, so every way into the driver checks this first.
    pub(crate) fn check_process(&self) -> Result<(), StoreError> {
        if self.process == process::id() {
            return Ok(());
        }
        Err(StoreError::refused(
            "this `Idem` was opened before the process forked, and works only in the parent. Open \
             the store after the fork, in each child",
        ))
    }

    pub(crate) fn with_queue<R>(&self, act: impl FnOnce(&mut Queue, Millis) -> R) -> R {
        let result = self.shared.with_queue(act);
        self.rouse();
        result
    }

    fn rouse(&self) {
        self.shared.arrivals.fetch_add(1, Relaxed);
        if let Some(threads) = &self.threads {
            threads.rouse();
        }
    }

    pub(crate) fn submit(&self, call: Box<Call>) -> Result<Submitted, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.with_queue(|queue, now| {
            let alone = queue.is_empty();
            Ok(Submitted { id: queue.submit(call, reply, now)?, answer, alone })
        })
    }

    /// Whether the call is granted its key, replayed or refused.
    pub(crate) async fn answer(&self, call: Submitted) -> Result<Answer, StoreError> {
        let answer =
            if call.alone { self.linger.for_answer(call.answer).await } else { call.answer.await };
        answer.map_err(|_| died())
    }

    /// The ending is stored whether or not anyone awaits the result.
    pub(crate) fn end(&self, id: JobId, ending: Ending) -> Pending {
        self.ask(|queue, reply, now| queue.end(id, ending, Some(reply), now))
    }

    fn ask(&self, request: impl FnOnce(&mut Queue, oneshot::Sender<Answer>, Millis)) -> Pending {
        let (reply, answer) = oneshot::channel();
        match self.check_process() {
            Ok(()) => self.with_queue(|queue, now| request(queue, reply, now)),
            Err(error) => drop(reply.send(Answer::Refused(error.into()))),
        }
        Pending(answer)
    }

    /// Tells waiters that `key` changed behind the driver's back. One that misses this polls.
    pub(crate) fn wake(&self, key: KeyHash) {
        if self.shared.busy.load(Relaxed) && self.check_process().is_ok() {
            self.with_queue(|queue, _| queue.wake(key));
        }
    }

    pub(crate) fn flush(&self) -> Pending {
        self.ask(Queue::flush)
    }

    /// Runs `task` on the store, and blocks until it is done.
    pub(crate) fn run<R: Send + 'static>(
        &self,
        task: impl FnOnce(&mut dyn Store) -> Result<R, StoreError> + Send + 'static,
    ) -> Result<R, StoreError> {
        self.check_process()?;
        let (reply, answer) = mpsc::sync_channel(1);
        let task: Task = Box::new(move |store| drop(reply.send(task(store))));
        lock(&self.shared.tasks).as_mut().ok_or_else(died)?.push_back(task);
        self.rouse();
        answer.recv_timeout(TASK_TIMEOUT).map_err(|error| match error {
            mpsc::RecvTimeoutError::Timeout => silent(),
            mpsc::RecvTimeoutError::Disconnected => died(),
        })?
    }
}

impl Drop for Driver {
    /// Lets queued writes land, in case the process is about to exit.
    fn drop(&mut self) {
        self.shared.closing.store(true, Relaxed);
        if let Some(threads) = self.threads.take().filter(|_| self.check_process().is_ok()) {
            threads.join(Duration::from_millis(TIMEOUT));
        }
    }
}

fn elapsed(epoch: Instant) -> Millis {
    epoch.elapsed().as_millis().try_into().unwrap_or(Millis::MAX)
}

fn died() -> StoreError {
    StoreError::unknown("the store panicked, and its thread has stopped")
}

fn silent() -> StoreError {
    StoreError::unknown("the store did not answer in time")
}
