//! The store's few connections. A second is opened only while the first is busy.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_postgres::Row;

use super::config::Settings;
use super::connection::{Connection, Params};
use super::{Failure, TIMEOUT};
use crate::back::sql::{CONNECTIONS, IDLE};
use crate::store::{StoreError, Verdict};

pub(super) struct Pool {
    settings: Arc<Settings>,
    slots: [Slot; CONNECTIONS],
}

#[derive(Default)]
struct Slot {
    /// It stays locked while a connection is being opened or closed, so a slot never has two.
    connection: Arc<Mutex<Option<Arc<Connection>>>>,
    load: AtomicUsize,
    uses: Arc<AtomicUsize>,
}

/// Counts a statement towards its slot's load.
struct Lease<'a>(&'a Slot);

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.0.load.fetch_sub(1, Relaxed);
    }
}

impl Pool {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), slots: Default::default() }
    }

    /// Runs one statement on the least busy connection. `bytes` is about how much it sends, and each
    /// megabyte is given a second more.
    pub(super) async fn commit(
        &self,
        sql: &Arc<str>,
        params: &Params<'_>,
        bytes: usize,
    ) -> Result<Vec<Row>, Failure> {
        let slot = self
            .slots
            .iter()
            .min_by_key(|slot| slot.load.load(Relaxed))
            .expect("there are several");
        slot.load.fetch_add(1, Relaxed);
        slot.uses.fetch_add(1, Relaxed);
        let _lease = Lease(slot);

        let connection = match self.connection(slot).await {
            Ok(connection) => connection,
            // The server may have no room for another.
            Err(error) => self.slots.iter().find_map(Slot::pipelining).ok_or(error)?,
        };
        let patience = TIMEOUT + Duration::from_micros(bytes as u64);
        let result = timeout(patience, connection.commit(sql, params)).await;
        let result = result.unwrap_or_else(|_| {
            Err(StoreError::unknown("PostgreSQL did not answer in time").into())
        });
        if result.as_ref().is_err_and(|failure| failure.error.verdict() == Verdict::Unknown) {
            self.retire(connection);
        }
        result
    }

    async fn connection(&self, slot: &Slot) -> Result<Arc<Connection>, StoreError> {
        let held = timeout_at(Instant::now() + TIMEOUT, slot.connection.lock()).await;
        let mut held =
            held.map_err(|_| StoreError::refused("PostgreSQL did not answer in time"))?;
        if let Some(connection) = held.as_ref().filter(|connection| !connection.client.is_closed())
        {
            return Ok(connection.clone());
        }
        let connection = Arc::new(Connection::open(&self.settings).await?);
        let (place, uses, opened) =
            (slot.connection.clone(), slot.uses.clone(), Arc::downgrade(&connection));
        tokio::spawn(async move {
            while opened.strong_count() > 0 {
                sleep(IDLE).await;
                if uses.swap(0, Relaxed) == 0 {
                    place.lock().await.take_if(|held| Arc::as_ptr(held) == opened.as_ptr());
                }
            }
        });
        Ok(held.insert(connection).clone())
    }

    /// Closes a connection whose state is unknown, and keeps its slot until the server has let go.
    fn retire(&self, connection: Arc<Connection>) {
        let places = self.slots.each_ref().map(|slot| slot.connection.clone().try_lock_owned());
        let is_its_place = |held: &Option<Arc<_>>| {
            held.as_ref().is_some_and(|held| Arc::ptr_eq(held, &connection))
        };
        if let Some(mut place) = places.into_iter().flatten().find(|held| is_its_place(held)) {
            let settings = self.settings.clone();
            *place = None;
            tokio::spawn(async move {
                connection.close(&settings).await;
                drop(place);
            });
        }
    }
}

impl Slot {
    /// Its connection, if that is open and can take another statement at once.
    fn pipelining(&self) -> Option<Arc<Connection>> {
        let held = self.connection.try_lock().ok()?;
        held.clone().filter(|connection| connection.is_direct && !connection.client.is_closed())
    }
}
