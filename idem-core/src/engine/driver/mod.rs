//! The driver: one thread that owns the store, and the handle through which callers reach it.
//!
//! Callers only queue work and await a channel, so they need no particular executor, and a `Drop`
//! can queue a write.

mod answer;
pub(crate) mod identity;
mod inline;
mod linger;
mod purge;
pub(crate) mod queue;
mod threads;
mod timer;
mod worker;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_channel::oneshot;

pub(crate) use self::answer::Answer;
use self::answer::Delivery;
use self::linger::Arrivals;
pub(crate) use self::queue::JobId;
use self::queue::Queue;
use self::threads::Threads;
use self::timer::Timer;
use crate::KeyHash;
use crate::engine::error::Error;
use crate::engine::protocol::{Call, Ending};
use crate::engine::sync::lock;
use crate::engine::time::Millis;
use crate::store::{AnyStore, Op, Reply, StoreError, Version};

/// How long a caller waits for a silent store. The watchdog checks for timeouts only periodically,
/// so this leaves room under the promised five seconds.
pub(crate) const TIMEOUT: Millis = 4_500;

/// How long anything waits for a store that is making progress.
const LONGEST_WAIT: Millis = 30_000;

/// How long a caller waits for a task. The worker drops a task only after `LONGEST_WAIT`, so a
/// caller that sees its task dropped knows that the driver has died.
pub(crate) const LONGEST_TASK: Millis = LONGEST_WAIT - 1;

type Task = Box<dyn FnOnce(AnyStore) -> Pin<Box<dyn Future<Output = ()>>> + Send>;
type Clock = Box<dyn Fn() -> Millis + Send + Sync>;

pub(crate) struct Driver {
    shared: Arc<Shared>,
    threads: Option<Threads>,
    /// Notices a fork without the system call that asking for the process's id would take.
    process: forkguard::Guard,
}

struct Shared {
    queue: Mutex<Queue>,
    /// An operator's work, which runs between batches. `None` once the driver has stopped.
    tasks: Mutex<Option<VecDeque<Task>>>,
    /// Whether the queue has any job. If it has none, a call on a local store need not lock it.
    busy: AtomicBool,
    closing: AtomicBool,
    arrivals: Arrivals,
    waker: OnceLock<Waker>,
    /// Whether the driver's thread has been woken since it last looked for work.
    is_roused: AtomicBool,
    /// The store, if sync callers may use it themselves. Whichever thread is using the store holds
    /// this lock.
    embedded: Mutex<Option<AnyStore>>,
    /// Whether a caller has applied a batch itself since the last purge began.
    was_used_inline: AtomicBool,
    timer: Timer,
    clock: Clock,
}

impl Shared {
    fn with_queue<R>(&self, act: impl FnOnce(&mut Queue, Millis) -> R) -> R {
        let mut queue = lock(&self.queue);
        let result = act(&mut queue, (self.clock)());
        self.busy.store(!queue.is_empty(), Relaxed);
        let outbox = queue.take_outbox();
        drop(queue);
        outbox.into_iter().for_each(Delivery::deliver);
        result
    }

    fn rouse(&self) {
        if !self.is_roused.swap(true, SeqCst) {
            self.waker.get().inspect(|waker| waker.wake_by_ref());
        }
    }
}

/// What shortens a caller's wait for the store.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// How long the caller has waited already, which counts towards [`TIMEOUT`].
    pub(crate) spent: Millis,
    /// How long it is until the call's own deadline.
    pub(crate) left: Millis,
}

/// A call that is waiting to be granted its key, replayed or refused.
pub(crate) struct Submitted {
    pub(crate) id: JobId,
    answer: oneshot::Receiver<Answer>,
}

impl Submitted {
    pub(crate) async fn answer(self) -> Result<Answer, StoreError> {
        self.answer.await.map_err(|_| died())
    }
}

/// An ending or a flush on its way to the store.
pub(crate) struct Pending(oneshot::Receiver<Answer>);

impl Future for Pending {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|answer| match answer.map_err(|_| died())? {
            Answer::Refused(error) => Err(error),
            _ => Ok(()),
        })
    }
}

impl Driver {
    pub(crate) fn start(store: AnyStore, queue: Queue) -> Self {
        let epoch = Instant::now();
        let mut driver = Self::stopped(queue, Box::new(move || elapsed(epoch)));
        *lock(&driver.shared.embedded) = store.is_embedded().then(|| store.clone());
        driver.threads = Some(Threads::spawn(store, &driver.shared));
        driver
    }

    /// A driver with no threads. Unless threads are added, the caller must send the queue's
    /// batches.
    pub(crate) fn stopped(queue: Queue, clock: Clock) -> Self {
        let shared = Shared {
            queue: Mutex::new(queue),
            tasks: Mutex::new(Some(VecDeque::new())),
            busy: AtomicBool::new(false),
            closing: AtomicBool::new(false),
            arrivals: Arrivals::default(),
            waker: OnceLock::new(),
            is_roused: AtomicBool::new(false),
            embedded: Mutex::default(),
            was_used_inline: AtomicBool::new(false),
            timer: Timer::default(),
            clock,
        };
        Self { shared: Arc::new(shared), threads: None, process: forkguard::new() }
    }

    /// Fails in the child of a fork. The child has none of the driver's threads, and its copy of a
    /// lock may be held for ever, so every way into the driver checks this first.
    pub(crate) fn check_process(&self) -> Result<(), StoreError> {
        if !self.process.clone().detected_fork() {
            return Ok(());
        }
        Err(StoreError::refused(
            "this `Idem` was opened before the process forked, and works only in the parent. Open \
             the store after the fork, in each child",
        ))
    }

