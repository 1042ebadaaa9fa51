//! A key's text is JSON that means what went in, and that gives the same key again.
#![no_main]

use idem_core::Key;
use serde_json::Value;

fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| same(a, b))
        }
        _ => a == b,
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (name, json) = text.split_once('=').unwrap_or(("field", text));
    let Ok(value) = serde_json::from_str::<Value>(json) else { return };
    let build = |value: &Value| Key::builder(name).field(name, value).redacted("", name).build();
    let Ok(key) = build(&value) else { return };
    // serde_json stops at 128 levels, two of which are the key's own.
    match serde_json::from_str::<Value>(key.text()) {
        Ok(parsed) => {
            assert!(parsed[0] == name && same(&parsed[1][name], &value));
            assert_eq!(build(&parsed[1][name]).unwrap(), key);
        }
        Err(error) => assert!(error.to_string().contains("recursion")),
    }
});
