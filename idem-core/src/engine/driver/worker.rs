//! The driver's thread: it starts batches, an operator's tasks and purges, and polls them.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};
use std::time::Instant;

use super::linger::Linger;
use super::purge::{self, ClockWatch, Schedule};
use super::queue::Batch;
use super::{LONGEST_WAIT, Shared, identity};
use crate::engine::sync::lock;
use crate::engine::telemetry;
use crate::engine::time::Millis;
use crate::store::{self, AnyStore, Applied, AsyncStore, Op, Reply, StoreError};

type Work = Pin<Box<dyn Future<Output = Finished>>>;

/// Something that the store is working on.
struct Running {
    work: Work,
    /// When the store is taken to have hung, and the work is dropped.
    deadline: Millis,
    kind: Kind,
}

enum Kind {
    Batch(Batch, Instant),
    Task,
    Purge,
}

enum Finished {
    Replies(Vec<Result<Reply, StoreError>>),
    Purged(usize, ClockWatch),
    Nothing,
}

pub(super) struct Worker {
    running: Vec<Running>,
    store: AnyStore,
    shared: Arc<Shared>,
    purges: Schedule,
    linger: Linger,
    /// Tasks and batches take turns, so that neither starves the other.
    is_tasks_turn: bool,
}

impl Worker {
    pub(super) fn new(store: AnyStore, shared: Arc<Shared>) -> Self {
        let purges = Schedule::new(ClockWatch::new(store::now()));
        Self {
            running: Vec::new(),
            store,
            shared,
            purges,
            linger: Linger::default(),
            is_tasks_turn: false,
        }
    }

    /// Is ready once the driver is closing, and has nothing left to write.
    ///
    /// A blocking store may park this thread, and use up a wake-up that was meant for the driver. So
    /// this returns only if no work has finished since it last looked at the queue.
    pub(super) fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let shared = self.shared.clone();
        shared.waker.get_or_init(|| context.waker().clone());
        // The lock is poisoned if the store has panicked on a caller's thread.
        let Ok(_using) = shared.embedded.lock() else { return Poll::Ready(()) };
        loop {
            self.shared.is_roused.store(false, SeqCst);
            self.purges.is_wanted |= self.shared.was_used_inline.load(SeqCst);
            while self.has_room() && self.start_next() {}
            if !self.poll_running(context) {
                break;
            }
        }
        let (is_empty, due) =
            self.shared.with_queue(|queue, _| (queue.is_empty(), queue.next_due()));
        if is_empty && self.running.is_empty() && self.shared.closing.load(SeqCst) {
            return Poll::Ready(());
        }
        let starts = due.into_iter().chain(self.purges.due()).filter(|_| self.has_room());
        self.shared
            .timer
            .set_alarm(starts.chain(self.running.iter().map(|running| running.deadline)).min());
        Poll::Pending
    }

    fn has_room(&self) -> bool {
        self.running.len() < self.store.limits().batches_in_flight
    }

    fn start_next(&mut self) -> bool {
        let now = (self.shared.clock)();
        let started = if self.purges.due().is_some_and(|due| due <= now) && !self.is_tasks_turn {
            Some(self.start_purge())
        } else if self.is_tasks_turn {
            self.start_task().or_else(|| self.start_batch())
        } else {
            self.start_batch().or_else(|| self.start_task())
        };
        let Some((kind, work)) = started else {
            return std::mem::take(&mut self.is_tasks_turn);
        };
        self.is_tasks_turn = !matches!(kind, Kind::Task) && !self.is_tasks_turn;
        // A local store always counts as used, because most of its calls bypass the driver.
        self.purges.is_wanted |= !matches!(kind, Kind::Purge) || self.store.as_local().is_some();
        self.running.push(Running { work, deadline: now + LONGEST_WAIT, kind });
        true
    }

    fn start_batch(&mut self) -> Option<(Kind, Work)> {
        let batch = self.shared.with_queue(super::Queue::take_batch)?;
        let (store, ops) = (self.store.clone(), batch.ops.clone());
        let work = async move { Finished::Replies(store.apply(&ops).await) };
        Some((Kind::Batch(batch, Instant::now()), Box::pin(work)))
    }

    fn start_task(&mut self) -> Option<(Kind, Work)> {
        let task = lock(&self.shared.tasks).as_mut().and_then(VecDeque::pop_front)?;
        let task = task(self.store.clone());
        let work = async {
            task.await;
            Finished::Nothing
        };
        Some((Kind::Task, Box::pin(work)))
    }

    fn start_purge(&mut self) -> (Kind, Work) {
        self.purges.begin();
        self.shared.was_used_inline.store(false, SeqCst);
        let (store, shared, mut clock) =
            (self.store.clone(), self.shared.clone(), self.purges.clock);
        // A failed purge loses nothing, and the calls that follow report the cause.
        let work = async move {
            let read = store.apply(&[Op::read(*identity::KEY)]).await.remove(0);
            let is_safe = read.is_ok_and(|reply| clock.believes(reply.now, (shared.clock)()));
            let removed = if is_safe { store.purge(purge::BATCH).await.unwrap_or(0) } else { 0 };
            Finished::Purged(removed, clock)
        };
        (Kind::Purge, Box::pin(work))
    }

    /// Says whether anything finished.
    fn poll_running(&mut self, context: &mut Context<'_>) -> bool {
        let (before, mut at) = (self.running.len(), 0);
        while let Some(running) = self.running.get_mut(at) {
            let finished = match running.work.as_mut().poll(context) {
                Poll::Ready(finished) => finished,
                Poll::Pending if running.deadline <= (self.shared.clock)() => Finished::Nothing,
                Poll::Pending => {
                    at += 1;
                    continue;
                }
            };
            let Running { kind, .. } = self.running.remove(at);
            self.finish(kind, finished);
        }
        self.running.len() < before
    }

    fn finish(&mut self, kind: Kind, finished: Finished) {
        match (kind, finished) {
            (Kind::Batch(batch, start), finished) => {
                let replies = match finished {
                    Finished::Replies(replies) => replies,
                    _ => vec![Err(super::silent()); batch.ops.len()],
                };
                telemetry::batch(batch.ops.len(), start);
                self.answer(batch, replies);
            }
            (Kind::Purge, Finished::Purged(removed, clock)) => {
                self.purges.clock = clock;
                self.purges.end(removed, (self.shared.clock)());
            }
            (Kind::Purge, _) => self.purges.end(0, (self.shared.clock)()),
            (Kind::Task, _) => {}
        }
    }

    fn answer(&mut self, batch: Batch, replies: Vec<Result<Reply, StoreError>>) {
        let before = self.shared.arrivals.count();
        // Callers gain by sharing a round trip or a sync, and an embedded store's reads have neither.
        let has_written = |reply: &_| matches!(reply, Ok(Reply { applied: Applied::Written, .. }));
        let is_worth_sharing = !self.store.is_embedded() || replies.iter().any(has_written);
        let answered = self.shared.with_queue(|queue, now| {
            queue.complete(batch, replies, now);
            queue.answers_due()
        });
        // Lingering would hold up the replies of any other work.
        if is_worth_sharing && self.running.is_empty() {
            self.linger.for_callers(&self.shared.arrivals, before, answered);
        }
    }
}

impl Drop for Worker {
    /// Also runs if the store panics, so that nobody waits for ever.
    fn drop(&mut self) {
        *lock(&self.shared.embedded) = None;
        *lock(&self.shared.tasks) = None;
        self.shared.with_queue(|queue, _| queue.die());
        self.shared.timer.stop();
    }
}
