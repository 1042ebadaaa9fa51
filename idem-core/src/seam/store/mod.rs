//! The traits of a store.

mod any;
mod error;
mod limits;
mod op;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

pub use self::any::{AnyStore, blocking};
pub use self::error::{StoreError, Verdict};
pub use self::limits::Limits;
pub use self::op::{Applied, Op, Page, REPLY_BYTES, Reply, Row, Scan, Version, Write};
use super::tx::Table;

/// How long the default [`Store::apply_batch`] goes on before it defers the rest.
const TIME_SLICE: Duration = Duration::from_millis(100);

/// This machine's time in Unix milliseconds, for a store that has no clock of its own.
#[must_use]
pub fn now() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_secs() * 1000 + u64::from(since_epoch.subsec_millis())
}

/// Somewhere to keep records, reached by blocking calls.
///
/// One thread at a time uses the store, so its methods need no locks of their own. They should give up within
/// a few seconds. Times are milliseconds since the Unix epoch, on a clock that every process which
/// shares the store reads alike.
///
/// A store that wraps another must forward every method, including those that have defaults.
pub trait Store: Send + 'static {
    /// Applies one operation atomically. A write is durable before this returns, and before any
    /// other operation can see it.
    ///
    /// # Errors
    ///
    /// Any failure. Return [`StoreError::refused`] only if the write certainly did not happen.
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError>;

    /// Applies operations on distinct keys, and answers each, in order. A store that can make many
    /// writes durable at once overrides this. One bad operation must not fail the others.
    ///
    /// The default applies them one by one for 100 ms, and defers the rest, so that the first
    /// callers do not wait for the last.
    fn apply_batch(&mut self, ops: &[Op]) -> Vec<Result<Reply, StoreError>> {
        let start = Instant::now();
        let apply = |(index, op)| {
            // The first may be on a row of idem's own, so the first two are always applied.
            let is_late = index > 1 && start.elapsed() >= TIME_SLICE;
            if is_late { Ok(Reply::new(0, Applied::Deferred(0))) } else { self.apply(op) }
        };
        ops.iter().enumerate().map(apply).collect()
    }

    /// Reads a page of rows. Following [`Page::next`] to its end visits every row that matched the
    /// filters for the whole of the scan.
    ///
    /// # Errors
    ///
    /// Any failure.
    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError>;

    /// Removes rows whose [`life`](Write::life) has run out, and returns how many. It may stop once
    /// it has removed `limit` rows. Each row is tested and removed in one atomic step, so a
    /// rewritten row survives.
    ///
    /// # Errors
    ///
    /// Any failure.
    fn purge(&mut self, limit: usize) -> Result<usize, StoreError>;

    /// Removes the copies of overwritten rows that the store's own files still hold, where it can.
    /// It is called after records have been erased.
    ///
    /// # Errors
    ///
    /// If copies may remain that a later call could remove.
    fn scrub(&mut self) -> Result<(), StoreError> {
        Ok(())
    }

    /// How much the store can take at once. A blocking store has one batch in flight.
    fn limits(&self) -> Limits {
        Limits::default()
    }

    /// The SQL table that holds the rows, if there is one. `tx` needs it.
    fn table(&self) -> Option<Arc<dyn Table>> {
        None
    }
}

/// A [`Store`] that works on several batches at once. The same rules hold.
///
/// idem polls its futures on a thread of its own. With the `tokio` feature, that thread runs a tokio
/// runtime. A future that takes over 30 s is dropped, and its writes count as unknown.
pub trait AsyncStore: Send + Sync + 'static {
    /// Applies operations on distinct keys, and answers each, in order. One bad operation must not
    /// fail the others.
    ///
    /// idem never puts one effect's key in two batches that are in flight together. Several batches
    /// may read the row by which idem recognises the store.
    fn apply(&self, ops: &[Op]) -> impl Future<Output = Vec<Result<Reply, StoreError>>> + Send;

    /// As for [`Store::scan`].
    fn scan(&self, scan: &Scan) -> impl Future<Output = Result<Page, StoreError>> + Send;

    /// As for [`Store::purge`].
    fn purge(&self, limit: usize) -> impl Future<Output = Result<usize, StoreError>> + Send;

    /// As for [`Store::scrub`].
    fn scrub(&self) -> impl Future<Output = Result<(), StoreError>> + Send {
        async { Ok(()) }
    }

    /// How much the store can take at once.
    fn limits(&self) -> Limits;

    /// The SQL table that holds the rows, if there is one. `tx` needs it.
    fn table(&self) -> Option<Arc<dyn Table>> {
        None
    }
}

/// A [`Store`] in this process's memory, which answers at once on the caller's thread.
///
/// Such a store dies with the process and never loses a reply, so idem keeps no lease in it.
pub trait LocalStore: Send + Sync + 'static {
    /// As for [`Store::apply`].
    ///
    /// # Errors
    ///
    /// Only if there is no room for a new key.
    fn apply(&self, op: &Op) -> Result<Reply, StoreError>;

    /// As for [`Store::scan`].
    fn scan(&self, scan: &Scan) -> Page;

    /// As for [`Store::purge`].
    fn purge(&self, limit: usize) -> usize;
}

impl<S: Store + ?Sized> Store for Box<S> {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        (**self).apply(op)
    }

    fn apply_batch(&mut self, ops: &[Op]) -> Vec<Result<Reply, StoreError>> {
        (**self).apply_batch(ops)
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        (**self).scan(scan)
    }

    fn purge(&mut self, limit: usize) -> Result<usize, StoreError> {
        (**self).purge(limit)
    }

    fn scrub(&mut self) -> Result<(), StoreError> {
        (**self).scrub()
    }

    fn limits(&self) -> Limits {
        (**self).limits()
    }

    fn table(&self) -> Option<Arc<dyn Table>> {
        (**self).table()
    }
}
