//! The middleware for actix-web, and what the attribute needs to go straight on a handler.
//!
//! ```
//! use actix_web::{App, HttpMessage, HttpServer, web};
//! use idem_core::Idem;
//! use idem_core::http::{OnError, actix};
//!
//! /// Put in the request's extensions by authentication, which is wrapped around this middleware.
//! struct Customer(String);
//!
//! let layer = actix::middleware(
//!     Idem::open("memory:")?,
//!     |request| request.extensions().get::<Customer>().map(|customer| customer.0.clone()),
//!     OnError::Doubt,
//! );
//! let server = HttpServer::new(move || {
//!     App::new().wrap(layer.clone()).route("/checkout", web::post().to(async || "paid"))
//! });
//! # Ok::<_, idem_core::Error>(())
//! ```

mod convert;

use std::future::{Ready, ready};
use std::pin::Pin;
use std::rc::Rc;

use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::{Service, ServiceRequest, ServiceResponse, Transform, forward_ready};
use actix_web::error::InternalError;
use actix_web::{Error, HttpMessage};

use self::convert::{Incoming, Judged, Outgoing};
use super::IdempotencyLayer;
use super::body::Body;
use super::exchange::Admission;
use super::problem::Problem;
use super::rules::{Disposition, Rules};
use crate::{Idem, OnError, Reservation};

json_module!(actix_web::web::Json);

/// For `map_err`: answers a refused call as the middleware would.
///
/// ```
/// use actix_web::web::{Json, Path};
/// use idem_core::http::actix::{json, refusal};
///
/// #[actix_web::post("/orders/{order}")]
/// #[idem_core::idempotent(key = fields(order = *order), check = fields(cents), on_error = doubt, map_err = refusal, with = json)]
/// async fn charge(order: Path<u64>, cents: Json<u64>) -> actix_web::Result<Json<String>> {
///     Ok(Json(format!("charged {cents} for {order}")))
/// }
/// ```
#[must_use]
pub fn refusal(error: crate::Error) -> Error {
    let cause = RefusedStep(error.to_string());
    let response = convert::response(Problem::StepRefused(error).into_response(false));
    InternalError::from_response(cause, response).into()
}

/// The cause inside a [`refusal`], by which the middleware knows one that has not become a response.
#[derive(Debug)]
struct RefusedStep(String);

impl std::fmt::Display for RefusedStep {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// The middleware, to pass to `wrap`.
///
/// `scope` names the caller, so that no caller is given another's response. A request for which it
/// gives `None`, or an empty name, is refused. `on_error` says whether a handler that answers with
/// a 5xx may have acted.
pub fn middleware(
    idem: Idem,
    scope: impl Fn(&ServiceRequest) -> Option<String> + Send + Sync + 'static,
    on_error: OnError,
) -> IdempotencyLayer<ServiceRequest> {
    IdempotencyLayer::of(idem, scope, on_error)
}

/// The service that [`middleware`] makes.
#[derive(Debug)]
pub struct Idempotency<S> {
    inner: Rc<S>,
    layer: Rc<IdempotencyLayer<ServiceRequest>>,
}

impl<S, B> Transform<S, ServiceRequest> for IdempotencyLayer<ServiceRequest>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Transform = Idempotency<S>;
    type InitError = ();
    type Future = Ready<Result<Idempotency<S>, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        ready(Ok(Idempotency { inner: Rc::new(inner), layer: Rc::new(self.clone()) }))
    }
}

impl<S, B> Service<ServiceRequest> for Idempotency<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<ServiceResponse, Error>>>>;

    forward_ready!(inner);

    fn call(&self, mut request: ServiceRequest) -> Self::Future {
        let (inner, layer) = (self.inner.clone(), self.layer.clone());
        Box::pin(async move {
            let answer = match admit(&layer, &mut request).await {
                Ok(Admission::Pass) => return Ok(inner.call(request).await?.map_into_boxed_body()),
                Ok(Admission::Run(reservation, detacher)) => {
                    return detacher.detach_local(handle(layer, reservation, inner, request)).await;
                }
                Ok(Admission::Replay(stored)) => stored.into_replay(),
                Err(problem) => problem.into_response(false),
            };
            Ok(request.into_response(convert::response(answer)))
        })
    }
}

async fn admit(
    IdempotencyLayer { rules, scope }: &IdempotencyLayer<ServiceRequest>,
    request: &mut ServiceRequest,
) -> Result<Admission, Problem> {
    if !Rules::guards(request.method().as_str()) {
        return Ok(Admission::Pass);
    }
    let head = convert::request_head(request)?;
    let Some(credentials) = rules.credentials(&head.headers, || scope(request))? else {
        return Ok(Admission::Pass);
    };
    let body = Body::buffer(Incoming(request.take_payload()), rules.max_request_size).await;
    request.set_payload(body.read.clone().into());
    rules.admit(credentials, &head, &head.uri, &body).await
}

/// Runs the handler, and stores its response before a byte of it is sent.
async fn handle<S, B>(
    layer: Rc<IdempotencyLayer<ServiceRequest>>,
    reservation: Reservation,
    inner: Rc<S>,
    request: ServiceRequest,
) -> Result<ServiceResponse, Error>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error>,
    B: MessageBody + 'static,
{
    request.extensions_mut().insert(reservation.attempt());
    let (request, response) = match reservation.enter(async { inner.call(request).await }).await {
        Ok(response) => response.map_into_boxed_body().into_parts(),
        // An `Err` comes from an inner middleware, since a handler's errors arrive as responses.
        // Only an error that blames the request shows that the handler did not run.
        Err(error) => {
            let status = convert::status(error.as_response_error().status_code());
            let is_refusal = status.is_client_error()
                && error.as_error::<InternalError<RefusedStep>>().is_none()
                && layer.rules.by_status(status) != Disposition::Doubt;
            if is_refusal { reservation.release() } else { reservation.doubt() }.await;
            return Err(error);
        }
    };
    let (head, body) = response.into_parts();
    let size = body.size();
    let judged = convert::response_head(&head).map(|()| Outgoing(body));
    let (concluding, judged) = layer.rules.conclude(reservation, judged).await;
    concluding.await;
    Ok(ServiceResponse::new(request, head.set_body(BoxBody::new(Judged(judged.into_body(), size)))))
}
