//! One type for blocking, async and local stores, and a wrapper that makes any of them blocking.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};

use super::{
    Applied, AsyncStore, Limits, LocalStore, Op, Page, Reply, Scan, Store, StoreError, Table,
};

type Replies = Vec<Result<Reply, StoreError>>;
type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A store of any kind, as an [`AsyncStore`]. Clones share it.
#[derive(Clone)]
pub struct AnyStore {
    kind: Kind,
    is_embedded: bool,
    limits: Limits,
    table: Option<Arc<dyn Table>>,
}

#[derive(Clone)]
enum Kind {
    Blocking(Arc<Mutex<dyn Store>>),
    Async(Arc<dyn Erased>),
    Local(Arc<dyn LocalStore>),
}

impl AnyStore {
    /// Wraps an async store.
    pub fn new(store: impl AsyncStore) -> Self {
        let (limits, table) = (store.limits(), store.table());
        Self::of(Kind::Async(Arc::new(store)), limits, table)
    }

    /// Wraps a blocking store. The wrapper's futures block the thread that polls them.
    pub fn blocking(store: impl Store) -> Self {
        let (limits, table) = (store.limits().with_batches_in_flight(1), store.table());
        Self::of(Kind::Blocking(Arc::new(Mutex::new(store))), limits, table)
    }

    /// Wraps a blocking store that works on any thread, and waits for nothing but a local disk, as
    /// SQLite does. A lone sync caller then uses it directly, which saves waking idem's thread. idem
    /// cannot time such a call out.
    pub fn embedded(store: impl Store) -> Self {
        Self { is_embedded: true, ..Self::blocking(store) }
    }

    /// Wraps a store that lives in this process's memory.
    pub fn local(store: impl LocalStore) -> Self {
        Self::of(Kind::Local(Arc::new(store)), Limits::default(), None)
    }

    fn of(kind: Kind, mut limits: Limits, table: Option<Arc<dyn Table>>) -> Self {
        limits.batch_size = limits.batch_size.max(1);
        limits.batches_in_flight = limits.batches_in_flight.max(1);
        Self { kind, is_embedded: false, limits, table }
    }

    pub(crate) fn as_local(&self) -> Option<Arc<dyn LocalStore>> {
        if let Kind::Local(store) = &self.kind { Some(store.clone()) } else { None }
    }

    pub(crate) fn is_embedded(&self) -> bool {
        self.is_embedded
    }

    /// Returns an executor that can poll this store's futures. A blocking store gets no runtime,
    /// since it may be blocking on one of its own.
    #[cfg_attr(not(feature = "tokio"), expect(clippy::unused_self))]
    pub(crate) fn executor(&self) -> Executor {
        #[cfg(feature = "tokio")]
        if let Kind::Async(_) = self.kind {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            return Executor { runtime: Some(runtime.expect("the system refused idem a runtime")) };
        }
        Executor::default()
    }

    /// Applies every operation, however many batches that takes.
    pub(crate) async fn apply_all(&self, ops: &[Op]) -> Replies {
        let is_deferred = |reply: &Result<Reply, _>| {
            matches!(reply, Ok(Reply { applied: Applied::Deferred(_), .. }))
        };
        let mut replies = self.apply(ops).await;
        loop {
            let left: Vec<_> = (0..ops.len()).filter(|at| is_deferred(&replies[*at])).collect();
            if left.is_empty() {
                return replies;
            }
            let again: Vec<_> = left.iter().map(|at| ops[*at].clone()).collect();
            for (at, reply) in left.into_iter().zip(self.apply(&again).await) {
                replies[at] = reply;
            }
        }
    }

    async fn apply_within_limits(&self, ops: &[Op]) -> Replies {
        let replies = match &self.kind {
            Kind::Blocking(store) => with(store, |store| store.apply_batch(ops)),
            Kind::Async(store) => store.apply_boxed(ops).await,
            Kind::Local(store) => ops.iter().map(|op| store.apply(op)).collect(),
        };
        assert_eq!(replies.len(), ops.len(), "a store must answer every operation");
        replies
    }
}

