//! Stands in for a card gateway that, like most, deduplicates by idempotency key.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, Result};

pub(crate) struct Gateway {
    ledger: PathBuf,
}

impl Gateway {
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        let ledger = dir.join("gateway.db");
        Connection::open(&ledger)?
            .execute_batch("CREATE TABLE IF NOT EXISTS charges (key UNIQUE, customer, cents)")?;
        Ok(Self { ledger })
    }

    pub(crate) fn charge(&self, key: &str, customer: &str, cents: u32) -> Result<String> {
        let ledger = Connection::open(&self.ledger)?;
        ledger
            .execute("INSERT OR IGNORE INTO charges VALUES (?1, ?2, ?3)", (key, customer, cents))?;
        ledger
            .query_row("SELECT 'ch_' || rowid FROM charges WHERE key = ?1", [key], |row| row.get(0))
    }
}
