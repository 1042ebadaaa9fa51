//! Whatever a record holds as its fields, hashes, history or kept arguments, nothing panics, and a
//! done record never lets the body run.
#![no_main]

use idem_core::admin::{Filter, Resolution};
use idem_core::{Error, Idem, State, idempotent};
use idem_fuzz::{assert_is_json, holding, record};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Order {
    cents: u8,
    note: Option<u8>,
}

#[idempotent(key = fields(id), store = idem, skip(may_run), wait = "0s", resume, recover = Ok(None))]
fn pay(idem: &Idem, may_run: bool, id: u8, order: &Order) -> Result<u8, Error> {
    assert!(may_run);
    Ok(order.cents)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [stage, flags, rest @ ..] = bytes else { return };
    // The input is one section, and the others are well formed.
    let mut sections: [&[u8]; 6] = [b"pay", br#"{"id":1}"#, b"", b"host", b"", b""];
    sections[usize::from(flags >> 2) % 6] = rest;
    let (idem, Some(record)) = holding(record(stage % 9, 1, flags & 3, sections)) else { return };

    record.arguments_json().inspect(|json| assert_is_json(json));
    let _ = (record.history(), record.last_error(), record.enclosing(), record.settling_left());
    drop(idem.erase(&Filter::default().field("id", "1"), drop));
    drop(idem.resolve(&record, Resolution::Happened("1"), "sam", "seen"));
    drop(idem.reopen(&record, "sam", "refunded"));
    drop(pay(idem, record.state() != State::Done, 1, &Order { cents: 1, note: Some(1) }));
});