fn with<R>(store: &Mutex<dyn Store>, call: impl FnOnce(&mut (dyn Store + 'static)) -> R) -> R {
    call(&mut *store.lock().unwrap_or_else(PoisonError::into_inner))
}

impl AsyncStore for AnyStore {
    async fn apply(&self, ops: &[Op]) -> Replies {
        let mut batches = ops.chunks(self.limits.batch_size);
        let Some(first) = batches.next() else { return Vec::new() };
        let mut replies = self.apply_within_limits(first).await;
        for batch in batches {
            replies.extend(self.apply_within_limits(batch).await);
        }
        replies
    }

    async fn scan(&self, scan: &Scan) -> Result<Page, StoreError> {
        match &self.kind {
            Kind::Blocking(store) => with(store, |store| store.scan(scan)),
            Kind::Async(store) => store.scan_boxed(scan).await,
            Kind::Local(store) => Ok(store.scan(scan)),
        }
    }

    async fn purge(&self, limit: usize) -> Result<usize, StoreError> {
        match &self.kind {
            Kind::Blocking(store) => with(store, |store| store.purge(limit)),
            Kind::Async(store) => store.purge_boxed(limit).await,
            Kind::Local(store) => Ok(store.purge(limit)),
        }
    }

    async fn scrub(&self) -> Result<(), StoreError> {
        match &self.kind {
            Kind::Blocking(store) => with(store, Store::scrub),
            Kind::Async(store) => store.scrub_boxed().await,
            Kind::Local(_) => Ok(()),
        }
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn table(&self) -> Option<Arc<dyn Table>> {
        self.table.clone()
    }
}

impl fmt::Debug for AnyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyStore").field("limits", &self.limits).finish_non_exhaustive()
    }
}

trait Erased: Send + Sync {
    fn apply_boxed<'a>(&'a self, ops: &'a [Op]) -> Boxed<'a, Replies>;
    fn scan_boxed<'a>(&'a self, scan: &'a Scan) -> Boxed<'a, Result<Page, StoreError>>;
    fn purge_boxed(&self, limit: usize) -> Boxed<'_, Result<usize, StoreError>>;
    fn scrub_boxed(&self) -> Boxed<'_, Result<(), StoreError>>;
}

impl<S: AsyncStore> Erased for S {
    fn apply_boxed<'a>(&'a self, ops: &'a [Op]) -> Boxed<'a, Replies> {
        Box::pin(self.apply(ops))
    }

    fn scan_boxed<'a>(&'a self, scan: &'a Scan) -> Boxed<'a, Result<Page, StoreError>> {
        Box::pin(self.scan(scan))
    }

    fn purge_boxed(&self, limit: usize) -> Boxed<'_, Result<usize, StoreError>> {
        Box::pin(self.purge(limit))
    }

    fn scrub_boxed(&self) -> Boxed<'_, Result<(), StoreError>> {
        Box::pin(self.scrub())
    }
}

/// Polls a store's futures on the current thread.
#[derive(Default)]
pub(crate) struct Executor {
    #[cfg(feature = "tokio")]
    runtime: Option<tokio::runtime::Runtime>,
}

impl Executor {
    #[cfg_attr(not(feature = "tokio"), expect(clippy::unused_self))]
    pub(crate) fn block_on<F: Future>(&self, future: F) -> F::Output {
        #[cfg(feature = "tokio")]
        if let Some(runtime) = &self.runtime {
            return runtime.block_on(future);
        }
        pollster::block_on(future)
    }
}

#[cfg(feature = "tokio")]
impl Drop for Executor {
    /// Does not wait for the runtime's blocking tasks, because a DNS lookup among them may be
    /// stuck.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

/// Wraps any store as a blocking [`Store`], which `testing::check_store` needs. Do not use the
/// result from inside a tokio runtime.
#[must_use]
pub fn blocking(store: AnyStore) -> impl Store {
    Blocking { executor: store.executor(), store }
}

struct Blocking {
    store: AnyStore,
    executor: Executor,
}

impl Store for Blocking {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        self.apply_batch(std::slice::from_ref(op)).remove(0)
    }

    fn apply_batch(&mut self, ops: &[Op]) -> Replies {
        self.executor.block_on(self.store.apply(ops))
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        self.executor.block_on(self.store.scan(scan))
    }

    fn purge(&mut self, limit: usize) -> Result<usize, StoreError> {
        self.executor.block_on(self.store.purge(limit))
    }

    fn scrub(&mut self) -> Result<(), StoreError> {
        self.executor.block_on(self.store.scrub())
    }

    fn limits(&self) -> Limits {
        self.store.limits
    }

    fn table(&self) -> Option<Arc<dyn Table>> {
        self.store.table.clone()
    }
}
