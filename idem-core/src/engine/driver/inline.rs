//! Lets a lone sync caller apply its own batches to an embedded store.
//!
//! Such a caller would only sleep until the driver's thread had answered, and waking the two threads
//! takes longer than a read of SQLite. The batches come from the same queue as any others.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Instant;

use super::{JobId, Shared};
use crate::engine::sync::block_on;
use crate::engine::telemetry;
use crate::store::AsyncStore;

impl Shared {
    /// Takes job `id` as far as it can go without waiting. Returns false if the driver's thread must
    /// be roused, as when the store is in use or other calls have work too.
    pub(super) fn serve_inline(&self, id: JobId) -> bool {
        // A panic of the store poisons its lock, which stops the driver. That would not work for a
        // lock that is taken while unwinding.
        !thread::panicking() && catch_unwind(AssertUnwindSafe(|| self.serve(id))).unwrap_or(false)
    }

    fn serve(&self, id: JobId) -> bool {
        let Ok(embedded) = self.embedded.try_lock() else { return false };
        let Some(store) = &*embedded else { return false };
        while let Some(batch) = self.with_queue(|queue, now| queue.take_lone_batch(id, now)) {
            let start = Instant::now();
            let replies = block_on(store.apply(&batch.ops));
            telemetry::batch(batch.ops.len(), start);
            self.with_queue(|queue, now| queue.complete(batch, replies, now));
        }
        let (has_ready, due) = self.with_queue(|queue, _| (queue.has_ready(), queue.next_due()));
        self.timer.set_alarm(due);
        // The driver's thread purges only a store that it knows to be in use.
        self.was_used_inline.swap(true, SeqCst) && !has_ready
    }
}
