//! Webhook events arrive in batches of 500, with duplicates within and between batches.
//!
//! Each batch is one transaction, and each event is applied once, because its record commits with
//! its writes. With sqlx, take `&mut PgTransaction<'_>` in an `async fn`, and nothing else changes.

use anyhow::{Result, ensure};
use idem_core::{Idem, idempotent};
use rusqlite::{Connection, Transaction, TransactionBehavior};
use serde::Serialize;

#[derive(Serialize)]
struct Event {
    id: String,
    cents: u32,
}

/// The rest of `event` is compared, so an id that comes back with another amount is a `Mismatch`.
#[idempotent(key = fields(event.id), tx = tx, ttl = "30d")]
fn apply(tx: &Transaction<'_>, event: &Event) -> Result<()> {
    tx.execute("UPDATE account SET cents = cents + ?1, events = events + 1", [event.cents])?;
    Ok(())
}

fn deliver(database: &mut Connection, batch: &[Event], commit: bool) -> Result<()> {
    // A deferred transaction that has read cannot wait for another writer.
    let tx = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for event in batch {
        apply(&tx, event)?;
    }
    Ok(if commit { tx.commit() } else { tx.rollback() }?)
}

fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let path = dir.path().join("app.db");
    Idem::open(format!("sqlite://{}", path.display()))?.install()?;
    let mut database = Connection::open(path)?;
    database
        .execute_batch("CREATE TABLE account (cents, events); INSERT INTO account VALUES (0, 0)")?;

    // Each batch has 400 distinct events, and shares 100 of them with the batch before.
    let event = |number| Event { id: format!("evt_{number}"), cents: 100 };
    let mut balance = (0_u32, 0_u32);
    for (first, commit) in [(0, true), (300, false), (300, true), (600, true), (600, true)] {
        let batch: Vec<_> = (0..500).map(|index| event(first + index % 400)).collect();
        deliver(&mut database, &batch, commit)?;
        let before = balance.1;
        balance =
            database.query_row("SELECT cents, events FROM account", [], |row| row.try_into())?;
        let ending = if commit { "committed" } else { "rolled back" };
        println!("500 events from evt_{first}, {ending}: {} applied", balance.1 - before);
    }
    ensure!(balance == (100_000, 1000), "an event was lost or repeated");
    println!("{} distinct events, each applied once", balance.1);
    Ok(())
}
