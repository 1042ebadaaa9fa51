//! With any schema and any arguments, a tool call that is made twice runs at most once.
#![no_main]

use std::cell::Cell;
use std::sync::LazyLock;

use idem_core::agent::Guard;
use idem_core::{Idem, OnError};
use idem_fuzz::json;
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().unwrap());

const TYPES: &[&str] = &["object", "array", "string", "integer", "number", "boolean", "null"];
const VALUES: &[&str] =
    &["a", "b", "idem_token", "1", "1.0", "1e30", "null", "[1]", r#"{"a":"1"}"#];
const OTHERS: &[&str] = &["a", "type", "properties", "format", "password", "$ref", "#", "if"];

fn schema(input: &mut Unstructured<'_>, depth: u8) -> Result<Value> {
    let mut node = json!({});
    for _ in 0..input.int_in_range(0..=3)? {
        let (name, value) = match input.int_in_range(0..=if depth == 0 { 5 } else { 9 })? {
            0 => ("type", json!(input.choose(TYPES)?)),
            1 => ("default", json(input, VALUES, 2)?),
            2 => ("required", json!([input.choose(&["a", "b"])?])),
            3 => ("$ref", json!(input.choose(&["#", "#/properties/a", "#/items"])?)),
            4 => (*input.choose(&["nullable", "writeOnly"])?, true.into()),
            5 => (*input.choose(OTHERS)?, json(input, OTHERS, 2)?),
            6 => (*input.choose(&["items", "additionalProperties"])?, schema(input, depth - 1)?),
            7 => {
                let branches = (0..input.int_in_range(1..=2)?).map(|_| schema(input, depth - 1));
                let branches = branches.collect::<Result<_>>()?;
                (*input.choose(&["allOf", "anyOf", "oneOf", "prefixItems"])?, branches)
            }
            _ => {
                let (a, b) = (schema(input, depth - 1)?, schema(input, depth - 1)?);
                ("properties", json!({ "a": a, "b": b }))
            }
        };
        node[name] = value;
    }
    Ok(node)
}

fn call(input: &mut Unstructured<'_>) -> Result<(Value, Value)> {
    let schema = if input.ratio(7, 8)? { schema(input, 3)? } else { json(input, OTHERS, 3)? };
    Ok((schema, json(input, VALUES, 4)?))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok((schema, arguments)) = call(&mut Unstructured::new(bytes)) else { return };
    let guard = Guard::new(Idem::open("memory:").unwrap(), "ana", OnError::Doubt);
    drop(guard.schema("pay", &schema));
    let runs = Cell::new(0);
    let tool = async |_, _| Ok::<_, String>(json!(runs.replace(runs.get() + 1)));
    let [first, second] =
        [(); 2].map(|()| RUNTIME.block_on(guard.call("pay", &schema, &arguments, tool)));
    assert_eq!(second.result, first.result);
    assert_eq!(runs.get(), u8::from(first.result.is_some()));
});
