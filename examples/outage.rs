//! 500 checkouts meet a failing gateway, the process is killed, and no client ever retries. A
//! reconciler then gives every charge its order, with no operator.
//!
//! Delete `target/demo/outage` to start over, or pass another directory.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Result, bail, ensure};
use idem_core::admin::Filter;
use idem_core::{Idem, State, idempotent};
use rusqlite::{Connection, OptionalExtension};

const CHECKOUTS: u32 = 500;

/// A checkout is safe to run again, because each of its steps is idempotent.
#[idempotent(key = fields(cart), skip(shop), ttl = "forever", on_error = doubt, resume, rerun_within = "30d")]
fn checkout(shop: &Shop, cart: u32, cents: u32) -> Result<()> {
    let charge = charge(shop, cart, cents)?;
    shop.query("INSERT OR IGNORE INTO orders VALUES (?1, ?2)", (cart, charge)).map(drop)
}

#[idempotent(key = fields(cart), skip(shop), ttl = "forever", on_error = doubt, attempt = attempt, recover = shop.find_charge(attempt.key()))]
fn charge(shop: &Shop, cart: u32, cents: u32) -> Result<u32> {
    shop.charge(attempt.key(), cart, cents)
}

fn main() -> Result<()> {
    let dir = env::args_os().nth(1).map_or_else(|| "target/demo/outage".into(), PathBuf::from);
    fs::create_dir_all(&dir)?;
    let url = format!("sqlite://{}?mode=rwc", dir.join("effects.db").display());
    let idem = Idem::builder().lease(Duration::from_secs(1)).open(url)?;
    idem.install()?;
    let shop = Arc::new(Shop::open(&dir.join("shop.db"), env::var_os("OUTAGE").is_some())?);
    if shop.is_failing {
        for cart in 1..=CHECKOUTS {
            drop(checkout(&shop, cart, 4000));
        }
        return Ok(());
    }

    Command::new(env::current_exe()?).arg(&dir).env("OUTAGE", "1").status()?;
    println!("after the outage: {}", tally(&idem, &shop)?.1);

    let handle = shop.clone();
    let resume = move |(cart, cents)| checkout(&handle, cart, cents);
    let reconciling = idem.reconciler().resume_blocking("checkout", resume).start();
    let deadline = Instant::now() + Duration::from_mins(1);
    while !tally(&idem, &shop)?.0 && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(200));
    }
    reconciling.stop();

    let (is_settled, summary) = tally(&idem, &shop)?;
    println!("after reconciling: {summary}");
    ensure!(is_settled, "not every checkout has one charge and one order");
    Ok(())
}

/// Returns whether every checkout has one charge and one order, and a summary of the counts.
fn tally(idem: &Idem, shop: &Shop) -> Result<(bool, String)> {
    let count =
        |rows| anyhow::Ok(shop.query(&format!("SELECT count(*) FROM {rows}"), ())?.unwrap_or(0));
    let (charges, orders) = (
        count("charges")?,
        count("orders JOIN charges ON charge = id AND orders.cart = charges.cart")?,
    );
    let records = idem.list(Filter::default()).collect::<Result<Vec<_>, _>>()?;
    let doubts = records.iter().filter(|record| record.state() != State::Done).count();
    let is_settled = (charges, orders, doubts) == (CHECKOUTS, CHECKOUTS, 0);
    Ok((is_settled, format!("{charges} charges, {orders} orders, {doubts} effects in doubt")))
}

/// The shop's orders, and a gateway that does not deduplicate.
struct Shop {
    database: Mutex<Connection>,
    is_failing: bool,
}

impl Shop {
    fn open(path: &Path, is_failing: bool) -> Result<Self> {
        let database = Connection::open(path)?;
        database.execute_batch(
            "PRAGMA journal_mode = WAL;
             CREATE TABLE IF NOT EXISTS charges (id INTEGER PRIMARY KEY, reference, cart, cents);
             CREATE TABLE IF NOT EXISTS orders (cart INTEGER PRIMARY KEY, charge)",
        )?;
        Ok(Self { database: Mutex::new(database), is_failing })
    }

    fn query(&self, sql: &str, params: impl rusqlite::Params) -> Result<Option<u32>> {
        let database = self.database.lock().expect("no query panics");
        Ok(database.query_row(sql, params, |row| row.get(0)).optional()?)
    }

    fn charge(&self, reference: &str, cart: u32, cents: u32) -> Result<u32> {
        ensure!(!self.is_failing || cart % 4 != 1, "the gateway refused the connection");
        let insert = "INSERT INTO charges VALUES (NULL, ?1, ?2, ?3) RETURNING id";
        let id = self.query(insert, (reference, cart, cents))?.unwrap_or_default();
        match cart {
            _ if !self.is_failing => Ok(id),
            CHECKOUTS => std::process::abort(),
            _ if cart % 4 == 2 => bail!("the gateway timed out"),
            _ => Ok(id),
        }
    }

    fn find_charge(&self, reference: &str) -> Result<Option<u32>> {
        self.query("SELECT id FROM charges WHERE reference = ?1", [reference])
    }
}
