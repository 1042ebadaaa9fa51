use idem_core::{Error, idempotent};

#[idempotent(key = fields(id), detach)]
fn sync(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), detach)]
async fn borrows(id: &str) -> Result<usize, Error> {
    Ok(id.len())
}

#[idempotent(key = fields(id), tx = _tx)]
fn owned(_tx: rusqlite::Transaction<'_>, id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), tx = _tx)]
async fn async_rusqlite(_tx: &rusqlite::Transaction<'_>, id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), tx = _tx, on_error = doubt)]
fn doubted(_tx: &rusqlite::Transaction<'_>, id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), tx = text)]
fn not_a_transaction(text: &str, id: u32) -> Result<u32, Error> {
    Ok(id)
}

fn main() {}
