//! The settings of an [`Idem`].

use std::sync::Arc;
use std::time::Duration;

use crate::driver::Driver;
use crate::driver::queue::Queue;
use crate::error::Error;
use crate::idem::{Idem, Inner};
use crate::protocol::Terms;
use crate::store::{Opened, Options, Site, Store};
use crate::time::{Millis, millis};

/// A shorter lease could not be renewed in time, and would put live calls in doubt.
const SHORTEST_LEASE: Millis = 50;
/// The most that every store can hold.
const LARGEST_VALUE: usize = 256 << 20;

/// The lease and the limits of an [`Idem`]. See [`Idem::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    lease: Millis,
    max_value_size: usize,
    queue_depth: usize,
    options: Options,
}

impl Default for Builder {
    fn default() -> Self {
        let options = Options::default();
        Self { lease: 30_000, max_value_size: 16 << 20, queue_depth: 100_000, options }
    }
}

impl Builder {
    /// How long after its last sign of life a running effect counts as in doubt. The default is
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

    /// How many records `memory:` holds. The default is 4,000,000. When it is full it refuses new
    /// keys, and never evicts.
    pub fn memory_capacity(mut self, records: usize) -> Self {
        self.options.memory_capacity = records;
        self
    }

    /// Whether to create a store that does not exist, as is the default. With `false`, a mistyped
    /// URL is an error instead of an empty store.
    pub fn create(mut self, create: bool) -> Self {
        self.options.create = create;
        self
    }

    /// Opens the store at `url`.
    ///
    /// # Errors
    ///
    /// As for [`Idem::open`].
    pub fn open(self, url: impl AsRef<str>) -> Result<Idem, Error> {
        let opened = self.options.open(url.as_ref())?;
        Ok(self.start(opened))
    }

    /// Opens PostgreSQL from sqlx's options, with the records in `table`. A URL that names no table
    /// uses `idem_records`.
    ///
    /// # Errors
    ///
    /// As for [`Idem::open`].
    #[cfg(feature = "postgres")]
    pub fn open_postgres(
        self,
        options: sqlx::postgres::PgConnectOptions,
        table: &str,
    ) -> Result<Idem, Error> {
        let opened = crate::store::postgres::connect(options, table, self.options.create)?;
        Ok(self.start(opened))
    }

    /// Uses a store of your own.
    pub fn build(self, store: impl Store) -> Idem {
        self.start(Opened { store: Box::new(store), site: Site::Elsewhere })
    }

    fn start(self, Opened { store, site }: Opened) -> Idem {
        self.assemble(site, |queue| Driver::start(store, queue))
    }

    pub(crate) fn assemble(self, site: Site, driver: impl FnOnce(Queue) -> Driver) -> Idem {
        Idem(Arc::new(Inner {
            driver: driver(Queue::new(self.queue_depth, self.lease)),
            terms: Terms { lease: self.lease, local: matches!(site, Site::Memory(_)) },
            site,
            max_value_size: self.max_value_size,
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
