//! How a response is judged, by its status or in its protocol's own terms.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use idem_core::http::{Disposition, OnError};
use support::{Ledger, memory};
use tower::{Layer, ServiceExt, service_fn};

use crate::server::{ANA, Client, Server, layer};

/// The `grpc-status` of each of two calls whose handler ends with `code`, and how often that ran.
async fn grpc_twice(code: &'static str, is_in_trailers: bool) -> ([String; 2], usize) {
    let ledger = Arc::new(Ledger::default());
    let runs = ledger.clone();
    let service = layer(&memory(), OnError::Doubt).layer(service_fn(move |_| {
        runs.act(code);
        let status: HeaderMap =
            [("grpc-status".parse().unwrap(), code.parse().unwrap())].into_iter().collect();
        let trailers = is_in_trailers.then(|| Ok(status.clone()));
        let mut response =
            Response::new(Full::<Bytes>::default().with_trailers(async { trailers }));
        *response.headers_mut() = if is_in_trailers { HeaderMap::new() } else { status };
        response.headers_mut().insert("content-type", "application/grpc".parse().unwrap());
        async { Ok::<_, Infallible>(response) }
    }));
    let call = async || {
        let request =
            Request::post("/shop.Shop/Pay").header(ANA.0, ANA.1).header("idempotency-key", "a");
        let request =
            request.header("content-type", "application/grpc+proto").body(Full::<Bytes>::default());
        let (head, body) = service.clone().oneshot(request.unwrap()).await.unwrap().into_parts();
        assert_eq!(head.status, 200);
        let body = body.collect().await.unwrap();
        body.trailers().unwrap_or(&head.headers)["grpc-status"].to_str().unwrap().to_owned()
    };
    ([call().await, call().await], ledger.count())
}

#[tokio::test]
async fn grpc_is_judged_by_its_own_status_and_refused_in_its_own_terms() {
    for is_in_trailers in [true, false] {
        for (code, retry, runs) in [("0", "0", 1), ("3", "3", 2), ("14", "9", 1), ("4", "9", 1)] {
            assert_eq!(
                grpc_twice(code, is_in_trailers).await,
                ([code, retry].map(String::from), runs)
            );
        }
    }
}

async fn twice(server: &Server, status: &str) -> String {
    server.post(&format!("/{status}"), status).await;
    server.post(&format!("/{status}"), status).await
}

#[tokio::test]
async fn options_store_client_errors_rerun_idempotent_steps_and_judge_by_the_body() {
    let start = async |layer| Server::start(Client::Reqwest, layer).await;
    let plain = || layer(&memory(), OnError::Doubt);
    assert_eq!(twice(&start(plain()).await, "499").await, "409 in-doubt");
    assert_eq!(
        twice(&start(plain().store_client_errors()).await, "402").await,
        "402 run 1 replayed"
    );
    assert_eq!(twice(&start(plain().store_client_errors()).await, "429").await, "429 run 2");
    assert_eq!(twice(&start(plain().idempotent_steps()).await, "502").await, "502 run 2");

    let judged =
        start(plain().judge(|_, body| (body == b"run 1").then_some(Disposition::Release))).await;
    assert_eq!(twice(&judged, "200").await, "200 run 2");
    assert_eq!(judged.post("/200", "200").await, "200 run 2 replayed");
}

#[tokio::test]
async fn a_client_is_told_to_retry_a_running_request_and_not_a_doubt() {
    let server = Arc::new(Server::start(Client::Reqwest, layer(&memory(), OnError::Doubt)).await);
    let advice = async |path| {
        let answer =
            server.send("POST", path, &[ANA, ("idempotency-key", path)], "", 30.0).await.unwrap();
        (
            answer.status,
            ["stripe-should-retry", "x-should-retry"].map(|name| answer.headers[name] == "true"),
        )
    };
    server.post("/502", "/502").await;
    assert_eq!(advice("/502").await, (409, [false; 2]));

    let first = server.clone();
    tokio::spawn(async move { first.post("/slow", "/slow").await });
    while server.runs() < 2 {
        tokio::task::yield_now().await;
    }
    assert_eq!(advice("/slow").await, (409, [true; 2]));
}
