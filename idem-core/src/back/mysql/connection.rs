//! One connection, on which scripts are pipelined. The server answers them in order.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{Mutex, oneshot};
use tokio::time::timeout;

use super::config::Settings;
use super::login::log_in;
use super::table::{self, ER_LOCK_WAIT_TIMEOUT};
use super::wire::{Fault, Results, Wire};
use crate::back::pool::{Connector, TIMEOUT};
use crate::store::{StoreError, Verdict};
use crate::tx::SqlError;

/// The settings of each connection. `READ COMMITTED` locks no gaps. A second is the shortest wait
/// for a row that MySQL allows. A wait for the whole table must fail before the client gives up on
/// the connection. The rest undo defaults that would change what a statement means.
const SESSION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET SESSION sql_mode = 'STRICT_TRANS_TABLES,NO_ENGINE_SUBSTITUTION';
    SET SESSION innodb_lock_wait_timeout = 1, lock_wait_timeout = 2, wait_timeout = 300,
        autocommit = 1, completion_type = 0, sql_safe_updates = 0, group_concat_max_len = 4096,
        sql_select_limit = 18446744073709551615";

/// The prefix of a script that is pipelined behind another, which may fail and leave work open.
pub(super) const ROLLBACK_FIRST: &str = "ROLLBACK; ";

pub(super) struct Server {
    settings: Settings,
    /// Each slot's connection holds a lock on the server, whose name has this number in it.
    id: u64,
}

pub(super) struct Connection {
    /// The halves are taken out while a script is sent, so that nothing can follow a half-sent one.
    halves: Mutex<Option<Halves>>,
    /// The number of the last script that was sent.
    sent: AtomicU64,
    /// The number of the last script that is known to have left no transaction open.
    settled: AtomicU64,
}

struct Halves {
    sender: Wire,
    /// Each script passes the receiver on once it has read its whole answer. If it is dropped before
    /// that, every later script fails, and none reads another's answer.
    receiver: oneshot::Receiver<Wire>,
}

/// Why a script failed.
pub(super) struct Failure {
    pub(super) error: StoreError,
    /// The server's error number.
    pub(super) number: Option<u16>,
    /// How many results the script returned before it failed.
    pub(super) results: usize,
}

impl AsRef<StoreError> for Failure {
    fn as_ref(&self) -> &StoreError {
        &self.error
    }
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

impl Server {
    pub(super) fn new(settings: Settings) -> Result<Self, StoreError> {
        let id = getrandom::u64().map_err(|error| StoreError::refused(error.to_string()))?;
        Ok(Self { settings, id })
    }
}

impl Connector for Server {
    const NAME: &str = "MySQL";

    type Connection = Connection;

    async fn open(&self, slot: usize) -> Result<Connection, StoreError> {
        let lock = format!("idem-{:x}-{slot}", self.id);
        let (sender, receiver) = connect(&self.settings, Some(&lock)).await?.split();
        let halves = Halves { sender, receiver: passed_on(receiver) };
        Ok(Connection { halves: Some(halves).into(), sent: 0.into(), settled: 0.into() })
    }

    fn is_closed(connection: &Connection) -> bool {
        let Ok(mut halves) = connection.halves.try_lock() else { return false };
        let Some(Halves { receiver, .. }) = &mut *halves else { return true };
        match receiver.try_recv() {
            Ok(mut idle) => {
                let is_closed = idle.is_closed();
                *receiver = passed_on(idle);
                is_closed
            }
            Err(error) => error == TryRecvError::Closed,
        }
    }

    fn pipelines(_: &Connection) -> bool {
        true
    }

    async fn close(&self, connection: &Connection) {
        let quit = async {
            if let Some(mut halves) = connection.halves.lock().await.take() {
                halves.sender.quit().await;
            }
        };
        drop(timeout(TIMEOUT / 4, quit).await);
    }
}

fn passed_on(receiver: Wire) -> oneshot::Receiver<Wire> {
    let (pass_on, turn) = oneshot::channel();
    drop(pass_on.send(receiver));
    turn
}

impl Connection {
    /// Runs a script in one round trip, and rolls back if it fails.
    pub(super) async fn run(&self, script: &str) -> Result<Results, Failure> {
        let (mut results, mut number) = (Vec::new(), 0);
        let Err(fault) = self.exchange(script, &mut number, &mut results).await else {
            return Ok(results);
        };
        let failure = Failure { results: results.len(), ..fault.into() };
        // A script that has been sent since rolls back first anyway.
        if failure.error.verdict() != Verdict::Unknown && self.sent.load(Relaxed) == number {
            drop(self.exchange("ROLLBACK", &mut number, &mut results).await);
        }
        Err(failure)
    }

    /// Sets `number` to the script's place in the order of sending.
    async fn exchange(
        &self,
        script: &str,
        number: &mut u64,
        results: &mut Results,
    ) -> Result<(), Fault> {
        let broken = || Fault::Broken("an earlier request broke the connection".into());
        let (pass_on, next_turn) = oneshot::channel();
        let mut place = self.halves.lock().await;
        let mut halves = place.take().ok_or_else(broken)?;
        let turn = mem::replace(&mut halves.receiver, next_turn);
        *number = self.sent.fetch_add(1, Relaxed) + 1;
        // If the script ahead fails, this one's `START TRANSACTION` would commit what that has left.
        let first = if self.settled.load(Relaxed) + 1 < *number { ROLLBACK_FIRST } else { "" };
        halves.sender.ask(&[first, script]).await?;
        *place = Some(halves);
        drop(place);

        let mut receiver = turn.await.map_err(|_| broken())?;
        let answer = receiver.answer(results).await;
        if answer.is_ok() {
            self.settled.store(*number, Relaxed);
        }
        if !matches!(answer, Err(Fault::Broken(_))) {
            drop(pass_on.send(receiver));
        }
        answer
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

/// Takes the slot's lock on the server, and kills the slot's previous connection if that still
/// holds it. A connection that is waiting for a replica never notices a closed socket. The lock
/// identifies it better than a remembered id, which may be someone else's after a restart.
async fn take_over(wire: &mut Wire, name: &str) -> Result<(), Fault> {
    let first = format!("{SESSION}; SELECT GET_LOCK('{name}', 0), IS_USED_LOCK('{name}')");
    let held = wire.query_one(&first).await?;
    if held.is_true(0) {
        return Ok(());
    }
    if let Some(id) = held.number::<u64>(1) {
        // The kill fails harmlessly if that connection has ended meanwhile.
        drop(wire.query(&format!("KILL {id}")).await);
    }
    if wire.query_one(&format!("SELECT GET_LOCK('{name}', 1)")).await?.is_true(0) {
        return Ok(());
    }
    Err(Fault::Server(ER_LOCK_WAIT_TIMEOUT, "it is still busy with an earlier request".into()))
}
