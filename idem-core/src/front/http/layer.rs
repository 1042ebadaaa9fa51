//! The middleware's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderName, response};

use super::header::IDEMPOTENCY_KEY;
use super::rules::{Disposition, KeySource, Rules};
use super::service_name::ServiceName;
use crate::{Idem, OnError};

/// Makes `POST` and `PATCH` run once for each caller and `Idempotency-Key`. It needs a tokio
/// runtime.
///
/// `R` is the type of the request that the `scope` function reads. For actix-web, make the layer
/// with `actix::middleware`.
#[must_use]
pub struct IdempotencyLayer<R = Parts> {
    pub(super) rules: Rules,
    pub(super) scope: Arc<Scope<R>>,
}

type Scope<R> = dyn Fn(&R) -> Option<String> + Send + Sync;

#[cfg(feature = "http")]
impl IdempotencyLayer {
    /// Makes the layer. `scope` names the caller, so that no caller is given another's response. A
    /// request for which it gives `None`, or an empty name, is refused. Only a hash of the name is
    /// stored.
    ///
    /// `on_error` says whether a handler that answers with a 5xx may have acted. A 502 or a 504
    /// always leaves the key in doubt.
    pub fn new(
        idem: Idem,
        scope: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
        on_error: OnError,
    ) -> Self {
        Self::of(idem, scope, on_error)
    }

    /// Sets how to find a request's whole URI, for a router that cuts a prefix off it. axum 0.8
    /// does not need this. With any other version of axum, pass a function that returns its
    /// `OriginalUri`.
    pub fn uri(mut self, uri: impl Fn(&Parts) -> http::Uri + Send + Sync + 'static) -> Self {
        self.rules.uri = Some(Arc::new(uri));
        self
    }
}

impl<R> IdempotencyLayer<R> {
    pub(super) fn of<F>(idem: Idem, scope: F, on_error: OnError) -> Self
    where
        F: Fn(&R) -> Option<String> + Send + Sync + 'static,
    {
        let rules = Rules {
            idem,
            service: ServiceName::with_scope::<F>(),
            key_source: KeySource::Header(IDEMPOTENCY_KEY.clone()),
            #[cfg(feature = "http")]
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
        };
        Self { rules, scope: Arc::new(scope) }
    }

    /// How long a response is replayed, after which its key is new again. The default is 24 hours.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { rules: Rules { ttl, ..self.rules }, ..self }
    }

    /// Waits this long for a running duplicate, instead of answering 409 at once.
    pub fn wait(self, wait: Duration) -> Self {
        Self { rules: Rules { wait, ..self.rules }, ..self }
    }

    /// Runs an in-doubt request again, at most this long after its first attempt. It is safe only
    /// for handlers made of idempotent steps.
    pub fn rerun_within(self, window: Duration) -> Self {
        Self { rules: Rules { rerun_within: Some(window), ..self.rules }, ..self }
    }

    /// Declares that each effect in the handlers is guarded by `#[idempotent]`, or is in one
    /// transaction. A retry then runs a handler again after any failure or crash, until the `ttl`
    /// has passed, and the steps that are done replay.
    pub fn idempotent_steps(self) -> Self {
        Self { rules: Rules { has_idempotent_steps: true, ..self.rules }, ..self }
    }

    /// Stores a handler's 4xx too, as Stripe and the IETF draft do. 409, 425 and 429 still free the key.
    pub fn store_client_errors(self) -> Self {
        Self { rules: Rules { stores_client_errors: true, ..self.rules }, ..self }
    }

    /// Gives this service keys of its own, so that a caller can use one key at several services on a
    /// store. Adding or changing the name makes every key new.
    pub fn service(self, name: impl Into<String>) -> Self {
        Self { rules: Rules { service: ServiceName::Named(name.into()), ..self.rules }, ..self }
    }

    /// Takes the key from another header, such as `webhook-id`.
    ///
    /// # Panics
    ///
    /// If `name` is not a valid header name.
    pub fn key_header(self, name: impl AsRef<str>) -> Self {
        let name = header_name(name.as_ref());
        Self { rules: Rules { key_source: KeySource::Header(name), ..self.rules }, ..self }
    }

    /// Uses the key that `find` returns for the request's head and body, such as a webhook event's
    /// id.
    pub fn key_from(
        self,
        find: impl Fn(&Parts, &[u8]) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { rules: Rules { key_source: KeySource::Body(Arc::new(find)), ..self.rules }, ..self }
    }

    /// Refuses a retry that differs in this header, such as `Api-Version`. Call it once for each
    /// header.
    ///
    /// # Panics
    ///
    /// If `name` is not a valid header name.
    pub fn compare_header(mut self, name: impl AsRef<str>) -> Self {
        self.rules.compared_headers.push(header_name(name.as_ref()));
        self
    }

    /// Compares what `fingerprint` gives in place of the body, such as a JSON-RPC request without its
    /// `id`. Where it gives `None`, the body is compared as usual.
    pub fn fingerprint(
        self,
        fingerprint: impl Fn(&Parts, &[u8]) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        Self { rules: Rules { fingerprint: Some(Arc::new(fingerprint)), ..self.rules }, ..self }
    }

    /// Judges each response by its head and its body, for a protocol such as GraphQL that fails
    /// with a 200. If `judge` gives `None`, the status decides.
    pub fn judge(
        self,
        judge: impl Fn(&response::Parts, &[u8]) -> Option<Disposition> + Send + Sync + 'static,
    ) -> Self {
        Self { rules: Rules { judge: Some(Arc::new(judge)), ..self.rules }, ..self }
    }

    /// Lets a request with no `Idempotency-Key` through, unguarded, instead of answering 400.
    pub fn allow_keyless(self) -> Self {
        Self { rules: Rules { allow_keyless: true, ..self.rules }, ..self }
    }

    /// The largest request body, in bytes. The default is 2 MiB.
    pub fn max_request_size(self, bytes: usize) -> Self {
        Self { rules: Rules { max_request_size: bytes, ..self.rules }, ..self }
    }
}

fn header_name(name: &str) -> HeaderName {
    name.parse().unwrap_or_else(|_| panic!("{name:?} is not the name of a header"))
}

impl<R> Clone for IdempotencyLayer<R> {
    fn clone(&self) -> Self {
        Self { rules: self.rules.clone(), scope: self.scope.clone() }
    }
}

impl<R> fmt::Debug for IdempotencyLayer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut layer = f.debug_struct("IdempotencyLayer");
        layer.field("on_error", &self.rules.on_error).finish_non_exhaustive()
    }
}
