//! The tokens with which a model confirms that a call is deliberate, and not a retry.
//!
//! A token is `AGAIN`, `AGAIN.OTHER` or `.OTHER`. `AGAIN` counts the repeats of a call that is
//! done, and goes in the key. `OTHER` says that the call differs from each of its tool's in-doubt
//! calls, and stays out of the key. Each is a hash of records whose generations are random, so no
//! process need remember one, and no model can guess one.

use serde_json::{Value, json};

use crate::{Key, Record};

pub(super) const ARGUMENT: &str = "idem_token";

#[derive(Default)]
pub(super) struct Token {
    pub(super) again: Option<String>,
    pub(super) other: String,
}

impl Token {
    /// A model may send `null` or an empty text for an argument that it has no use for.
    pub(super) fn read(value: &Value) -> Self {
        let text = match value {
            Value::Null => return Self::default(),
            Value::String(text) => text.trim().trim_matches(['"', '`']).to_owned(),
            other => other.to_string(),
        };
        let (again, other) = text.split_once('.').unwrap_or((&text, ""));
        Self { again: (!again.is_empty()).then(|| again.into()), other: other.into() }
    }

    /// The repeat number in the token, or 0 if it has none.
    pub(super) fn count(&self) -> u32 {
        let count = self.again.as_ref().and_then(|again| again.split_once('-')?.0.parse().ok());
        count.unwrap_or(0)
    }

    /// Returns this token with an `OTHER` part, which says that the call with `key` repeats none of
    /// `doubts`.
    pub(super) fn other_than(&self, key: &Key, doubts: &[Record]) -> String {
        format!("{}.{}", self.again.as_deref().unwrap_or_default(), other(key, doubts))
    }
}

/// The token for repeat number `count` of the call that has the record `first`.
pub(super) fn again(first: &Record, count: u32) -> String {
    format!("{count}-{}", tag(&(first.attempt().key(), count)))
}

pub(super) fn other(key: &Key, doubts: &[Record]) -> String {
    let mut doubts: Vec<_> = doubts.iter().map(|doubt| doubt.attempt().fresh_key()).collect();
    doubts.sort_unstable();
    tag(&(key.to_string(), doubts))
}

fn tag(parts: &impl serde::Serialize) -> String {
    let key = Key::builder("token").field("parts", parts).build();
    format!("{:.12}", key.expect("text and numbers make a key").to_string())
}

/// `schema`, with the argument for a token.
pub(super) fn offer(mut schema: Value) -> Value {
    let description =
        "Leave this out, unless a note in an earlier result of this tool gave you a token for it.";
    let properties =
        schema.as_object_mut().map(|root| root.entry("properties").or_insert(json!({})));
    if let Some(Value::Object(properties)) = properties {
        properties.insert(ARGUMENT.into(), json!({ "type": "string", "description": description }));
    }
    schema
}
