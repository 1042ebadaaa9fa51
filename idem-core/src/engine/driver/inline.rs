//! Lets a lone sync caller apply its own batches to an embedded store.
//!
//! Such a caller would only sleep until the driver's thread had answered, and waking the two threads
//! takes longer than a read of SQLite. The batches come from the same queue as any others.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Weak;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::{Driver, JobId, died};
use crate::engine::telemetry;

impl Driver {
    /// Takes job `id` as far as it can go without waiting. Returns false if the driver's thread must
    /// take over, because the store is in use or is not embedded, or other calls have work too.
    pub(super) fn serve_inline(&self, id: JobId) -> bool {
        let Some(store) = self.embedded.as_ref().and_then(Weak::upgrade) else {
            return false;
        };
        let Ok(mut store) = store.try_lock() else { return false };
        let shared = &self.shared;
        loop {
            let next = shared.with_queue(|queue, now| {
                queue.is_alone(id).then(|| queue.take_batch(now).ok_or_else(|| queue.next_due()))
            });
            let batch = match next {
                None => return false,
                Some(Ok(batch)) => batch,
                Some(Err(due)) => {
                    shared.timer.set_alarm(due);
                    // The driver's thread purges only a store that it knows to be in use.
                    return shared.was_used_inline.swap(true, SeqCst);
                }
            };
            let start = Instant::now();
            let replies = catch_unwind(AssertUnwindSafe(|| store.apply_batch(&batch.ops)))
                .unwrap_or_else(|_| vec![Err(died()); batch.ops.len()]);
            telemetry::batch(batch.ops.len(), start);
            shared.with_queue(|queue, now| queue.complete(batch, replies, now));
        }
    }
}
