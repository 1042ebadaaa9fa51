//! One request, from its key to its stored response.

use std::borrow::Cow;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::extract::OriginalUri;
use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response};
use tower_service::Service;

use super::body::{Body, BoxError, Rest};
use super::header;
use super::layer::{Disposition, IdempotencyLayer};
use super::problem::Problem;
use super::stored::Stored;
use crate::engine::detach::Detacher;
use crate::engine::hold::Hold;
use crate::engine::scope::Scope;
use crate::error::Error;
use crate::key::Key;
use crate::protocol::{self, Ending, Refusal};
use crate::record::Record;
use crate::record::format::{Retention, Stage};
use crate::time::millis;
use crate::value::{self, Encoding, Value};

/// The service that [`IdempotencyLayer`] makes.
#[derive(Clone, Debug)]
pub struct Idempotency<S> {
    pub(super) inner: S,
    pub(super) settings: Arc<IdempotencyLayer>,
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
        let key = match self.settings.key(&head) {
            Ok(Some(key)) => key,
            Ok(None) => {
                let response = self.inner.call(Request::from_parts(head, Body::untouched(body)));
                return Box::pin(async { Ok(response.await?.map(Body::untouched)) });
            }
            Err(problem) => return Box::pin(async { Ok(problem.into_response()) }),
        };
        // The service that was polled ready is the one that must be called.
        let fresh = self.inner.clone();
        let (inner, settings) = (mem::replace(&mut self.inner, fresh), self.settings.clone());
        Box::pin(async move {
            let body = Body::buffer(body, settings.max_request_size).await;
            let (mut hold, detacher) = match settings.prepare(key, &head, &body) {
                Ok(prepared) => prepared,
                Err(problem) => return Ok(problem.into_response()),
            };
            match hold.reserve().await {
                Ok(None) => {
                    detacher
                        .detach(settings.handle(hold, inner, Request::from_parts(head, body)))
                        .await
                }
                Ok(Some(record)) => Ok(replay(&hold.scope, record).unwrap_or_else(refusal)),
                Err(error) => Ok(refusal(error)),
            }
        })
    }
}

impl IdempotencyLayer {
    /// The effect's key, or `None` for a request that passes through.
    fn key(&self, head: &Parts) -> Result<Option<Key>, Problem> {
        if !matches!(head.method, Method::POST | Method::PATCH) {
            return Ok(None);
        }
        let Some(key) = header::key(&head.headers)? else {
            return if self.allow_keyless { Ok(None) } else { Err(Problem::MissingKey) };
        };
        let scope =
            (self.scope)(head).filter(|scope| !scope.is_empty()).ok_or(Problem::UnknownCaller)?;
        // A scope is often a credential.
        let key = Key::builder("http").field("key", &key).redacted("scope", &scope);
        key.build().map(Some).map_err(Problem::Refused)
    }

    fn prepare<B>(
        &self,
        key: Key,
        head: &Parts,
        body: &Body<B>,
    ) -> Result<(Hold, Detacher), Problem> {
        match body.rest {
            Rest::End => {}
            Rest::Unread(_) => return Err(Problem::TooLarge(self.max_request_size)),
            Rest::Failed(_) => return Err(Problem::BrokenBody),
        }
        let mut request = protocol::Request {
            retention: Retention::For(millis(self.ttl)),
            wait: millis(self.wait),
            rerun_within: self.rerun_within.map(millis),
            ..protocol::Request::new(key)
        };
        // A nested router sees `/a/pay` and `/b/pay` as the same `/pay`.
        let uri = head.extensions.get::<OriginalUri>().map_or(&head.uri, |original| &original.0);
        let target =
            [head.method.as_str(), " ", uri.path(), "?", uri.query().unwrap_or_default()].concat();
        request.checks.add_bytes(request.key.hash(), "target", target.as_bytes());
        request.checks.add_bytes(request.key.hash(), "body", &body.read);

        let scope = Scope::new(Cow::Owned(self.idem.clone()), Arc::new(request))
            .map_err(Problem::Refused)?;
        Ok((Hold::new(scope), Detacher::new(&self.idem).map_err(Problem::Refused)?))
    }

    /// Runs the handler, and stores its response before a byte of it is sent.
    async fn handle<S, In, Out>(
        self: Arc<Self>,
        mut hold: Hold,
        mut inner: S,
        mut request: Request<In>,
    ) -> Result<Response<Body<Out>>, S::Error>
    where
        S: Service<Request<In>, Response = Response<Out>>,
        Out: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
    {
        request.extensions_mut().insert(hold.attempt());
        hold.body_started = true;
        let result = hold.scope.enter(pin!(async move { inner.call(request).await })).await;
        let (ending, result) = match result {
            Ok(response) => {
                let (ending, response) = self.judge(response).await;
                (ending, Ok(response))
            }
            // A service's error, such as a timeout's, says nothing of how far the handler got.
            Err(error) => (Ending::Doubt(Stage::Failed), Err(error)),
        };
        let pending = hold.conclude(ending);
        hold.confirm(pending).await;
        result
    }

    async fn judge<B>(&self, response: Response<B>) -> (Ending, Response<Body<B>>)
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
    {
        let overruled = response.extensions().get::<Disposition>().copied();
        match overruled.unwrap_or_else(|| self.disposition(response.status())) {
            Disposition::Release => return (Ending::Released, response.map(Body::untouched)),
            Disposition::Doubt => {
                return (Ending::Doubt(Stage::Failed), response.map(Body::untouched));
            }
            Disposition::Store => {}
        }
        let (head, body) = response.into_parts();
        let limit = self.idem.0.max_value_size;
        let body = Body::buffer(body, limit).await;
        let ending = match body.rest {
            Rest::End => {
                Ending::Done(Stage::Completed, Value::encode(&Stored::new(&head, &body), limit))
            }
            Rest::Unread(_) => Ending::Done(Stage::Completed, Value::missing(Encoding::TooLarge)),
            Rest::Failed(_) => Ending::Doubt(Stage::Failed),
        };
        (ending, Response::from_parts(head, body))
    }
}

fn replay<B>(scope: &Scope, record: Record) -> Result<Response<Body<B>>, Error> {
    let stored = value::read::<Stored<Bytes>>(record.head().encoding, record.parts().value);
    match stored
        .and_then(|stored| stored.into_replay().ok_or_else(|| "it is not a valid response".into()))
    {
        Ok(response) => {
            scope.report("replayed", record.attempts());
            Ok(response)
        }
        Err(why) => Err(scope.refuse(Refusal::Unreadable(why), Some(record))),
    }
}

fn refusal<B>(error: Error) -> Response<Body<B>> {
    Problem::Refused(error).into_response()
}
