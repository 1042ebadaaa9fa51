//! A batch job is killed half way, just after the bank has paid and before idem has heard.
//!
//! Its rerun skips what is paid, asks the bank about the one doubt, and pays the rest.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use anyhow::Result;
use idem_core::{Idem, Record, idempotent};
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

const SELLERS: [&str; 6] = ["ana", "bo", "cy", "dee", "eli", "fay"];

#[idempotent(
    key = fields(batch, seller),
    ttl = "forever",
    on_error = doubt,
    attempt = attempt,
    recover = bank.find(attempt.key()),
    on_replay = mark_skipped,
    skip(bank),
)]
fn pay(bank: &Bank, batch: &str, seller: &str, cents: u32) -> Result<Transfer> {
    bank.transfer(attempt.key(), seller, cents)
}

fn mark_skipped(transfer: &mut Transfer, _: &Record) {
    transfer.how = "skipped".into();
}

fn job(dir: &Path, stall_after: Option<String>) -> Result<()> {
    let url = format!("sqlite://{}", dir.join("effects.db").display());
    // The rerun waits for the dead job's lease to lapse, so a short one keeps this quick.
    Idem::builder().lease(Duration::from_secs(1)).open(url)?.install()?;
    let bank = Bank::open(dir, stall_after)?;
    for seller in SELLERS {
        let transfer = pay(&bank, "2027-01-02", seller, 2500)?;
        println!("  {seller:<4} {:<10} transfer {}", transfer.how, transfer.id);
    }
    Ok(())
}

fn main() -> Result<()> {
    if let Some(dir) = env::args_os().nth(1) {
        return job(dir.as_ref(), env::args().nth(2));
    }
    let dir = tempfile::tempdir()?;
    let bank = Bank::open(dir.path(), None)?;

    println!("first run");
    let mut first = Command::new(env::current_exe()?).arg(dir.path()).arg("dee").spawn()?;
    while bank.transfers()? < 4 && first.try_wait()?.is_none() {
        thread::sleep(Duration::from_millis(10));
    }
    first.kill()?;
    first.wait()?;

    println!("killed; rerun");
    job(dir.path(), None)?;
    println!("the bank made {} transfers to {} sellers", bank.transfers()?, SELLERS.len());
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct Transfer {
    id: i64,
    how: String,
}

/// Stands in for a bank that does not deduplicate, but can be searched by reference.
struct Bank {
    ledger: Connection,
    /// The seller whose transfer is made, but never confirmed.
    stall_after: Option<String>,
}

impl Bank {
    fn open(dir: &Path, stall_after: Option<String>) -> Result<Self> {
        let ledger = Connection::open(dir.join("bank.db"))?;
        ledger.execute_batch("CREATE TABLE IF NOT EXISTS transfers (reference, seller, cents)")?;
        Ok(Self { ledger, stall_after })
    }

    fn transfer(&self, reference: &str, seller: &str, cents: u32) -> Result<Transfer> {
        self.ledger
            .execute("INSERT INTO transfers VALUES (?1, ?2, ?3)", (reference, seller, cents))?;
        if self.stall_after.as_deref() == Some(seller) {
            thread::sleep(Duration::from_mins(1));
        }
        Ok(Transfer { id: self.ledger.last_insert_rowid(), how: "paid".into() })
    }

    fn find(&self, reference: &str) -> Result<Option<Transfer>> {
        let sql = "SELECT rowid FROM transfers WHERE reference = ?1";
        let id = self.ledger.query_row(sql, [reference], |row| row.get(0)).optional()?;
        Ok(id.map(|id| Transfer { id, how: "recovered".into() }))
    }

    fn transfers(&self) -> Result<u32> {
        Ok(self.ledger.query_row("SELECT count(*) FROM transfers", [], |row| row.get(0))?)
    }
}
