//! A request with any body replays for the same body, and for another only if the two mean the same.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderValue, Request, Response};
use idem_core::Idem;
use idem_core::http::{IdempotencyLayer, OnError};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use tower::{Layer, ServiceExt, service_fn};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().unwrap());

const JSON: &[u8] = b"application/json";
const FORM: &[u8] = b"application/x-www-form-urlencoded";
const MULTIPART: &[u8] = b"multipart/form-data; boundary=b";

/// The status, and whether it is a replay.
fn send(layer: &IdempotencyLayer, media_type: &HeaderValue, body: &[u8]) -> (u16, bool) {
    let service = layer.layer(service_fn(async |_| Ok::<_, !>(Response::new(Body::empty()))));
    let request =
        Request::post("/").header("idempotency-key", "k").header("content-type", media_type);
    let request = request.body(Body::from(body.to_vec())).unwrap();
    let Ok(response) = RUNTIME.block_on(service.oneshot(request));
    (response.status().as_u16(), response.headers().contains_key("idempotent-replayed"))
}

/// The fields as another parser reads them, by name.
fn fields(body: &[u8]) -> Vec<(String, String)> {
    let mut fields: Vec<_> = form_urlencoded::parse(body).into_owned().collect();
    fields.sort();
    fields
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [choice, rest @ ..] = bytes else { return };
    let mut parts = rest.splitn(3, |byte| *byte == 0xff);
    let [first, second, other] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let media_type = [JSON, FORM, MULTIPART, other][usize::from(choice % 4)];
    let Ok(header) = HeaderValue::from_bytes(media_type) else { return };
    let [first, second] = [first, second].map(|body| match media_type {
        MULTIPART if choice & 4 == 0 => [b"--b\r\n", body, b"\r\n--b--\r\n"].concat(),
        _ => body.to_vec(),
    });

    let idem = Idem::open("memory:").unwrap();
    let layer = IdempotencyLayer::new(idem, |_| Some("ana".into()), OnError::Doubt)
        .ttl(Duration::from_mins(10));
    assert_eq!(send(&layer, &header, &first), (200, false));
    assert_eq!(send(&layer, &header, &first), (200, true));
    let json = |body| serde_json::from_slice::<Value>(body).ok();
    match (send(&layer, &header, &second), media_type) {
        ((200, true), JSON) => assert_eq!(json(&first), json(&second)),
        ((200, true), FORM) => assert_eq!(fields(&first), fields(&second)),
        ((200, true) | (422, false), _) => {}
        (other, _) => panic!("{other:?}"),
    }
});
