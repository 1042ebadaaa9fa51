use idem_core::{Error, effect_starts, idempotent};

#[idempotent(key = fields(id), resume)]
fn nothing_would_settle_it(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id))]
fn marked_in_one_branch(id: u32) -> Result<u32, Error> {
    if id > 7 {
        effect_starts!();
    }
    Ok(id)
}

fn main() {}
