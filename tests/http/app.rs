//! A service whose behaviour each request chooses, for each framework.

use std::sync::Arc;

use actix_web::{HttpMessage, HttpRequest, HttpResponse, web};
use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::{Response, StatusCode};
use axum::response::IntoResponse;
use axum::routing::any;
use axum::{Extension, Router};
use futures_util::stream;
use idem_core::http::axum::refusal;
use idem_core::http::{Disposition, IdempotencyLayer, OnError};
use idem_core::{Attempt, Idem};
use idem_core::{Effect, Key};
use support::Ledger;
use tokio::sync::Semaphore;

pub(crate) struct World {
    pub(crate) ledger: Ledger,
    /// `/slow` waits for a permit.
    pub(crate) gate: Semaphore,
}

pub(crate) fn layer(idem: &Idem, on_error: OnError) -> IdempotencyLayer {
    let scope = |request: &axum::http::request::Parts| {
        Some(request.headers.get("customer")?.to_str().ok()?.into())
    };
    IdempotencyLayer::new(idem.clone(), scope, on_error)
}

async fn handle(
    State(world): State<Arc<World>>,
    Path(action): Path<String>,
    attempt: Option<Extension<Attempt>>,
    body: Bytes,
) -> axum::response::Response {
    let run = world.ledger.act(attempt.map_or(String::new(), |attempt| attempt.key().into()));
    let chunks =
        |chunks: Vec<Result<Vec<u8>, &'static str>>| Body::from_stream(stream::iter(chunks));
    match action.as_str() {
        "panic" => panic!("in the handler"),
        "slow" => {
            drop(world.gate.acquire().await);
            (StatusCode::CREATED, format!("slow {run}")).into_response()
        }
        "validate" if body != "good" => StatusCode::UNPROCESSABLE_ENTITY.into_response(),
        "declined" => {
            (StatusCode::PAYMENT_REQUIRED, Extension(Disposition::Store), format!("declined {run}"))
                .into_response()
        }
        "refused-step" => refusal(refused_step()),
        "dry-run" => Extension(Disposition::Release).into_response(),
        "unsure" => (StatusCode::BAD_REQUEST, Extension(Disposition::Doubt)).into_response(),
        "large" => chunks(vec![Ok(vec![b'x'; 1000]); 50]).into_response(),
        "broken" => chunks(vec![Ok(b"half".into()), Err("the stream broke")]).into_response(),
        "rich" => Response::builder()
            .status(201)
            .header("link", "</a>")
            .header("link", &b"</caf\xe9>"[..])
            .header("set-cookie", "session=1")
            .header("connection", "x-hop")
            .header("x-hop", "1")
            .body(chunks(vec![Ok(format!("order {run} ").into()), Ok(vec![0, 0xc0, 0xff])]))
            .unwrap(),
        other => {
            (other.parse().unwrap_or(StatusCode::CREATED), format!("run {run}")).into_response()
        }
    }
}

/// The error of a call that is in doubt.
pub(crate) fn refused_step() -> idem_core::Error {
    let (idem, key) = (support::memory(), Key::builder("step").field("id", &1).build().unwrap());
    let step = || Effect::new(key.clone()).store(&idem).reserve_blocking();
    drop(step());
    step().unwrap_err()
}

impl World {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { ledger: Ledger::default(), gate: Semaphore::new(0) })
    }
}

/// Has the routes at the root, and again below `/nested`, with `wrap` around each copy.
pub(crate) fn router(world: &Arc<World>, wrap: impl FnOnce(Router) -> Router) -> Router {
    let routes = wrap(Router::new().route("/{action}", any(handle)).with_state(world.clone()));
    routes.clone().nest("/nested", routes)
}

pub(crate) fn app(layer: IdempotencyLayer) -> (Router, Arc<World>) {
    let world = World::new();
    (router(&world, |routes| routes.layer(layer)), world)
}

/// The same handler, for actix-web.
pub(crate) async fn handle_in_actix(
    world: web::Data<World>,
    action: web::Path<String>,
    request: HttpRequest,
    body: Bytes,
) -> HttpResponse {
    let attempt = request.extensions().get::<Attempt>().cloned().map(Extension);
    let answer = handle(State(world.into_inner()), Path(action.into_inner()), attempt, body).await;
    let mut response = HttpResponse::build(answer.status().as_u16().try_into().unwrap());
    for (name, value) in answer.headers() {
        response.append_header((name.as_str(), value.as_bytes()));
    }
    if let Some(disposition) = answer.extensions().get::<Disposition>() {
        response.extensions_mut().insert(*disposition);
    }
    response.streaming(answer.into_body().into_data_stream())
}
