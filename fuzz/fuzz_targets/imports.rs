//! Any line is refused or recorded, as its dry run said, and importing it again changes nothing.
#![no_main]

use idem_core::admin::{Filter, Imported};
use idem_core::{Error, ErrorKind, Idem, idempotent};
use idem_fuzz::json;
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use serde::{Deserialize, Serialize};
use serde_json::json;

const WORDS: &[&str] = &["id", "order", "plan", "lines", "note", "Pro", "pro", "Seats"];

#[derive(Clone, Serialize, Deserialize)]
enum Plan {
    Pro,
    Seats(u8),
}

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    plan: Plan,
    lines: Vec<u8>,
    note: Option<String>,
}

/// A call gives the store a shape, which the lines for `pay` must then fit.
#[idempotent(key = fields(order), store = idem)]
fn pay(idem: &Idem, order: &Order) -> Result<Order, Error> {
    Ok(order.clone())
}

/// A good line with one part replaced.
fn edited(input: &mut Unstructured<'_>) -> Result<String> {
    let order = json!({ "plan": "Pro", "lines": [2], "note": "a" });
    let mut line = json!({
        "effect": "pay", "fields": { "order": order }, "result": order, "done_at": 1, "redact": [],
    });
    let start =
        input.choose(&["/effect", "/fields", "/fields/order", "/result", "/done_at", "/redact"])?;
    let end = input.choose(&["", "/plan", "/lines", "/note"])?;
    if let Some(part) = line.pointer_mut(&format!("{start}{end}")) {
        *part = json(input, WORDS, 4)?;
    }
    Ok(line.to_string())
}

fn import(idem: &Idem, line: &str, is_dry_run: bool) -> Option<Result<Imported, ErrorKind>> {
    let mut outcome = None;
    let report = |_, result: Result<_, Error>| outcome = Some(result.map_err(|error| error.kind()));
    idem.import([line], is_dry_run, report).unwrap();
    outcome
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let line = match bytes {
        [0, rest @ ..] => edited(&mut Unstructured::new(rest)).unwrap_or_default(),
        [1, rest @ ..] => {
            let json = String::from_utf8_lossy(rest);
            format!(r#"{{"effect": "ship", "fields": {{"id": {json}}}, "result": {json}}}"#)
        }
        _ => String::from_utf8_lossy(bytes).into(),
    };
    let idem = Idem::open("memory:").unwrap();
    pay(&idem, &Order { plan: Plan::Pro, lines: vec![1], note: None }).unwrap();

    let outcome = import(&idem, &line, true);
    assert_eq!(import(&idem, &line, false), outcome);
    let again = outcome.map(|outcome| outcome.and(Ok(Imported::Present)));
    assert_eq!(import(&idem, &line, false), again);
    let records = idem.list(Filter::default()).count();
    assert_eq!(records, 1 + usize::from(outcome == Some(Ok(Imported::Recorded))));
});
