//! Opening an [`Idem`], and its settings.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::doubts::Doubts;
use crate::engine::driver::Driver;
use crate::engine::driver::queue::Queue;
use crate::engine::error::Error;
use crate::engine::idem::{Idem, Inner};
use crate::engine::protocol::Leasing;
use crate::engine::sync::block_on;
use crate::engine::time::{Millis, millis};
use crate::store::{AnyStore, AsyncStore, Options, Store};

/// A shorter lease could not be renewed in time, and would put live calls in doubt.
const SHORTEST_LEASE: Millis = 50;
/// The size of the largest value that `max_value_size` can allow.
const LARGEST_VALUE: usize = 256 << 20;

impl Idem {
    /// Opens the store at `url`. It blocks until the store has answered, and may be called from sync
    /// or async code. A store that does not exist is created, unless it is a SQLite file with a
    /// relative path.
    ///
    /// | URL | Feature |
    /// |---|---|
    /// | `memory:` | |
    /// | `sqlite:///var/lib/app/effects.db`, `sqlite://effects.db?mode=rwc` | `sqlite` |
    /// | `postgres://user:password@host/database` | `postgres` |
    /// | `mysql://user:password@host/database` | `mysql` |
    /// | `dynamodb://table` | `dynamodb` |
    /// | `redis://host`, `rediss://host`, `redis+cluster://host`, `redis+sentinel://host/name` | `redis` |
    ///
    /// # Errors
    ///
    /// [`Store`](crate::ErrorKind::Store), if the URL is wrong, or the store is unreachable, not
    /// durable, or was written by a newer idem.
    pub fn open(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder().open(url)
    }

    /// Uses a blocking store of your own.
    pub fn new(store: impl Store) -> Self {
        Self::builder().build(store)
    }

    /// Sets the lease and the limits before opening.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

/// The lease and the limits of an [`Idem`]. See [`Idem::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    lease: Millis,
    max_value_size: usize,
    queue_depth: usize,
    waits_for_writes: bool,
    options: Options,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            lease: 30_000,
            max_value_size: 16 << 20,
            queue_depth: 100_000,
            waits_for_writes: std::env::var_os("AWS_LAMBDA_FUNCTION_NAME").is_some(),
            options: Options::default(),
        }
    }
}

impl Builder {
    /// How long a running effect may go without a renewal before it is in doubt. The default is
    /// 30 s, and anything under 50 ms is raised to that. It does not limit how long a body takes.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = millis(lease).max(SHORTEST_LEASE);
        self
    }

    /// The largest encoded value to store, in bytes: 16 MiB by default, and at most 256 MiB. A
    /// larger one is returned to its caller, and replays as
    /// [`Unreadable`](crate::ErrorKind::Unreadable).
    pub fn max_value_size(mut self, bytes: usize) -> Self {
        self.max_value_size = bytes.min(LARGEST_VALUE);
        self
    }

    /// How many calls may be in flight at once. The default is 100,000. More are refused before
    /// their bodies run.
    pub fn queue_depth(mut self, calls: usize) -> Self {
        self.queue_depth = calls;
        self
    }

    /// Whether a call waits until its writes are stored, however it ends. It is for a process that is
    /// frozen between requests, and is the default on AWS Lambda.
    ///
    /// Without this setting, two kinds of write finish in the background: one that the store has
    /// failed, and that of a call which panics or is dropped. With it, the call waits up to 30 s
    /// for such a write, and a dropped call blocks its thread meanwhile.
    pub fn wait_for_writes(mut self, waits: bool) -> Self {
        self.waits_for_writes = waits;
        self
    }

    /// How many records `memory:` holds. The default is 4,000,000. When it is full it refuses new
    /// keys, and never evicts.
    pub fn memory_capacity(mut self, records: usize) -> Self {
        self.options.memory_capacity = records;
        self
    }

    /// Whether to create a store that does not exist. With `false`, a mistyped URL is an error instead
    /// of an empty store. The default is to create any but a SQLite file with a relative path.
    pub fn create(mut self, create: bool) -> Self {
        self.options.create = Some(create);
        self
    }

    /// Asks `password` for the password of each new connection to PostgreSQL, MySQL or Redis, in
    /// place of the URL's. It is for tokens that expire. It is called outside any async task, and may
    /// block.
    pub fn password<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
        mut self,
        password: impl Fn() -> Result<String, E> + Send + Sync + 'static,
    ) -> Self {
        self.options = self.options.with_password(password);
        self
    }

    /// Opens the store at `url`.
    ///
    /// # Errors
    ///
    /// As for [`Idem::open`].
    pub fn open(self, url: impl AsRef<str>) -> Result<Idem, Error> {
        let store = self.options.open(url.as_ref())?;
        let idem = self.start(store);
        block_on(idem.0.driver.greet()).and(Ok(idem))
    }

    /// Uses a blocking store of your own.
    pub fn build(self, store: impl Store) -> Idem {
        self.start(AnyStore::blocking(store))
    }

    /// Uses an async store of your own.
    pub fn build_async(self, store: impl AsyncStore) -> Idem {
        self.start(AnyStore::new(store))
    }

    /// Uses a store of any kind.
    #[must_use]
    pub fn start(self, store: AnyStore) -> Idem {
        self.assemble(store, Driver::start)
    }

    pub(crate) fn assemble(
        self,
        store: AnyStore,
        driver: impl FnOnce(AnyStore, Queue) -> Driver,
    ) -> Idem {
        let (local, table, limits) = (store.as_local(), store.table(), store.limits());
        let leasing = Leasing { lease: self.lease, local: local.is_some() };
        Idem(Arc::new(Inner {
            driver: driver(store, Queue::new(self.queue_depth, leasing, limits)),
            local,
            table,
            catalogue: Arc::default(),
            doubts: Doubts::default(),
            leasing,
            waits_for_writes: self.waits_for_writes,
            max_value_size: self.max_value_size.min(limits.value_size),
            #[cfg(feature = "tokio")]
            detached: {
                // A closed tracker still takes tasks, and its `wait` ends whenever it is empty.
                let tracker = tokio_util::task::TaskTracker::new();
                tracker.close();
                tracker
            },
        }))
    }
}
