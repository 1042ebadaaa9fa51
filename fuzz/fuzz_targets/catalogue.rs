//! Whatever the catalogue's row and the identity's row hold, a call runs once or is refused, and the
//! operator's calls do not panic.
#![no_main]

use std::assert_matches;
use std::cell::Cell;
use std::collections::BTreeMap;

use idem_core::store::{Op, Page, Reply, Row, Scan, Store, StoreError};
use idem_core::{Error, ErrorKind, Idem, idempotent};
use idem_fuzz::{CATALOGUE, NOW, answer, record, row, word};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use serde::Serialize;

/// The key of the identity's row.
const IDENTITY: &str = "68ff2e5be073f64f75576417bdaa7856077e00b88eae91ae240e4243e3194395";

const NAMES: &[&str] = &["id", "order", "order.plan", "plan", "note", "Pro", "catalogue::pay"];

struct Rows {
    catalogue: Row,
    identity: Row,
}

impl Store for Rows {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        let row = match op.key.to_string().as_str() {
            CATALOGUE => Some(&self.catalogue),
            IDENTITY => Some(&self.identity),
            _ => None,
        };
        Ok(answer(op, row.cloned()))
    }

    /// One record keeps the shapes of `pay` in use.
    fn scan(&mut self, _: &Scan) -> Result<Page, StoreError> {
        let done = row(record(5, 1, 0, [b"pay", b"{}", b"", b"", b"", b"\xc0"]));
        Ok(Page::new(
            NOW,
            vec![([0; 32].into(), done), ([1; 32].into(), self.identity.clone())],
            None,
        ))
    }

    fn purge(&mut self, _: usize) -> Result<usize, StoreError> {
        Ok(0)
    }
}

#[derive(Serialize)]
enum Plan {
    Pro,
}

#[derive(Serialize)]
struct Order {
    plan: Plan,
    note: Option<u8>,
}

#[idempotent(key = fields(id, order), store = idem, skip(runs))]
fn pay(idem: &Idem, runs: &Cell<u8>, id: u8, order: &Order) -> Result<(), Error> {
    runs.set(runs.get() + 1);
    Ok(())
}

fn list<T>(
    input: &mut Unstructured<'_>,
    item: impl Fn(&mut Unstructured<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    (0..input.int_in_range(0..=3)?).map(|_| item(input)).collect()
}

fn name(input: &mut Unstructured<'_>) -> Result<String> {
    word(input, NAMES)
}

fn number(input: &mut Unstructured<'_>) -> Result<u64> {
    input.choose(&[0, 1, 2, 3, u64::MAX]).copied()
}

fn form(input: &mut Unstructured<'_>) -> Result<impl Serialize + use<>> {
    let parts = list(input, |input| Ok((name(input)?, number(input)?)))?;
    let (path, ty, kind) = (name(input)?, name(input)?, input.int_in_range(0..=11)?);
    Ok((path, ty, input.arbitrary::<Option<u8>>()?, number(input)?, kind, parts))
}

/// A shape with the stored layout, and with anything in it.
fn shape(input: &mut Unstructured<'_>) -> Result<impl Serialize + use<>> {
    let result = list(input, |input| Ok((name(input)?, name(input)?)))?;
    Ok((
        word(input, &["1"])?,
        word(input, &["pay", "ship"])?,
        word(input, &["catalogue::pay", "catalogue::ship", "idem import"])?,
        list(input, name)?,
        list(input, name)?,
        number(input)?,
        list(input, name)?,
        list(input, name)?,
        list(input, name)?,
        list(input, form)?,
        result.into_iter().collect::<BTreeMap<_, _>>(),
    ))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let value = match bytes {
        [0, raw @ ..] => raw.to_vec(),
        _ => match list(&mut Unstructured::new(bytes), shape) {
            Ok(shapes) => rmp_serde::to_vec(&shapes).unwrap(),
            Err(_) => return,
        },
    };
    let catalogue = row(record(0, 0, 0, [b"idem.catalogue", b"", b"", b"", b"", &value]));
    let version = bytes.last_chunk().copied().unwrap_or([0; 16]);
    let identity = Row::new(version.into(), NOW, bytes.to_vec());
    let (idem, runs) = (Idem::new(Rows { catalogue, identity }), Cell::new(0));

    for shape in idem.effects().unwrap_or_default() {
        drop((shape.forms(), idem.retire(shape.id())));
    }
    drop(idem.check_effects());
    let line = r#"{"effect": "pay", "fields": {"id": 1, "order": {"plan": "Pro"}}, "result": {}}"#;
    drop(idem.import([line], true, |_, _| {}));
    match pay(&idem, &runs, 1, &Order { plan: Plan::Pro, note: None }) {
        Ok(()) => assert_eq!(runs.get(), 1),
        Err(error) => {
            assert_matches!(error.kind(), ErrorKind::Changed | ErrorKind::Store, "{error}");
            assert_eq!(runs.get(), 0);
        }
    }
});
