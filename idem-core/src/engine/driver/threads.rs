//! The driver's thread, and a watchdog thread that keeps time and answers callers if the driver is
//! stuck.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, ThreadId};
use std::time::Duration;

use super::Shared;
use super::queue::Queue;
use super::timer::Woken;
use super::worker::Worker;
use crate::engine::sync::lock;
use crate::engine::time::Millis;
use crate::store::AnyStore;

const WATCHDOG_BEAT: Millis = 200;

pub(super) struct Threads {
    driver: ThreadId,
    /// Never carries a message. It disconnects once the store is closed.
    ended: Mutex<mpsc::Receiver<!>>,
}

impl Threads {
    pub(super) fn spawn(store: AnyStore, shared: &Arc<Shared>) -> Self {
        let ((alive, ended), for_worker) = (mpsc::channel(), shared.clone());
        let driver = spawn("idem-driver", move || {
            let _alive = alive;
            let executor = store.executor();
            let mut worker = Worker::new(store, for_worker);
            executor.block_on(poll_fn(|context| worker.poll(context)));
        });
        let shared = shared.clone();
        spawn("idem-watchdog", move || watch(&shared));
        Self { driver, ended: Mutex::new(ended) }
    }

    pub(super) fn join(self, timeout: Duration) {
        // A thread must not wait for itself. The driver's thread can get here, because waking a
        // task can drop that task, and with it the last `Idem`.
        if thread::current().id() != self.driver {
            let Err(_) = lock(&self.ended).recv_timeout(timeout);
        }
    }
}

fn watch(shared: &Shared) {
    let mut next_beat = 0;
    loop {
        let now = (shared.clock)();
        if now >= next_beat {
            next_beat = now + WATCHDOG_BEAT;
            shared.with_queue(Queue::expire);
        }
        match shared.timer.wait(now, next_beat) {
            Woken::Alarm => shared.rouse(),
            Woken::Other => {}
            Woken::Stopped => return,
        }
    }
}

fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> ThreadId {
    let thread = thread::Builder::new().name(name.into()).spawn(run);
    thread.expect("the system refused idem a thread").thread().id()
}
