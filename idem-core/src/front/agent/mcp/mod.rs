//! The guard, in front of a Model Context Protocol server.
//!
//! With the `mcp` feature, `Guard::wrap` guards an rmcp server. Both that and the `idem mcp` proxy are
//! made of [`Calls`], which speaks the protocol's JSON and so serves any transport.

mod result;
#[cfg(feature = "mcp")]
mod rmcp;
mod tasks;

use std::fmt;

use serde_json::Value;
use serde_json::value::RawValue;

use self::result::ToolResult;
#[cfg(feature = "mcp")]
pub use self::rmcp::Guarded;
pub(super) use self::tasks::Tasks;
use super::admit::{Admission, Call, Permit};
use super::{Guard, tell};
use crate::OnError;

/// The JSON-RPC errors with which a server turns a call down before the tool acts: a bad header, a missing
/// capability, another version, and a visit to a URL that must come first. The codes for a bad request or
/// method are not among them, because a tool that has acted can pass those on from a request of its own.
const TURNED_DOWN: [i64; 4] = [-32020, -32021, -32022, -32042];

/// Guards the `tools/call` requests to one server.
#[derive(Clone, Debug)]
pub struct Calls(Guard);

/// What to do with a `tools/call`.
#[derive(Debug)]
pub enum Step {
    /// Send the request to the server unchanged.
    Pass,
    /// Send the request with these arguments. Then report how it ended, with [`Calls::end`] or a
    /// method of [`Forwarded`].
    Forward(Box<RawValue>, Forwarded),
    /// Do not send the request. Answer the client with this result.
    Answer(Box<RawValue>),
}

/// A call that the server is running. Dropping it leaves the call in doubt.
pub struct Forwarded(Box<Permit>);

impl Calls {
    /// The message of the error for a call to a tool that the server does not list. Such a call is
    /// refused, because the guard needs the tool's schema to recognise a retry.
    pub const UNKNOWN_TOOL: &str =
        "Unknown tool. Nothing was done. Call only the tools that are listed.";

    /// Guards calls with `guard`.
    #[must_use]
    pub fn new(guard: Guard) -> Self {
        Self(guard)
    }

    /// The input schema to show for `tool`, which is an entry of the server's `tools/list`.
    #[must_use]
    pub fn input_schema(&self, tool: &Value) -> Value {
        let schema = &tool["inputSchema"];
        self.guarded_name(tool).map_or_else(|| schema.clone(), |name| self.0.schema(name, schema))
    }

    /// Returns false if the tool called `name` is set as unguarded. Its calls then go straight to
    /// the server, even if the server does not list it.
    #[must_use]
    pub fn may_guard(&self, name: &str) -> bool {
        self.0.guards(name)
    }

    fn guarded_name<'a>(&self, tool: &'a Value) -> Option<&'a str> {
        let name = tool["name"].as_str().filter(|name| self.may_guard(name));
        name.filter(|_| tool["annotations"]["readOnlyHint"] != true)
    }

    /// Decides a call to `tool`, which is an entry of the server's `tools/list`.
    pub async fn begin(&self, tool: &Value, arguments: &RawValue) -> Step {
        let Some(name) = self.guarded_name(tool) else { return Step::Pass };
        let schema = self.0.compile(name, &tool["inputSchema"]);
        let call = match Call::read(&self.0, name, &schema, arguments) {
            Ok(call) => call,
            Err(note) => return Step::Answer(ToolResult::refusal(&note)),
        };
        if let Some(handle) = self.0.tasks.started_by(&call) {
            return Step::Answer(handle);
        }
        match call.admit().await {
            Admission::Run(permit, arguments) => {
                Step::Forward(arguments, Forwarded(Box::new(permit)))
            }
            Admission::Replay(result, note) => {
                Step::Answer(ToolResult::stored(&result).noting(&note))
            }
            Admission::Refuse(note) => Step::Answer(ToolResult::refusal(&note)),
        }
    }

    /// Records the server's `result` for `call`. Returns a replacement to send to the client, or
    /// `None` to send `result` unchanged.
    pub async fn end(&self, call: Forwarded, result: &RawValue) -> Option<Box<RawValue>> {
        let read = ToolResult::read(result);
        if let Some(task) = read.task() {
            self.0.tasks.add(task, call, result.to_owned(), self.0.ttl);
        } else if read.asks_for_input() {
            // The client makes the call again with the answers, and only then does the tool act.
            call.withdraw().await;
        } else if read.is_a_success() {
            call.0.complete(result).await;
        } else {
            return Some(read.noting(call.0.fail().await));
        }
        None
    }

    /// Records a task's status, from the result of `tasks/get` or the parameters of a notification.
    /// A call that started a task ends when the task does.
    pub async fn observe_task(&self, task: &RawValue) {
        let task = ToolResult::read(task);
        let (Some(id), Some(status)) = (task.get::<String>("taskId"), task.get::<String>("status"))
        else {
            return;
        };
        match (&*status, task.member("result")) {
            ("completed", Some(result)) => self.end_task(&id, result).await,
            ("failed" | "cancelled", _) => {
                if let Some(mut call) = self.0.tasks.take(&id) {
                    if status == "cancelled" {
                        call.cancel();
                    }
                    call.0.fail().await;
                }
            }
            _ => {}
        }
    }

    /// Records that the client has asked to cancel the task with this `id`. This works like
    /// [`Forwarded::cancel`] on the call that started the task.
    pub fn cancel_task(&self, id: &str) {
        self.0.tasks.cancel(id);
    }

    /// Records the result of the task with this `id`, which older versions of the protocol return
    /// from `tasks/result`.
    pub async fn end_task(&self, id: &str, result: &RawValue) {
        if let Some(call) = self.0.tasks.take(id) {
            self.end(call, result).await;
        }
    }
}

impl Forwarded {
    /// Records that the client has cancelled the call. A success is still stored, but any failure
    /// is then a doubt, because the tool may have stopped at any point.
    pub fn cancel(&mut self) {
        self.0.on_error = OnError::Doubt;
        self.0.running.is_cancelled_if(|| true);
    }

    /// Records that the server answered with a JSON-RPC error with this `code`. Returns a note to
    /// add to the error's message, or `None` if the code shows that the tool did not run.
    pub async fn fail(self, code: i64) -> Option<&'static str> {
        if TURNED_DOWN.contains(&code) {
            self.withdraw().await;
            return None;
        }
        Some(self.0.fail().await)
    }

    /// Frees the key, because the tool did not run.
    pub async fn withdraw(self) {
        self.0.reservation.release().await;
    }

    /// Leaves the call in doubt, because the server will never answer. Returns the result to send
    /// to the client.
    pub async fn abandon(self) -> Box<RawValue> {
        self.0.reservation.doubt().await;
        ToolResult::refusal(tell::MAY_HAVE_HAPPENED)
    }
}

impl fmt::Debug for Forwarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Forwarded").field(&self.0.reservation).finish()
    }
}
