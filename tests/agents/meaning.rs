//! Which calls a schema shows to be one effect.

use idem_core::OnError;
use idem_core::agent::Guard;
use serde_json::{Value, json};
use support::{Ledger, assert_says, memory};

fn schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "cents": { "type": "integer", "minimum": 1 },
            "note": { "anyOf": [{ "type": "string" }, { "type": "null" }], "default": null },
            "memo": { "type": "string" },
            "currency": { "type": ["string", "null"], "default": "eur" },
            "rate": { "type": "number", "default": 1 },
            "gift": { "type": "boolean" },
            "id": { "type": ["string", "integer"] },
            "lines": { "type": "array", "items": { "$ref": "#/$defs/Line" } },
            "labels": { "type": "object" },
            "extra": { "type": "object", "properties": {}, "additionalProperties": true },
            "loop": { "$ref": "#/$defs/Loop" },
        },
        "required": ["cents"],
        "$defs": {
            "Line": { "type": "object", "properties": { "sku": { "type": "string" }, "count": { "type": "integer", "default": 1 } } },
            "Loop": { "anyOf": [{ "type": "array", "items": { "$ref": "#/$defs/Loop" } }, { "type": "null" }] },
        },
    })
}

/// The arguments that the tool was run with, after a call with 40 cents and each of `members`.
async fn runs(members: [Value; 2]) -> Vec<String> {
    let (guard, ledger) = (Guard::new(memory(), "ana", OnError::Doubt), &Ledger::default());
    for mut arguments in members {
        arguments.as_object_mut().unwrap().entry("cents").or_insert(40.into());
        let run =
            async |arguments: Value, _| Ok::<_, String>(ledger.act(arguments.to_string()).into());
        let reply = guard.call("charge", &schema(), &arguments, run).await;
        assert!(reply.result.is_some(), "{arguments}: {reply}");
    }
    ledger.entries()
}

#[tokio::test]
async fn calls_that_mean_the_same_are_one_effect_in_either_order() {
    for [first, retry] in [
        [json!({}), json!({ "note": null })],
        [json!({}), json!({ "memo": null })],
        [json!({}), json!({ "currency": "eur", "rate": 1.0 })],
        [json!({}), json!({ "cents": "40" })],
        [json!({}), json!({ "cents": 40.0 })],
        [json!({}), json!({ "reasoning": "the user asked" })],
        [json!({}), json!({ "idem_token": null })],
        [json!({}), json!({ "idem_token": "" })],
        [json!({ "gift": true }), json!({ "gift": "true" })],
        [
            json!({ "lines": [{ "sku": "a" }] }),
            json!({ "lines": [{ "sku": "a", "count": "1", "x": 2 }] }),
        ],
        [json!({ "lines": [{ "sku": "a" }] }), json!({ "lines": "[{\"sku\": \"a\"}]" })],
        [json!({ "loop": [[null]] }), json!({ "loop": "[[null]]" })],
    ] {
        assert_eq!(runs([first.clone(), retry.clone()]).await.len(), 1, "{retry}");
        assert_eq!(runs([retry.clone(), first]).await.len(), 1, "{retry}");
    }
}

#[tokio::test]
async fn calls_that_the_tool_could_tell_apart_both_run() {
    for pair in [
        [json!({}), json!({ "cents": 41 })],
        [json!({}), json!({ "currency": null })],
        [json!({}), json!({ "memo": "" })],
        [json!({}), json!({ "gift": false })],
        [json!({ "id": 7 }), json!({ "id": "7" })],
        [json!({ "memo": "40" }), json!({ "memo": "40.0" })],
        [json!({ "labels": {} }), json!({ "labels": { "a": null } })],
        [json!({ "extra": { "a": 1 } }), json!({ "extra": { "a": 2 } })],
        [
            json!({ "lines": [{ "sku": "a" }, { "sku": "b" }] }),
            json!({ "lines": [{ "sku": "b" }, { "sku": "a" }] }),
        ],
    ] {
        assert_eq!(runs(pair.clone()).await.len(), 2, "{pair:?}");
    }
}

#[tokio::test]
async fn the_tool_gets_what_its_schema_asks_for() {
    let written = json!({ "cents": "40.0", "note": null, "memo": null, "currency": "eur", "why": 1, "idem_token": "" });
    assert_eq!(runs([written, json!({})]).await, [r#"{"cents":40,"currency":"eur","note":null}"#]);
}

#[tokio::test]
async fn arguments_that_fail_the_schema_are_refused_before_anything_is_reserved() {
    let idem = memory();
    let guard = Guard::new(idem.clone(), "ana", OnError::Doubt);
    for (arguments, fault) in [
        (json!({}), "\"cents\" is a required property"),
        (json!({ "cents": "forty" }), "`cents`: \"forty\" is not of type \"integer\""),
        (json!({ "cents": 0 }), "minimum of 1"),
        (json!({ "cents": 1, "lines": [{ "sku": 7 }] }), "`lines/0/sku`"),
        (json!([40]), "must be a JSON object"),
    ] {
        let reply = guard
            .call::<String, _>("charge", &schema(), &arguments, async |_, _| unreachable!())
            .await;
        assert_says(&reply, fault);
    }
    assert_eq!(idem.list(idem_core::admin::Filter::default()).count(), 0);
}
