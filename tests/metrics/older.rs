//! An application that is still on `metrics` 0.24 gets the metrics too.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use metrics_0_24::{
    Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit,
};

struct Calls(Arc<AtomicU64>);

impl Recorder for Calls {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        assert_eq!(key.name(), "idem_calls_total");
        Counter::from_arc(self.0.clone())
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn calls_are_counted() {
    #[idem_core::idempotent(key = fields(id), store = support::memory())]
    fn charge(id: u8) -> Result<u8, idem_core::Error> {
        Ok(id)
    }
    let calls = Calls(Arc::default());
    // The other test counts what reaches the newer version's global recorder.
    let call = |id| metrics::with_local_recorder(&metrics::NoopRecorder, || charge(id).unwrap());
    metrics_0_24::with_local_recorder(&calls, || [1, 2].map(call));
    assert_eq!(calls.0.load(Relaxed), 2);
}
