//! A service whose behaviour each request chooses, and two clients for it.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, Response, StatusCode};
use axum::response::IntoResponse;
use axum::routing::any;
use axum::{Extension, Router};
use futures_util::stream;
use idem_core::http::{Disposition, IdempotencyLayer, OnError};
use idem_core::{Attempt, Idem};
use serde_json::Value;
use support::Ledger;
use tokio::sync::Semaphore;

pub(crate) struct World {
    pub(crate) ledger: Ledger,
    /// `/slow` waits for a permit.
    pub(crate) gate: Semaphore,
}

pub(crate) fn layer(idem: &Idem, on_error: OnError) -> IdempotencyLayer {
    let scope = |request: &axum::http::request::Parts| {
        Some(request.headers.get("customer")?.to_str().ok()?.into())
    };
    IdempotencyLayer::new(idem.clone(), scope, on_error)
}

async fn handle(
    State(world): State<Arc<World>>,
    Path(action): Path<String>,
    attempt: Option<Extension<Attempt>>,
    body: Bytes,
) -> axum::response::Response {
    let run = world.ledger.act(attempt.map_or(String::new(), |attempt| attempt.key().into()));
    let chunks =
        |chunks: Vec<Result<Vec<u8>, &'static str>>| Body::from_stream(stream::iter(chunks));
    match action.as_str() {
        "panic" => panic!("in the handler"),
        "slow" => {
            drop(world.gate.acquire().await);
            (StatusCode::CREATED, format!("slow {run}")).into_response()
        }
        "validate" if body != "good" => StatusCode::UNPROCESSABLE_ENTITY.into_response(),
        "declined" => {
            (StatusCode::PAYMENT_REQUIRED, Extension(Disposition::Store), format!("declined {run}"))
                .into_response()
        }
        "dry-run" => Extension(Disposition::Release).into_response(),
        "unsure" => (StatusCode::BAD_REQUEST, Extension(Disposition::Doubt)).into_response(),
        "large" => chunks(vec![Ok(vec![b'x'; 1000]); 50]).into_response(),
        "broken" => chunks(vec![Ok(b"half".into()), Err("the stream broke")]).into_response(),
        "rich" => Response::builder()
            .status(201)
            .header("link", "</a>")
            .header("link", &b"</caf\xe9>"[..])
            .header("set-cookie", "session=1")
            .header("connection", "x-hop")
            .header("x-hop", "1")
            .body(chunks(vec![Ok(format!("order {run} ").into()), Ok(vec![0, 0xc0, 0xff])]))
            .unwrap(),
        other => {
            (other.parse().unwrap_or(StatusCode::CREATED), format!("run {run}")).into_response()
        }
    }
}

pub(crate) fn app(layer: IdempotencyLayer) -> (Router, Arc<World>) {
    let world = Arc::new(World { ledger: Ledger::default(), gate: Semaphore::new(0) });
    let routes =
        Router::new().route("/{action}", any(handle)).layer(layer).with_state(world.clone());
    (routes.clone().nest("/nested", routes), world)
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Client {
    Reqwest,
    Curl,
}

pub(crate) struct Server {
    pub(crate) url: String,
    pub(crate) world: Arc<World>,
    client: Client,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
}

impl Answer {
    /// The status, and then the body's text or the name of the layer's problem.
    pub(crate) fn brief(&self) -> String {
        let replayed =
            if self.headers.contains_key("idempotent-replayed") { " replayed" } else { "" };
        let mut text = String::from_utf8_lossy(&self.body).into_owned();
        if self.headers.get("content-type").is_some_and(|kind| kind == "application/problem+json") {
            let problem: Value = serde_json::from_str(&text).unwrap();
            assert!(
                problem["status"] == self.status
                    && problem["title"].is_string()
                    && problem["detail"].is_string()
            );
            text = problem["type"].as_str().unwrap().replace("urn:idem:problem:", "");
        }
        format!("{} {text}{replayed}", self.status).trim().into()
    }
}

pub(crate) const ANA: (&str, &str) = ("customer", "ana");

impl Server {
    pub(crate) async fn start(client: Client, layer: IdempotencyLayer) -> Self {
        let (app, world) = app(layer);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app).into_future());
        Self { url, world, client }
    }

    pub(crate) fn runs(&self) -> usize {
        self.world.ledger.count()
    }

    /// Posts nothing as ana, and returns [`Answer::brief`].
    pub(crate) async fn post(&self, path: &str, key: &str) -> String {
        self.brief("POST", path, &[ANA, ("idempotency-key", key)], "").await
    }

    pub(crate) async fn brief(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> String {
        self.send(method, path, headers, body, 30.0)
            .await
            .map_or("no answer".into(), |answer| answer.brief())
    }

    /// `None` if the connection fails, or the client hangs up after `seconds`.
    pub(crate) async fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
        seconds: f32,
    ) -> Option<Answer> {
        let url = format!("{}{path}", self.url);
        if let Client::Curl = self.client {
            return curl(method, &url, headers, body, seconds).await;
        }
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .unwrap();
        let request = client.request(method.parse().unwrap(), url).body(body.to_owned());
        let request = headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, value.as_bytes()));
        let response =
            request.timeout(std::time::Duration::from_secs_f32(seconds)).send().await.ok()?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Some(Answer { status, headers, body: response.bytes().await.ok()?.into() })
    }
}

async fn curl(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &str,
    seconds: f32,
) -> Option<Answer> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, body).unwrap();
    let mut curl = std::process::Command::new("curl");
    curl.args([
        "-si",
        "--noproxy",
        "*",
        "-H",
        "Expect:",
        "-m",
        &seconds.to_string(),
        "-X",
        method,
        url,
    ]);
    curl.arg("--data-binary").arg(format!("@{}", file.path().display()));
    for (name, value) in headers {
        curl.arg("-H").arg(if value.is_empty() {
            format!("{name};")
        } else {
            format!("{name}: {value}")
        });
    }
    let output = tokio::task::spawn_blocking(move || curl.output()).await.unwrap().unwrap();
    let bytes = output.status.success().then_some(output.stdout)?;

    let end = bytes.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':').unwrap());
        (name.try_into().unwrap(), value[1..].trim_ascii().try_into().unwrap())
    };
    let headers = bytes[..end].split(|byte| *byte == b'\n').skip(1).map(header).collect();
    Some(Answer {
        status: str::from_utf8(&bytes[9..12]).unwrap().parse().unwrap(),
        headers,
        body: bytes[end + 4..].into(),
    })
}
