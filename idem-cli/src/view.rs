//! One record, as text and as JSON.

use std::io;
use std::time::SystemTime;

use idem_core::{Event, Record, State};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::output::{Output, age};

#[derive(Serialize)]
pub(crate) struct Summary<'a> {
    key: String,
    effect: &'a str,
    state: String,
    fields: Option<Box<RawValue>>,
    attempts: u32,
    revision: u64,
    started_at: String,
    age_seconds: u64,
    doubt: Option<String>,
    erased: bool,
    provider_key: String,
    fresh_provider_key: Option<String>,
}

impl<'a> Summary<'a> {
    pub(crate) fn of(record: &'a Record) -> Self {
        Self {
            key: record.key().to_string(),
            effect: record.effect(),
            state: record.state().to_string(),
            fields: raw(record.fields()),
            attempts: record.attempts(),
            revision: record.revision(),
            started_at: time(record.started_at()),
            age_seconds: record.age().as_secs(),
            doubt: record.doubt().map(|cause| cause.to_string()),
            erased: record.is_erased(),
            provider_key: record.attempt().key().to_owned(),
            fresh_provider_key: matches!(record.state(), State::Running | State::InDoubt)
                .then(|| record.attempt().fresh_key()),
        }
    }
}

#[derive(Serialize)]
struct Detail<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    enclosing: Option<String>,
    expires_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    no_result: Option<String>,
    history: Vec<Value>,
}

pub(crate) fn show(record: &Record, out: &mut Output) -> io::Result<()> {
    let (result, history) = (record.result_json(), record.history());
    let detail = Detail {
        summary: Summary::of(record),
        arguments: record.arguments_json().as_deref().and_then(raw),
        error: record.last_error(),
        enclosing: record.enclosing().map(|key| key.to_string()),
        expires_at: record.expires_at().map(time),
        result: result.as_deref().ok().and_then(raw),
        no_result: result.err(),
        history: history.iter().map(event).collect(),
    };
    if out.json {
        return out.json_line(&detail);
    }

    let Detail { summary, arguments, error, enclosing, expires_at, result, no_result, .. } = detail;
    let state =
        summary.doubt.map_or(summary.state.clone(), |cause| format!("{}: {cause}", summary.state));
    let result = result.map_or_else(
        || format!("none: {}", no_result.unwrap_or_default()),
        |json| json.to_string(),
    );
    let rows = [
        ("key", Some(summary.key)),
        ("effect", Some(record.effect().into())),
        ("fields", Some(if summary.erased { "erased" } else { record.fields() }.into())),
        ("state", Some(state)),
        (
            "lease",
            record.lease_left().map(|left| format!("{} left, unless it is renewed", age(left))),
        ),
        ("started", Some(format!("{}, {} ago", summary.started_at, age(record.age())))),
        ("expires", expires_at),
        ("attempts", Some(summary.attempts.to_string())),
        ("provider key", Some(summary.provider_key)),
        ("fresh key", summary.fresh_provider_key),
        ("arguments", arguments.map(|json| json.to_string())),
        ("error", error),
        ("called by", enclosing),
        ("revision", Some(summary.revision.to_string())),
        ("result", Some(result)),
    ];
    let rows: Vec<_> =
        rows.into_iter().filter_map(|(name, value)| Some([name.into(), value?])).collect();
    out.table(&mut [0; 2], &rows)?;
    out.line("")?;
    out.table(&mut [0; 3], &history.iter().map(event_row).collect::<Vec<_>>())
}

fn event(event: &Event) -> Value {
    let Event { at, kind, attempt, by, reason, .. } = event;
    json!({ "at": time(*at), "event": format!("{kind:?}"), "attempt": attempt, "by": by, "reason": reason })
}

fn event_row(Event { at, kind, attempt, by, reason, .. }: &Event) -> [String; 3] {
    let part =
        |joint, text: &str| if text.is_empty() { String::new() } else { format!("{joint}{text}") };
    [
        time(*at),
        format!("attempt {attempt}"),
        format!("{kind}{}{}", part(" by ", by), part(": ", reason)),
    ]
}

/// Puts JSON text on one line, and changes nothing else. Valid JSON has line breaks and tabs only
/// between tokens, so removing them is safe.
fn raw(json: &str) -> Option<Box<RawValue>> {
    RawValue::from_string(json.replace(['\n', '\r', '\t'], "")).ok()
}

fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}
