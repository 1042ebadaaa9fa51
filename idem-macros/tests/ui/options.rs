use idem_core::{Error, idempotent};

#[idempotent(key = fields(id), tll = "1d")]
fn typo(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), exactly_once)]
fn unknown(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), key = fields(id))]
fn twice(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), ttl)]
fn no_value(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), ttl = "1 week")]
fn unit(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), wait = "1.5s")]
fn fraction(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), wait = 10)]
fn unquoted(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), ttl = "99999999999999999d")]
fn too_long(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), on_error = retry)]
fn on_error(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), name = "")]
fn empty_name(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), skip = id)]
fn skip_syntax(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), skip(request))]
fn skip_unknown(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), redact(card))]
fn redact_unknown(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), skip(id), check = fields(id))]
fn skip_and_check(id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), attempt = id)]
fn hides(id: u32) -> Result<u32, Error> {
    Ok(id)
}

// The items are still there, so calling one is no further error.
fn main() {
    let _ = typo(1);
}
