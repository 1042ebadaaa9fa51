//! Every answer of the layer, on each framework and with each client.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Request, Response};
use futures_util::stream;
use http_body_util::{BodyExt, Full};
use idem_core::admin::{Filter, Resolution};
use idem_core::http::{IdempotencyLayer, OnError};
use idem_core::testing::{Fault, Sandbox, assert_http_replays};
use idem_core::{Idem, State};
use support::memory;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};

use crate::app::{app, layer};
use crate::server::{ANA, Server, Stack, on_each_stack, start};

const KEY: &str = "idempotency-key";

fn plain(stack: Stack) -> Server {
    start!(stack, &memory(), OnError::Release)
}

async fn until_runs(server: &Server, count: usize) {
    while server.runs() < count {
        sleep(Duration::from_millis(5)).await;
    }
}

on_each_stack! {
    async fn a_retry_gets_the_first_status_headers_and_bytes(stack) {
        let server = plain(stack);
        let send = async |key| server.send("POST", "/rich", &[ANA, (KEY, key)], "", 30.0).await.unwrap();
        let (first, retry) = (send("\"a:b\\\\\"").await, send("a:b\\").await);
        for answer in [&first, &retry] {
            assert_eq!((answer.status, &answer.body[..]), (201, &b"order 1 \0\xc0\xff"[..]));
            let links: Vec<_> = answer.headers.get_all("link").iter().map(axum::http::HeaderValue::as_bytes).collect();
            assert_eq!(links, [&b"</a>"[..], b"</caf\xe9>"]);
        }
        let names = ["set-cookie", "x-hop", "idempotent-replayed"];
        assert_eq!([names[0], names[2]].map(|name| first.headers.contains_key(name)), [true, false]);
        assert_eq!(names.map(|name| retry.headers.contains_key(name)), [false, false, true]);
        assert_eq!((&retry.headers["content-length"], server.runs()), (&11.into(), 1));
    }

    async fn a_missing_or_malformed_key_or_an_unknown_caller_is_refused(stack) {
        let server = plain(stack);
        assert_eq!(server.brief("PATCH", "/pay", &[ANA], "").await, "400 missing-key");
        assert_eq!(server.brief("POST", "/pay", &[ANA, (KEY, "a"), (KEY, "a")], "").await, "400 bad-key");
        for key in ["", "\"\"", "\" \"", "\"open", "\"a\", \"b\"", "é", "a\tb", &"k".repeat(256)] {
            assert_eq!(server.post("/pay", key).await, "400 bad-key", "{key}");
        }
        for headers in [&[(KEY, "a")][..], &[(KEY, "a"), ("customer", "")]] {
            assert_eq!(server.brief("POST", "/pay", headers, "").await, "403 unknown-caller");
        }
        assert_eq!(server.post("/pay", &"k".repeat(255)).await, "201 run 1");
    }

    async fn other_methods_pass_untouched_and_an_option_lets_keyless_requests_through(stack) {
        let server = start!(stack, &memory(), OnError::Release, .allow_keyless());
        for (run, method) in (1..).zip(["GET", "GET", "PUT", "DELETE"]) {
            assert_eq!(server.brief(method, "/pay", &[(KEY, "a")], "").await, format!("201 run {run}"));
        }
        assert_eq!(server.brief("POST", "/pay", &[], "").await, "201 run 5");
        assert_eq!(server.post("/pay", "").await, "400 bad-key");
    }

    async fn another_request_with_the_key_is_a_mismatch_and_another_caller_has_its_own(stack) {
        let (server, headers) = (plain(stack), [ANA, (KEY, "a")]);
        assert_eq!(server.brief("POST", "/pay?x=1", &headers, "40").await, "201 run 1");
        for (method, path, body) in [
            ("PATCH", "/pay?x=1", "40"),
            ("POST", "/refund?x=1", "40"),
            ("POST", "/nested/pay?x=1", "40"),
            ("POST", "/pay?x=2", "40"),
            ("POST", "/pay?x=1", "12"),
        ] {
            assert_eq!(server.brief(method, path, &headers, body).await, "422 mismatch");
        }
        assert_eq!(server.brief("POST", "/pay?x=1", &[("customer", "bo"), (KEY, "a")], "40").await, "201 run 2");
    }

    async fn a_duplicate_of_a_running_request_is_a_conflict_unless_it_may_wait(stack) {
        let idem = memory();
        let server = start!(stack, &idem, OnError::Release);
        let patient = start!(stack, &idem, OnError::Release, .wait(Duration::from_secs(30)));
        let duplicates = async {
            until_runs(&server, 1).await;
            let conflict = server.send("POST", "/slow", &[ANA, (KEY, "a")], "", 30.0).await.unwrap();
            assert_eq!((&*conflict.brief(), &conflict.headers["retry-after"]), ("409 in-progress", &1.into()));
            let release = async {
                sleep(Duration::from_millis(100)).await;
                server.world.gate.add_permits(1);
            };
            tokio::join!(patient.post("/slow", "a"), release).0
        };
        assert_eq!(<[_; 2]>::from(tokio::join!(server.post("/slow", "a"), duplicates)), ["201 slow 1", "201 slow 1 replayed"]);
    }

    async fn the_status_decides_what_becomes_of_the_key(stack) {
        for on_error in [OnError::Release, OnError::Doubt] {
            let server = start!(stack, &memory(), on_error);
            for status in [200, 201, 301, 303, 307, 308, 400, 404, 408, 429, 500, 502, 503, 504] {
                let (path, key) = (format!("/{status}"), status.to_string());
                let (first, run) = (server.post(&path, &key).await, server.runs());
                let expected = match (status, on_error) {
                    (200..=303, _) => format!("{first} replayed"),
                    (408 | 502 | 504, _) | (500.., OnError::Doubt) => "409 in-doubt".into(),
                    _ => format!("{status} run {}", run + 1),
                };
                assert_eq!([first, server.post(&path, &key).await], [format!("{status} run {run}"), expected]);
            }
        }
    }

    async fn a_handler_can_overrule_the_status(stack) {
        let server = plain(stack);
        for (path, expected) in [("/declined", "402 declined 1 replayed"), ("/dry-run", "200"), ("/unsure", "409 in-doubt")] {
            server.post(path, path).await;
            assert_eq!(server.post(path, path).await, expected);
        }
        assert_eq!(server.runs(), 4);
    }

    async fn a_corrected_body_runs_under_the_same_key_and_provider_key(stack) {
        let server = plain(stack);
        assert_eq!(server.brief("POST", "/validate", &[ANA, (KEY, "a")], "bad").await, "422");
        assert_eq!(server.brief("POST", "/validate", &[ANA, (KEY, "a")], "good").await, "201 run 2");
        let keys = server.world.ledger.entries();
        assert_eq!((keys[0].len(), &keys[0]), (64, &keys[1]));
    }

    async fn a_panic_a_broken_stream_or_a_death_is_doubt_until_a_rerun_or_an_operator(stack) {
        let sandbox = Sandbox::new();
        let server = start!(stack, sandbox.idem(), OnError::Release);
        let rerunning = start!(stack, sandbox.idem(), OnError::Release, .rerun_within(Duration::MAX));
        for path in ["/panic", "/broken"] {
            assert_eq!([server.post(path, path).await, server.post(path, path).await], ["no answer", "409 in-doubt"]);
        }
        sandbox.inject(Fault::DieAfterBody);
        server.post("/pay", "a").await;
        assert_eq!([server.post("/pay", "a").await, rerunning.post("/pay", "a").await], ["409 in-doubt", "201 run 1"]);

        let doubt = Filter::default().state(State::InDoubt).field("scope", "ana").field("key", "/panic");
        let doubt = sandbox.idem().list(doubt).next().unwrap().unwrap();
        assert!(!doubt.fields().contains("ana"), "a scope may be a credential");
        let response = r#"{"status": 201, "headers": [["location", "/1"]], "body": "by hand"}"#;
        sandbox.idem().resolve(&doubt, Resolution::Happened(response), "sam", "seen").unwrap();
        assert_eq!(server.post("/panic", "/panic").await, "201 by hand replayed");
    }

    async fn the_handler_does_not_run_while_the_store_is_down_and_a_response_is_kept_for_a_day(stack) {
        let sandbox = Sandbox::new();
        let server = start!(stack, sandbox.idem(), OnError::Release);
        sandbox.inject(Fault::FailReservation);
        assert_eq!([server.post("/pay", "a").await, server.post("/pay", "a").await], ["503 unavailable", "201 run 1"]);
        sandbox.advance(Duration::from_secs(86_399));
        assert_eq!(server.post("/pay", "a").await, "201 run 1 replayed");
        sandbox.advance(Duration::from_secs(1));
        assert_eq!(server.post("/pay", "a").await, "201 run 2");
    }

    async fn a_handler_outlives_a_client_that_hangs_up_and_shutdown_waits_for_it(stack) {
        let idem = memory();
        let server = start!(stack, &idem, OnError::Release);
        assert!(server.send("POST", "/slow", &[ANA, (KEY, "a")], "", 0.5).await.is_none());
        sleep(Duration::from_millis(100)).await;
        tokio::time::timeout(Duration::from_millis(100), idem.flush_async()).await.unwrap_err();
        server.world.gate.add_permits(1);
        idem.flush_async().await.unwrap();
        assert_eq!(server.post("/slow", "a").await, "201 slow 1 replayed");
    }

    async fn a_request_over_the_limit_is_refused(stack) {
        let server = start!(stack, &memory(), OnError::Release, .max_request_size(100));
        assert_eq!(server.brief("POST", "/pay", &[ANA, (KEY, "a")], &"x".repeat(101)).await, "413 too-large");
        assert_eq!(server.brief("POST", "/pay", &[ANA, (KEY, "a")], &"x".repeat(100)).await, "201 run 1");
    }

    async fn a_response_too_large_to_store_is_sent_whole_and_never_replayed_bare(stack) {
        let idem = Idem::builder().max_value_size(10_000).open("memory:").unwrap();
        let server = start!(stack, &idem, OnError::Release);
        assert_eq!(server.post("/large", "a").await, format!("200 {}", "x".repeat(50_000)));
        assert_eq!((&*server.post("/large", "a").await, server.runs()), ("500 unreadable", 1));
    }
}

