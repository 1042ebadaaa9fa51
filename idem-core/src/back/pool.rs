//! A SQL store's few connections. Another is opened only while the rest are busy.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::store::{StoreError, Verdict};

/// How many connections a store opens to a server, at most.
pub(super) const CONNECTIONS: usize = 4;
/// How many requests one connection has in flight, where it can pipeline them.
pub(super) const PIPELINE: usize = 4;
/// How long a server may take to answer.
pub(super) const TIMEOUT: Duration = Duration::from_secs(4);
/// A connection is closed once it has been unused for this long, or up to twice as long. Some
/// databases do not scale to zero while they have one.
const IDLE: Duration = Duration::from_mins(1);

/// One database's way to open and close connections.
pub(super) trait Connector: Send + Sync + 'static {
    /// The database's name, for messages.
    const NAME: &str;

    type Connection: Send + Sync + 'static;

    /// Opens the connection of the slot with this number.
    fn open(
        &self,
        slot: usize,
    ) -> impl Future<Output = Result<Self::Connection, StoreError>> + Send;

    fn is_closed(connection: &Self::Connection) -> bool;

    /// Whether the connection can take a request before it has answered the last one.
    fn pipelines(connection: &Self::Connection) -> bool;

    fn close(&self, connection: &Self::Connection) -> impl Future<Output = ()> + Send;
}

pub(super) struct Pool<C: Connector> {
    connector: Arc<C>,
    slots: [Slot<C::Connection>; CONNECTIONS],
}

struct Slot<T> {
    /// The slot's connection. It stays locked while one is opened or closed, so a slot never has
    /// two.
    connection: Arc<Mutex<Option<Arc<T>>>>,
    load: AtomicUsize,
    uses: Arc<AtomicUsize>,
}

/// Counts a request towards its slot's load.
struct Lease<'a>(&'a AtomicUsize);

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl<C: Connector> Pool<C> {
    pub(super) fn new(connector: C) -> Self {
        let slot = |_| Slot { connection: Arc::default(), load: 0.into(), uses: Arc::default() };
        Self { connector: Arc::new(connector), slots: std::array::from_fn(slot) }
    }

    /// Makes a request on the least busy connection. `bytes` is about how much it moves, and each
    /// megabyte is given a second more. A failure of unknown effect closes the connection.
    pub(super) async fn run<T, E, F>(
        &self,
        bytes: usize,
        request: impl FnOnce(Arc<C::Connection>) -> F,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<StoreError> + AsRef<StoreError>,
    {
        let at = (0..CONNECTIONS).min_by_key(|at| self.slots[*at].load.load(Relaxed)).unwrap_or(0);
        let slot = &self.slots[at];
        slot.load.fetch_add(1, Relaxed);
        slot.uses.fetch_add(1, Relaxed);
        let _lease = Lease(&slot.load);
        let connection = match self.connection(at).await {
            Ok(connection) => connection,
            // The server may have no room for another connection, so share one that is open.
            Err(error) => self.any_that_pipelines().ok_or(error)?,
        };
        let patience = TIMEOUT + Duration::from_micros(bytes as u64);
        let result = timeout(patience, request(connection.clone())).await;
        let result = result.unwrap_or_else(|_| Err(StoreError::unknown(Self::silence()).into()));
        if result.as_ref().is_err_and(|failure| failure.as_ref().verdict() == Verdict::Unknown) {
            self.retire(connection);
        }
        result
    }

    fn silence() -> String {
        format!("{} did not answer in time", C::NAME)
    }

    async fn connection(&self, at: usize) -> Result<Arc<C::Connection>, StoreError> {
        let slot = &self.slots[at];
        let held = timeout(TIMEOUT, slot.connection.lock()).await;
        let mut held = held.map_err(|_| StoreError::refused(Self::silence()))?;
        if let Some(connection) = held.as_ref().filter(|connection| !C::is_closed(connection)) {
            return Ok(connection.clone());
        }
        let connection = Arc::new(self.connector.open(at).await?);
        self.close_when_idle(slot, &connection);
        Ok(held.insert(connection).clone())
    }

    fn close_when_idle(&self, slot: &Slot<C::Connection>, connection: &Arc<C::Connection>) {
        let (place, uses) = (Arc::downgrade(&slot.connection), slot.uses.clone());
        let (connector, opened) = (self.connector.clone(), Arc::downgrade(connection));
        // A request that is in flight has a reference too.
        let is_idle = move |held: &mut Arc<_>| Arc::strong_count(held) == 1;
        tokio::spawn(async move {
            loop {
                sleep(IDLE).await;
                let Some(place) = place.upgrade().filter(|_| opened.strong_count() > 0) else {
                    return;
                };
                let mut place = place.lock().await;
                if uses.swap(0, Relaxed) == 0
                    && let Some(idle) = place.take_if(is_idle)
                {
                    connector.close(&idle).await;
                }
            }
        });
    }

    /// An open connection that can take another request at once.
    fn any_that_pipelines(&self) -> Option<Arc<C::Connection>> {
        let mut open =
            self.slots.iter().filter_map(|slot| slot.connection.try_lock().ok()?.clone());
        open.find(|connection| C::pipelines(connection) && !C::is_closed(connection))
    }

    /// Closes a connection whose state is unknown. Its slot stays locked until the closing has
    /// ended.
    fn retire(&self, connection: Arc<C::Connection>) {
        let places = self.slots.each_ref().map(|slot| slot.connection.clone().try_lock_owned());
        let is_its_place = |held: &Option<Arc<_>>| {
            held.as_ref().is_some_and(|held| Arc::ptr_eq(held, &connection))
        };
        if let Some(mut place) = places.into_iter().flatten().find(|held| is_its_place(held)) {
            let connector = self.connector.clone();
            *place = None;
            tokio::spawn(async move {
                connector.close(&connection).await;
                drop(place);
            });
        }
    }
}
