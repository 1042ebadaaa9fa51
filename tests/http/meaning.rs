//! Which retries are the same request.

use idem_core::http::{IdempotencyLayer, OnError};
use idem_core::{Effect, Key, Reserved};
use serde_json::{Value, json};
use support::memory;

use crate::app::layer;
use crate::server::{ANA, STACKS, Server, on_each_stack, start};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

async fn post(server: &Server, key: &str, (media_type, body): (&str, &str)) -> String {
    server
        .brief("POST", "/pay", &[ANA, ("idempotency-key", key), ("content-type", media_type)], body)
        .await
}

on_each_stack! {
    async fn bodies_are_equal_only_where_no_handler_could_tell_them_apart(stack) {
        let deep = |space| format!("{}{space}{}", "[".repeat(5000), "]".repeat(5000));
        let (tight, spaced) = (deep(""), deep(" "));
        let same = [
            [
                (JSON, r#"{"a":1,"b":{"c":"é","d":[]}}"#),
                ("application/JSON; charset=UTF-8", r#" {"b":{"d":[ ],"c":"\u00e9"}, "a":1}"#),
            ],
            [
                ("application/merge-patch+json", r#"{"a":1,"b":2}"#),
                ("application/merge-patch+json", r#"{"b":2,"a":1}"#),
            ],
            [(FORM, "a=x+y&b=1&b=2"), (FORM, "b=1&a=x%20y&b=2")],
            [(JSON, "{not json"), (JSON, "{not json")],
        ];
        let different = [
            [(JSON, "[1,2]"), (JSON, "[2,1]")],
            [(JSON, "18446744073709551616"), (JSON, "18446744073709551617")],
            [(JSON, r#"{"a":null}"#), (JSON, "{}")],
            [(JSON, r#"{"a":1,"a":2}"#), (JSON, r#"{"a":2,"a":1}"#)],
            [(JSON, r#"{"a":1,"a":2}"#), (JSON, r#"{"a":2}"#)],
            [(JSON, r#"["1"]"#), (JSON, "[1]")],
            [(JSON, "[[],1]"), (JSON, "[[1]]")],
            [(JSON, "{not json"), (JSON, "{not  json")],
            [(JSON, &tight), (JSON, &spaced)],
            [(JSON, "{}"), ("text/plain", "{}")],
            [(FORM, "b=1&b=2"), (FORM, "b=2&b=1")],
            [(FORM, "a=%ff"), (FORM, "a=%fe")],
            [(FORM, "a=%2B"), (FORM, "a=+")],
            [(FORM, "l[][a]=1&l[][b]=2"), (FORM, "l[][b]=2&l[][a]=1")],
        ];
        let server = start!(stack, &memory(), OnError::Doubt);
        let cases =
            same.iter().map(|pair| (pair, true)).chain(different.iter().map(|pair| (pair, false)));
        for (run, ([first, retry], is_same)) in (1..).zip(cases) {
            assert_eq!(post(&server, &run.to_string(), *first).await, format!("201 run {run}"));
            let expected =
                if is_same { format!("201 run {run} replayed") } else { "422 mismatch".into() };
            assert_eq!(post(&server, &run.to_string(), *retry).await, expected, "{retry:?}");
        }
    }

    async fn the_same_curl_form_twice_is_a_replay_although_its_boundary_is_new(stack) {
        let server = start!(stack, &memory(), OnError::Doubt);
        let mut answers = Vec::new();
        for cents in ["cents=40", "cents=40", "cents=41"] {
            let form = ["-F", "item=lamp", "-F", cents];
            answers.push(server.curl("/pay", &[ANA, ("idempotency-key", "a")], &form).await.unwrap().brief());
        }
        assert_eq!(answers, ["201 run 1", "201 run 1 replayed", "422 mismatch"]);
    }

    async fn a_record_that_has_only_the_bytes_still_replays(stack) {
        let idem = memory();
        let key = Key::builder("http").field("key", "a").redacted("scope", "ana").build().unwrap();
        let effect = Effect::new(key)
            .store(&idem)
            .check_bytes("target", b"POST /pay?")
            .check_bytes("body", b"[1]");
        let Reserved::Held(reservation) = effect.reserve().await.unwrap() else { panic!("it is new") };
        reservation.complete(&json!({ "status": 201, "body": "old" })).await;

        let server = start!(stack, &idem, OnError::Doubt);
        assert_eq!(post(&server, "a", (JSON, "[1]")).await, "201 old replayed");
        assert_eq!(post(&server, "a", (JSON, "[2]")).await, "422 mismatch");
    }

    async fn a_program_can_compare_headers_and_give_its_own_fingerprint(stack) {
        let without_id = |_: &_, body: &[u8]| {
            let call: Value = serde_json::from_slice(body).ok()?;
            Some(json!([call["method"], call["params"]]).to_string().into())
        };
        let server = start!(stack, &memory(), OnError::Doubt, .compare_header("api-version").fingerprint(without_id));
        let mut answers = Vec::new();
        for (id, cents, version) in [(1, 40, "1"), (2, 40, "1"), (3, 41, "1"), (4, 40, "2")] {
            let body = json!({ "id": id, "method": "pay", "params": [cents] }).to_string();
            answers.push(
                server
                    .brief(
                        "POST",
                        "/pay",
                        &[ANA, ("idempotency-key", "a"), ("api-version", version)],
                        &body,
                    )
                    .await,
            );
        }
        assert_eq!(answers, ["201 run 1", "201 run 1 replayed", "422 mismatch", "422 mismatch"]);
    }

    async fn a_webhooks_key_comes_from_another_header_or_from_its_body(stack) {
        let by_header = start!(stack, &memory(), OnError::Doubt, .key_header("webhook-id"));
        let event_id = |_: &_, body: &[u8]| {
            Some(serde_json::from_slice::<Value>(body).ok()?["id"].as_str()?.into())
        };
        let by_body = start!(stack, &memory(), OnError::Doubt, .key_from(event_id));
        for (id, expected) in [("a", "201 run 1"), ("a", "201 run 1 replayed"), ("b", "201 run 2")] {
            assert_eq!(by_header.brief("POST", "/pay", &[ANA, ("webhook-id", id)], "").await, expected);
            assert_eq!(
                by_body.brief("POST", "/pay", &[ANA], &json!({ "id": id }).to_string()).await,
                expected
            );
        }
        assert_eq!(
            [by_header.post("/pay", "a").await, by_body.post("/pay", "a").await],
            ["400 missing-key"; 2]
        );
    }
}

#[tokio::test]
async fn two_services_never_answer_for_each_other() {
    let idem = memory();
    let elsewhere = || IdempotencyLayer::new(idem.clone(), support::customer, OnError::Doubt);
    let mut answers = Vec::new();
    for layer in [layer(&idem, OnError::Doubt), elsewhere(), elsewhere().service("mail")] {
        let server = Server::start(STACKS[0], &idem, OnError::Doubt, |_| layer, |it| it);
        answers.push(server.post("/pay", "a").await);
    }
    assert_eq!(answers, ["201 run 1", "422 mismatch", "201 run 1"]);
}
