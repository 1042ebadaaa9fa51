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
            "row": { "type": "object", "properties": {} },
            "both": { "$ref": "#/$defs/Line", "allOf": [{ "properties": { "size": {} } }] },
            "due": { "type": "string", "nullable": true },
            "owner": { "type": ["string", "null"] },
            "options": { "type": "object", "default": {}, "properties": { "notify": { "default": true } } },
            "by_sku": { "type": "object", "additionalProperties": { "$ref": "#/$defs/Line" } },
            "login": { "type": "object", "properties": { "password": { "format": "password" } } },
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
        [json!({}), json!({ "owner": null })],
        [json!({}), json!({ "options": { "notify": true } })],
        [json!({ "by_sku": { "a": {} } }), json!({ "by_sku": { "a": { "count": "1" } } })],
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
        [json!({}), json!({ "options": { "notify": false } })],
        [json!({ "row": { "a": 1 } }), json!({ "row": { "b": 2 } })],
        [json!({ "both": { "size": 1 } }), json!({ "both": { "size": 2 } })],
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

#[tokio::test]
async fn clearing_another_field_is_not_taken_for_a_retry() {
    let guard = Guard::new(memory(), "ana", OnError::Doubt);
    let update = async |arguments| {
        guard
            .call("update", &schema(), &arguments, async |arguments, _| Ok::<_, String>(arguments))
            .await
    };
    let cleared = json!({ "cents": 1, "due": null });
    assert_eq!(update(cleared.clone()).await.result, Some(cleared));
    let other = update(json!({ "cents": 1, "owner": null })).await;
    assert_eq!(other.result, None);
    assert_says(&other, "which arguments are null");
}

#[tokio::test]
async fn a_rewording_is_shown_every_doubt_and_no_secret() {
    let guard = Guard::new(memory(), "ana", OnError::Doubt);
    let send = async |memo: &str, token: &str| {
        let arguments = json!({ "cents": 1, "memo": memo, "login": { "password": "hunter2" }, "idem_token": token });
        guard.call("send", &schema(), &arguments, async |_, _| Err("Timed out.")).await
    };
    send("Hi", "").await;
    send("Invoice", &crate::token(&send("Invoice", "").await)).await;
    let held_back = send("Invoice.", "").await.to_string();
    assert_eq!(
        ["\"Hi\"", "\"Invoice\"", "hunter2"].map(|it| held_back.contains(it)),
        [true, true, false]
    );
}
