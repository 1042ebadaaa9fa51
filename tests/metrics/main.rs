//! Counters and histograms. The recorder is global, so this is a process of its own.

mod older;

use std::collections::BTreeMap;
use std::time::Duration;

use idem_core::idempotent;
use idem_core::testing::Sandbox;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use support::{Fail, eventually};

#[idempotent(key = fields(id))]
fn charge(id: u8, cents: u8) -> Result<(), Fail> {
    if cents == 0 { Err(Fail::Timeout) } else { Ok(()) }
}

#[test]
fn calls_are_counted_by_effect_and_outcome_and_batches_are_measured() {
    let recorder = DebuggingRecorder::new();
    let snapshotter = recorder.snapshotter();
    recorder.install().unwrap();
    let sandbox = Sandbox::new();
    for (id, cents) in [(1, 1), (1, 1), (1, 1), (1, 2), (2, 0), (2, 0)] {
        drop(charge(id, cents));
    }

    let found = snapshotter.snapshot().into_vec().into_iter().map(|(key, _, _, value)| {
        let labels = key.key().labels().map(|label| format!(" {}", label.value()));
        let count = match value {
            DebugValue::Counter(count) => count,
            DebugValue::Histogram(samples) => samples.len() as u64,
            DebugValue::Gauge(_) => unreachable!("only a reconciler sets gauges"),
        };
        (labels.fold(key.key().name().to_owned(), |name, label| name + &label), count)
    });
    let expected = [
        ("idem_batch_size", 9),
        ("idem_store_seconds", 9),
        ("idem_calls_total charge ran", 1),
        ("idem_calls_total charge replayed", 2),
        ("idem_calls_total charge mismatch", 1),
        ("idem_calls_total charge failed_in_doubt", 1),
        ("idem_calls_total charge in_doubt", 1),
    ];
    assert_eq!(
        found.collect::<BTreeMap<_, _>>(),
        expected.map(|(name, count)| (name.to_owned(), count)).into()
    );

    sandbox.advance(Duration::from_secs(90));
    let _reconciling = sandbox.idem().reconciler().start();
    let mut gauges = BTreeMap::new();
    eventually(|| {
        for (key, _, _, value) in snapshotter.snapshot().into_vec() {
            if let DebugValue::Gauge(value) = value
                && value.0 > 0.0
            {
                gauges.insert(key.key().name().to_owned(), value.0.to_string());
            }
        }
        gauges.len() == 2
    });
    let expected = [("idem_doubts", "1"), ("idem_oldest_doubt_seconds", "90")];
    assert_eq!(gauges, expected.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
}
