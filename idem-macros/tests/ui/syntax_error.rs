use idem_core::{Error, idempotent};

#[idempotent(key = fields(id))]
fn charge(id: u32) -> Result<u32, Error> {
    let fee = ;
    Ok(id)
}

fn main() {}
