//! Converts between actix-web's types and those of `http` 1, in which the rules are written.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::dev::{Payload, ServiceRequest};
use actix_web::{HttpResponse, http as actix_http};
use bytes::Bytes;
use futures_util::Stream;
use http::{HeaderMap, Request, Response, StatusCode, request};
use http_body::{Body as _, Frame};

use super::super::body::{Body, BoxError};
use super::super::problem::Problem;
use super::super::rules::Disposition;

type Polled<T, E = BoxError> = Poll<Option<Result<T, E>>>;

pub(super) fn request_head(request: &ServiceRequest) -> Result<request::Parts, Problem> {
    let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
    let head = Request::builder().method(request.method().as_str()).uri(target).body(());
    let (mut head, ()) = head.map_err(|_| Problem::BrokenBody)?.into_parts();
    head.headers = headers(request.headers());
    Ok(head)
}

pub(super) fn response_head(response: &HttpResponse<()>) -> Response<()> {
    let mut head = Response::new(());
    (*head.status_mut(), *head.headers_mut()) =
        (status(response.status()), headers(response.headers()));
    if let Some(disposition) = response.extensions().get::<Disposition>() {
        head.extensions_mut().insert(*disposition);
    }
    head
}

/// A response that is all in memory. actix-web cannot send trailers.
pub(super) fn response(response: Response<Body<()>>) -> HttpResponse {
    let status = actix_http::StatusCode::from_u16(response.status().as_u16());
    let mut builder = HttpResponse::build(status.expect("both versions take the same codes"));
    for (name, value) in response.headers() {
        builder.append_header((name.as_str(), value.as_bytes()));
    }
    builder.body(response.into_body().read)
}

pub(super) fn status(status: actix_http::StatusCode) -> StatusCode {
    StatusCode::from_u16(status.as_u16()).expect("both versions take the same codes")
}

fn headers(headers: &actix_http::header::HeaderMap) -> HeaderMap {
    let pairs = headers.iter().filter_map(|(name, value)| {
        Some((name.as_str().try_into().ok()?, value.as_bytes().try_into().ok()?))
    });
    pairs.collect()
}

/// A request's body.
pub(super) struct Incoming(pub(super) Payload);

impl http_body::Body for Incoming {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled<Frame<Bytes>> {
        Pin::new(&mut self.0).poll_next(context).map_ok(Frame::data).map_err(Into::into)
    }
}

/// A handler's body.
pub(super) struct Outgoing(pub(super) BoxBody);

impl http_body::Body for Outgoing {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled<Frame<Bytes>> {
        let chunk = Pin::new(&mut self.0).poll_next(context);
        chunk.map_ok(Frame::data).map_err(|error| error.to_string().into())
    }
}

/// A handler's body after it was judged, with the size that the handler gave it.
pub(super) struct Judged(pub(super) Body<Outgoing>, pub(super) BodySize);

impl MessageBody for Judged {
    type Error = io::Error;

    fn size(&self) -> BodySize {
        match (self.1, self.0.size_hint().exact()) {
            (BodySize::Stream, Some(size)) => BodySize::Sized(size),
            (size, _) => size,
        }
    }

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled<Bytes, io::Error> {
        let frame = ready!(Pin::new(&mut self.0).poll_frame(context))
            .transpose()
            .map_err(io::Error::other)?;
        Poll::Ready(frame.and_then(|frame| frame.into_data().ok()).map(Ok))
    }
}
