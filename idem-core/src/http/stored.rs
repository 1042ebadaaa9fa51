//! A response as a record keeps it.

use bytes::Bytes;
use http::header::{CONNECTION, HeaderName};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde::{Deserialize, Serialize, Serializer};

use super::body::Body;

pub(crate) static REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// It is written from borrowed bytes, and read into owned ones. An operator who resolves a request
/// gives the same shape as JSON.
#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "B: Deserialize<'de>"))]
pub(super) struct Stored<B> {
    status: u16,
    #[serde(default)]
    headers: Vec<(B, B)>,
    body: B,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    trailers: Vec<(B, B)>,
}

/// Bytes that are stored as text where they are text, so that an operator can read them.
pub(super) struct Text<'a>(&'a [u8]);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.serialize_bytes(self.0),
        }
    }
}

impl<'a> Stored<Text<'a>> {
    pub(super) fn new<B>(head: &'a Parts, body: &'a Body<B>) -> Self {
        let pairs = |headers: &'a HeaderMap| {
            let pair = |(name, value): (&'a HeaderName, &'a HeaderValue)| {
                (Text(name.as_ref()), Text(value.as_bytes()))
            };
            replayable(headers).map(pair).collect()
        };
        Self {
            status: head.status.as_u16(),
            headers: pairs(&head.headers),
            body: Text(&body.read),
            trailers: body.trailers.as_deref().map(pairs).unwrap_or_default(),
        }
    }
}

impl Stored<Bytes> {
    /// `None` if a status or a header is not valid HTTP.
    pub(super) fn into_replay<B>(self) -> Option<Response<Body<B>>> {
        let trailers =
            if self.trailers.is_empty() { None } else { Some(header_map(self.trailers)?.into()) };
        let mut response = Response::new(Body::whole(self.body, trailers));
        *response.status_mut() = StatusCode::from_u16(self.status).ok()?;
        *response.headers_mut() = header_map(self.headers)?;
        response.headers_mut().try_insert(&REPLAYED, HeaderValue::from_static("true")).ok()?;
        Some(response)
    }
}

fn header_map(pairs: Vec<(Bytes, Bytes)>) -> Option<HeaderMap> {
    let mut headers = HeaderMap::try_with_capacity(pairs.len() + 1).ok()?;
    for (name, value) in pairs {
        let (name, value) =
            (HeaderName::from_bytes(&name).ok()?, HeaderValue::from_maybe_shared(value).ok()?);
        headers.try_append(name, value).ok()?;
    }
    Some(headers)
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
