//! The middleware as a tower layer, for axum, tonic and any other service over `http` types.

use std::any::{TypeId, type_name};
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::extract::OriginalUri;
use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, Uri};
use tower_layer::Layer;
use tower_service::Service;

use super::body::{Body, BoxError};
use super::exchange::Admission;
use super::problem::Problem;
use super::rules::Rules;
use super::{IdempotencyLayer, grpc};
use crate::Reservation;

/// The service that [`IdempotencyLayer`] makes.
#[derive(Clone, Debug)]
pub struct Idempotency<S> {
    inner: S,
    layer: Arc<IdempotencyLayer>,
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = Idempotency<S>;

    fn layer(&self, inner: S) -> Idempotency<S> {
        Idempotency { inner, layer: Arc::new(self.clone()) }
    }
}

impl<S, In, Out> Service<Request<In>> for Idempotency<S>
where
    S: Service<Request<Body<In>>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    In: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body<Out>>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (head, body) = request.into_parts();
        let IdempotencyLayer { rules, scope } = &*self.layer;
        let is_grpc = grpc::is_spoken(&head.headers);
        let is_guarded = Rules::guards(head.method.as_str());
        let credentials = is_guarded.then(|| rules.credentials(&head.headers, || scope(&head)));
        let credentials = match credentials.unwrap_or(Ok(None)) {
            Ok(Some(credentials)) => credentials,
            Ok(None) => {
                let response = self.inner.call(Request::from_parts(head, Body::untouched(body)));
                return Box::pin(async { Ok(response.await?.map(Body::untouched)) });
            }
            Err(problem) => return Box::pin(async move { Ok(problem.into_response(is_grpc)) }),
        };
        // The service that was polled ready is the one that must be called.
        let fresh = self.inner.clone();
        let (mut inner, layer) = (mem::replace(&mut self.inner, fresh), self.layer.clone());
        Box::pin(async move {
            let rules = &layer.rules;
            let body = Body::buffer(body, rules.max_request_size).await;
            let admission = match whole_uri::<In>(rules, &head) {
                Ok(uri) => rules.admit(credentials, &head, &uri, &body),
                Err(problem) => return Ok(problem.into_response(is_grpc)),
            };
            let request = Request::from_parts(head, body);
            match admission.await {
                Ok(Admission::Pass) => Ok(inner.call(request).await?.map(Body::untouched)),
                Ok(Admission::Replay(stored)) => Ok(stored.into_replay()),
                Ok(Admission::Run(reservation, detacher)) => {
                    detacher.detach(handle(layer, reservation, inner, request)).await
                }
                Err(problem) => Ok(problem.into_response(is_grpc)),
            }
        })
    }
}

/// Finds the URI that the client sent, because a nested router sees both `/a/pay` and `/b/pay` as
/// `/pay`. `In` is the type of the request's body.
fn whole_uri<In: 'static>(rules: &Rules, head: &Parts) -> Result<Uri, Problem> {
    // Each version of axum has types of its own, and only this one's `OriginalUri` can be found.
    let is_another_axum = type_name::<In>() == type_name::<axum::body::Body>()
        && TypeId::of::<In>() != TypeId::of::<axum::body::Body>();
    match (&rules.uri, head.extensions.get::<OriginalUri>()) {
        (Some(uri), _) => Ok(uri(head)),
        (_, Some(OriginalUri(uri))) => Ok(uri.clone()),
        _ if is_another_axum => Err(Problem::UnknownUri),
        _ => Ok(head.uri.clone()),
    }
}

/// Runs the handler, and stores its response before a byte of it is sent.
async fn handle<S, In, Out>(
    layer: Arc<IdempotencyLayer>,
    reservation: Reservation,
    mut inner: S,
    mut request: Request<In>,
) -> Result<Response<Body<Out>>, S::Error>
where
    S: Service<Request<In>, Response = Response<Out>>,
    Out: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
{
    request.extensions_mut().insert(reservation.attempt());
    let result = reservation.enter(async move { inner.call(request).await }).await;
    let (concluding, result) = match result {
        Ok(response) => {
            let (concluding, response) = layer.rules.conclude(reservation, response).await;
            (concluding, Ok(response))
        }
        // A service's error, such as a timeout's, says nothing of how far the handler got.
        Err(error) => (reservation.doubt(), Err(error)),
    };
    concluding.await;
    result
}
