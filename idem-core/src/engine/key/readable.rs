//! The fields as a record keeps them, for the person who must settle a doubt.

use std::collections::BTreeMap;
use std::mem;
use std::sync::OnceLock;

use serde_json::Value;
use serde_json::value::RawValue;

use super::utf8;
use crate::KeyHash;
use crate::engine::text::start_of;

/// The most bytes that the readable fields take.
const LIMIT: usize = 1024;

/// How the JSON text of a redacted value starts.
pub(crate) const REDACTED: &str = "\"redacted:";

/// The stored text of fields that are too long to keep whole, or are partly redacted. It is made on
/// first use, because a replay may never need it.
#[derive(Clone)]
pub(super) struct Abridgement {
    redacted: Vec<String>,
    text: OnceLock<String>,
}

impl Abridgement {
    #[inline]
    pub(super) fn if_needed(object_len: usize, redacted: &mut Vec<String>) -> Option<Box<Self>> {
        let is_needed = object_len > LIMIT || !redacted.is_empty();
        is_needed.then(|| Box::new(Self { redacted: mem::take(redacted), text: OnceLock::new() }))
    }

    pub(super) fn of(&self, object: &[u8], key: KeyHash) -> &[u8] {
        let text = || match &*self.redacted {
            [] => abridge(utf8(object).into()),
            names => abridge(redact(utf8(object), names, key)),
        };
        self.text.get_or_init(text).as_bytes()
    }

    /// Takes every text and number in the redacted fields of `object` out of `text`.
    pub(super) fn hide(&self, object: &str, mut text: String) -> String {
        let secret = split(object).into_iter().filter(|(name, _)| self.redacted.contains(name));
        let mut values: Vec<Value> =
            secret.filter_map(|(_, json)| serde_json::from_str(json.get()).ok()).collect();
        while let Some(value) = values.pop() {
            match value {
                Value::Array(items) => values.extend(items),
                Value::Object(members) => values.extend(members.into_values()),
                Value::String(secret) if !secret.is_empty() => text = text.replace(&secret, "…"),
                Value::Number(secret) => text = text.replace(&secret.to_string(), "…"),
                _ => {}
            }
        }
        text
    }
}

/// Splits a JSON object into its names and the JSON text of each value.
pub(crate) fn split(object: &str) -> BTreeMap<String, &RawValue> {
    serde_json::from_str(object).unwrap_or_default()
}

/// What stands in for a redacted value. Someone who knows the value can still search by it, and
/// the key as salt keeps equal values in two records from looking alike.
pub(crate) fn redaction(key: KeyHash, json: &str) -> String {
    let hash = KeyHash::of(&[key.as_bytes(), json.as_bytes()]);
    [REDACTED, &const_hex::Buffer::<32>::new().format(hash.as_bytes())[..16], "\""].concat()
}

/// Replaces the values of the fields called `names`.
fn redact(object: &str, names: &[String], key: KeyHash) -> String {
    let (mut out, mut copied) = (String::with_capacity(object.len() + 32 * names.len()), 0);
    // Both the map and the text are in the order of the names.
    for (_, value) in split(object).into_iter().filter(|(name, _)| names.contains(name)) {
        let start = value.get().as_ptr().addr() - object.as_ptr().addr();
        out.extend([&object[copied..start], &redaction(key, value.get())]);
        copied = start + value.get().len();
    }
    out + &object[copied..]
}

/// Fits the object into [`LIMIT`]. The shortest fields go in first, because those are the ids that
/// people search by.
fn abridge(object: String) -> String {
    if object.len() <= LIMIT {
        return object;
    }
    let quote = |text: &str| Value::from(text).to_string();
    let mut fields: Vec<_> =
        split(&object).into_iter().map(|(name, json)| (quote(&name), json.get())).collect();
    fields.sort_by_key(|(name, json)| name.len() + json.len());

    let mut kept = Vec::new();
    let mut room = LIMIT - 1;
    for (index, (name, json)) in fields.iter().enumerate() {
        let mut member = format!("{name}:{json}");
        if member.len() >= room {
            // Quoting JSON text at most doubles it.
            let share = (room / (fields.len() - index)).saturating_sub(name.len() + 8) / 2;
            let start = start_of(json, share);
            member = format!("{name}:{}", quote(&format!("{start}…")));
        }
        let Some(rest) = room.checked_sub(member.len() + 1) else { break };
        room = rest;
        kept.push(member);
    }
    kept.sort();
    format!("{{{}}}", kept.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_fields_share_what_the_short_ones_leave() {
        let long = "x".repeat(2000);
        let short = "y".repeat(300);
        let object =
            format!(r#"{{"a":"{long}","b":"{long}","{short}":"{short:.30}","d":"{short}"}}"#);
        let lengths: Vec<_> =
            split(&abridge(object)).values().map(|json| json.get().len()).collect();
        assert_eq!(lengths, [95, 140, 302, 32]);
    }
}
