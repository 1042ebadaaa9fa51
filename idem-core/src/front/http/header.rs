//! Reads the `Idempotency-Key` header.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName};

use super::problem::Problem;

pub(super) static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const MAX_LEN: usize = 255;

/// The key, whether it is the IETF draft's structured string or Stripe's bare text.
pub(super) fn key<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> Result<Option<Cow<'a, str>>, Problem> {
    let mut values = headers.get_all(name).iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.next().is_some() {
        return Err(Problem::BadKey("The request has more than one header with a key."));
    }
    let text = value.to_str().ok().map(str::trim).filter(|text| !text.contains('\t'));
    let text = text.ok_or(Problem::BadKey("The key must be printable ASCII."))?;
    let key = if text.starts_with('"') {
        let item = sfv::Parser::new(text).parse::<sfv::Item>().ok();
        let key = item.and_then(|item| Some(item.bare_item.as_string()?.as_str().to_owned()));
        key.ok_or(Problem::BadKey("A quoted key must be one string, as RFC 9651 defines it."))?
            .into()
    } else {
        Cow::Borrowed(text)
    };
    match key.len() {
        1..=MAX_LEN if !key.trim().is_empty() => Ok(Some(key)),
        0..=MAX_LEN => Err(Problem::BadKey("The key is empty.")),
        _ => Err(Problem::BadKey("The key is longer than 255 characters.")),
    }
}