fn request<B>(path: &str, body: B) -> Request<B> {
    Request::post(path).header("customer", "ana").header(KEY, "a").body(body).unwrap()
}

#[tokio::test]
async fn an_endless_body_is_refused_at_two_mebibytes() {
    let ((app, world), sent) =
        (app(layer(&memory(), OnError::Release)), Arc::new(AtomicUsize::new(0)));
    let count = sent.clone();
    let endless = stream::repeat_with(move || {
        count.fetch_add(1, SeqCst);
        Ok::<_, !>(vec![0; 1024])
    });
    let response = app.oneshot(request("/pay", Body::from_stream(endless))).await.unwrap();
    assert_eq!(
        (response.status().as_u16(), sent.load(SeqCst), world.ledger.count()),
        (413, 2049, 0)
    );
}

#[tokio::test]
async fn a_response_is_stored_before_it_is_returned() {
    let file = support::File::new();
    let (app, _) = app(layer(&file.open(), OnError::Release));
    let _unread = app.oneshot(request("/pay", Body::empty())).await.unwrap();
    assert_eq!(file.open().list(Filter::default().state(State::Done)).count(), 1);
}

#[tokio::test]
async fn any_tower_service_replays_with_its_trailers_and_its_errors_are_doubt() {
    let trailers = HeaderMap::from_iter([("checksum".parse().unwrap(), 7.into())]);
    let service = service_fn(move |_| {
        let body = Full::new(Bytes::from("paid"))
            .with_trailers(std::future::ready(Some(Ok(trailers.clone()))));
        async { Ok::<_, !>(Response::new(body)) }
    });
    let [_, replay] =
        assert_http_replays(layer(&memory(), OnError::Release).layer(service), request("/", ""))
            .await;
    assert_eq!(replay.body(), "paid");

    let failing = layer(&memory(), OnError::Release)
        .layer(service_fn(async |_| Err::<Response<Body>, _>("timed out")));
    assert_eq!(
        failing.clone().oneshot(request("/", Body::empty())).await.unwrap_err(),
        "timed out"
    );
    assert_eq!(failing.oneshot(request("/", Body::empty())).await.unwrap().status(), 409);
}

