use idem_core::{Error, idempotent};

#[idempotent(key = fields(id), was(when = id < 7))]
fn says_nothing(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(order_id), was(key = fields(order)))]
fn in_yesterdays_terms(order_id: u32) -> Result<u32, Error> {
    Ok(order_id)
}

fn main() {}
