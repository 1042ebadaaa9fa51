//! Each of these needs a feature of idem-core that is off.

use idem_core::{idempotent, Error};

#[idempotent(key = fields(id), detach)]
async fn detached(id: u8) -> Result<u8, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), tx = tx)]
fn in_sqlite(tx: &(), id: u8) -> Result<u8, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), tx = tx)]
async fn in_postgres(tx: &mut (), id: u8) -> Result<u8, Error> {
    Ok(id)
}

fn main() {}
