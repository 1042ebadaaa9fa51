//! A shop whose checkout, over HTTP or gRPC, can be killed at any point and retried.
//!
//! ```text
//! cargo run --example checkout --features http
//! ```
//!
//! | Variable | Default |
//! |---|---|
//! | `SHOP_DIR` | `target/demo/checkout` |
//! | `SHOP_PORT` | 3000 |
//! | `IDEM_URL` | the shop's SQLite file. Other stores need their feature too |

mod gateway;
mod grpc;
mod shop;

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::http::header::{AUTHORIZATION, LOCATION};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router, extract::State};
use idem_core::http::{IdempotencyLayer, OnError};
use idem_core::{Attempt, Idem};
use serde_json::json;

use crate::shop::{Cart, Order, Shop};

const UNFINISHED: &str = "The checkout did not finish. Retry with the same key";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let dir = env::var_os("SHOP_DIR").map_or_else(|| "target/demo/checkout".into(), PathBuf::from);
    std::fs::create_dir_all(&dir)?;
    let url = env::var("IDEM_URL").unwrap_or_else(|_| Shop::url(&dir));
    // A retry after a crash is told to wait until the lease lapses, so this one is short.
    let idem = Idem::builder().lease(Duration::from_secs(2)).open(url)?;
    idem.install()?;

    // Every step of the handler is idempotent, so running it again is safe.
    let layer =
        IdempotencyLayer::new(idem.clone(), |request| customer(&request.headers), OnError::Doubt)
            .idempotent_steps();
    let app = Router::new()
        .route("/checkout", post(checkout))
        .route("/shop.Shop/Checkout", post(grpc::checkout))
        .layer(layer)
        .with_state(Arc::new(Shop::open(&dir)?));

    let port = env::var("SHOP_PORT").map_or(Ok(3000), |port| port.parse::<u16>())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("http://{}", listener.local_addr()?);
    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    axum::serve(listener, app).with_graceful_shutdown(interrupted).await?;
    Ok(idem.flush_async().await?)
}

/// A real shop would verify a token. This one believes `Authorization: Bearer NAME`.
fn customer(headers: &HeaderMap) -> Option<String> {
    Some(headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?.to_owned())
}

async fn checkout(
    State(shop): State<Arc<Shop>>,
    Extension(attempt): Extension<Attempt>,
    headers: HeaderMap,
    Json(cart): Json<Cart>,
) -> Response {
    if cart.cents == 0 {
        let problem = json!({ "title": "The cart is empty" });
        return (StatusCode::UNPROCESSABLE_ENTITY, Json(problem)).into_response();
    }
    let Some(order) = buy(shop, attempt, customer(&headers).unwrap_or_default(), cart).await else {
        return (StatusCode::INTERNAL_SERVER_ERROR, Json(json!({ "title": UNFINISHED })))
            .into_response();
    };
    (StatusCode::CREATED, [(LOCATION, format!("/orders/{}", order.id))], Json(order))
        .into_response()
}

async fn buy(shop: Arc<Shop>, attempt: Attempt, customer: String, cart: Cart) -> Option<Order> {
    // The attempt's key is the same for every retry of this request, so it identifies the purchase.
    let buy = tokio::task::spawn_blocking(move || shop.buy(attempt.key(), &customer, &cart));
    let order = buy.await.unwrap_or_else(|panic| Err(panic.into()));
    order.inspect_err(|error| eprintln!("checkout failed: {error:#}")).ok()
}
