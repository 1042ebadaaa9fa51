//! What the model is told, and what it can do about it.

use std::time::Duration;

use idem_core::admin::{Filter, Resolution};
use idem_core::agent::{Guard, Reply, Tool};
use idem_core::testing::Sandbox;
use idem_core::{Idem, OnError, State};
use serde_json::{Value, json};
use support::{File, Ledger, assert_says, memory};

use crate::token;

/// The tool returns its serial number, and fails if it is sent `text`.
async fn call(guard: &Guard, ledger: &Ledger, tool: &str, arguments: Value) -> Reply {
    let (number, text) = (json!({ "type": "integer" }), json!({ "type": "string" }));
    let schema = json!({ "properties": { "order": number, "cents": number, "text": text, "pin": { "writeOnly": true } } });
    let run = async |arguments: Value, _| {
        let serial = ledger.act(tool);
        if arguments.get("text").is_some() { Err("Timed out.") } else { Ok(serial.into()) }
    };
    let reply = guard.call(tool, &schema, &arguments, run).await;
    assert!(!["skip", "recover"].iter().any(|word| reply.to_string().contains(word)), "{reply}");
    reply
}

fn guard(idem: &Idem) -> Guard {
    Guard::new(idem.clone(), "ana", OnError::Doubt)
}

#[tokio::test]
async fn a_token_repeats_a_call_once_and_cannot_be_made_up_or_moved() {
    let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
    let guard = guard(sandbox.idem());
    let pay = async |cents: u8, token: &str| {
        call(&guard, &ledger, "pay", json!({ "cents": cents, "idem_token": token })).await
    };
    assert_eq!((pay(40, "").await.note, pay(41, "").await.result), (None, Some(2.into())));
    let replay = pay(40, "").await;
    assert_says(&replay, "1\nThis was already done at 20");

    let second = token(&replay);
    for (cents, made_up) in [
        (40, "again"),
        (40, "1-000000000000"),
        (40, &second.replacen('1', "2", 1)),
        (41, &second),
        (42, &second),
    ] {
        assert_says(&pay(cents, made_up).await, "was not given out for this call");
    }
    sandbox.advance(Duration::from_hours(23));
    assert_eq!(pay(40, &second).await.result, Some(3.into()));
    let third = token(&pay(40, &second).await);
    assert_eq!(
        (pay(40, &third).await.result, token(&pay(40, "").await)),
        (Some(4.into()), second.clone())
    );

    sandbox.advance(Duration::from_hours(2));
    assert_eq!(
        [pay(40, &second).await.result, pay(40, "").await.result],
        [Some(3.into()), Some(5.into())]
    );
    assert_ne!(token(&pay(40, "").await), second);
}

#[tokio::test]
async fn a_call_with_no_arguments_runs_and_accounts_are_kept_apart() {
    let (idem, ledger) = (memory(), Ledger::default());
    let (ana, bo) = (guard(&idem), Guard::new(idem.clone(), "bo", OnError::Doubt));
    let mut results = Vec::new();
    for guard in
        [&ana, &ana, &bo, &ana.within("x"), &ana.within("y"), &ana.within("x"), &ana.within(" ")]
    {
        results.push(call(guard, &ledger, "reset", Value::Null).await.result);
    }
    assert_eq!(json!(results), json!([1, 1, 2, 3, 4, 3, null]));
}

#[tokio::test]
async fn an_error_is_released_or_in_doubt_and_never_done() {
    for (on_error, note, runs) in
        [(OnError::Release, "nothing was done", 2), (OnError::Doubt, "may have happened", 1)]
    {
        let (guard, ledger) = (Guard::new(memory(), "ana", on_error), Ledger::default());
        for _ in 0..2 {
            let reply = call(&guard, &ledger, "send", json!({ "text": "Hi" })).await;
            assert_says(&reply, note);
            assert_eq!(reply.result, None);
        }
        assert_eq!(ledger.count(), runs);
    }
}

#[tokio::test]
async fn a_doubt_holds_back_the_tools_other_calls_until_one_is_confirmed_or_it_is_settled() {
    let (file, ledger) = (File::new(), Ledger::default());
    call(&guard(&file.open()), &ledger, "send", json!({ "order": 1 })).await;
    call(&guard(&file.open()), &ledger, "send", json!({ "text": "Hi" })).await;

    let idem = file.open();
    let send = async |arguments| call(&guard(&idem), &ledger, "send", arguments).await;
    let held = send(json!({ "text": "Hi." })).await;
    assert_says(&held, r#"is not known: {"text":"Hi"}"#);
    assert_says(&send(json!({ "order": 2, "idem_token": token(&held) })).await, "Nothing was done");
    assert_eq!((send(json!({ "order": 1 })).await.result, ledger.count()), (Some(1.into()), 2));
    assert_eq!(call(&guard(&idem), &ledger, "pay", json!({})).await.result, Some(3.into()));
    assert_eq!(
        call(&guard(&idem).within("bo"), &ledger, "send", json!({})).await.result,
        Some(4.into())
    );

    let confirmed = json!({ "order": 2, "idem_token": token(&send(json!({ "order": 2 })).await) });
    for arguments in [confirmed.clone(), confirmed, json!({ "order": 2 })] {
        assert_eq!(send(arguments).await.result, Some(5.into()));
    }
    let doubt = idem.list(Filter::default().state(State::InDoubt)).next().unwrap().unwrap();
    idem.resolve(&doubt, Resolution::Happened("2"), "sam", "it arrived").unwrap();
    assert_eq!(
        [send(json!({ "text": "Hi" })).await.result, send(json!({ "order": 3 })).await.result],
        [Some(2.into()), Some(6.into())]
    );
}

#[tokio::test]
async fn a_tool_can_have_key_fields_a_ttl_an_opposite_or_no_guard() {
    let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
    let guard = guard(sandbox.idem())
        .tool("refund", |tool| tool.key(["order"]).ttl(Duration::from_mins(1)))
        .tool("remove", |tool| tool.undoes("add"))
        .tool("log", Tool::unguarded)
        .tool("typo", |tool| tool.key(["oder"]));
    let call = async |tool, arguments| call(&guard, &ledger, tool, arguments).await;

    call("refund", json!({ "order": 7, "cents": 40 })).await;
    for arguments in [json!({ "order": 7, "cents": 41 }), json!({ "order": 7 })] {
        assert_says(&call("refund", arguments).await, "differs from it in `cents`");
    }
    sandbox.advance(Duration::from_mins(1));
    let mut results = Vec::new();
    for tool in ["refund", "add", "add", "remove", "add", "log", "log", "typo"] {
        results.push(call(tool, json!({ "order": 7 })).await.result);
    }
    assert_eq!(json!(results), json!([2, 3, 3, 4, 5, 6, 7, null]));
}

#[tokio::test]
async fn the_scope_and_a_secret_argument_are_not_stored() {
    let idem = memory();
    call(&guard(&idem), &Ledger::default(), "unlock", json!({ "pin": "hunter2", "order": 7 }))
        .await;
    let record = idem.list(Filter::default().field("order", "7")).next().unwrap().unwrap();
    assert!(
        !record.fields().contains("hunter2") && !record.fields().contains("\"ana"),
        "{}",
        record.fields()
    );
}
