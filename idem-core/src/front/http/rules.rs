//! The layer's settings, and what they make of a request and of a response.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, Method, StatusCode, Uri, request, response};

use super::body::{Body, Rest};
use super::problem::Problem;
use super::{grpc, header, meaning};
use crate::{Effect, Idem, Key, OnError};

type OfHead<T> = Arc<dyn Fn(&request::Parts) -> T + Send + Sync>;
type OfRequest<T> = Arc<dyn Fn(&request::Parts, &[u8]) -> Option<T> + Send + Sync>;
type Judge = Arc<dyn Fn(&response::Parts, &[u8]) -> Option<Disposition> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Rules {
    pub(super) idem: Idem,
    pub(super) scope: OfHead<Option<String>>,
    pub(super) service: Service,
    pub(super) key_source: KeySource,
    pub(super) uri: Option<OfHead<Uri>>,
    pub(super) compared_headers: Vec<HeaderName>,
    pub(super) fingerprint: Option<OfRequest<Vec<u8>>>,
    pub(super) judge: Option<Judge>,
    pub(super) on_error: OnError,
    pub(super) ttl: Duration,
    pub(super) wait: Duration,
    pub(super) rerun_within: Option<Duration>,
    pub(super) has_idempotent_steps: bool,
    pub(super) stores_client_errors: bool,
    pub(super) allow_keyless: bool,
    pub(super) max_request_size: usize,
}

/// What tells this service from another on the same store.
#[derive(Clone)]
pub(super) enum Service {
    /// The name of its crate, which is compared.
    Crate(&'static str),
    /// A name that the program gave, which is in the key.
    Named(String),
}

#[derive(Clone)]
pub(super) enum KeySource {
    Header(HeaderName),
    Body(OfRequest<String>),
}

/// What becomes of the key. A handler that puts one in its response's extensions overrules the
/// status code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Disposition {
    /// Store this response, and replay it to every retry.
    Store,
    /// Nothing happened, so a retry runs the handler again.
    Release,
    /// Something may have happened.
    Doubt,
}

impl Rules {
    /// Whether a request may be guarded, as far as can be told before its body is read.
    pub(super) fn may_guard(&self, head: &request::Parts) -> Result<bool, Problem> {
        match &self.key_source {
            _ if !matches!(head.method, Method::POST | Method::PATCH) => Ok(false),
            KeySource::Header(_) => self.key(head, &[]).map(|key| key.is_some()),
            KeySource::Body(_) => Ok(true),
        }
    }

    /// The caller and the client's key, or `None` for a request that passes through.
    fn key(&self, head: &request::Parts, body: &[u8]) -> Result<Option<(String, String)>, Problem> {
        let key = match &self.key_source {
            KeySource::Header(name) => header::key(&head.headers, name)?.map(Into::into),
            KeySource::Body(find) => find(head, body).filter(|key| !key.trim().is_empty()),
        };
        let Some(key) = key else {
            return if self.allow_keyless { Ok(None) } else { Err(Problem::MissingKey) };
        };
        let scope = (self.scope)(head).filter(|scope| !scope.is_empty());
        Ok(Some((scope.ok_or(Problem::UnknownCaller)?, key)))
    }

    /// The effect that a request for `uri` asks for, if any, once its body has been read.
    pub(super) fn effect<B>(
        &self,
        head: &request::Parts,
        uri: &Uri,
        body: &Body<B>,
    ) -> Result<Option<Effect>, Problem> {
        let body = match body.rest {
            Rest::End => &body.read,
            Rest::Unread(_) => return Err(Problem::TooLarge(self.max_request_size)),
            Rest::Failed(_) => return Err(Problem::BrokenBody),
        };
        let Some((scope, key)) = self.key(head, body)? else { return Ok(None) };
        let (named, unnamed) = match &self.service {
            Service::Named(name) => (Some(name), ""),
            Service::Crate(name) => (None, *name),
        };
        // A scope is often a credential.
        let key = Key::builder("http")
            .field("key", &key)
            .redacted("scope", &scope)
            .field("service", &named);

        let target =
            [head.method.as_str(), " ", uri.path(), "?", uri.query().unwrap_or_default()].concat();
        let own = self.fingerprint.as_ref().and_then(|fingerprint| fingerprint(head, body));
        let meaning = own.or_else(|| meaning::of(&head.headers, body));
        let mut effect = Effect::new(key.build().map_err(Problem::Refused)?)
            .store(&self.idem)
            .ttl(self.ttl)
            .wait(self.wait)
            .check_bytes("target", target.as_bytes())
            .check_meaning("body", body, meaning.as_deref())
            .check_bytes("type", &meaning::media_type(&head.headers))
            .check_bytes("crate", unnamed.as_bytes());
        for name in &self.compared_headers {
            let mut values = Vec::new();
            head.headers
                .get_all(name)
                .iter()
                .for_each(|value| meaning::push(&mut values, value.as_bytes()));
            effect = effect.check_bytes(&format!("header {name}"), &values);
        }
        let window = self.rerun_within.or(self.has_idempotent_steps.then_some(self.ttl));
        Ok(Some(window.into_iter().fold(effect, Effect::rerun_within)))
    }

    /// What becomes of the key, unless that depends on the response's body or its trailers.
    pub(super) fn disposition_by_head(&self, head: &response::Parts) -> Option<Disposition> {
        let is_plain = self.judge.is_none() && !grpc::is_spoken(&head.headers);
        head.extensions.get().copied().or_else(|| is_plain.then(|| self.by_status(head.status)))
    }

    pub(super) fn disposition<B>(&self, head: &response::Parts, body: &Body<B>) -> Disposition {
        let is_whole = matches!(body.rest, Rest::End);
        let judged =
            || self.judge.as_ref().filter(|_| is_whole).and_then(|judge| judge(head, &body.read));
        self.disposition_by_head(head).or_else(judged).unwrap_or_else(|| {
            let is_grpc = head.status == StatusCode::OK && grpc::is_spoken(&head.headers);
            self.by_status(if is_grpc {
                grpc::status(&head.headers, body.trailers.as_deref())
            } else {
                head.status
            })
        })
    }

    fn by_status(&self, status: StatusCode) -> Disposition {
        match status.as_u16() {
            // After a 101, the work goes on where the layer cannot see it. 499 is a client that left.
            100..200 | 408 | 499 | 502 | 504 => Disposition::Doubt,
            // These ask for the same request again, later or elsewhere.
            307 | 308 | 409 | 425 | 429 => Disposition::Release,
            400..500 if !self.stores_client_errors => Disposition::Release,
            200..500 => Disposition::Store,
            _ if self.on_error == OnError::Release => Disposition::Release,
            _ => Disposition::Doubt,
        }
    }
}

impl fmt::Debug for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rules").field("on_error", &self.on_error).finish_non_exhaustive()
    }
}
