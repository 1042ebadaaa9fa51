//! The store's few connections. Another is opened only while the rest are busy.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use super::TIMEOUT;
use super::config::Settings;
use super::login::log_in;
use super::table::{self, ER_LOCK_WAIT_TIMEOUT};
use super::wire::{Fault, Results, Wire};
use crate::back::sql::{CONNECTIONS, IDLE};
use crate::store::{StoreError, Verdict};
use crate::tx::SqlError;

/// `READ COMMITTED` locks no gaps. A second is the shortest wait for a row that MySQL allows.
/// A lock on the whole table must fail before the client gives up on the connection. The rest undo
/// defaults that would change what a statement means.
const SESSION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET SESSION sql_mode = 'STRICT_TRANS_TABLES,NO_ENGINE_SUBSTITUTION';
    SET SESSION innodb_lock_wait_timeout = 1, lock_wait_timeout = 2, wait_timeout = 300,
        autocommit = 1, completion_type = 0, sql_safe_updates = 0, group_concat_max_len = 4096,
        sql_select_limit = 18446744073709551615";

pub(super) struct Pool {
    settings: Settings,
    slots: [Arc<Mutex<Slot>>; CONNECTIONS],
    /// Has a permit for each slot that is not locked.
    free: Semaphore,
}

struct Slot {
    /// It is out of the slot while in use, so a future that is dropped takes it along.
    idle: Option<(Wire, Instant)>,
    /// The name of a lock that the slot's connection holds on the server.
    name: String,
    is_watched: bool,
}

/// Why a script failed.
pub(super) struct Failure {
    pub(super) error: StoreError,
    /// The server's number for it.
    pub(super) number: Option<u16>,
    /// How many results came before it.
    pub(super) results: usize,
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self { error, number: None, results: 0 }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        let number = if let Fault::Server(number, _) = fault { Some(number) } else { None };
        Self { error: table::failure(&fault.into()), number, results: 0 }
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl Pool {
    pub(super) fn new(settings: Settings) -> Result<Self, StoreError> {
        let id = getrandom::u64().map_err(|error| StoreError::refused(error.to_string()))?;
        let slot = |at| Slot { idle: None, name: format!("idem-{id:x}-{at}"), is_watched: false };
        let slots = std::array::from_fn(|at| Arc::new(Mutex::new(slot(at))));
        Ok(Self { settings, slots, free: Semaphore::new(CONNECTIONS) })
    }

    /// Runs a script in one round trip, and rolls back if it fails. `bytes` is about how much it may
    /// return, and each megabyte either way is given a second more.
    pub(super) async fn run(&self, script: &str, bytes: usize) -> Result<Results, Failure> {
        let _permit = self.free.acquire().await.map_err(StoreError::refused)?;
        let free = self.slots.iter().find_map(|slot| Some((slot, slot.try_lock().ok()?)));
        let (shared, mut slot) = free.ok_or_else(|| StoreError::busy("no connection is free"))?;
        let idle = slot.idle.take().and_then(|(mut wire, since)| {
            (since.elapsed() < 2 * IDLE && !wire.is_closed()).then_some(wire)
        });
        let mut wire = match idle {
            Some(wire) => wire,
            None => connect(&self.settings, Some(&slot.name)).await?,
        };

        let exchange = async {
            let mut results = Vec::new();
            let Err(fault) = wire.run(script, &mut results).await else {
                return (Ok(results), true);
            };
            let failure = Failure { results: results.len(), ..fault.into() };
            let is_known = failure.error.verdict() != Verdict::Unknown;
            (Err(failure), is_known && wire.query("ROLLBACK").await.is_ok())
        };
        let patience = TIMEOUT + Duration::from_micros((script.len() + bytes) as u64);
        let (result, is_reusable) = timeout(patience, exchange)
            .await
            .map_err(|_| StoreError::unknown("MySQL did not answer in time"))?;
        if is_reusable {
            slot.idle = Some((wire, Instant::now()));
            if !std::mem::replace(&mut slot.is_watched, true) {
                tokio::spawn(close_when_idle(Arc::downgrade(shared)));
            }
        }
        result
    }
}

async fn close_when_idle(slot: Weak<Mutex<Slot>>) {
    loop {
        sleep(IDLE).await;
        let Some(slot) = slot.upgrade() else { return };
        let take = |slot: &mut Slot| slot.idle.take_if(|(_, since)| since.elapsed() >= IDLE);
        if let Some((wire, _)) = slot.try_lock().ok().and_then(|mut slot| take(&mut slot)) {
            wire.quit().await;
        }
    }
}

pub(super) async fn connect(settings: &Settings, slot: Option<&str>) -> Result<Wire, StoreError> {
    let connect = async {
        let password = settings.password.fetch().await.map_err(Fault::Broken)?;
        let mut wire = log_in(settings, &password).await?;
        match slot {
            Some(name) => take_over(&mut wire, name).await?,
            None => drop(wire.query(SESSION).await?),
        }
        Ok::<_, Fault>(wire)
    };
    let connected = timeout(TIMEOUT, connect).await;
    connected.unwrap_or_else(|_| Err(Fault::Broken("it did not answer".into()))).map_err(|fault| {
        let cause = SqlError::from(fault).message;
        StoreError::refused(format!("cannot connect to MySQL at {}: {cause}", settings.address))
    })
}

/// Ends the slot's last connection, if the server still has it. One that is waiting for a replica
/// never notices a closed socket. Its id would not do, since after a restart that is someone else's.
async fn take_over(wire: &mut Wire, name: &str) -> Result<(), Fault> {
    let first = format!("{SESSION}; SELECT GET_LOCK('{name}', 0), IS_USED_LOCK('{name}')");
    let held = wire.query_one(&first).await?;
    if held.is_true(0) {
        return Ok(());
    }
    if let Some(id) = held.number::<u64>(1) {
        // This fails if it has gone by itself meanwhile.
        drop(wire.query(&format!("KILL {id}")).await);
    }
    if wire.query_one(&format!("SELECT GET_LOCK('{name}', 1)")).await?.is_true(0) {
        return Ok(());
    }
    Err(Fault::Server(ER_LOCK_WAIT_TIMEOUT, "it is still busy with an earlier request".into()))
}
