//! The fields as a record keeps them, for the person who must settle a doubt.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::hash::KeyHash;

/// The most bytes that the readable fields take.
pub(super) const LIMIT: usize = 1024;

/// How the JSON text of a redacted value starts.
pub(crate) const REDACTED: &str = "\"redacted:";

/// Splits a JSON object into its names and the JSON text of each value.
pub(crate) fn split(object: &str) -> BTreeMap<String, &RawValue> {
    serde_json::from_str(object).unwrap_or_default()
}

/// What stands in for a redacted value. Someone who knows the value can still search by it, and
/// the key as salt keeps equal values in two records from looking alike.
pub(crate) fn redaction(key: KeyHash, json: &str) -> String {
    format!("{REDACTED}{:.16}\"", KeyHash::of(&[key.as_bytes(), json.as_bytes()]))
}

/// Redacts, then fits the object into [`LIMIT`]. The shortest fields go in first, because those
/// are the ids that people search by.
pub(super) fn abridge(object: &str, redacted: &[String], key: KeyHash) -> String {
    let quote = |text: &str| serde_json::Value::from(text).to_string();
    let mut fields: Vec<_> = split(object)
        .into_iter()
        .map(|(name, value)| {
            let json = value.get();
            let json = if redacted.contains(&name) {
                redaction(key, json)
            } else {
                // Nothing past the limit can be kept, so a large value is not copied.
                json[..json.ceil_char_boundary(LIMIT)].to_owned()
            };
            (quote(&name), json)
        })
        .collect();
    fields.sort_by_key(|(name, json)| name.len() + json.len());

    let mut kept = Vec::new();
    let mut room = LIMIT - 1;
    for (index, (name, json)) in fields.iter().enumerate() {
        let mut member = format!("{name}:{json}");
        if member.len() >= room {
            // Quoting JSON text at most doubles it.
            let share = (room / (fields.len() - index)).saturating_sub(name.len() + 8) / 2;
            let start = &json[..json.floor_char_boundary(share)];
            member = format!("{name}:{}", quote(&format!("{start}…")));
        }
        let Some(rest) = room.checked_sub(member.len() + 1) else { break };
        room = rest;
        kept.push(member);
    }
    kept.sort();
    format!("{{{}}}", kept.join(","))
}
