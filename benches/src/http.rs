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

use crate::harness::Side;
use crate::peers::in_memory;
use crate::workload::{customer, receipt};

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
    let request = Request::post("/checkout").header("customer", customer(key));
    let request = request.header("idempotency-key", format!("8e03978e-40d5-43e8-bc93-{key:012}"));
    let request = request.body(Body::from(r#"{"item":"team plan","amount":4000}"#)).unwrap();
    let response = Router::clone(&app).oneshot(request).await.unwrap();
    assert_eq!(response.status(), StatusCode::CREATED);
    to_bytes(response.into_body(), usize::MAX).await.unwrap()
}

pub fn bare() -> Side {
    in_memory("no layer", || routes().with_state(()), send)
}

pub fn idem() -> Side {
    let app = || {
        let layer = IdempotencyLayer::new(Idem::open("memory:").unwrap(), scope, OnError::Doubt);
        routes().layer(layer).with_state(())
    };
    in_memory("idem", app, send)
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
