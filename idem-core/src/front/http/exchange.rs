//! One request, from its key to its stored response. A framework's middleware calls `admit`, then
//! the handler, then `conclude`.

use bytes::Bytes;
use http::{Response, Uri, request};

use super::body::{Body, BoxError, Rest};
use super::problem::Problem;
use super::rules::{Credentials, Disposition, Rules};
use super::stored::Stored;
use crate::{Concluding, Detacher, Reservation, Reserved};

/// What to do with a request.
#[expect(clippy::large_enum_variant, reason = "it is matched at once")]
pub(super) enum Admission {
    /// The request has no key, and `allow_keyless` lets it through.
    Pass,
    Replay(Stored),
    /// Run the handler, to its end even if the client leaves.
    Run(Reservation, Detacher),
}

impl Rules {
    /// Reserves the key of a request whose body has been read.
    pub(super) fn admit<B>(
        &self,
        credentials: Credentials,
        head: &request::Parts,
        uri: &Uri,
        body: &Body<B>,
    ) -> impl Future<Output = Result<Admission, Problem>> + Send + use<B> {
        let (effect, detacher) = (self.effect(credentials, head, uri, body), self.idem.detacher());
        async {
            let Some(effect) = effect? else { return Ok(Admission::Pass) };
            let detacher = detacher?;
            Ok(match effect.reserve().await? {
                Reserved::Held(reservation) => Admission::Run(reservation, detacher),
                Reserved::Replay(replay) => Admission::Replay(replay.value()?),
            })
        }
    }

    /// Judges the handler's response. The response must not be sent until the `Concluding` is
    /// ready.
    pub(super) async fn conclude<B>(
        &self,
        reservation: Reservation,
        response: Response<B>,
    ) -> (Concluding, Response<Body<B>>)
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
    {
        let (head, body) = response.into_parts();
        let body = match self.disposition_by_head(&head) {
            Some(Disposition::Release | Disposition::Doubt) => Body::untouched(body),
            _ => Body::buffer(body, self.idem.max_value_size()).await,
        };
        let concluding = match (self.disposition(&head, &body), &body.rest) {
            (Disposition::Release, _) => reservation.release(),
            (Disposition::Doubt, _) | (_, Rest::Failed(_)) => reservation.doubt(),
            (Disposition::Store, Rest::End) => reservation.complete(&Stored::new(&head, &body)),
            (Disposition::Store, Rest::Unread(_)) => reservation.complete_oversized(),
        };
        (concluding, Response::from_parts(head, body))
    }
}
