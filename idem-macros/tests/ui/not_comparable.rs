use std::sync::{Arc, Mutex};

use idem_core::{Error, Idem, idempotent};

struct Tenant {
    idem: Idem,
}

#[derive(serde::Deserialize)]
struct Request {
    invoice: u32,
}

#[derive(serde::Serialize)]
struct Account;

type Log = Arc<Mutex<Vec<u8>>>;

#[idempotent(key = fields(req.invoice))]
fn partly_keyed(req: &Request) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = fields(id), skip(at), ttl = "30d")]
async fn opaque(id: u32, at: u64, note: impl AsRef<str>, log: Log) -> Result<(), Error> {
    Ok(())
}

impl Tenant {
    #[idempotent(key = fields(id), store = self.idem)]
    fn several(&self, id: u32, other: &Tenant, data: &Account, account: &mut Account) -> Result<(), Error> {
        Ok(())
    }
}

#[idempotent(key = fields(req.invoice), skip(req.invoice.to_string()))]
fn computed_skip(req: &Request) -> Result<(), Error> {
    let _ = req.invoice;
    Ok(())
}

fn main() {}
