//! The stores that have servers, against those that `scripts/test` starts.

mod dynamodb;
mod emulator;
mod faults;
mod load;
mod loss;
mod mysql;
mod mysql_table;
mod postgres;
mod proxy;
mod redis;
mod server;
mod stores;
mod transactions;
mod urls;

use std::sync::{Mutex, MutexGuard, PoisonError};

use idem_core::{Idem, idempotent};
use support::{Fail, Ledger};

/// Is held by each test that keeps the processors busy, so that they do not make each other time out.
fn processors() -> MutexGuard<'static, ()> {
    static PROCESSORS: Mutex<()> = Mutex::new(());
    PROCESSORS.lock().unwrap_or_else(PoisonError::into_inner)
}

const WORKER: &str = env!("CARGO_BIN_EXE_worker");

#[idempotent(key = fields(id), store = idem, wait = "0s", skip(ledger))]
fn pay(idem: &Idem, ledger: &Ledger, id: u32) -> Result<usize, Fail> {
    Ok(ledger.act("pay"))
}
