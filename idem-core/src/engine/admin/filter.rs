//! Selects the records that an operator's call applies to.

use std::time::Duration;

use crate::engine::key::{number, readable};
use crate::engine::record::format::Stage;
use crate::engine::record::{Record, State};
use crate::store::Scan;

/// Selects records. Every condition must hold, and the default selects all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Filter {
    state: Option<State>,
    is_unsettled: bool,
    effect: Option<String>,
    /// Each name, with the JSON texts that its value may have.
    fields: Vec<(String, Vec<String>)>,
    within: Option<Duration>,
    prefix: String,
}

impl Filter {
    /// Only records in this state.
    pub fn state(self, state: State) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Only records that are running or in doubt.
    pub fn unsettled(self) -> Self {
        Self { is_unsettled: true, ..self }
    }

    /// Only records of this effect.
    pub fn effect(self, name: impl Into<String>) -> Self {
        Self { effect: Some(name.into()), ..self }
    }

    /// Only records whose key field `name` has this value, as text or as JSON: `7` finds the number
    /// and the text alike. It finds redacted fields too.
    pub fn field(mut self, name: impl Into<String>, value: &str) -> Self {
        let mut spellings = vec![serde_json::Value::from(value).to_string(), value.to_owned()];
        // Text with leading zeros, such as an account code, is not matched as a number.
        let is_json = serde_json::from_str::<serde_json::Number>(value).is_ok();
        spellings.extend(number::plain(value).filter(|_| is_json));
        self.fields.push((name.into(), spellings));
        self
    }

    /// Only records that changed at most this long ago.
    pub fn since(self, age: Duration) -> Self {
        Self { within: Some(age), ..self }
    }

    pub(super) fn prefix(prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..Self::default() }
    }

    pub(super) fn scan(&self) -> Scan {
        let unsettled =
            self.is_unsettled || matches!(self.state, Some(State::Running | State::InDoubt));
        Scan { unsettled, prefix: self.prefix.clone(), cursor: None }
    }

    pub(super) fn is_narrow(&self) -> bool {
        self.effect.is_some() || !self.fields.is_empty()
    }

    pub(super) fn matches(&self, record: &Record) -> bool {
        // A released key's row only blocks late writes, and describes no effect.
        record.head().stage != Stage::Released
            && self.state.is_none_or(|state| record.state() == state)
            && (!self.is_unsettled || record.head().stage.is_unsettled())
            && self.effect.as_ref().is_none_or(|name| record.effect() == name)
            && self.within.is_none_or(|age| Duration::from_millis(record.time_in_state()) <= age)
            && (self.prefix.is_empty() || record.key().to_string().starts_with(&self.prefix))
            && self.matches_fields(record)
    }

    fn matches_fields(&self, record: &Record) -> bool {
        if self.fields.is_empty() {
            return true;
        }
        let stored = readable::split(record.fields());
        self.fields.iter().all(|(name, spellings)| {
            stored.get(name).map(|json| json.get()).is_some_and(|json| {
                let is_redaction_of = |text| {
                    json.starts_with(readable::REDACTED)
                        && json == readable::redaction(record.key(), text)
                };
                spellings.iter().any(|text| json == text || is_redaction_of(text))
            })
        })
    }
}
