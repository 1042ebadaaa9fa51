//! Each framework's server, and the clients for it.

use std::sync::Arc;

use actix_web::{App, HttpServer, web};
use axum::http::HeaderMap;
use idem_core::Idem;
use idem_core::http::{IdempotencyLayer, OnError, actix};
use serde_json::Value;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;

use crate::app::{World, handle_in_actix, layer, router};

/// A server, a client, and the version of HTTP between them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stack(Framework, Client, Version);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Framework {
    Axum,
    Actix,
    Tonic,
}

#[derive(Clone, Copy, Debug)]
enum Client {
    Reqwest,
    Curl,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Version {
    One,
    Two,
}

pub(crate) const STACKS: [Stack; 5] = [
    Stack(Framework::Axum, Client::Curl, Version::One),
    Stack(Framework::Axum, Client::Reqwest, Version::Two),
    Stack(Framework::Actix, Client::Reqwest, Version::One),
    Stack(Framework::Actix, Client::Curl, Version::Two),
    Stack(Framework::Tonic, Client::Reqwest, Version::Two),
];

/// Starts a server whose middleware has `OnError::$on_error`, and the settings that follow.
macro_rules! start {
    ($stack:expr, $idem:expr, $on_error:expr $(, $($settings:tt)+)?) => {
        crate::server::Server::start($stack, $idem, $on_error, |it| it $($($settings)+)?, |it| it $($($settings)+)?)
    };
}

/// Makes each function a test that runs on every stack.
macro_rules! on_each_stack {
    ($(async fn $name:ident($stack:ident) $body:block)*) => {$(
        #[tokio::test]
        async fn $name() {
            for $stack in crate::server::STACKS {
                println!("{:?}", $stack);
                $body
            }
        }
    )*};
}

pub(crate) use {on_each_stack, start};

pub(crate) struct Server {
    pub(crate) url: String,
    pub(crate) world: Arc<World>,
    stack: Stack,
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

type ActixLayer = IdempotencyLayer<actix_web::dev::ServiceRequest>;

fn serve_actix(listener: std::net::TcpListener, world: &Arc<World>, layer: ActixLayer) {
    let world = web::Data::from(world.clone());
    let app = move || {
        let routes = |prefix| {
            web::scope(prefix).wrap(layer.clone()).route("/{action}", web::to(handle_in_actix))
        };
        App::new().app_data(world.clone()).service(routes("/nested")).service(routes(""))
    };
    // Otherwise actix-web would not notice a client that hangs up.
    let server = HttpServer::new(app).workers(1).disable_signals().h1_allow_half_closed(false);
    tokio::spawn(server.listen(listener).unwrap().run());
}

impl Server {
    pub(crate) fn start(
        stack: Stack,
        idem: &Idem,
        on_error: OnError,
        for_tower: impl FnOnce(IdempotencyLayer) -> IdempotencyLayer,
        for_actix: impl FnOnce(ActixLayer) -> ActixLayer,
    ) -> Self {
        let (listener, world) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), World::new());
        let url = format!("http://{}", listener.local_addr().unwrap());
        if stack.0 == Framework::Actix {
            let scope = |request: &actix_web::dev::ServiceRequest| {
                Some(request.headers().get("customer")?.to_str().ok()?.into())
            };
            serve_actix(
                listener,
                &world,
                for_actix(actix::middleware(idem.clone(), scope, on_error)),
            );
            return Self { url, world, stack };
        }
        listener.set_nonblocking(true).unwrap();
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        let layer = for_tower(layer(idem, on_error));
        if stack.0 == Framework::Axum {
            tokio::spawn(axum::serve(listener, router(&world, |it| it.layer(layer))).into_future());
        } else {
            let mut server = tonic::transport::Server::builder().layer(layer);
            let routes = server.add_routes(Routes::from(router(&world, |it| it)));
            tokio::spawn(routes.serve_with_incoming(TcpIncoming::from(listener)));
        }
        Self { url, world, stack }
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
        let (url, Stack(_, client, version)) = (format!("{}{path}", self.url), self.stack);
        if let Client::Curl = client {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, body).unwrap();
            let (seconds, body) = (seconds.to_string(), format!("@{}", file.path().display()));
            return self
                .curl(path, headers, &["-m", &seconds, "-X", method, "--data-binary", &body])
                .await;
        }
        let client =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let client = if version == Version::Two { client.http2_prior_knowledge() } else { client };
        let client = client.retry(reqwest::retry::never()).build().unwrap();
        let request = client.request(method.parse().unwrap(), url).body(body.to_owned());
        let request = headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, value.as_bytes()));
        let response =
            request.timeout(std::time::Duration::from_secs_f32(seconds)).send().await.ok()?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Some(Answer { status, headers, body: response.bytes().await.ok()?.into() })
    }

    pub(crate) async fn curl(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        options: &[&str],
    ) -> Option<Answer> {
        let mut curl = std::process::Command::new("curl");
        curl.args(["-si", "--noproxy", "*", "-H", "Expect:"])
            .args(options)
            .arg(format!("{}{path}", self.url));
        curl.args((self.stack.2 == Version::Two).then_some("--http2-prior-knowledge"));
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
            status: String::from_utf8_lossy(&bytes).split(' ').nth(1).unwrap().parse().unwrap(),
            headers,
            body: bytes[end + 4..].into(),
        })
    }
}
