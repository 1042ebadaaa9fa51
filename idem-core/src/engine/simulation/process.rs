//! One simulated process: the real engine, with a driver that has no threads.

use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures_channel::oneshot;

use super::effects::{Build, Fail, LEASE, Subject};
use crate::Idem;
use crate::engine::driver::Driver;
use crate::engine::driver::queue::{Batch, Queue};
use crate::engine::sync::lock;
use crate::store::{AnyStore, AsyncStore, Limits, Op, Page, Reply, Scan, StoreError};

type Caller = Pin<Box<dyn Future<Output = Result<usize, Fail>>>>;
type Replies = Vec<Result<Reply, StoreError>>;
type Errand = (Vec<Op>, oneshot::Sender<Replies>);

pub(super) struct Process {
    pub(super) idem: Idem,
    pub(super) build: Build,
    pub(super) callers: Vec<Caller>,
    /// The subjects that it has called, and so may leave in doubt by dying.
    pub(super) touched: Vec<usize>,
    /// The batches that are on their way to the store, or with their replies on the way back.
    pub(super) in_flight: Vec<(Batch, Option<Replies>)>,
    pub(super) paused_until: u64,
    /// The driver's work outside the queue, and the store that it sees.
    tasks: Vec<Pin<Box<dyn Future<Output = ()>>>>,
    remote: Remote,
}

/// Holds what a task asks of the store, until the schedule carries it there.
#[derive(Clone)]
struct Remote(Limits, Arc<Mutex<Vec<Errand>>>);

impl AsyncStore for Remote {
    async fn apply(&self, ops: &[Op]) -> Replies {
        let (reply, replies) = oneshot::channel();
        lock(&self.1).push((ops.into(), reply));
        replies.await.expect("the schedule answers every errand")
    }

    async fn scan(&self, _: &Scan) -> Result<Page, StoreError> {
        unreachable!("no simulated call scans")
    }

    async fn purge(&self, _: usize) -> Result<usize, StoreError> {
        unreachable!("the schedule purges")
    }

    fn limits(&self) -> Limits {
        self.0
    }
}

impl Process {
    pub(super) fn new(clock: &Arc<AtomicU64>, builds: &[Build], rng: &mut Rng) -> Self {
        let clock = clock.clone();
        let limits = Limits::default()
            .with_batch_size([2, 3, 512][rng.usize(..3)])
            .with_batches_in_flight(rng.usize(1..=4));
        let remote = Remote(limits, Arc::default());
        let driver = |_, queue| Driver::stopped(queue, Box::new(move || clock.load(Relaxed)));
        let builder = Idem::builder().lease(Duration::from_millis(LEASE));
        Self {
            idem: builder.assemble(AnyStore::new(remote.clone()), driver),
            build: builds[rng.usize(..builds.len())],
            callers: Vec::new(),
            touched: Vec::new(),
            in_flight: Vec::new(),
            paused_until: 0,
            tasks: Vec::new(),
            remote,
        }
    }

    pub(super) fn take_batch(&mut self, subjects: &[Subject]) {
        let batch = self.queue(Queue::take_batch);
        self.in_flight.extend(batch.map(|batch| (batch, None)));
        let most = self.remote.0.batches_in_flight;
        assert!(self.in_flight.len() <= most, "too many batches are in flight");
        for key in subjects.iter().flat_map(|subject| [&subject.key, &subject.new_key]) {
            let ops = self.in_flight.iter().flat_map(|(batch, _)| &batch.ops);
            assert!(ops.filter(|op| op.key == key.hash()).count() <= 1, "a key is in flight twice");
        }
    }

    /// Polls the driver's tasks, and returns one of the errands that they are waiting for.
    pub(super) fn take_errand(&mut self, rng: &mut Rng) -> Option<Errand> {
        self.tasks.extend(self.idem.0.driver.turn(&AnyStore::new(self.remote.clone())));
        let context = &mut Context::from_waker(Waker::noop());
        self.tasks.retain_mut(|task| task.as_mut().poll(context).is_pending());
        let mut errands = lock(&self.remote.1);
        rng.choice(0..errands.len()).map(|at| errands.swap_remove(at))
    }

    pub(super) fn queue<R>(&self, act: impl FnOnce(&mut Queue, u64) -> R) -> R {
        self.idem.0.driver.with_queue(act)
    }

    /// The call's result, if it has ended without a panic.
    pub(super) fn poll(&mut self, index: usize) -> Option<Result<usize, Fail>> {
        let mut caller = self.callers.swap_remove(index);
        let context = &mut Context::from_waker(Waker::noop());
        match panic::catch_unwind(AssertUnwindSafe(|| caller.as_mut().poll(context))) {
            Ok(Poll::Ready(result)) => return Some(result),
            Ok(Poll::Pending) => self.callers.insert(0, caller),
            Err(cause) if cause.is::<Fail>() => {}
            Err(cause) => panic::resume_unwind(cause),
        }
        None
    }
}
