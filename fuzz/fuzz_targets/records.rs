//! Whatever bytes a store returns as a record, reading, replaying and settling it never panics.
#![no_main]

use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use idem_core::admin::{Filter, Resolution};
use idem_core::store::{Op, Page, Reply, Row, Scan, Store, StoreError};
use idem_core::{Effect, Error, Idem, Key};

const NOW: u64 = 1_800_000_000_000;
static DATA: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static IDEM: LazyLock<Idem> = LazyLock::new(|| Idem::new(Fixed));

/// Every key holds `DATA`, and every update succeeds.
struct Fixed;

fn row() -> Row {
    Row::new([1; 16].into(), NOW - 60_000, DATA.lock().unwrap().clone())
}

impl Store for Fixed {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        let is_update = op.write.as_ref().is_some_and(|write| write.expected.is_some());
        Ok(if is_update { Reply::written(NOW) } else { Reply::found(NOW, Some(row())) })
    }

    fn scan(&mut self, _: &Scan) -> Result<Page, StoreError> {
        Ok(Page::new(NOW, vec![([0; 32].into(), row())], None))
    }

    fn purge(&mut self, _: usize) -> Result<usize, StoreError> {
        Ok(0)
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    *DATA.lock().unwrap() = bytes.to_vec();
    let Some(Ok(record)) = IDEM.list(Filter::default()).next() else { return };
    let _ = (record.history(), record.expires_at(), record.attempt(), format!("{record:?}"));
    if let Ok(json) = record.result_json() {
        let parsed = serde_json::from_str::<Box<serde_json::value::RawValue>>(&json);
        assert!(parsed.is_ok(), "{json}");
    }
    drop(IDEM.erase(&Filter::default().field("id", "1"), drop));
    drop(IDEM.resolve(&record, Resolution::Happened("1"), "sam", "seen"));

    let effect =
        Effect::new(Key::builder("e").field("id", &1).build().unwrap()).store(&IDEM).check("n", &1);
    drop(
        effect
            .wait(Duration::ZERO)
            .rerun_within(Duration::MAX)
            .run(|_| Ok::<_, Error>(serde_json::json!(1))),
    );
});
