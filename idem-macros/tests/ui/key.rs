use idem_core::{Error, idempotent};

#[idempotent(ttl = "1d")]
fn no_key(_: u32) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = fields())]
fn empty(_: u32) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = id)]
fn not_fields(_id: u32) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = fields(custmer))]
fn typo(customer: &str) -> Result<usize, Error> {
    Ok(customer.len())
}

#[derive(serde::Serialize)]
struct Account {
    id: u32,
}

#[idempotent(key = fields(from.id, to.id))]
fn one_name(from: &Account, to: &Account) -> Result<u32, Error> {
    Ok(from.id + to.id)
}

#[idempotent(key = fields(from.number))]
fn no_member(from: &Account) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = fields(id + 1))]
fn unnamed(id: u32) -> Result<u32, Error> {
    Ok(id)
}

fn main() {}
