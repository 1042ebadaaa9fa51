//! A guard for an agent's tool calls: a repeated call is one effect, and the model is told so.
//!
//! ```
//! use idem_core::agent::Guard;
//! use idem_core::{Idem, OnError};
//! use serde_json::{Value, json};
//!
//! # pollster::block_on(async {
//! let guard = Guard::new(Idem::open("memory:")?, "account-7", OnError::Doubt);
//! let schema = json!({ "type": "object", "properties": { "cents": { "type": "integer" } } });
//! let charge = async |arguments: Value, _| Ok::<_, String>(json!({ "charged": arguments["cents"] }));
//!
//! let first = guard.call("charge", &schema, &json!({ "cents": 40 }), charge).await;
//! let retry = guard.call("charge", &schema, &json!({ "cents": "40", "note": null }), charge).await;
//! assert_eq!(retry.result, first.result);
//! assert!(retry.to_string().contains("was not repeated"));
//! # Ok::<_, idem_core::Error>(()) }).unwrap();
//! ```
//!
//! [`mcp`] puts the same guard in front of an MCP server. `docs/agents.md` has the rules.

mod admit;
mod doubts;
pub mod mcp;
mod schema;
mod tell;
mod token;

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use self::admit::{Admission, Call};
use self::mcp::Tasks;
use self::schema::Schema;
use crate::{Attempt, Idem, OnError};

/// Runs each of an agent's tool calls once. Clones are cheap, and share the store and the running
/// tasks.
#[derive(Clone)]
#[must_use]
pub struct Guard {
    idem: Idem,
    scope: Arc<str>,
    on_error: OnError,
    ttl: Duration,
    tools: Arc<HashMap<String, Tool>>,
    schemas: Arc<Mutex<HashMap<String, Arc<Schema>>>>,
    tasks: Arc<Tasks>,
}

/// What the guard does with one tool. See [`Guard::tool`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Tool {
    key: Option<Vec<String>>,
    ttl: Option<Duration>,
    undoes: Option<String>,
    is_unguarded: bool,
}

impl Tool {
    /// Sets the arguments that identify the effect, which by default are all of them. A call that
    /// matches in these but differs in another argument is refused.
    pub fn key(self, arguments: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { key: Some(arguments.into_iter().map(Into::into).collect()), ..self }
    }

    /// For how long an equal call counts as a retry.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// This tool and `tool`, which has the same key, undo each other. After one has run, the other can
    /// run again.
    pub fn undoes(self, tool: impl Into<String>) -> Self {
        Self { undoes: Some(tool.into()), ..self }
    }

    /// Turns the guard off for this tool, so that every call to it runs.
    pub fn unguarded(self) -> Self {
        Self { is_unguarded: true, ..self }
    }
}

/// What to tell the model. It is displayed as the result, and then the note.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// What the tool returned, now or the first time. It is `None` if the call failed or was refused.
    pub result: Option<Value>,
    /// What happened, whether to try again, and what to tell the user. A first success has none.
    pub note: Option<String>,
}

impl Guard {
    /// Makes a guard for the account that `scope` names. One account never gets another's result,
    /// and with an empty `scope` every call is refused. `on_error` says whether a tool that fails
    /// may have acted.
    pub fn new(idem: Idem, scope: impl AsRef<str>, on_error: OnError) -> Self {
        let (scope, ttl) = (scope.as_ref().into(), Duration::from_hours(24));
        Self {
            idem,
            scope,
            on_error,
            ttl,
            tools: Arc::default(),
            schemas: Arc::default(),
            tasks: Arc::default(),
        }
    }

    /// Returns a guard with the same settings, whose scope is `account` inside this guard's scope.
    pub fn within(&self, account: &str) -> Self {
        let is_named = !self.scope.trim().is_empty() && !account.trim().is_empty();
        let scope = is_named.then(|| Value::from([&*self.scope, account]).to_string());
        Self { scope: scope.unwrap_or_default().into(), ..self.clone() }
    }

    /// For how long an equal call counts as a retry, for tools with no [`Tool::ttl`] of their own.
    /// The default is 24 hours.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// Changes the rules for the tool called `name`, as in `.tool("refund", |tool| tool.key(["order"]))`.
    pub fn tool(mut self, name: &str, edit: impl FnOnce(Tool) -> Tool) -> Self {
        let tool = Arc::make_mut(&mut self.tools).entry(name.into()).or_default();
        *tool = edit(tool.clone());
        self
    }

    /// The input schema to show the model. It has one more optional argument, `idem_token`, with which
    /// the model repeats a call on purpose.
    #[must_use]
    pub fn schema(&self, tool: &str, schema: &Value) -> Value {
        if self.guards(tool) { token::offer(schema.clone()) } else { schema.clone() }
    }

    /// Runs `tool` once, or replays its result. `run` gets the arguments, converted to the types
    /// that `schema` asks for, and the attempt. An unguarded tool gets the arguments unchanged, and
    /// no attempt.
    pub async fn call<E: Display, F: Future<Output = Result<Value, E>>>(
        &self,
        tool: &str,
        schema: &Value,
        arguments: &Value,
        run: impl FnOnce(Value, Option<Attempt>) -> F,
    ) -> Reply {
        let failure = |note| Reply { result: None, note: Some(note) };
        let success = |result| Reply { result: Some(result), note: None };
        if !self.guards(tool) {
            let result = run(arguments.clone(), None).await;
            return result.map_or_else(|error| failure(error.to_string()), success);
        }
        let schema = self.compile(tool, schema);
        let admission = match Call::read(self, tool, &schema, &raw(arguments)) {
            Ok(call) => call.admit().await,
            Err(note) => Admission::Refuse(note),
        };
        let (permit, arguments) = match admission {
            Admission::Run(permit, arguments) => (permit, parse(&arguments)),
            Admission::Replay(result, note) => {
                return Reply { result: Some(parse(&result)), note: Some(note) };
            }
            Admission::Refuse(note) => return failure(note),
        };
        let run = async { run(arguments, Some(permit.reservation.attempt())).await };
        match permit.reservation.enter(run).await.map_err(|error| error.to_string()) {
            Ok(result) => {
                permit.complete(&raw(&result)).await;
                success(result)
            }
            Err(error) => failure(format!("{error}\n{}", permit.fail().await)),
        }
    }

    fn guards(&self, tool: &str) -> bool {
        !self.tools.get(tool).is_some_and(|tool| tool.is_unguarded)
    }

    fn compile(&self, tool: &str, schema: &Value) -> Arc<Schema> {
        let mut schemas = lock(&self.schemas);
        let known = schemas.get(tool).filter(|known| known.is(schema)).cloned();
        known.unwrap_or_else(|| {
            let compiled = Arc::new(Schema::new(schema.clone()));
            schemas.insert(tool.into(), compiled.clone());
            compiled
        })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn raw(value: &impl serde::Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("it was JSON already")
}

/// JSON that is nested too deeply to be a `Value` becomes its own text.
fn parse(json: &RawValue) -> Value {
    serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().into())
}

impl Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.result.iter().map(Value::to_string).chain(self.note.clone());
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("tools", &self.tools).finish_non_exhaustive()
    }
}
