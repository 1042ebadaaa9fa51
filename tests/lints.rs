//! The expansion is clean under the strictest lints, and needs nothing to be in scope.
#![deny(warnings)]
#![forbid(unsafe_code, unused, unused_results, clippy::pedantic)]
#![no_implicit_prelude]

use ::std::result::Result::{self, Ok};
use ::std::string::String;
use ::std::{assert_eq, clone::Clone, option::Option};

use ::idem_core::{Error, Idem, idempotent};

#[idempotent(key = fields(id, only_in_key), store = idem, attempt = attempt, recover = Ok(Option::None))]
fn plain(idem: &Idem, id: u32, only_in_key: &str, _unused: u8) -> Result<u32, Error> {
    Ok(id + attempt.number())
}

#[idempotent(key = fields(id), store = idem, on_error = doubt, ttl = "30d", wait = "1s", detach)]
async fn detached(
    idem: Idem,
    mut id: u32,
    only_compared: String,
    _unused: u8,
) -> Result<u32, Error> {
    const STEP: u32 = 1;
    ::futures_lite::future::yield_now().await;
    id += STEP;
    Ok(id)
}

#[idempotent(key = fields(id), store = idem, tx = tx)]
fn enlisted(idem: &Idem, tx: &::rusqlite::Connection, id: u32) -> Result<u32, Error> {
    Ok(id + 1)
}

#[test]
fn every_form_compiles_and_runs() {
    let file = ::support::File::new();
    let (idem, connection) = (file.open(), file.connect());
    let runtime = ::tokio::runtime::Runtime::new().unwrap();
    assert_eq!(plain(&idem, 1, "", 0).unwrap(), 2);
    assert_eq!(runtime.block_on(detached(idem.clone(), 1, String::new(), 0)).unwrap(), 2);
    connection.execute_batch("BEGIN").unwrap();
    assert_eq!(enlisted(&idem, &connection, 1).unwrap(), 2);
}
