//! Times and spans, as whole milliseconds.

use std::time::{Duration, SystemTime};

/// A span, or a time on some clock. A store's clock counts from the Unix epoch.
pub(crate) type Millis = u64;

/// A thousand years. Longer spans are cut to it, so that a time plus a span is exact in a
/// `bigint` and in Lua's floats.
pub(crate) const LONGEST: Millis = 1000 * 365 * DAY;
pub(crate) const DAY: Millis = 24 * 60 * 60 * 1000;

/// Rounds up, so that a short span never becomes no span.
pub(crate) fn millis(span: Duration) -> Millis {
    let whole = span.as_secs().saturating_mul(1000);
    whole.saturating_add(span.subsec_nanos().div_ceil(1_000_000).into()).min(LONGEST)
}

pub(crate) fn system_time(time: Millis) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time.min(LONGEST))
}

/// The pause before the `nth` repeat of something: it doubles, from 2 ms to 128 ms.
pub(crate) fn backoff(nth: u32) -> Millis {
    1 << nth.min(7)
}
