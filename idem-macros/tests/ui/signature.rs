use idem_core::{Error, idempotent};

#[idempotent(key = fields(id))]
fn nothing(id: u32) {
    let _ = id;
}

#[idempotent(key = fields(id))]
fn number(id: u32) -> u32 {
    id
}

#[idempotent(key = fields(id))]
async fn optional(id: u32) -> Option<u32> {
    Some(id)
}

#[idempotent(key = fields(id))]
const fn constant(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id))]
fn borrowed(id: &str) -> Result<&str, Error> {
    Ok(id)
}

#[idempotent(key = fields(id))]
fn hidden(id: u32) -> Result<impl ToString, Error> {
    Ok(id)
}

#[idempotent(key = fields(id))]
fn opaque(id: u32) -> impl ToString {
    id
}

#[idempotent(key = fields(id))]
struct NotAFunction;

trait Gateway {
    #[idempotent(key = fields(id))]
    fn charge(&self, id: u32) -> Result<(), Error>;
}

fn main() {}
