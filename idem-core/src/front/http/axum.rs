//! What the attribute needs to go straight on an axum handler.

use axum::response::Response;

use super::problem::Problem;
use crate::Error;

/// For `map_err`: answers a refused call as the layer would.
///
/// ```
/// use axum::Json;
/// use axum::extract::Path;
/// use axum::response::Response;
/// use idem_core::http::axum::{json, refusal};
///
/// #[idem_core::idempotent(key = fields(order), on_error = doubt, map_err = refusal, with = json)]
/// async fn charge(Path(order): Path<u64>, Json(cents): Json<u64>) -> Result<Json<String>, Response> {
///     Ok(Json(format!("charged {cents} for {order}")))
/// }
///
/// let app: axum::Router = axum::Router::new().route("/orders/{order}", axum::routing::post(charge));
/// ```
#[must_use]
pub fn refusal(error: Error) -> Response {
    Problem::StepRefused(error).into_response::<axum::body::Body>(false).map(axum::body::Body::new)
}

json_module!(axum::Json);