    pub(crate) fn with_queue<R>(&self, act: impl FnOnce(&mut Queue, Millis) -> R) -> R {
        let result = self.shared.with_queue(act);
        self.dispatch(None);
        result
    }

    /// Has the work that was just queued sent. `blocked` is its job, if that job's caller is sync.
    fn dispatch(&self, blocked: Option<JobId>) {
        self.shared.arrivals.add();
        if !blocked.is_some_and(|id| self.shared.serve_inline(id)) {
            self.shared.rouse();
        }
    }

    pub(crate) fn submit(
        &self,
        call: Box<Call>,
        patience: Patience,
        is_sync: bool,
    ) -> Result<Submitted, StoreError> {
        let (reply, answer) = oneshot::channel();
        let id = self.shared.with_queue(|queue, now| queue.submit(call, patience, reply, now))?;
        self.dispatch(is_sync.then_some(id));
        Ok(Submitted { id, answer })
    }

    /// The ending is stored whether or not anyone awaits the result.
    pub(crate) fn end(&self, id: JobId, ending: Ending, is_sync: bool) -> Pending {
        self.ask(is_sync.then_some(id), |queue, reply, now| queue.end(id, ending, Some(reply), now))
    }

    pub(crate) fn flush(&self) -> Pending {
        self.ask(None, Queue::flush)
    }

    pub(crate) fn greet(&self) -> Pending {
        self.ask(None, Queue::greet)
    }

    fn ask(
        &self,
        blocked: Option<JobId>,
        request: impl FnOnce(&mut Queue, oneshot::Sender<Answer>, Millis),
    ) -> Pending {
        let (reply, answer) = oneshot::channel();
        match self.check_process() {
            Ok(()) => {
                self.shared.with_queue(|queue, now| request(queue, reply, now));
                self.dispatch(blocked);
            }
            Err(error) => drop(reply.send(Answer::Refused(error.into()))),
        }
        Pending(answer)
    }

    /// Tells waiting calls that `key` was written outside the driver. A call that misses this finds
    /// the change at its next poll.
    pub(crate) fn wake(&self, key: KeyHash) {
        if self.shared.busy.load(Relaxed) && self.check_process().is_ok() {
            self.with_queue(|queue, _| queue.wake(key));
        }
    }

    /// The token of the attempt that has `key` in this process.
    pub(crate) fn alive(&self, key: KeyHash) -> Option<u64> {
        lock(&self.shared.queue).alive(key)
    }

    /// The version that the row of the store's identity must have, if that is known yet.
    pub(crate) fn identity(&self) -> Result<Option<Version>, StoreError> {
        let identity = &lock(&self.shared.queue).identity;
        identity.check().map(|()| identity.version())
    }

    /// Refuses every call from now on, because the store has lost records or been replaced.
    pub(crate) fn lose(&self, cause: &StoreError) {
        self.with_queue(|queue, now| queue.lose(cause, now));
    }

    /// Sleeps on any executor.
    pub(crate) fn sleep(&self, span: Millis) -> impl Future + Unpin + use<> {
        self.shared.timer.sleep_until((self.shared.clock)() + span)
    }

    /// Applies `ops` outside any call, waiting at most `span`.
    pub(crate) async fn apply(
        &self,
        ops: Vec<Op>,
        span: Millis,
    ) -> Result<Vec<Result<Reply, StoreError>>, StoreError> {
        self.run_within(span, async move |store| Ok(store.apply_all(&ops).await)).await
    }

    /// Runs `task` on the store, in turn with the batches.
    pub(crate) async fn run<
        R: Send + 'static,
        F: Future<Output = Result<R, StoreError>> + 'static,
    >(
        &self,
        task: impl FnOnce(AnyStore) -> F + Send + 'static,
    ) -> Result<R, StoreError> {
        self.run_within(LONGEST_TASK, task).await
    }

    /// [`run`](Self::run), waiting at most `span`. A task that nobody waits for is not started.
    pub(crate) async fn run_within<
        R: Send + 'static,
        F: Future<Output = Result<R, StoreError>> + 'static,
    >(
        &self,
        span: Millis,
        task: impl FnOnce(AnyStore) -> F + Send + 'static,
    ) -> Result<R, StoreError> {
        self.check_process()?;
        let (reply, mut answer) = oneshot::channel();
        let task: Task = Box::new(|store| {
            Box::pin(async {
                if !reply.is_canceled() {
                    drop(reply.send(task(store).await));
                }
            })
        });
        lock(&self.shared.tasks).as_mut().ok_or_else(died)?.push_back(task);
        self.shared.rouse();
        let mut timeout = self.sleep(span);
        poll_fn(|context| match Pin::new(&mut answer).poll(context) {
            Poll::Ready(answer) => Poll::Ready(answer.unwrap_or_else(|_| Err(died()))),
            Poll::Pending => Pin::new(&mut timeout).poll(context).map(|_| Err(silent())),
        })
        .await
    }
}

#[cfg(test)]
impl Driver {
    /// Does what the threads would for tasks and sleepers, and returns the next task to poll.
    pub(crate) fn turn(&self, store: &AnyStore) -> Option<Pin<Box<dyn Future<Output = ()>>>> {
        self.shared.timer.wake_sleepers((self.shared.clock)());
        lock(&self.shared.tasks).as_mut()?.pop_front().map(|task| task(store.clone()))
    }
}

impl Drop for Driver {
    /// Lets queued writes land, in case the process is about to exit.
    fn drop(&mut self) {
        self.shared.closing.store(true, SeqCst);
        if let Some(threads) = self.threads.take().filter(|_| self.check_process().is_ok()) {
            self.shared.rouse();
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
