//! gRPC, which says how a call ended in `grpc-status`, and nearly always answers 200.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use super::body::Body;

static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

pub(super) fn is_spoken(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// Maps the gRPC status to an HTTP status that has the same effect on the key.
pub(super) fn status(headers: &HeaderMap, trailers: Option<&HeaderMap>) -> StatusCode {
    let code =
        trailers.and_then(|trailers| trailers.get(&GRPC_STATUS)).or(headers.get(&GRPC_STATUS));
    match code.and_then(|code| code.to_str().ok()?.parse::<u8>().ok()) {
        Some(0) => StatusCode::OK,
        // CANCELLED and DEADLINE_EXCEEDED do not show how far the handler got, and nor does a
        // missing status.
        None | Some(1 | 4) => StatusCode::GATEWAY_TIMEOUT,
        // ABORTED asks for a retry.
        Some(10) => StatusCode::CONFLICT,
        Some(3 | 5 | 6 | 7 | 9 | 12 | 16) => StatusCode::BAD_REQUEST,
        // RESOURCE_EXHAUSTED and OUT_OF_RANGE are also the answers to a response that is too large.
        Some(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// A response with no message. `text` is printable ASCII with no `%`, which needs no escaping.
pub(super) fn refusal<B>(code: u16, text: &str) -> Response<Body<B>> {
    let mut response = Response::new(Body::whole(bytes::Bytes::new(), None));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(&GRPC_STATUS, code.into());
    headers.insert("grpc-message", text.try_into().expect("it is printable ASCII"));
    response
}
