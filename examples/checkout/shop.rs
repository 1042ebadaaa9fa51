//! The two effects of a purchase: a charge at the gateway, then an order in the database.

use std::path::{Path, PathBuf};
use std::{env, process};

use anyhow::Result;
use idem_core::{Idem, idempotent};
use prost::Message;
use rusqlite::{Connection, Transaction, TransactionBehavior};
use serde::{Deserialize, Serialize};

use crate::gateway::Gateway;

#[derive(Serialize, Deserialize, Message)]
pub(crate) struct Cart {
    #[prost(string, tag = "1")]
    pub(crate) item: String,
    #[prost(uint32, tag = "2")]
    pub(crate) cents: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) id: i64,
    item: String,
    cents: u32,
    charge: String,
}

pub(crate) struct Shop {
    gateway: Gateway,
    database: PathBuf,
    /// The store in the shop's own database. `tx` writes each order's record there, even if
    /// `IDEM_URL` sends the other records elsewhere.
    orders: Idem,
}

impl Shop {
    pub(crate) fn url(dir: &Path) -> String {
        format!("sqlite://{}", dir.join("shop.db").display())
    }

    pub(crate) fn open(dir: &Path) -> Result<Self> {
        let (orders, database) = (Idem::open(Self::url(dir))?, dir.join("shop.db"));
        Connection::open(&database)?.execute_batch(
            "CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer, item, charge)",
        )?;
        Ok(Self { gateway: Gateway::open(dir)?, database, orders })
    }

    /// Returns only once the order is committed.
    pub(crate) fn buy(&self, purchase: &str, customer: &str, cart: &Cart) -> Result<Order> {
        crash_if_asked("before-charge");
        let charge = self.charge(purchase, customer, cart.cents)?;
        crash_if_asked("after-charge");

        let mut database = Connection::open(&self.database)?;
        let tx = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let order = self.place_order(&tx, purchase, customer, cart, &charge)?;
        crash_if_asked("before-commit");
        tx.commit()?;
        crash_if_asked("after-commit");
        Ok(order)
    }

    /// The gateway deduplicates by key for a day, which is what makes a rerun safe.
    #[idempotent(key = fields(purchase), ttl = "30d", on_error = doubt, attempt = attempt, rerun_within = "23h", skip(self))]
    fn charge(&self, purchase: &str, customer: &str, cents: u32) -> Result<String> {
        let charge = self.gateway.charge(attempt.key(), customer, cents)?;
        crash_if_asked("in-charge");
        Ok(charge)
    }

    #[idempotent(key = fields(purchase), ttl = "30d", store = self.orders, tx = tx, skip(self))]
    fn place_order(
        &self,
        tx: &Transaction<'_>,
        purchase: &str,
        customer: &str,
        cart: &Cart,
        charge: &str,
    ) -> Result<Order> {
        let sql = "INSERT INTO orders (customer, item, charge) VALUES (?1, ?2, ?3)";
        tx.execute(sql, (customer, &cart.item, charge))?;
        let (id, item) = (tx.last_insert_rowid(), cart.item.clone());
        Ok(Order { id, item, cents: cart.cents, charge: charge.into() })
    }
}

/// Set `SHOP_CRASH` to the name of a point to watch the shop die there, with no clean-up.
fn crash_if_asked(point: &str) {
    if env::var("SHOP_CRASH").is_ok_and(|asked| asked == point) {
        process::exit(137);
    }
}
