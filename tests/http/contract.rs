//! The checkout's first responses and its replays both keep its OpenAPI contract.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::post;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Exchange {
    headers: BTreeMap<String, String>,
    request: Value,
    status: u16,
    /// What the response's body must contain.
    response: BTreeMap<String, Value>,
}

async fn send(url: &str, headers: HeaderMap, body: String) -> reqwest::Response {
    let request = reqwest::Client::builder().no_proxy().build().unwrap().post(url);
    request
        .headers(headers)
        .header("content-type", "application/json")
        .body(body)
        .send()
        .await
        .unwrap()
}

/// Sends each recorded request twice, and returns every way in which a response drifted.
async fn drift(url: &str) -> Vec<String> {
    let document: Value =
        serde_json::from_str(include_str!("../../examples/checkout/openapi.json")).unwrap();
    let exchanges: Vec<Exchange> =
        serde_json::from_str(include_str!("../fixtures/checkout.json")).unwrap();
    let is_valid = |schema: &Value, instance: &Value| {
        let schema = json!({ "allOf": [schema], "components": document["components"] });
        jsonschema::draft202012::new(&schema).unwrap().is_valid(instance)
    };

    let mut faults = Vec::new();
    for (index, exchange) in exchanges.iter().enumerate() {
        for time in ["first", "replay"] {
            let headers = exchange
                .headers
                .iter()
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let response = send(url, headers.collect(), exchange.request.to_string()).await;
            let (status, headers) = (response.status(), response.headers().clone());
            let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap());
            let body: Value =
                serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or_default();
            let promised = &document["paths"]["/checkout"]["post"]["responses"][status.as_str()];
            let schema =
                promised["content"][header("content-type").unwrap_or_default()].get("schema");
            let keeps_header = |(name, rule): (&String, &Value)| {
                header(name).map_or(rule["required"] != true, |value| {
                    is_valid(&rule["schema"], &json!(value))
                })
            };
            let checks = [
                ("status", status == exchange.status),
                ("schema", schema.is_some_and(|schema| is_valid(schema, &body))),
                (
                    "headers",
                    promised["headers"].as_object().into_iter().flatten().all(keeps_header),
                ),
                ("recording", exchange.response.iter().all(|(name, value)| body[name] == *value)),
            ];
            faults.extend(
                checks
                    .iter()
                    .filter(|(_, holds)| !holds)
                    .map(|(what, _)| format!("{index} {time} {what}")),
            );
        }
    }
    faults
}

#[tokio::test]
async fn the_checkout_keeps_its_contract() {
    let dir = tempfile::tempdir().unwrap();
    let (_shop, url) = crate::checkout::start(dir.path(), &[]);
    assert_eq!(drift(&url).await, [""; 0]);
}

#[tokio::test]
async fn a_twin_that_stores_only_the_status_breaks_it() {
    let dir = tempfile::tempdir().unwrap();
    let (_shop, shop) = crate::checkout::start(dir.path(), &[]);
    let statuses = Arc::new(Mutex::new(HashMap::<_, StatusCode>::new()));
    let twin = async move |headers: HeaderMap, body: String| {
        let request = (
            headers.get("idempotency-key").cloned(),
            headers.get("authorization").cloned(),
            body.clone(),
        );
        if let Some(status) =
            statuses.lock().unwrap().get(&request).filter(|status| status.is_success())
        {
            return status.into_response();
        }
        let kept = headers
            .iter()
            .filter(|(name, _)| matches!(name.as_str(), "authorization" | "idempotency-key"));
        let response =
            send(&shop, kept.map(|(name, value)| (name.clone(), value.clone())).collect(), body)
                .await;
        statuses.lock().unwrap().insert(request, response.status());
        (response.status(), response.headers().clone(), response.bytes().await.unwrap())
            .into_response()
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/", post(twin))).into_future());
    assert_eq!(
        drift(&url).await[..3],
        ["0 replay schema", "0 replay headers", "0 replay recording"]
    );
}
