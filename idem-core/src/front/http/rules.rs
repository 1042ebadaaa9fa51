//! Applies the layer's settings: turns a request into an effect, and decides what its response does
//! to the key.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, StatusCode, Uri, request, response};

use super::body::{Body, Rest};
use super::meaning::MediaType;
use super::problem::{Problem, STEP_REFUSED};
use super::service_name::ServiceName;
use super::{grpc, header, meaning};
use crate::{Effect, Idem, Key, OnError};

#[cfg(feature = "http")]
type FindUri = Arc<dyn Fn(&request::Parts) -> Uri + Send + Sync>;
type OfRequest<T> = Arc<dyn Fn(&request::Parts, &[u8]) -> Option<T> + Send + Sync>;
type Judge = Arc<dyn Fn(&response::Parts, &[u8]) -> Option<Disposition> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Rules {
    pub(super) idem: Idem,
    pub(super) service: ServiceName,
    pub(super) key_source: KeySource,
    #[cfg(feature = "http")]
    pub(super) uri: Option<FindUri>,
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

/// The caller and the key, as far as a request's head gives them.
pub(super) struct Credentials {
    caller: Option<String>,
    /// `None` if the key is in the body.
    key: Option<String>,
}

#[derive(Clone)]
pub(super) enum KeySource {
    Header(HeaderName),
    Body(OfRequest<String>),
}

/// What a response does to its request's key. The status code decides by default. A handler can
/// overrule that by putting a `Disposition` in its response's extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Disposition {
    /// Store this response, and replay it to every retry.
    Store,
    /// Nothing happened, so a retry runs the handler again.
    Release,
    /// Something may have happened, so the key is left in doubt.
    Doubt,
}

impl Rules {
    pub(super) fn guards(method: &str) -> bool {
        matches!(method, "POST" | "PATCH")
    }

    /// Returns `None` for a request that passes through.
    pub(super) fn credentials(
        &self,
        headers: &HeaderMap,
        caller: impl FnOnce() -> Option<String>,
    ) -> Result<Option<Credentials>, Problem> {
        let caller = || caller().filter(|caller| !caller.is_empty());
        let KeySource::Header(name) = &self.key_source else {
            return Ok(Some(Credentials { caller: caller(), key: None }));
        };
        let Some(key) = self.required(header::key(headers, name)?)? else { return Ok(None) };
        let caller = caller().ok_or(Problem::UnknownCaller)?;
        Ok(Some(Credentials { caller: Some(caller), key: Some(key.into()) }))
    }

    fn required<K>(&self, key: Option<K>) -> Result<Option<K>, Problem> {
        if key.is_some() || self.allow_keyless { Ok(key) } else { Err(Problem::MissingKey) }
    }

    /// The effect that a request for `uri` asks for, if any, once its body has been read.
    pub(super) fn effect<B>(
        &self,
        credentials: Credentials,
        head: &request::Parts,
        uri: &Uri,
        body: &Body<B>,
    ) -> Result<Option<Effect>, Problem> {
        let body = match body.rest {
            Rest::End => &body.read,
            Rest::Unread(_) => return Err(Problem::TooLarge(self.max_request_size)),
            Rest::Failed(_) => return Err(Problem::BrokenBody),
        };
        let key = match &self.key_source {
            KeySource::Header(_) => credentials.key,
            KeySource::Body(find) => find(head, body).filter(|key| !key.trim().is_empty()),
        };
        let Some(key) = self.required(key)? else { return Ok(None) };
        let scope = credentials.caller.ok_or(Problem::UnknownCaller)?;
        let (named, unnamed) = match &self.service {
            ServiceName::Named(name) => (Some(name), ""),
            ServiceName::Unnamed(signs) => (None, &**signs),
        };
        // The scope is redacted because it is often a credential.
        let key = Key::builder("http")
            .field("key", &key)
            .redacted("scope", &scope)
            .field("service", &named);

        let target =
            [head.method.as_str(), " ", uri.path(), "?", uri.query().unwrap_or_default()].concat();
        let own = self.fingerprint.as_ref().and_then(|fingerprint| fingerprint(head, body));
        let media_type = MediaType::of(&head.headers);
        let meaning = own.or_else(|| media_type.meaning(body));
        let mut effect = Effect::new(key.build()?)
            .store(&self.idem)
            .ttl(self.ttl)
            .wait(self.wait)
            .check_bytes("target", target.as_bytes())
            .check_meaning("body", body, meaning.as_deref())
            .check_bytes("type", &media_type.to_compare())
            .check_bytes("service", unnamed.as_bytes());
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
        let status = if head.headers.contains_key(STEP_REFUSED) {
            Some(StatusCode::INTERNAL_SERVER_ERROR)
        } else {
            is_plain.then_some(head.status)
        };
        head.extensions.get().copied().or(status.map(|status| self.by_status(status)))
    }

    pub(super) fn disposition<B>(&self, head: &response::Parts, body: &Body<B>) -> Disposition {
        let is_whole = matches!(body.rest, Rest::End);
        let judged =
            || self.judge.as_ref().filter(|_| is_whole).and_then(|judge| judge(head, &body.read));
        self.disposition_by_head(head).or_else(judged).unwrap_or_else(|| {
            let is_grpc = head.status == StatusCode::OK && grpc::is_spoken(&head.headers);
            let trailers = body.trailers.as_deref();
            self.by_status(
                if trailers.is_some_and(|trailers| trailers.contains_key(STEP_REFUSED)) {
                    StatusCode::INTERNAL_SERVER_ERROR
                } else if is_grpc {
                    grpc::status(&head.headers, trailers)
                } else {
                    head.status
                },
            )
        })
    }

    pub(super) fn by_status(&self, status: StatusCode) -> Disposition {
        match status.as_u16() {
            // After a 101, the work goes on where the layer cannot see it. 499 is a client that left.
            100..200 | 408 | 499 | 502 | 504 => Disposition::Doubt,
            // These statuses ask for the same request again, later or elsewhere.
            307 | 308 | 409 | 425 | 429 => Disposition::Release,
            400..500 if !self.stores_client_errors => Disposition::Release,
            200..500 => Disposition::Store,
            _ if self.on_error == OnError::Release => Disposition::Release,
            _ => Disposition::Doubt,
        }
    }
}
