//! The back ends, the HTTP layer and the agent's guard use only the public API. Here they are compiled outside
//! idem-core, where nothing else is in reach.
#![allow(unreachable_pub, unused_imports, dead_code, reason = "only idem-core exports them")]
#![allow(clippy::module_inception)]

#[path = "../../idem-core/src/front/agent/mod.rs"]
mod agent;
#[path = "../../idem-core/src/back/mod.rs"]
mod back;
#[path = "../../idem-core/src/front/http/mod.rs"]
mod layer;

pub use idem_core::{
    Advice, Attempt, Concluding, Detacher, Effect, Error, ErrorKind, Idem, Key, KeyHash, OnError,
    Record, Reservation, Reserved, State, admin, store,
};

/// Only a trait's own crate can implement it for every connection of a library, so the adapters get a
/// copy of theirs.
mod tx {
    pub use idem_core::tx::*;

    pub use super::transaction::{BlockingTransaction, Transaction};
}
use idem_core::tx::{Dialect, Role, Rows, SqlError, Statement};
#[path = "../../idem-core/src/seam/tx/transaction.rs"]
mod transaction;

#[test]
fn a_store_from_outside_passes_every_rule() {
    let dir = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/effects.db", dir.path().display());
    idem_core::testing::check_store(|| back::open(&url).unwrap());
}
