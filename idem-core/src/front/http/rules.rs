//! The layer's settings, and what they make of a request and of a response.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::OriginalUri;
use http::request::Parts;
use http::{Method, StatusCode};

use super::body::{Body, Rest};
use super::header;
use super::problem::Problem;
use crate::{Effect, Idem, Key, OnError};

type ScopeFn = dyn Fn(&Parts) -> Option<String> + Send + Sync;

#[derive(Clone)]
pub(super) struct Rules {
    pub(super) idem: Idem,
    pub(super) scope: Arc<ScopeFn>,
    pub(super) on_error: OnError,
    pub(super) ttl: Duration,
    pub(super) wait: Duration,
    pub(super) rerun_within: Option<Duration>,
    pub(super) allow_keyless: bool,
    pub(super) max_request_size: usize,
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
    /// The effect's key, or `None` for a request that passes through.
    pub(super) fn key(&self, head: &Parts) -> Result<Option<Key>, Problem> {
        if !matches!(head.method, Method::POST | Method::PATCH) {
            return Ok(None);
        }
        let Some(key) = header::key(&head.headers)? else {
            return if self.allow_keyless { Ok(None) } else { Err(Problem::MissingKey) };
        };
        let scope =
            (self.scope)(head).filter(|scope| !scope.is_empty()).ok_or(Problem::UnknownCaller)?;
        // A scope is often a credential.
        let key = Key::builder("http").field("key", &key).redacted("scope", &scope);
        key.build().map(Some).map_err(Problem::Refused)
    }

    /// The effect that a request asks for, once its body has been read.
    pub(super) fn effect<B>(
        &self,
        key: Key,
        head: &Parts,
        body: &Body<B>,
    ) -> Result<Effect, Problem> {
        match body.rest {
            Rest::End => {}
            Rest::Unread(_) => return Err(Problem::TooLarge(self.max_request_size)),
            Rest::Failed(_) => return Err(Problem::BrokenBody),
        }
        // A nested router sees `/a/pay` and `/b/pay` as the same `/pay`.
        let uri = head.extensions.get::<OriginalUri>().map_or(&head.uri, |original| &original.0);
        let target =
            [head.method.as_str(), " ", uri.path(), "?", uri.query().unwrap_or_default()].concat();
        let effect = Effect::new(key)
            .store(&self.idem)
            .ttl(self.ttl)
            .wait(self.wait)
            .check_bytes("target", target.as_bytes())
            .check_bytes("body", &body.read);
        Ok(self.rerun_within.into_iter().fold(effect, Effect::rerun_within))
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

impl fmt::Debug for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rules").field("on_error", &self.on_error).finish_non_exhaustive()
    }
}
