//! Whatever a MySQL server sends as its greeting or its answer, reading it gives a value or an error.
//!
//! The public API reaches this code only through a socket, so this includes its source instead.
#![no_main]

#[path = "../../idem-core/src/back/mysql/greeting.rs"]
mod greeting;
#[expect(dead_code, reason = "the rest is for logging in and out")]
#[path = "../../idem-core/src/back/mysql/wire.rs"]
mod wire;

use std::io::Cursor;

use futures_util::FutureExt;
use idem_core::tx;
use tokio::io;

use self::greeting::Greeting;
use self::wire::Wire;

/// Gives each packet a true header, where the input has one byte for its length.
fn framed(mut input: &[u8]) -> Vec<u8> {
    let mut stream = Vec::new();
    while let [len, rest @ ..] = input
        && let Some((payload, rest)) = rest.split_at_checked(usize::from(*len))
    {
        stream.extend([*len, 0, 0, 0].iter().chain(payload));
        input = rest;
    }
    stream
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(Greeting { has_tls, nonce, plugin }) = Greeting::parse(bytes.to_vec().into()) {
        assert!(nonce.len() == 20 && !plugin.contains(&0), "{has_tls} {nonce:?} {plugin:?}");
    }

    let stream = if let [0, raw @ ..] = bytes { raw.to_vec() } else { framed(bytes) };
    let mut wire = Wire::new(Box::new(io::join(Cursor::new(stream), io::sink())));
    match wire.query_one("SELECT 1").now_or_never().expect("the whole answer is here") {
        Ok(row) => drop((row.number::<u64>(0), row.is_true(1), row.bytes(2))),
        Err(fault) => drop(tx::SqlError::from(fault)),
    }
});
