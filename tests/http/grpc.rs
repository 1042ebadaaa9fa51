//! gRPC, between a tonic server and a tonic client.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, Response};
use axum::routing::post;
use http_body_util::{BodyExt, Full};
use idem_core::http::OnError;
use idem_core::http::tonic::refusal;
use support::{Ledger, memory};
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use crate::app::{layer, refused_step};

/// One unary call, on a new connection.
pub(crate) async fn call<In, Out>(
    url: &str,
    path: &'static str,
    metadata: &[(&'static str, &str)],
    message: In,
) -> Result<tonic::Response<Out>, Status>
where
    In: prost::Message + 'static,
    Out: prost::Message + Default + 'static,
{
    let mut client =
        tonic::client::Grpc::new(Endpoint::new(url.to_owned()).unwrap().connect_lazy());
    let mut request = Request::new(message);
    for (name, value) in metadata {
        request.metadata_mut().insert(*name, value.parse().unwrap());
    }
    client.ready().await.unwrap();
    client.unary(request, path.parse().unwrap(), ProstCodec::default()).await
}

/// Ends with the code that it is sent. tonic puts that of a failure in the headers.
async fn pay(
    State(ledger): State<Arc<Ledger>>,
    request: axum::extract::Request,
) -> Response<tonic::body::Body> {
    let handler = tower::service_fn(move |request: Request<i32>| {
        let (run, code) = (ledger.act("pay"), Code::from_i32(request.into_inner()));
        std::future::ready(match code {
            Code::Ok => Ok(tonic::Response::new(format!("run {run}"))),
            code => Err(Status::new(code, format!("run {run}"))),
        })
    });
    tonic::server::Grpc::new(ProstCodec::default()).unary(handler, request).await
}

/// Fails with `UNAVAILABLE`, in the trailers.
async fn break_off(State(ledger): State<Arc<Ledger>>) -> Response<Body> {
    ledger.act("break off");
    ending_with(HeaderMap::from_iter([("grpc-status".parse().unwrap(), 14.into())]))
}

/// Fails as a step that idem refused, in the trailers.
async fn refuse(State(ledger): State<Arc<Ledger>>) -> Response<Body> {
    ledger.act("refuse");
    let mut trailers = HeaderMap::new();
    refusal(refused_step()).add_header(&mut trailers).unwrap();
    ending_with(trailers)
}

fn ending_with(trailers: HeaderMap) -> Response<Body> {
    let body = Full::new(Bytes::new()).with_trailers(async { Some(Ok(trailers)) });
    Response::builder().header("content-type", "application/grpc").body(Body::new(body)).unwrap()
}

async fn serve() -> (String, Arc<Ledger>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, ledger) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::<Ledger>::default());
    let routes = axum::Router::new()
        .route("/shop.Shop/Pay", post(pay))
        .route("/shop.Shop/BreakOff", post(break_off))
        .route("/shop.Shop/Refuse", post(refuse));
    let mut server = Server::builder().layer(layer(&memory(), OnError::Doubt));
    let server = server.add_routes(Routes::from(routes.with_state(ledger.clone())));
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    (url, ledger)
}

async fn send(url: &str, path: &'static str, key: &str, code: Code) -> Result<String, Code> {
    let answer =
        call(url, path, &[("customer", "ana"), ("idempotency-key", key)], code as i32).await;
    answer.map(tonic::Response::into_inner).map_err(|status| status.code())
}

#[tokio::test]
async fn a_call_is_judged_by_its_own_status_in_the_headers_or_the_trailers() {
    let doubt = || Err(Code::FailedPrecondition);
    for (path, code, retry, runs) in [
        ("/shop.Shop/Pay", Code::Ok, Ok("run 1".into()), 1),
        ("/shop.Shop/Pay", Code::NotFound, Err(Code::NotFound), 2),
        ("/shop.Shop/Pay", Code::Unavailable, doubt(), 1),
        ("/shop.Shop/Pay", Code::DeadlineExceeded, doubt(), 1),
        ("/shop.Shop/Refuse", Code::FailedPrecondition, doubt(), 1),
        ("/shop.Shop/BreakOff", Code::Unavailable, doubt(), 1),
    ] {
        let (url, ledger) = serve().await;
        let first = if code == Code::Ok { Ok("run 1".into()) } else { Err(code) };
        assert_eq!(send(&url, path, "a", code).await, first);
        assert_eq!((send(&url, path, "a", code).await, ledger.count()), (retry, runs));
    }
}

#[tokio::test]
async fn a_bad_or_reused_key_is_refused_in_grpcs_own_terms() {
    let (url, ledger) = serve().await;
    send(&url, "/shop.Shop/Pay", "a", Code::Ok).await.unwrap();
    for key in ["a", ""] {
        assert_eq!(
            send(&url, "/shop.Shop/Pay", key, Code::NotFound).await,
            Err(Code::InvalidArgument)
        );
    }
    let stranger =
        call::<i32, String>(&url, "/shop.Shop/Pay", &[("idempotency-key", "b")], 0).await;
    assert_eq!((stranger.unwrap_err().code(), ledger.count()), (Code::PermissionDenied, 1));
}
