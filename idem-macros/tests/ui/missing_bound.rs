use idem_core::{Error, idempotent};

struct Receipt;

struct Customer;

#[idempotent(key = fields(id))]
fn value(id: u32) -> Result<Receipt, Error> {
    Ok(Receipt)
}

#[idempotent(key = fields(id))]
async fn generic<T: serde::Serialize + Default>(id: u32) -> Result<T, Error> {
    Ok(T::default())
}

#[idempotent(key = fields(id), on_error = release)]
fn error(id: u32) -> Result<(), String> {
    Ok(())
}

#[idempotent(key = fields(customer))]
fn field(customer: &Customer) -> Result<(), Error> {
    Ok(())
}

#[idempotent(key = fields(id), store = url)]
fn store(id: u32, url: &str) -> Result<(), Error> {
    Ok(())
}

fn main() {}
