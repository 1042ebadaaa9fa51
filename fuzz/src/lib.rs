//! What the fuzz targets share.
#![allow(clippy::missing_panics_doc, clippy::missing_errors_doc, clippy::must_use_candidate)]

use std::sync::{LazyLock, Mutex};

use idem_core::admin::Filter;
use idem_core::store::{AnyStore, LocalStore, Op, Page, Reply, Row, Scan, StoreError};
use idem_core::{Idem, Record};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use serde_json::Value;
use serde_json::value::RawValue;

/// The time on every store's clock.
pub const NOW: u64 = 1_800_000_000_000;

/// The key of the catalogue's row.
pub const CATALOGUE: &str = "cab3b405a21f70a00543d87841ca7d74f105269ef826bdae9936acb2ed5a7002";

/// A record in format 1, so that the fuzzer spends its time on the sections and not on their lengths.
pub fn record(stage: u8, encoding: u8, flags: u8, sections: [&[u8]; 6]) -> Vec<u8> {
    let head = [1, stage, 1, 0, 1, 0, 0, 100, 1, 0, encoding, flags].map(usize::from);
    let numbers = head.into_iter().chain(sections.map(<[u8]>::len));
    let numbers = numbers.flat_map(|number| rmp_serde::to_vec(&number).unwrap());
    numbers.chain(sections.concat()).collect()
}

/// A row that was written a minute ago.
pub fn row(data: Vec<u8>) -> Row {
    Row::new([1; 16].into(), NOW - 60_000, data)
}

/// Answers `op` as if its key held `row`. Every update succeeds, and is forgotten.
pub fn answer(op: &Op, row: Option<Row>) -> Reply {
    match &op.write {
        Some(write) if write.expected.is_some() || row.is_none() => Reply::written(NOW),
        _ => Reply::found(NOW, row),
    }
}

static DATA: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Fixed;

impl LocalStore for Fixed {
    fn apply(&self, op: &Op) -> Result<Reply, StoreError> {
        let is_an_effect = op.key.to_string() != CATALOGUE;
        Ok(answer(op, is_an_effect.then(|| row(DATA.lock().unwrap().clone()))))
    }

    fn scan(&self, _: &Scan) -> Page {
        Page::new(NOW, vec![([0; 32].into(), row(DATA.lock().unwrap().clone()))], None)
    }

    fn purge(&self, _: usize) -> usize {
        0
    }
}

/// Returns a store in which every effect's key holds `data`, and that record if a listing shows it.
pub fn holding(data: Vec<u8>) -> (&'static Idem, Option<Record>) {
    static IDEM: LazyLock<Idem> = LazyLock::new(|| Idem::builder().start(AnyStore::local(Fixed)));
    *DATA.lock().unwrap() = data;
    (&IDEM, IDEM.list(Filter::default()).next().map(Result::unwrap))
}

/// Panics unless `text` is JSON, however deep.
pub fn assert_is_json(text: &str) {
    assert!(serde_json::from_str::<&RawValue>(text).is_ok(), "{text}");
}

/// Returns one of `words`, or now and then any text.
pub fn word(input: &mut Unstructured<'_>, words: &[&str]) -> Result<String> {
    let at = input.int_in_range(0..=words.len())?;
    words.get(at).map_or_else(|| input.arbitrary(), |word| Ok((*word).into()))
}

/// Returns JSON of up to `depth` levels, whose names and text are mostly `words`.
pub fn json(input: &mut Unstructured<'_>, words: &[&str], depth: u8) -> Result<Value> {
    Ok(match input.int_in_range(0..=if depth == 0 { 5 } else { 8 })? {
        0 => Value::Null,
        1 => input.arbitrary::<bool>()?.into(),
        2 => input.arbitrary::<i8>()?.into(),
        3 => input.arbitrary::<f64>()?.into(),
        4 | 5 => word(input, words)?.into(),
        6 => {
            let items = 0..input.int_in_range(0..=3)?;
            items.map(|_| json(input, words, depth - 1)).collect::<Result<_>>()?
        }
        _ => {
            let members = 0..input.int_in_range(0..=4)?;
            let member = |_| Ok((word(input, words)?, json(input, words, depth - 1)?));
            members.map(member).collect::<Result<_>>()?
        }
    })
}
