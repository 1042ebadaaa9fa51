//! A body of which some, or all, has been read already.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The body of a request or a response that has passed through the layer.
pub struct Body<B> {
    pub(super) read: Bytes,
    pub(super) trailers: Option<Box<HeaderMap>>,
    pub(super) rest: Rest<B>,
}

/// What follows the bytes that have been read.
pub(super) enum Rest<B> {
    End,
    Unread(Pin<Box<B>>),
    Failed(BoxError),
}

impl<B> Body<B> {
    pub(super) fn whole(read: Bytes, trailers: Option<Box<HeaderMap>>) -> Self {
        Self { read, trailers, rest: Rest::End }
    }

    pub(super) fn untouched(body: B) -> Self {
        Self { read: Bytes::new(), trailers: None, rest: Rest::Unread(Box::pin(body)) }
    }
}

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>>> Body<B> {
    /// Reads to the end, to a failure, or until the body is known to be over `limit` bytes.
    pub(super) async fn buffer(body: B, limit: usize) -> Self {
        let mut body = Box::pin(body);
        let (mut read, mut trailers) = (Bytes::new(), None);
        let rest = loop {
            if body.size_hint().lower().saturating_add(read.len() as u64) > limit as u64 {
                break Rest::Unread(body);
            }
            match body.frame().await.map(|frame| frame.map(Frame::into_data)) {
                None => break Rest::End,
                Some(Err(error)) => break Rest::Failed(error.into()),
                Some(Ok(Ok(data))) if read.is_empty() => read = data,
                Some(Ok(Ok(data))) => {
                    // This copies only while the first chunk is shared with its sender.
                    let mut grown = BytesMut::from(read);
                    grown.extend_from_slice(&data);
                    read = grown.freeze();
                }
                Some(Ok(Err(frame))) => trailers = frame.into_trailers().ok().map(Box::new),
            }
        };
        Self { read, trailers, rest }
    }
}

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>>> http_body::Body for Body<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if !self.read.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.read)))));
        }
        if let Rest::Unread(body) = &mut self.rest {
            return body.as_mut().poll_frame(context).map_err(Into::into);
        }
        Poll::Ready(match std::mem::replace(&mut self.rest, Rest::End) {
            Rest::Failed(error) => Some(Err(error)),
            _ => self.trailers.take().map(|trailers| Ok(Frame::trailers(*trailers))),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty()
            && match &self.rest {
                Rest::End => self.trailers.is_none(),
                Rest::Unread(body) => body.is_end_stream(),
                Rest::Failed(_) => false,
            }
    }

    /// HTTP/1 can send trailers, or signal a failure, only where the length is not announced.
    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::End if self.trailers.is_none() => SizeHint::with_exact(0),
            Rest::Unread(body) => body.size_hint(),
            _ => SizeHint::new(),
        };
        let (read, mut hint) = (self.read.len() as u64, SizeHint::new());
        hint.set_lower(rest.lower().saturating_add(read));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(read));
        }
        hint
    }
}

impl<B> fmt::Debug for Body<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