#[tokio::test]
async fn another_axum_is_refused_until_it_says_where_its_whole_uri_is() {
    use axum_0_7::extract::OriginalUri;
    let statuses = async |layer: IdempotencyLayer| {
        let pay = axum_0_7::Router::new()
            .route("/pay", axum_0_7::routing::post(async || "paid"))
            .layer(layer);
        let app = axum_0_7::Router::new().nest("/a", pay.clone()).nest("/b", pay);
        let call = async |path| {
            let response = app.clone().oneshot(request(path, axum_0_7::body::Body::empty())).await;
            response.unwrap().status().as_u16()
        };
        [call("/a/pay").await, call("/b/pay").await]
    };
    let plain = || layer(&memory(), OnError::Release);
    assert_eq!(statuses(plain()).await, [500, 500]);
    let told = plain().uri(|head| head.extensions.get::<OriginalUri>().unwrap().0.clone());
    assert_eq!(statuses(told).await, [200, 422]);
}

#[tokio::test]
#[should_panic = "the replay's body differs"]
async fn the_helper_catches_a_replay_of_only_the_status() {
    let (app, _) = app(layer(&memory(), OnError::Release));
    let twin = ServiceExt::<Request<Full<Bytes>>>::map_response(app, |response| {
        let is_replay = response.headers().contains_key("idempotent-replayed");
        response.map(|body| if is_replay { Body::empty() } else { body })
    });
    assert_http_replays(twin, request("/pay", "")).await;
}
