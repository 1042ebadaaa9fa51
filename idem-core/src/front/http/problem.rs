//! The layer's own answers, as RFC 9457 problem details.

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use serde_json::json;

use super::body::Body;
use super::grpc;
use crate::{Advice, Error, ErrorKind};

pub(super) enum Problem {
    MissingKey,
    BadKey(&'static str),
    UnknownCaller,
    TooLarge(usize),
    BrokenBody,
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only axum hides it"))]
    UnknownUri,
    /// The layer refused the request, so its handler did not run.
    Refused(Error),
    /// The attribute refused one call, and the handler may have done something before it.
    StepRefused(Error),
}

/// Marks the answer to [`Problem::StepRefused`], which the layer must not take for a 4xx that did nothing.
pub(super) const STEP_REFUSED: &str = "idempotent-step-refused";

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl Problem {
    /// The detail, which claims no more than idem knows.
    fn detail(&self) -> &'static str {
        match (self, self.describe()) {
            (Self::StepRefused(_), (_, "misconfigured" | "unavailable", ..)) => {
                "One step of the request could not run, but earlier steps may have. Retry only with the same key."
            }
            (_, (.., detail)) => detail,
        }
    }

    /// The status, the name of the type, the title and the usual detail.
    fn describe(&self) -> (StatusCode, &'static str, &'static str, &'static str) {
        use StatusCode as Status;
        match self {
            Self::MissingKey => (
                Status::BAD_REQUEST,
                "missing-key",
                "Idempotency-Key is missing",
                "Send a unique Idempotency-Key header, and the same one with every retry.",
            ),
            Self::BadKey(detail) => {
                (Status::BAD_REQUEST, "bad-key", "Idempotency-Key is not valid", detail)
            }
            Self::UnknownCaller => (
                Status::FORBIDDEN,
                "unknown-caller",
                "The caller is not known",
                "A key belongs to one caller, and this request does not say whose it is.",
            ),
            Self::TooLarge(_) => (
                Status::PAYLOAD_TOO_LARGE,
                "too-large",
                "The request is too large",
                "Its body is over the limit. Nothing was done.",
            ),
            Self::BrokenBody => (
                Status::BAD_REQUEST,
                "broken-body",
                "The request's body did not arrive",
                "Nothing was done. Send it again.",
            ),
            Self::UnknownUri => (
                Status::INTERNAL_SERVER_ERROR,
                "unknown-uri",
                "The service is set up wrongly",
                "idem cannot find the whole URI under this version of axum. The service must set `IdempotencyLayer::uri`. Nothing was done.",
            ),
            Self::StepRefused(error) if error.kind() == ErrorKind::Mismatch => (
                Status::UNPROCESSABLE_ENTITY,
                "mismatch",
                "This action was already requested with other values",
                "Send the values of the first request. A new Idempotency-Key makes no difference.",
            ),
            Self::Refused(error) | Self::StepRefused(error) => match error.kind() {
                ErrorKind::Mismatch => (
                    Status::UNPROCESSABLE_ENTITY,
                    "mismatch",
                    "Idempotency-Key is already used",
                    "It was used for another request, or at another service. Use a new key for a new request.",
                ),
                ErrorKind::InProgress => (
                    Status::CONFLICT,
                    "in-progress",
                    "A request with this Idempotency-Key is still running",
                    "Retry with the same key to get its response.",
                ),
                ErrorKind::InDoubt => (
                    Status::CONFLICT,
                    "in-doubt",
                    "A request with this Idempotency-Key may have taken effect",
                    "It will not run again until the service settles it. Do not retry with a new key.",
                ),
                ErrorKind::Unreadable | ErrorKind::Stale => (
                    Status::INTERNAL_SERVER_ERROR,
                    "unreadable",
                    "The response cannot be replayed",
                    "The request took effect, but its response was not kept. Do not retry with a new key.",
                ),
                ErrorKind::Changed | ErrorKind::BadKey | ErrorKind::NoStore => (
                    Status::INTERNAL_SERVER_ERROR,
                    "misconfigured",
                    "The service cannot guard this request",
                    "Nothing was done. The service's log has the cause.",
                ),
                _ => (
                    Status::SERVICE_UNAVAILABLE,
                    "unavailable",
                    "The idempotency store is unavailable",
                    "This request did nothing. Retry with the same key.",
                ),
            },
        }
    }

    /// Whether a retry of the same request may succeed without anyone's help.
    fn may_pass(&self) -> bool {
        match self {
            Self::Refused(error) | Self::StepRefused(error) => error.advice() != Advice::Park,
            _ => matches!(self, Self::BrokenBody),
        }
    }

    /// The code and the message for a gRPC client.
    pub(super) fn into_grpc(self) -> (u16, String) {
        self.log();
        let ((status, name, title, _), detail) = (self.describe(), self.detail());
        let code = match (status.as_u16(), name) {
            _ if self.may_pass() => 14,
            (400 | 422, _) => 3,
            (403, _) => 7,
            (413, _) => 8,
            (409, _) => 9,
            (_, "unreadable") => 15,
            _ => 13,
        };
        (code, format!("{title}. {detail}"))
    }

    /// Logs the cause of a 5xx for the operator, because the client is not told it.
    fn log(&self) {
        match (self, self.describe()) {
            (_, (status, ..)) if !status.is_server_error() => {}
            (Self::Refused(error) | Self::StepRefused(error), _) => {
                tracing::error!(target: "idem", %error, "request refused");
            }
            (_, (.., error)) => tracing::error!(target: "idem", error, "request refused"),
        }
    }

    pub(super) fn into_response<B>(self, is_grpc: bool) -> Response<Body<B>> {
        if is_grpc {
            let (code, text) = self.into_grpc();
            return grpc::refusal(code, &text);
        }
        self.log();
        let ((status, name, title, _), detail) = (self.describe(), self.detail());
        let kind = format!("urn:idem:problem:{name}");
        let mut json =
            json!({ "type": kind, "title": title, "status": status.as_u16(), "detail": detail });
        match &self {
            Self::TooLarge(limit) => json["limit"] = json!(limit),
            Self::Refused(error) | Self::StepRefused(error) => {
                json["record"] = json!(error.key().map(|key| key.to_string()));
            }
            _ => {}
        }

        let mut response = Response::new(Body::whole(json.to_string().into(), None));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if matches!(self, Self::StepRefused(_)) {
            headers.insert(STEP_REFUSED, HeaderValue::from_static("true"));
        }
        if matches!(name, "in-progress" | "unavailable") {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        // Generated SDKs obey these headers before they look at the status.
        for name in ["stripe-should-retry", "x-should-retry"] {
            headers.insert(
                name,
                HeaderValue::from_static(if self.may_pass() { "true" } else { "false" }),
            );
        }
        response
    }
}
