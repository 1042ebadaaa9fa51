//! The tower layer, and the methods that set it up.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use tower_layer::Layer;

use super::rules::Rules;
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
        Self(Rules {
            idem,
            scope: Arc::new(scope),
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
