//! What every side does: a key of three fields, and a result of 200 bytes as JSON.

use std::{env, process};

use idem_core::{Error, Idem, idempotent};
use serde::{Deserialize, Serialize};

use crate::harness::{Call, new_keys};

pub const REASON: &str = "subscription";

#[derive(Clone, Serialize, Deserialize)]
pub struct Receipt {
    id: String,
    customer: String,
    amount: u64,
    currency: String,
    captured: bool,
    created: u64,
    description: String,
}

pub fn customer(key: u64) -> &'static str {
    ["cus_9f2Ana41", "cus_77Bo0c1d", "cus_Cy5e8812", "cus_Dee3b7a0"][key as usize % 4]
}

/// The body.
pub fn receipt(customer: &str, amount: u64) -> Receipt {
    Receipt {
        id: "ch_3PqK8z2eZvKYlo2C1a9XyTbQ".into(),
        customer: customer.into(),
        amount,
        currency: "eur".into(),
        captured: true,
        created: 1_798_848_000,
        description: "Monthly subscription, team plan, January".into(),
    }
}

#[idempotent(key = fields(customer, amount, reason), store = idem)]
pub async fn charge(
    idem: &Idem,
    customer: &str,
    amount: u64,
    reason: &str,
) -> Result<Receipt, Error> {
    Ok(receipt(customer, amount))
}

#[idempotent(key = fields(customer, amount, reason), store = idem)]
pub fn sync(idem: &Idem, customer: &str, amount: u64, reason: &str) -> Result<Receipt, Error> {
    Ok(receipt(customer, amount))
}

/// Lets a side's calls borrow it for free. What is leaked is small, or is reused by every round.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

pub fn idem_on(url: &str) -> impl Call + use<> {
    let idem = leak(Idem::open(url).unwrap());
    move |key| async move { charge(idem, customer(key), key, REASON).await.unwrap() }
}

pub fn sync_on(url: &str) -> impl Call + use<> {
    let idem = leak(Idem::open(url).unwrap());
    move |key| async move { sync(idem, customer(key), key, REASON).unwrap() }
}

/// No side uses TLS.
pub fn server(name: &str) -> String {
    let url = env::var(format!("IDEM_TEST_{name}")).expect("run benches/run");
    match name {
        "POSTGRES" | "PGBOUNCER" => url + "?sslmode=disable",
        "MYSQL" => url + "?ssl-mode=disabled",
        _ => url,
    }
}

/// A name that no table has yet.
pub fn new_name() -> String {
    format!("idem{}_{}", process::id(), new_keys(1).start)
}

/// The URL of an empty store on that server.
pub fn fresh(name: &str) -> String {
    let (url, table) = (server(name), new_name());
    match name {
        "DYNAMODB" => url.replace("//idem?", &format!("//{table}?")),
        "REDIS" => format!("{url}?prefix={table}"),
        _ => format!("{url}&table={table}"),
    }
}
