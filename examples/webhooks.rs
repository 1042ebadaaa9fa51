//! Webhook events arrive in batches of 500, with duplicates within and between batches.
//!
//! Each batch is one transaction. Its new events are applied in one statement, and their records commit
//! with it. With an async library, call `run_in_async`.

use std::time::Duration;

use anyhow::{Result, ensure};
use idem_core::{Batch, Effect, Error, Idem, Key};
use rusqlite::{Connection, TransactionBehavior};

struct Event {
    id: String,
    cents: u32,
}

/// The amount is compared, so an id that comes back with another amount is a `Mismatch`.
fn effect(event: &Event) -> Result<Effect, Error> {
    let key = Key::builder("apply").field("id", &event.id).build()?;
    Ok(Effect::new(key).check("cents", &event.cents).ttl(Duration::from_hours(30 * 24)))
}

fn deliver(database: &mut Connection, events: &[Event], commit: bool) -> Result<()> {
    // A deferred transaction that has read cannot wait for another writer.
    let tx = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let results = Batch::new(events, effect).run_in(&tx, |tx, new| {
        let cents: u32 = new.iter().map(|event| event.cents).sum();
        let sql = "UPDATE account SET cents = cents + ?1, events = events + ?2";
        tx.execute(sql, [cents, new.len().try_into()?])?;
        anyhow::Ok(vec![(); new.len()])
    })?;
    for (event, result) in events.iter().zip(results) {
        if let Err(error) = result {
            eprintln!("{} must be delivered again: {error}", event.id);
        }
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
