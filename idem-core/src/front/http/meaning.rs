//! Normalises a request's body, so that a retry which is encoded differently is still the same
//! request.
//!
//! Two bodies are equal only if no handler should tell them apart. So numbers keep their spelling, and
//! arrays, parts and repeated names keep their order. A body that does not parse is compared as
//! bytes.

use std::fmt;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use mime::Mime;
use percent_encoding::percent_decode;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

const MAX_DEPTH: u8 = 32;
const MAX_PARTS: usize = 1000;

/// A request's `Content-Type`.
pub(super) enum MediaType<'a> {
    Parsed(Mime),
    /// The bytes of a header that does not parse. They are empty if the header is missing.
    Other(&'a [u8]),
}

impl<'a> MediaType<'a> {
    pub(super) fn of(headers: &'a HeaderMap) -> Self {
        let Some(value) = headers.get(CONTENT_TYPE) else { return Self::Other(b"") };
        let mime = value.to_str().ok().and_then(|text| text.parse().ok());
        mime.map_or(Self::Other(value.as_bytes()), Self::Parsed)
    }

    /// Leaves out the parameters that a client may pick anew for a retry.
    pub(super) fn to_compare(&self) -> Vec<u8> {
        let mime = match self {
            Self::Parsed(mime) => mime,
            Self::Other(bytes) => return bytes.to_vec(),
        };
        let kept =
            mime.params().filter(|(name, value)| *name != mime::BOUNDARY && *value != mime::UTF_8);
        let mut parts: Vec<_> = kept.map(|(name, value)| format!("{name}={value}")).collect();
        parts.sort_unstable();
        [mime.essence_str(), ";", &parts.join(";")].concat().into()
    }

    pub(super) fn meaning(&self, body: &Bytes) -> Option<Vec<u8>> {
        let Self::Parsed(mime) = self else { return None };
        let mut out = Vec::with_capacity(body.len());
        if mime.subtype() == mime::JSON || mime.suffix() == Some(mime::JSON) {
            json(serde_json::from_slice(body).ok()?, MAX_DEPTH, &mut out)?;
        } else if mime.subtype() == mime::WWW_FORM_URLENCODED {
            form(body, &mut out);
        } else if mime.type_() == mime::MULTIPART {
            // The whole body is here, so the parser never waits.
            multipart(mime.get_param(mime::BOUNDARY)?.as_str(), body.clone(), &mut out)
                .now_or_never()??;
        } else {
            return None;
        }
        Some(out)
    }
}

/// Appends `bytes` so that it is clear where they end.
pub(super) fn push(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend((bytes.len() as u64).to_be_bytes());
    out.extend_from_slice(bytes);
}

fn json(value: &RawValue, depth: u8, out: &mut Vec<u8>) -> Option<()> {
    let text = value.get();
    let first = *text.as_bytes().first()?;
    out.push(first);
    match first {
        b'{' => {
            let mut members =
                serde_json::Deserializer::from_str(text).deserialize_map(Members).ok()?;
            members.sort_by(|a, b| a.0.cmp(&b.0));
            out.extend((members.len() as u64).to_be_bytes());
            for (name, value) in members {
                push(out, name.as_bytes());
                json(value, depth.checked_sub(1)?, out)?;
            }
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            out.extend((items.len() as u64).to_be_bytes());
            items.into_iter().try_for_each(|item| json(item, depth.checked_sub(1)?, out))?;
        }
        b'"' => push(out, serde_json::from_str::<String>(text).ok()?.as_bytes()),
        _ => push(out, text.as_bytes()),
    }
    Some(())
}

/// Reads every member of an object, even where two have one name.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| access.next_entry().transpose()).collect()
    }
}

/// Normalises a URL-encoded form. The fields are decoded to bytes, because decoding to text would
/// make all invalid bytes one character.
fn form(body: &[u8], out: &mut Vec<u8>) {
    let spaced: Vec<_> = body.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    let field = |pair: &[u8]| -> Vec<Vec<u8>> {
        pair.splitn(2, |byte| *byte == b'=').map(|part| percent_decode(part).collect()).collect()
    };
    let mut fields: Vec<_> = spaced.split(|byte| *byte == b'&').map(field).collect();
    // In `lines[][sku]`, the order between different names says which values belong together.
    if !fields.iter().any(|field| field[0].windows(2).any(|pair| pair == b"[]")) {
        fields.sort_by(|a, b| a[0].cmp(&b[0]));
    }
    for field in fields {
        out.push(u8::from(field.len() == 2));
        for part in &field {
            push(out, part);
        }
    }
}

async fn multipart(boundary: &str, body: Bytes, out: &mut Vec<u8>) -> Option<()> {
    let mut parts = multer::Multipart::new(stream::iter([Ok::<_, !>(body)]), boundary);
    for _ in 0..=MAX_PARTS {
        let Some(part) = parts.next_field().await.ok()? else { return Some(()) };
        out.extend((part.headers().len() as u64).to_be_bytes());
        for (name, value) in part.headers() {
            push(out, name.as_str().as_bytes());
            push(out, value.as_bytes());
        }
        push(out, &part.bytes().await.ok()?);
    }
    None
}
