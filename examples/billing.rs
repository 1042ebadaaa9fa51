//! An agent's turn charges a subscription and an overage, and is retried twice.
//!
//! Run it again: the gateway's total does not move. Delete `target/demo/billing` to start over, or
//! pass another directory.

use std::path::{Path, PathBuf};

use idem_core::{Failure, Idem, Record, idempotent};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

/// The key identifies the charge, and not the agent's turn. With the turn as its key, the overage
/// would be refused as a `Mismatch`. `period` makes next month's subscription a new charge.
#[idempotent(key = fields(customer, cents, reason, period), ttl = "forever", on_replay = mark_replayed, skip(gateway))]
fn charge(
    gateway: &Gateway,
    customer: &str,
    cents: u32,
    reason: &str,
    period: &str,
) -> Result<Receipt, ChargeError> {
    gateway.charge(customer, cents)
}

fn mark_replayed(receipt: &mut Receipt, _: &Record) {
    receipt.replayed = true;
}

fn main() -> anyhow::Result<()> {
    let dir =
        std::env::args_os().nth(1).map_or_else(|| "target/demo/billing".into(), PathBuf::from);
    std::fs::create_dir_all(&dir)?;
    Idem::open(format!("sqlite://{}", dir.join("effects.db").display()))?.install()?;
    let gateway = Gateway::open(&dir.join("gateway.db"))?;

    let before = gateway.total()?;
    for turn in ["turn", "retry 1", "retry 2"] {
        for (cents, reason) in [(4000, "subscription"), (1200, "overage")] {
            let receipt = charge(&gateway, "ana", cents, reason, "2027-01")?;
            let how = if receipt.replayed { "replayed" } else { "ran" };
            println!("{turn:<8} {reason:<13} {:>6}  {how:<9} {}", money(receipt.cents), receipt.id);
        }
    }
    let total = gateway.total()?;
    println!("gateway total {}, of which {} is new", money(total), money(total - before));
    Ok(())
}

fn money(cents: u32) -> String {
    format!("{}.{:02}", cents / 100, cents % 100)
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    id: String,
    cents: u32,
    #[serde(skip)]
    replayed: bool,
}

#[derive(Debug, thiserror::Error)]
enum ChargeError {
    #[error("the gateway does not take a charge of nothing")]
    ZeroAmount,
    #[error("the gateway failed")]
    Gateway(#[from] rusqlite::Error),
    #[error(transparent)]
    Idem(#[from] idem_core::Error),
}

impl Failure for ChargeError {
    fn may_have_happened(&self) -> bool {
        !matches!(self, Self::ZeroAmount)
    }
}

/// Stands in for a payment provider. It charges as often as it is asked to.
struct Gateway(Connection);

impl Gateway {
    fn open(path: &Path) -> rusqlite::Result<Self> {
        let ledger = Connection::open(path)?;
        ledger
            .execute_batch("CREATE TABLE IF NOT EXISTS charges (customer TEXT, cents INTEGER)")?;
        Ok(Self(ledger))
    }

    fn charge(&self, customer: &str, cents: u32) -> Result<Receipt, ChargeError> {
        if cents == 0 {
            return Err(ChargeError::ZeroAmount);
        }
        self.0.execute("INSERT INTO charges VALUES (?1, ?2)", (customer, cents))?;
        Ok(Receipt { id: format!("ch_{}", self.0.last_insert_rowid()), cents, replayed: false })
    }

    fn total(&self) -> rusqlite::Result<u32> {
        self.0.query_row("SELECT coalesce(sum(cents), 0) FROM charges", [], |row| row.get(0))
    }
}
