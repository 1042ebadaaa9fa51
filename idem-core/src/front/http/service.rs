//! One request, from its key to its stored response.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use tower_service::Service;

use super::body::{Body, BoxError, Rest};
use super::problem::Problem;
use super::rules::{Disposition, Rules};
use super::stored::Stored;
use crate::{Concluding, Error, Reservation, Reserved};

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
        let key = match self.rules.key(&head) {
            Ok(Some(key)) => key,
            Ok(None) => {
                let response = self.inner.call(Request::from_parts(head, Body::untouched(body)));
                return Box::pin(async { Ok(response.await?.map(Body::untouched)) });
            }
            Err(problem) => return Box::pin(async { Ok(problem.into_response()) }),
        };
        // The service that was polled ready is the one that must be called.
        let fresh = self.inner.clone();
        let (inner, rules) = (mem::replace(&mut self.inner, fresh), self.rules.clone());
        Box::pin(async move {
            let body = Body::buffer(body, rules.max_request_size).await;
            let (effect, detacher) = match (rules.effect(key, &head, &body), rules.idem.detacher())
            {
                (Ok(effect), Ok(detacher)) => (effect, detacher),
                (Err(problem), _) => return Ok(problem.into_response()),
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
    let overruled = response.extensions().get::<Disposition>().copied();
    match overruled.unwrap_or_else(|| rules.disposition(response.status())) {
        Disposition::Release => return (reservation.release(), response.map(Body::untouched)),
        Disposition::Doubt => return (reservation.doubt(), response.map(Body::untouched)),
        Disposition::Store => {}
    }
    let (head, body) = response.into_parts();
    let body = Body::buffer(body, rules.idem.max_value_size()).await;
    let concluding = match body.rest {
        Rest::End => reservation.complete(&Stored::new(&head, &body)),
        Rest::Unread(_) => reservation.complete_oversized(),
        Rest::Failed(_) => reservation.doubt(),
    };
    (concluding, Response::from_parts(head, body))
}

fn refusal<B>(error: Error) -> Response<Body<B>> {
    Problem::Refused(error).into_response()
}
