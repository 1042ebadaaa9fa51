//! The tower layer, and the methods that set it up.

use std::any::type_name_of_val;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderName, Uri, response};
use tower_layer::Layer;

use super::header::IDEMPOTENCY_KEY;
use super::rules::{Disposition, KeySource, Rules, Service};
use super::service::Idempotency;
use crate::{Idem, OnError};

/// Makes `POST` and `PATCH` run once for each caller and `Idempotency-Key`. It needs a tokio
/// runtime.
#[derive(Clone, Debug)]
#[must_use]
pub struct IdempotencyLayer(Rules);

impl IdempotencyLayer {
    /// `scope` names the caller, so that one is never given another's response. A request for which
    /// it gives `None`, or an empty name, is refused. Only a hash of the name is stored.
    ///
    /// `on_error` says whether a 5xx did anything. 502 and 504 always may have.
    pub fn new(
        idem: Idem,
        scope: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
        on_error: OnError,
    ) -> Self {
        let own_crate = type_name_of_val(&scope).split("::").next().unwrap_or_default();
        Self(Rules {
            idem,
            scope: Arc::new(scope),
            service: Service::Crate(own_crate),
            key_source: KeySource::Header(IDEMPOTENCY_KEY.clone()),
            uri: None,
            compared_headers: Vec::new(),
            fingerprint: None,
            judge: None,
            has_idempotent_steps: false,
            stores_client_errors: false,
            on_error,
            ttl: Duration::from_hours(24),
            wait: Duration::ZERO,
            rerun_within: None,
            allow_keyless: false,
            max_request_size: 2 << 20,
        })
    }

    /// How long a response is replayed, after which its key is new again. The default is 24 hours.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self(Rules { ttl, ..self.0 })
    }

    /// Waits this long for a running duplicate, instead of answering 409 at once.
    pub fn wait(self, wait: Duration) -> Self {
        Self(Rules { wait, ..self.0 })
    }

    /// Runs an in-doubt request again, at most this long after its first attempt. It is safe only
    /// for handlers made of idempotent steps.
    pub fn rerun_within(self, window: Duration) -> Self {
        Self(Rules { rerun_within: Some(window), ..self.0 })
    }

    /// Says that every effect of the handlers is under the attribute or in one transaction. A retry then
    /// runs a handler again after any failure or crash, until the `ttl` has passed, and each step
    /// decides for itself.
    pub fn idempotent_steps(self) -> Self {
        Self(Rules { has_idempotent_steps: true, ..self.0 })
    }

    /// Stores a handler's 4xx too, as Stripe and the IETF draft do. 409, 425 and 429 still free the key.
    pub fn store_client_errors(self) -> Self {
        Self(Rules { stores_client_errors: true, ..self.0 })
    }

    /// Gives this service keys of its own, so that a caller can use one key at several services on a
    /// store. Adding or changing the name makes every key new.
    pub fn service(self, name: impl Into<String>) -> Self {
        Self(Rules { service: Service::Named(name.into()), ..self.0 })
    }

    /// Takes the key from another header, such as `webhook-id`.
    pub fn key_header(self, name: HeaderName) -> Self {
        Self(Rules { key_source: KeySource::Header(name), ..self.0 })
    }

    /// Takes the key from the request's head and body, as from the id of a webhook's event.
    pub fn key_from(
        self,
        find: impl Fn(&Parts, &[u8]) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self(Rules { key_source: KeySource::Body(Arc::new(find)), ..self.0 })
    }

    /// Refuses a retry that differs in this header, such as `Api-Version`. It may be repeated.
    pub fn compare_header(mut self, name: HeaderName) -> Self {
        self.0.compared_headers.push(name);
        self
    }

    /// Compares what `fingerprint` gives in place of the body, such as a JSON-RPC request without its
    /// `id`. Where it gives `None`, the body is compared as usual.
    pub fn fingerprint(
        self,
        fingerprint: impl Fn(&Parts, &[u8]) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        Self(Rules { fingerprint: Some(Arc::new(fingerprint)), ..self.0 })
    }

    /// Judges each response by its head and its body, for a protocol such as GraphQL that fails with a
    /// 200. Where it gives `None`, the status decides.
    pub fn judge(
        self,
        judge: impl Fn(&response::Parts, &[u8]) -> Option<Disposition> + Send + Sync + 'static,
    ) -> Self {
        Self(Rules { judge: Some(Arc::new(judge)), ..self.0 })
    }

    /// Says where the whole URI is, for a router that cuts a prefix off it. axum 0.8 needs no such help,
    /// and any other axum must have it.
    pub fn uri(self, uri: impl Fn(&Parts) -> Uri + Send + Sync + 'static) -> Self {
        Self(Rules { uri: Some(Arc::new(uri)), ..self.0 })
    }

    /// Lets a request with no `Idempotency-Key` through, unguarded, instead of answering 400.
    pub fn allow_keyless(self) -> Self {
        Self(Rules { allow_keyless: true, ..self.0 })
    }

    /// The largest request body, in bytes. The default is 2 MiB.
    pub fn max_request_size(self, bytes: usize) -> Self {
        Self(Rules { max_request_size: bytes, ..self.0 })
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = Idempotency<S>;

    fn layer(&self, inner: S) -> Idempotency<S> {
        Idempotency { inner, rules: Arc::new(self.0.clone()) }
    }
}
