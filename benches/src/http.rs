//! An axum router with each layer and with none, called without a socket.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::request::Parts;
use axum::http::{Request, StatusCode};
use axum::routing::post;
use idem_core::Idem;
use idem_core::http::{IdempotencyLayer, OnError};
use tower::ServiceExt;

use crate::harness::{Side, show};
use crate::peers::in_memory;
use crate::workload::{customer, leak, receipt};

fn routes() -> Router {
    let handler = async |body: Bytes| {
        let json = serde_json::to_vec(&receipt(customer(0), body.len() as u64)).unwrap();
        (StatusCode::CREATED, [("content-type", "application/json")], json)
    };
    Router::new().route("/checkout", post(handler))
}

fn scope(request: &Parts) -> Option<String> {
    Some(request.headers.get("customer")?.to_str().ok()?.into())
}

async fn send(app: Arc<Router>, key: u64) -> Bytes {
    send_body(&app, key, "application/json", r#"{"item":"team plan","amount":4000}"#).await
}

async fn send_body(app: &Router, key: u64, media_type: &str, body: &'static str) -> Bytes {
    let request = Request::post("/checkout")
        .header("customer", customer(key))
        .header("content-type", media_type);
    let request = request.header("idempotency-key", format!("8e03978e-40d5-43e8-bc93-{key:012}"));
    let request = request.body(Body::from(body)).unwrap();
    let response = app.clone().oneshot(request).await.unwrap();
    assert_eq!(response.status(), StatusCode::CREATED);
    to_bytes(response.into_body(), usize::MAX).await.unwrap()
}

pub fn bare() -> Side {
    in_memory("no layer", || routes().with_state(()), send)
}

fn guarded() -> Router {
    let layer = IdempotencyLayer::new(Idem::open("memory:").unwrap(), scope, OnError::Doubt);
    routes().layer(layer).with_state(())
}

pub fn idem() -> Side {
    in_memory("idem", guarded, send)
}

pub fn idempotent() -> Side {
    let app = || {
        let store = idempotent::memory::MemoryStore::builder().try_build().unwrap();
        routes()
            .layer(idempotent::middleware::IdempotencyLayer::new(store).scope(scope))
            .with_state(())
    };
    in_memory("idempotent", app, send)
}

/// What it costs to compare a request's body by its meaning. Plain text is compared as bytes.
pub async fn bodies() {
    println!("\n| First / replay | 3 members | 30,000 members |\n|---|---|---|");
    let app = leak(guarded());
    let types = [
        ("text/plain", ["", "=", "&", ""]),
        ("application/json", ["{\"", "\":\"", "\",\"", "\"}"]),
        ("application/x-www-form-urlencoded", ["", "=", "&", ""]),
    ];
    for (media_type, [start, equals, between, end]) in types {
        let mut cells = Vec::new();
        for (members, calls) in [(3, 5_000), (30_000, 10)] {
            let members: Vec<_> =
                (0..members).map(|at| format!("member{at}{equals}twenty-bytes-of-text")).collect();
            let body = &*format!("{start}{}{end}", members.join(between)).leak();
            let side = Side::lasting("", move |key| send_body(app, key, media_type, body));
            cells.push(side.medians(1, calls).await.map(show).join(" / "));
        }
        println!("| `{media_type}` | {} |", cells.join(" | "));
    }
}
