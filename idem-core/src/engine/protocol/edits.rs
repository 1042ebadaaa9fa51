//! The changes that an operator, an undo or a reconciler makes to a record, from outside any
//! attempt.

use super::rules::{Draft, HOST, advance};
use crate::engine::key::Key;
use crate::engine::record::Record;
use crate::engine::record::format::{Head, Parts, Stage};
use crate::engine::record::history::{EventKind, History};
use crate::engine::time::Millis;
use crate::engine::value::{Encoding, Value};

/// Why an operator may not say that the effect of `record` happened, or that it did not.
pub(crate) fn unresolvable(record: &Record, happened: bool) -> Option<&'static str> {
    match record.head().stage {
        Stage::Completed | Stage::Recovered if !happened => {
            Some("is known to have happened. Its value can be corrected, but it cannot run again")
        }
        stage if stage.is_done() && happened && record.is_erased() => {
            Some("was erased, so it cannot be given a value")
        }
        _ => None,
    }
}

/// Returns `record` as an operator has settled it: done if there is a `value`, and otherwise free.
pub(crate) fn resolve(record: &Record, value: Option<&Value>, by: &str, reason: &str) -> Draft {
    let stage = if value.is_some() { Stage::Resolved } else { Stage::Cleared };
    let mut history = History::of(&record.parts(), record.now());
    let by = format!("{by}@{}", *HOST);
    history.push(record.now(), EventKind::ending(stage), record.attempts(), &by, reason);

    let mut parts = advance(record.parts(), stage);
    parts.head.logged = true;
    (parts.head.encoding, parts.value) = (Encoding::Absent, b"");
    if let Some(value) = value {
        (parts.head.owner, parts.head.encoding, parts.value) = (0, value.encoding, &value.bytes);
        if record.head().stage.is_done() {
            // A correction is not a new completion, and must not restart the `ttl`.
            parts.head.since = record.head().since;
        }
    }
    Draft::of(Parts { history: &history.encode(), ..parts }, record.now())
}

/// Frees the done `record`, so that its effect can run again in `generation`. Its history stays.
pub(crate) fn reopen(record: &Record, generation: u64, by: &str, reason: &str) -> Draft {
    let mut history = History::of(&record.parts(), record.now());
    let by = format!("{by}@{}", *HOST);
    history.push(record.now(), EventKind::Reopened, record.attempts(), &by, reason);
    let retention = record.head().retention;
    let head = Head {
        logged: true,
        retention,
        erased: record.is_erased(),
        ..Head::new(Stage::Cleared, generation)
    };
    let parts =
        Parts { head, history: &history.encode(), checks: b"", value: b"", ..record.parts() };
    Draft::of(parts, 0).lasting(retention.span())
}

/// Notes in `doubt` that a reconciler tried it and failed before reserving the key, which delays
/// the next try.
pub(crate) fn postpone(doubt: &Record, why: &str) -> Draft {
    let mut kept = doubt.kept();
    kept.count_try(doubt.now());
    kept.set_error(why);
    Draft::of(Parts { value: &kept.encode(), ..doubt.parts() }, 0)
}

/// Returns the record of an effect that was done at `done_at`, before idem guarded it. It follows
/// the calling code's `ttl`.
pub(crate) fn import(key: &Key, value: &Value, done_at: Millis) -> Draft {
    let (encoding, stage) = (value.encoding, Stage::Resolved);
    let head =
        Head { attempts: 1, started: done_at, since: done_at, encoding, ..Head::new(stage, 0) };
    let (effect, fields) = (key.effect_bytes(), key.readable());
    let parts = Parts {
        effect,
        fields,
        host: b"import",
        value: &value.bytes,
        ..Parts::new(head, b"", [0; 6])
    };
    Draft::of(parts, 0)
}

/// Removes the fields and the value from `record`. Later writes keep the `erased` flag, so they
/// cannot bring either back.
pub(crate) fn erase(record: &Record) -> Draft {
    let mut parts = record.parts();
    parts.head.erased = true;
    Draft::of(parts, record.now())
}
