//! The layer's settings, and what they make of a response.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::request::Parts;
use tower_layer::Layer;

use super::service::Idempotency;
use crate::failure::OnError;
use crate::idem::Idem;

type ScopeFn = dyn Fn(&Parts) -> Option<String> + Send + Sync;

/// Makes `POST` and `PATCH` run once for each caller and `Idempotency-Key`. It needs a tokio
/// runtime.
#[derive(Clone)]
#[must_use]
pub struct IdempotencyLayer {
    pub(super) idem: Idem,
    pub(super) scope: Arc<ScopeFn>,
    on_error: OnError,
    pub(super) ttl: Duration,
    pub(super) wait: Duration,
    pub(super) rerun_within: Option<Duration>,
    pub(super) allow_keyless: bool,
    pub(super) max_request_size: usize,
}

/// What becomes of the key. A handler that puts one in its response's extensions overrules the
/// status code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// Store this response, and replay it to every retry.
    Store,
    /// Nothing happened, so a retry runs the handler again.
    Release,
    /// Something may have happened.
    Doubt,
}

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
        Self {
            idem,
            scope: Arc::new(scope),
            on_error,
            ttl: Duration::from_hours(24),
            wait: Duration::ZERO,
            rerun_within: None,
            allow_keyless: false,
            max_request_size: 2 << 20,
        }
    }

    /// How long a response is replayed, after which its key is new again. The default is 24 hours.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// Waits this long for a running duplicate, instead of answering 409 at once.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Runs an in-doubt request again, at most this long after its first attempt. It is safe only
    /// for handlers made of idempotent steps.
    pub fn rerun_within(self, window: Duration) -> Self {
        Self { rerun_within: Some(window), ..self }
    }

    /// Lets a request with no `Idempotency-Key` through, unguarded, instead of answering 400.
    pub fn allow_keyless(self) -> Self {
        Self { allow_keyless: true, ..self }
    }

    /// The largest request body, in bytes. The default is 2 MiB.
    pub fn max_request_size(self, bytes: usize) -> Self {
        Self { max_request_size: bytes, ..self }
    }

    pub(super) fn disposition(&self, status: StatusCode) -> Disposition {
        match status.as_u16() {
            // After a 101, the work goes on where the layer cannot see it.
            100..200 | 408 | 502 | 504 => Disposition::Doubt,
            // 307 and 308 ask for the same request again, elsewhere.
            307 | 308 | 400..500 => Disposition::Release,
            200..400 => Disposition::Store,
            _ if self.on_error == OnError::Release => Disposition::Release,
            _ => Disposition::Doubt,
        }
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = Idempotency<S>;

    fn layer(&self, inner: S) -> Idempotency<S> {
        Idempotency { inner, settings: Arc::new(self.clone()) }
    }
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer").field("on_error", &self.on_error).finish_non_exhaustive()
    }
}
