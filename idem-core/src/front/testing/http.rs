//! An assertion about a whole HTTP service.

use std::fmt::Debug;
use std::future::poll_fn;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use tower_service::Service;

use crate::front::http::stored::{REPLAYED, replayable};

/// Sends `request` through `service` twice, and returns the first response and the replay.
///
/// # Panics
///
/// Panics unless the second response is marked as a replay, and has the status, headers, body and
/// trailers of the first. Hop-by-hop headers and `Set-Cookie` are not compared.
pub async fn assert_http_replays<S, B>(
    mut service: S,
    request: Request<impl Into<Bytes>>,
) -> [Response<Bytes>; 2]
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Error: Debug>,
    B: http_body::Body<Error: Debug>,
{
    let request = request.map(|body| Full::new(body.into()));
    let (first, first_trailers) = send(&mut service, request.clone()).await;
    let (replay, replay_trailers) = send(&mut service, request).await;

    assert!(
        !first.headers().contains_key(&REPLAYED),
        "the first response is a replay: use a new key"
    );
    assert!(
        replay.headers().get(&REPLAYED).is_some_and(|value| value == "true"),
        "the retry was not replayed: it got {}, after {}",
        replay.status(),
        first.status()
    );
    let headers = |response: &Response<Bytes>| -> HeaderMap {
        let kept = replayable(response.headers()).filter(|(name, _)| *name != REPLAYED);
        kept.map(|(name, value)| (name.clone(), value.clone())).collect()
    };
    assert_eq!(first.status(), replay.status(), "the replay's status differs");
    assert_eq!(first.body(), replay.body(), "the replay's body differs");
    assert_eq!(headers(&first), headers(&replay), "the replay's headers differ");
    assert_eq!(first_trailers, replay_trailers, "the replay's trailers differ");
    [first, replay]
}

async fn send<S, B>(
    service: &mut S,
    request: Request<Full<Bytes>>,
) -> (Response<Bytes>, Option<HeaderMap>)
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Error: Debug>,
    B: http_body::Body<Error: Debug>,
{
    poll_fn(|context| service.poll_ready(context)).await.expect("the service is not ready");
    let (head, body) = service.call(request).await.expect("the service failed").into_parts();
    let body = body.collect().await.expect("the response's body failed");
    let trailers = body.trailers().cloned();
    (Response::from_parts(head, body.to_bytes()), trailers)
}
