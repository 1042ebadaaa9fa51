//! Any `Idempotency-Key` is refused with 400, or is one key with its quoted form.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderValue, Request, Response};
use idem_core::Idem;
use idem_core::http::{IdempotencyLayer, OnError};
use tokio::runtime::{Builder, Runtime};
use tower::{Layer, ServiceExt, service_fn};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().unwrap());
static LAYER: LazyLock<IdempotencyLayer> = LazyLock::new(|| {
    let idem = Idem::open("memory:").unwrap();
    IdempotencyLayer::new(idem, |_| Some("ana".into()), OnError::Doubt).ttl(Duration::from_mins(10))
});

/// The status, and whether it is a replay.
fn send(key: HeaderValue) -> (u16, bool) {
    let service = LAYER.layer(service_fn(async |_| Ok::<_, !>(Response::new(Body::empty()))));
    let request = Request::post("/").header("idempotency-key", key).body(Body::empty()).unwrap();
    let Ok(response) = RUNTIME.block_on(service.oneshot(request));
    (response.status().as_u16(), response.headers().contains_key("idempotent-replayed"))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(key) = HeaderValue::from_bytes(bytes) else { return };
    match send(key.clone()) {
        (400, false) => {}
        (200, _) => {
            let text = key.to_str().unwrap().trim();
            let quoted = format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
            let same = if text.starts_with('"') { text } else { &quoted };
            assert_eq!(send(same.parse().unwrap()), (200, true));
        }
        other => panic!("{other:?}"),
    }
});
