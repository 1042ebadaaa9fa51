//! The reasons that a call is refused, and what each tells the user to do.

use super::Request;
use crate::engine::error::{Error, ErrorKind};
use crate::engine::record::Record;
use crate::engine::time::Millis;
use crate::store::StoreError;

pub(crate) enum Refusal {
    OtherFunction,
    OtherArguments(Vec<String>),
    Changed(String),
    /// A record under an earlier key does not say what these newly keyed fields were.
    Unvouched(Vec<&'static str>),
    Stale,
    InDoubt,
    /// `recover` found nothing, but the doubt is younger than a lease.
    TooSoon(Millis),
    /// The effect that this one undoes, or is undone by, is in doubt.
    OppositeInDoubt,
    /// The doubt has had its `max_attempts`.
    Exhausted,
    /// A reconciler came for a doubt that someone else has just tried or settled.
    NotDue,
    /// A reconciler's handler made another call than the one in doubt.
    NotResumed,
    InProgress,
    Reentered,
    Unreadable(String),
    Store(StoreError),
}

impl Refusal {
    pub(crate) fn into_error(self, request: &Request, met: Option<Record>) -> Error {
        let key = request.key.hash();
        let error =
            |kind, predicate: &str| Error::about(kind, request.key.effect(), key, predicate);
        let doubt = |advice: &str| {
            let cause = met.as_ref().and_then(Record::doubt);
            let cause = cause.map_or_default(|cause| format!(" ({cause})"));
            let text = format!("may have happened{cause}. {advice}: idem show {key}");
            error(ErrorKind::InDoubt, &text)
        };
        let error = match self {
            Self::OtherFunction => error(
                ErrorKind::Mismatch,
                "was taken by a function with another origin (module, `Self` type or type \
                 parameters). If they are two effects, give one a new `name`. If the function \
                 moved, give it its own bare name as `name`, which keeps its keys",
            ),
            Self::OtherArguments(names) => error(
                ErrorKind::Mismatch,
                &format!(
                    "was taken by a call that differs in `{}`. If this is another effect, put \
                     what differs in the key. If it makes no difference, put it in `skip`",
                    names
                        .iter()
                        .map(|name| name.escape_debug().to_string())
                        .collect::<Vec<_>>()
                        .join("`, `")
                ),
            )
            .differing_in(names),
            Self::Changed(why) => error(ErrorKind::Changed, &why),
            Self::Unvouched(names) => error(
                ErrorKind::Changed,
                &format!(
                    "has a record under its earlier key, which does not show whether it was for the \
                     same `{}`. Say which calls the earlier key covers, with `was(.., when = ..)`",
                    names.join("`, `")
                ),
            ),
            Self::Stale => error(
                ErrorKind::Stale,
                "was done over 24 h ago, so this call could be a late retry or a new effect. Put \
                 the period or an id in the key and say `ttl = \"forever\"`, or give a `ttl` after \
                 which the effect may run again",
            ),
            Self::OppositeInDoubt => error(
                ErrorKind::InDoubt,
                &format!(
                    "is paired by `undoes` with an effect that may have happened. Settle that one first: idem show {}",
                    met.as_ref().map_or(key, Record::key)
                ),
            ),
            Self::Exhausted => doubt("It has reached `max_attempts`, so a person must settle it"),
            Self::NotDue => {
                error(ErrorKind::InProgress, "has just been tried, or settled, by someone else")
            }
            Self::NotResumed => error(
                ErrorKind::Mismatch,
                "is not the effect that the reconciler was resuming, and was not run. The handler must \
                 pass the kept arguments on as they are, in their order",
            ),
            Self::InDoubt => doubt(
                "It will not run again until `recover`, `rerun_within` or an operator settles it",
            ),
            Self::TooSoon(left) => doubt(
                "`recover` found no trace of it, but the provider may still be working. Retry once \
                 the doubt has lasted for one lease, or ask the provider",
            )
            .passing_in(left),
            Self::InProgress => error(
                ErrorKind::InProgress,
                "is running in another attempt, or that attempt died and its lease has not lapsed yet. \
                 Retry later, or raise `wait`",
            ),
            Self::Reentered => error(
                ErrorKind::InProgress,
                "called itself with its own key, and would wait for ever. Give the inner call \
                 another key",
            ),
            Self::Unreadable(why) => error(
                ErrorKind::Unreadable,
                &format!("is done and will not run again, but its value cannot be replayed: {why}"),
            ),
            Self::Store(cause) => {
                error(ErrorKind::Store, &format!("could not use its store: {cause}"))
                    .caused_by(cause)
            }
        };
        error.meeting(met)
    }
}
