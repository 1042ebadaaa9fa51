//! Decides whether a tool call runs, replays or is refused.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::doubts::Running;
use super::schema::{Arguments, Schema};
use super::token::{self, Token};
use super::{Guard, Tool, parse, tell};
use crate::{Effect, Error, Key, OnError, Record, Reservation, Reserved};

/// The key's field for the account. The other fields are the arguments, and any token.
pub(super) const SCOPE: &str = "idem_scope";

#[expect(clippy::large_enum_variant, reason = "it is matched at once")]
pub(super) enum Admission {
    /// Run the tool with these arguments.
    Run(Permit, Box<RawValue>),
    /// Answer with the first call's result, and this note for the model.
    Replay(Box<RawValue>, String),
    Refuse(String),
}

/// The right to run a tool once. Dropping it leaves the call in doubt.
pub(super) struct Permit {
    pub(super) reservation: Reservation,
    pub(super) running: Running,
    meaning: Map<String, Value>,
    /// What the tool's own failure means.
    pub(super) on_error: OnError,
}

impl Permit {
    pub(super) async fn complete(self, result: &RawValue) {
        self.reservation.complete(&result.to_owned()).await;
        drop(self.running);
    }

    /// Frees the key or leaves it in doubt, as `on_error` says. Returns the note for the model.
    pub(super) async fn fail(self) -> &'static str {
        let (concluding, note) = match self.on_error {
            OnError::Release => (self.reservation.release(), tell::DID_NOTHING),
            OnError::Doubt => (self.reservation.doubt(), tell::MAY_HAVE_HAPPENED),
        };
        concluding.await;
        note
    }
}

/// One call, with arguments that fit its schema.
pub(super) struct Call<'a> {
    guard: &'a Guard,
    name: &'a str,
    tool: &'a Tool,
    schema: &'a Schema,
    arguments: Arguments,
    token: Token,
}

impl<'a> Call<'a> {
    /// Checks a call's arguments against the schema. An `Err` is the note for the model.
    pub(super) fn read(
        guard: &'a Guard,
        name: &'a str,
        schema: &'a Schema,
        arguments: &RawValue,
    ) -> Result<Self, String> {
        static UNCONFIGURED: LazyLock<Tool> = LazyLock::new(Tool::default);
        let tool = guard.tools.get(name).unwrap_or(&UNCONFIGURED);
        if guard.scope.trim().is_empty() {
            return Err(tell::UNKNOWN_ACCOUNT.into());
        }
        let is_missing = |field: &&String| {
            schema.names().next().is_some() && schema.names().all(|it| it != *field)
        };
        if let Some(field) = tool.key.iter().flatten().find(is_missing) {
            return Err(tell::misconfigured(&format!(
                "its key names `{field}`, which is no argument of it"
            )));
        }
        let written = serde_json::from_str::<Option<BTreeMap<String, _>>>(arguments.get());
        let mut written = written
            .map_err(|_| tell::bad_arguments("they must be a JSON object"))?
            .unwrap_or_default();
        let token =
            written.remove(token::ARGUMENT).map_or_default(|json| Token::read(&parse(json)));
        let arguments = schema.read(&written).map_err(|faults| tell::bad_arguments(&faults))?;
        Ok(Self { guard, name, tool, schema, arguments, token })
    }

    /// Whether this call is a retry of the one that holds `permit`, with equal arguments.
    pub(super) fn repeats(&self, permit: &Permit) -> bool {
        permit.meaning == self.arguments.meaning
            && self.own_key().is_ok_and(|key| key.hash() == permit.running.0)
    }

    fn own_key(&self) -> Result<Key, Error> {
        self.key(self.token.again.as_deref())
    }

    pub(super) async fn admit(self) -> Admission {
        self.decide().await.unwrap_or_else(|error| Admission::Refuse(tell::refused(&error, None)))
    }

    async fn decide(self) -> Result<Admission, Error> {
        let (guard, token, key) = (self.guard, &self.token, self.own_key()?);
        let mut first = None;
        if token.again.is_some() {
            first = guard.find(&self.key(None)?).await?;
            let given = first.as_ref().map(|first| token::again(first, token.count()));
            // The retry of a repeat stays valid after the first call's record has expired.
            if given != token.again && guard.find(&key).await?.is_none() {
                return Ok(Admission::Refuse(tell::BAD_TOKEN.into()));
            }
        }
        let Some(doubts) = guard.doubts_before(&key).await? else {
            return Ok(Admission::Refuse(tell::STILL_RUNNING.into()));
        };
        if !doubts.is_empty() && token.other != token::other(&key, &doubts) {
            return Ok(Admission::Refuse(tell::held_back(
                &doubts,
                &token.other_than(&key, &doubts),
            )));
        }

        let next_token = |met: &Record| {
            let first = if token.again.is_some() { first.as_ref()? } else { met };
            Some(token::again(first, token.count().saturating_add(1)))
        };
        let hash = key.hash();
        let error = match self.effect(key).reserve().await {
            Ok(Reserved::Held(reservation)) => {
                let (running, Arguments { repaired, meaning, .. }) =
                    (Running::new(hash), self.arguments);
                let permit = Permit { reservation, running, meaning, on_error: guard.on_error };
                return Ok(Admission::Run(permit, repaired));
            }
            Ok(Reserved::Replay(replay)) => match replay.value() {
                Ok(result) => {
                    let note =
                        tell::replayed(replay.record(), next_token(replay.record()).as_deref());
                    return Ok(Admission::Replay(result, note));
                }
                Err(error) => error,
            },
            Err(error) => error,
        };
        Ok(Admission::Refuse(tell::refused(&error, error.record().and_then(next_token).as_deref())))
    }

    fn is_in_the_key(&self, argument: &String) -> bool {
        self.tool.key.as_ref().is_none_or(|key| key.contains(argument))
    }

    fn key(&self, again: Option<&str>) -> Result<Key, Error> {
        let key = Key::builder(self.name)
            .redacted(SCOPE, &*self.guard.scope)
            .field(token::ARGUMENT, &again);
        let fields = self.arguments.meaning.iter().filter(|(name, _)| self.is_in_the_key(name));
        let key = fields.fold(key, |key, (name, value)| {
            if self.schema.is_secret(name) {
                key.redacted(name, value)
            } else {
                key.field(name, value)
            }
        });
        key.build()
    }

    fn effect(&self, key: Key) -> Effect {
        let mut effect =
            Effect::new(key).store(&self.guard.idem).ttl(self.tool.ttl.unwrap_or(self.guard.ttl));
        let undone_by =
            self.guard.tools.iter().filter(|(_, it)| it.undoes.as_deref() == Some(self.name));
        if let Some(opposite) = self.tool.undoes.as_ref().or(undone_by.map(|(name, _)| name).min())
        {
            effect = effect.alternates_with(opposite);
        }
        // A retry that adds a null is the same call, but one that clears another field is not.
        if !self.arguments.nulls.is_empty() {
            effect = effect.check("which arguments are null", &self.arguments.nulls);
        }
        // The engine ignores a name that only one of two calls checks. So an absent argument is
        // checked too, as an empty list.
        let mut rest = self.arguments.meaning.clone();
        rest.retain(|name, _| !self.is_in_the_key(name));
        for name in self.schema.names().filter(|name| !self.is_in_the_key(name)) {
            effect = effect.check(name, rest.remove(name).as_slice());
        }
        if self.tool.key.is_some() { effect.check("its other arguments", &rest) } else { effect }
    }
}
