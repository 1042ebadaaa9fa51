//! Spans, events and metrics. They carry names and hashes, never values.

use std::time::{Duration, Instant};

use tracing::level_filters::LevelFilter;
use tracing::{Level, Span, field};

use crate::engine::error::{Error, ErrorKind};
use crate::engine::key::Key;
use crate::store::StoreError;

/// Records to both versions of `metrics`. Each has its own global recorder, and the application
/// installs only one.
macro_rules! measure {
    ($($kind:ident!$arguments:tt.$method:ident($value:expr);)*) => {
        #[cfg(feature = "metrics")]
        {$(
            metrics::$kind!$arguments.$method($value);
            metrics_0_24::$kind!$arguments.$method($value);
        )*}
    };
}

/// Returns the call's span. If another crate turns on tracing's `log` feature, even a disabled span
/// is costly to make and to record to, so this and `outcome` first check that it is enabled.
#[inline]
pub(crate) fn span(key: &Key) -> Span {
    if LevelFilter::current() >= Level::INFO { enabled_span(key) } else { Span::none() }
}

fn enabled_span(key: &Key) -> Span {
    let (outcome, attempt) = (field::Empty, field::Empty);
    tracing::info_span!(target: "idem", "effect", effect = key.effect(), %key, outcome, attempt)
}

/// Reports how a call ended. Every call that has a key and a store gets here.
pub(crate) fn outcome(span: &Span, key: &Key, outcome: &'static str, attempt: u32) {
    if !span.is_disabled() {
        span.record("outcome", outcome).record("attempt", attempt);
    }
    tracing::debug!(target: "idem", parent: span, effect = key.effect(), %key, outcome, attempt, "call ended");
    measure! {
        counter!("idem_calls_total", "effect" => key.effect().to_owned(), "outcome" => outcome).increment(1);
    }
}

pub(crate) fn refused(span: &Span, key: &Key, error: &Error) {
    let name = match error.kind() {
        ErrorKind::InProgress => "in_progress",
        ErrorKind::InDoubt => "in_doubt",
        ErrorKind::Mismatch => "mismatch",
        ErrorKind::Changed => "changed",
        ErrorKind::Stale => "stale",
        ErrorKind::Unreadable => "unreadable",
        ErrorKind::BadKey | ErrorKind::InvalidInput | ErrorKind::NoStore | ErrorKind::Store => {
            "store_error"
        }
    };
    let attempt = error.record().map_or(0, crate::Record::attempts);
    if error.kind() == ErrorKind::InDoubt {
        // A process that died could not log its doubt, so each call that meets a doubt logs it.
        doubt(span, key, attempt, error);
    }
    outcome(span, key, name, attempt);
}

pub(crate) fn doubt(span: &Span, key: &Key, attempt: u32, cause: &dyn std::fmt::Display) {
    let effect = key.effect();
    tracing::warn!(target: "idem", parent: span, effect, %key, attempt, %cause, "effect in doubt");
}

pub(crate) fn unstored(span: &Span, key: &Key, cause: &str) {
    tracing::error!(
        target: "idem", parent: span, effect = key.effect(), %key, cause,
        "result not stored"
    );
}

pub(crate) fn deferred(span: &Span, key: &Key, cause: &Error) {
    tracing::warn!(
        target: "idem", parent: span, effect = key.effect(), %key, %cause,
        "outcome not stored yet: retrying in the background"
    );
}

pub(crate) fn not_settled(doubt: &crate::Record) {
    tracing::warn!(target: "idem", effect = doubt.effect(), key = %doubt.key(), "doubt not settled yet");
}

pub(crate) fn not_listed(cause: &Error) {
    tracing::warn!(target: "idem", %cause, "the reconciler could not read a record");
}

/// How many doubts an effect has, and the age of the oldest.
#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(crate) fn doubts(effect: &str, count: u32, oldest: Duration) {
    measure! {
        gauge!("idem_doubts", "effect" => effect.to_owned()).set(count);
        gauge!("idem_oldest_doubt_seconds", "effect" => effect.to_owned()).set(oldest);
    }
}

pub(crate) fn lost(cause: &StoreError) {
    tracing::error!(target: "idem", %cause, "store lost");
}

#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(crate) fn batch(size: usize, start: Instant) {
    measure! {
        histogram!("idem_store_seconds").record(start.elapsed());
        histogram!("idem_batch_size").record(u32::try_from(size).unwrap_or(u32::MAX));
    }
}
