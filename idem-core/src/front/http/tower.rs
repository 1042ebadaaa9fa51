//! One request, from its key to its stored response.

use std::any::{TypeId, type_name};
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::extract::OriginalUri;
use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, Uri};
use tower_service::Service;

use super::body::{Body, BoxError, Rest};
use super::grpc;
use super::problem::Problem;
use super::rules::{Disposition, Rules};
use super::stored::Stored;
use crate::{Concluding, Reservation, Reserved};

/// The service that [`IdempotencyLayer`](super::IdempotencyLayer) makes.
#[derive(Clone, Debug)]
pub struct Idempotency<S> {
    pub(super) inner: S,
    pub(super) rules: Arc<Rules>,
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
        let is_grpc = grpc::is_spoken(&head.headers);
        let refuse = move |problem: Problem| problem.into_response(is_grpc);
        match self.rules.may_guard(&head) {
            Ok(true) => {}
            Ok(false) => {
                let response = self.inner.call(Request::from_parts(head, Body::untouched(body)));
                return Box::pin(async { Ok(response.await?.map(Body::untouched)) });
            }
            Err(problem) => return Box::pin(async move { Ok(refuse(problem)) }),
        }
        // The service that was polled ready is the one that must be called.
        let fresh = self.inner.clone();
        let (mut inner, rules) = (mem::replace(&mut self.inner, fresh), self.rules.clone());
        Box::pin(async move {
            let body = Body::buffer(body, rules.max_request_size).await;
            let effect =
                whole_uri::<In>(&rules, &head).and_then(|uri| rules.effect(&head, &uri, &body));
            let refusal = |error| refuse(Problem::Refused(error));
            let (effect, detacher) = match (effect, rules.idem.detacher()) {
                (Ok(Some(effect)), Ok(detacher)) => (effect, detacher),
                (Ok(None), _) => {
                    return Ok(inner
                        .call(Request::from_parts(head, body))
                        .await?
                        .map(Body::untouched));
                }
                (Err(problem), _) => return Ok(refuse(problem)),
                (_, Err(error)) => return Ok(refusal(error)),
            };
            match effect.reserve().await {
                Ok(Reserved::Held(reservation)) => {
                    detacher
                        .detach(handle(rules, reservation, inner, Request::from_parts(head, body)))
                        .await
                }
                Ok(Reserved::Replay(replay)) => {
                    Ok(replay.value().map_or_else(refusal, Stored::into_replay))
                }
                Err(error) => Ok(refusal(error)),
            }
        })
    }
}

/// A nested router sees `/a/pay` and `/b/pay` as the same `/pay`. `In` is the type of the request's body.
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
    rules: Arc<Rules>,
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
            let (concluding, response) = conclude(&rules, reservation, response).await;
            (concluding, Ok(response))
        }
        // A service's error, such as a timeout's, says nothing of how far the handler got.
        Err(error) => (reservation.doubt(), Err(error)),
    };
    concluding.await;
    result
}

async fn conclude<B>(
    rules: &Rules,
    reservation: Reservation,
    response: Response<B>,
) -> (Concluding, Response<Body<B>>)
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
{
    let (head, body) = response.into_parts();
    let body = match rules.disposition_by_head(&head) {
        Some(Disposition::Release | Disposition::Doubt) => Body::untouched(body),
        _ => Body::buffer(body, rules.idem.max_value_size()).await,
    };
    let concluding = match (rules.disposition(&head, &body), &body.rest) {
        (Disposition::Release, _) => reservation.release(),
        (Disposition::Doubt, _) | (_, Rest::Failed(_)) => reservation.doubt(),
        (Disposition::Store, Rest::End) => reservation.complete(&Stored::new(&head, &body)),
        (Disposition::Store, Rest::Unread(_)) => reservation.complete_oversized(),
    };
    (concluding, Response::from_parts(head, body))
}
