//! Everything that the guard says. Each text tells a model what happened, whether to try again, and
//! what to tell the user.

use super::token::ARGUMENT;
use crate::{Error, ErrorKind, Record};

pub(super) const MAY_HAVE_HAPPENED: &str = "This action may have happened, and its outcome is not known. \
    Do not try it again, in any wording. Tell the user that a person must check whether it took effect.";

pub(super) const DID_NOTHING: &str = "This call failed, and nothing was done. You may correct it and try again, or tell the user why it failed.";

pub(super) const STILL_RUNNING: &str = "An earlier call to this tool has not finished, so this one was not \
    run. Wait a few seconds, and then make exactly the same call again. Tell the user that it is in progress.";

pub(super) const UNKNOWN_ACCOUNT: &str = "Nothing was done, because the server does not know whose account \
    this call is for. Do not try again. Tell the user that the server is not set up for their account.";

pub(super) const BAD_TOKEN: &str = "Nothing was done, because `idem_token` was not given out for this \
    call, or has expired. Make the call again without it. There is nothing to tell the user yet.";

pub(super) fn bad_arguments(faults: &str) -> String {
    format!(
        "Nothing was done, because the arguments do not fit this tool's input schema: {faults}. Correct \
         them and try again. Ask the user if you lack something."
    )
}

pub(super) fn misconfigured(why: &str) -> String {
    format!(
        "Nothing was done, because {why}. Do not try again. Tell the user that this tool is set up wrongly."
    )
}

pub(super) fn replayed(record: &Record, token: Option<&str>) -> String {
    format!(
        "This was already done {}, and was not repeated. The result above is from that time. Do not call \
         again, and tell the user that it is done.{}",
        when(record),
        offer(token),
    )
}

pub(super) fn held_back(doubts: &[Record], token: &str) -> String {
    let describe = |doubt| format!("{} (record {:.12})", arguments(doubt), doubt.key().to_string());
    format!(
        "Nothing was done. Each of these earlier calls to this tool may have happened, and its outcome is not \
         known: {}. If this call is the same action in other words, do not try again, and tell the user that a \
         person must check whether it took effect. Only if it is a different action from each of them, make \
         this call again with `{ARGUMENT}` set to \"{token}\".",
        doubts.iter().map(describe).collect::<Vec<_>>().join(", "),
    )
}

/// The note for a refused call. If the call met a done record, the note offers `token` to repeat
/// it.
pub(super) fn refused(error: &Error, token: Option<&str>) -> String {
    match (error.kind(), error.record()) {
        (ErrorKind::InDoubt, Some(doubt)) if error.key() != Some(doubt.key()) => format!(
            "Nothing was done, because an earlier call to `{}` that this one would undo may have happened. Do \
             not try again. Tell the user that a person must check that call first (record {:.12}).",
            doubt.effect(),
            doubt.key().to_string(),
        ),
        (ErrorKind::InDoubt | ErrorKind::Mismatch, Some(doubt)) if doubt.doubt().is_some() => {
            format!(
                "{MAY_HAVE_HAPPENED} It was not run again. Its record is {:.12}.",
                doubt.key().to_string()
            )
        }
        (ErrorKind::Mismatch, Some(done)) if done.completed_at().is_some() => format!(
            "Nothing was done. A call for {} was already done {}, and this one differs from it in `{}`. Do \
             not try again, and tell the user about the earlier call.{}",
            arguments(done),
            when(done),
            error.differences().join("`, `"),
            offer(token),
        ),
        (ErrorKind::InProgress | ErrorKind::Mismatch, _) => STILL_RUNNING.into(),
        (ErrorKind::Unreadable | ErrorKind::Stale, Some(done)) => format!(
            "This was already done {}, and was not repeated, but its result was not kept. Do not call \
             again, and tell the user that it is done.{}",
            when(done),
            offer(token),
        ),
        (ErrorKind::BadKey, _) => bad_arguments(&error.to_string()),
        _ => {
            tracing::error!(target: "idem", %error, "tool call refused");
            "This call was not run, because the server cannot reach its record of earlier calls. Wait a few \
             seconds, and make the same call again. If that fails too, tell the user that the tool is \
             unavailable."
                .into()
        }
    }
}

fn offer(token: Option<&str>) -> String {
    let offer = |token| {
        format!(
            " Only if the user wants it done one more time, as a separate action, make this call again \
             with `{ARGUMENT}` set to \"{token}\"."
        )
    };
    token.map_or_default(offer)
}

fn when(done: &Record) -> String {
    format!(
        "at {}",
        humantime::format_rfc3339_seconds(done.completed_at().unwrap_or(done.started_at()))
    )
}

fn arguments(record: &Record) -> serde_json::Value {
    let mut fields: serde_json::Map<_, _> =
        serde_json::from_str(record.fields()).unwrap_or_default();
    fields.retain(|name, _| !name.starts_with("idem_"));
    fields.into()
}
