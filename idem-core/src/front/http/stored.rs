//! A response as a record keeps it.

use bytes::Bytes;
use http::header::{CONNECTION, HeaderName};
use http::response::Parts;
use http::status::InvalidStatusCode;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde::{Deserialize, Serialize, Serializer};

use super::body::Body;

pub(crate) static REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// A stored response. Deserializing checks that it is valid HTTP, because an operator who resolves
/// a request writes one by hand, as JSON.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    status: Status,
    #[serde(default)]
    headers: Headers,
    body: Text<Bytes>,
    #[serde(default, skip_serializing_if = "Headers::is_empty")]
    trailers: Headers,
}

impl Stored {
    pub(super) fn new<B>(head: &Parts, body: &Body<B>) -> Self {
        Self {
            status: Status(head.status),
            headers: Headers::of(&head.headers),
            body: Text(body.read.clone()),
            trailers: body.trailers.as_deref().map_or_default(Headers::of),
        }
    }

    pub(super) fn into_replay<B>(self) -> Response<Body<B>> {
        let trailers = (!self.trailers.is_empty()).then(|| Box::new(self.trailers.into()));
        let mut response = Response::new(Body::whole(self.body.0, trailers));
        *response.status_mut() = self.status.0;
        *response.headers_mut() = self.headers.into();
        response.headers_mut().insert(&REPLAYED, HeaderValue::from_static("true"));
        response
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "u16", try_from = "u16")]
struct Status(StatusCode);

impl From<Status> for u16 {
    fn from(status: Status) -> Self {
        status.0.as_u16()
    }
}

impl TryFrom<u16> for Status {
    type Error = InvalidStatusCode;

    fn try_from(code: u16) -> Result<Self, InvalidStatusCode> {
        StatusCode::from_u16(code).map(Self)
    }
}

/// Pairs of a name and a value.
#[derive(Default, Deserialize)]
#[serde(try_from = "Vec<(Bytes, Bytes)>")]
pub(super) struct Headers(Vec<(HeaderName, HeaderValue)>);

impl Headers {
    /// The most headers that are read back. A `HeaderMap` panics if it gets many more.
    const MOST: usize = 20_000;

    pub(super) fn of(headers: &HeaderMap) -> Self {
        Self(replayable(headers).map(|(name, value)| (name.clone(), value.clone())).collect())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<Headers> for HeaderMap {
    fn from(headers: Headers) -> Self {
        headers.0.into_iter().collect()
    }
}

impl Serialize for Headers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|(name, value)| (name.as_str(), Text(value))))
    }
}

impl TryFrom<Vec<(Bytes, Bytes)>> for Headers {
    type Error = &'static str;

    fn try_from(pairs: Vec<(Bytes, Bytes)>) -> Result<Self, Self::Error> {
        let parse = |(name, value): (Bytes, Bytes)| {
            HeaderName::from_bytes(&name).ok().zip(HeaderValue::from_maybe_shared(value).ok())
        };
        let headers = (pairs.len() <= Self::MOST).then(|| pairs.into_iter().map(parse).collect());
        headers.flatten().map(Self).ok_or("the headers are not valid")
    }
}

/// Bytes that are stored as text where they are text, so that an operator can read them.
#[derive(Deserialize)]
struct Text<B>(B);

impl<B: AsRef<[u8]>> Serialize for Text<B> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0.as_ref()) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.serialize_bytes(self.0.as_ref()),
        }
    }
}

/// The headers that belong to the response, and not to one connection or one session.
pub(crate) fn replayable(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<_> = listed.flat_map(|value| value.split(',')).map(str::trim).collect();
    headers.iter().filter(move |(name, _)| {
        let name = name.as_str();
        let is_hop_by_hop =
            matches!(name, "connection" | "keep-alive" | "te" | "transfer-encoding" | "upgrade")
                || name.starts_with("proxy-")
                || listed.iter().any(|listed| listed.eq_ignore_ascii_case(name));
        !is_hop_by_hop && name != "set-cookie"
    })
}
