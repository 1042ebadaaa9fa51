//! The requests about tools, and about the tasks that they start.

use std::rc::Rc;
use std::time::Duration;

use idem_core::agent::mcp::{Calls, Forwarded, Step};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::{select, time};
use tokio_util::sync::CancellationToken;

use super::message::Object;
use super::session::Session;

/// How long a server has to answer a call that was cancelled, before the call is left in doubt.
const GRACE: Duration = Duration::from_secs(1);

impl Session {
    pub(super) async fn call(
        &self,
        request: Object,
        params: Object,
        cancelled: &CancellationToken,
    ) {
        let name: String = params.get("name").unwrap_or_default();
        let step = if self.calls.may_guard(&name) {
            match self.find_tool(&name, &request, &params).await {
                Ok(tool) => {
                    self.calls.begin(&tool, params.raw("arguments").unwrap_or(RawValue::NULL)).await
                }
                Err(response) => return self.answer(response),
            }
        } else {
            Step::Pass
        };
        // The server heard of the cancellation before the call, so the call must not be sent now.
        let is_unwanted = cancelled.is_cancelled() || !self.has_a_server();
        let response = match step {
            Step::Forward(_, call) if is_unwanted => return call.withdraw().await,
            _ if cancelled.is_cancelled() => return,
            Step::Pass => return self.pass_on(request),
            Step::Answer(result) => request.response().with("result", &result),
            Step::Forward(arguments, call) => {
                let request = request.with("params", &params.with("arguments", &arguments));
                self.forward(request, call, cancelled).await
            }
        };
        if !cancelled.is_cancelled() {
            self.answer(response);
        }
    }

    async fn forward(
        &self,
        request: Object,
        mut call: Forwarded,
        cancelled: &CancellationToken,
    ) -> Object {
        let unanswered = request.response();
        let given_up = async {
            cancelled.cancelled().await;
            time::sleep(GRACE).await;
        };
        let response = select! {
            response = self.ask(request) => response.ok(),
            () = given_up => None,
        };
        let Some(mut response) = response else {
            return unanswered.with("result", &call.abandon().await);
        };
        if cancelled.is_cancelled() {
            call.cancel();
        }
        if let Some(error) = response.get::<Object>("error") {
            if let Some(note) = call.fail(error.get("code").unwrap_or_default()).await {
                let message: String = error.get("message").unwrap_or_default();
                response.set("error", &error.with("message", &format!("{message}\n{note}")));
            }
        } else if let Some(result) =
            self.calls.end(call, response.raw("result").unwrap_or(RawValue::NULL)).await
        {
            response.set("result", &result);
        }
        response
    }

    /// Returns the tool called `name`, and asks the server for its list if the tool is not known
    /// yet. On failure, it returns the error response to send for `request`.
    async fn find_tool(
        &self,
        name: &str,
        request: &Object,
        params: &Object,
    ) -> Result<Rc<Value>, Object> {
        // A request's metadata says which version of the protocol it speaks.
        let mut metadata = params.get::<serde_json::Map<_, _>>("_meta").unwrap_or_default();
        metadata.remove("progressToken");
        let mut page = Some(Object::default().with("_meta", &metadata));
        loop {
            if let Some(tool) = self.tools.borrow().get(name) {
                return Ok(tool.clone());
            }
            let params = page.ok_or_else(|| request.error(-32602, Calls::UNKNOWN_TOOL))?;
            let list = self.own_request().with("method", "tools/list").with("params", &params);
            let response = self
                .ask(list)
                .await
                .map_err(|_| request.error(-32603, "The server has stopped. Nothing was done."))?;
            let listed = response
                .get("result")
                .ok_or_else(|| request.response().with("error", &response.raw("error")))?;
            page = self
                .learn(listed)
                .get::<String>("nextCursor")
                .map(|cursor| params.with("cursor", &cursor));
        }
    }

    /// Reads the response to a request of the host's, and returns it as the host is to see it.
    pub(super) async fn observe(
        &self,
        request: &Object,
        params: &Object,
        response: Object,
    ) -> Object {
        let Some(result) = response.raw("result") else { return response };
        match request.get::<String>("method").as_deref() {
            Some("tools/list") => {
                let listed = self.learn(response.get("result").unwrap_or_default());
                return response.with("result", &listed);
            }
            Some("tasks/result") => {
                self.calls
                    .end_task(&params.get::<String>("taskId").unwrap_or_default(), result)
                    .await;
            }
            _ => self.calls.observe_task(result).await,
        }
        response
    }

    /// Remembers a page of tools, and returns it with `idem_token` added to each guarded tool's
    /// schema.
    fn learn(&self, listed: Object) -> Object {
        let Some(mut tools) = listed.get::<Vec<Value>>("tools") else { return listed };
        for tool in tools.iter_mut().filter(|tool| tool.is_object()) {
            let name = tool["name"].as_str().unwrap_or_default().to_owned();
            self.unseen.borrow_mut().remove(&name);
            self.tools.borrow_mut().insert(name, Rc::new(tool.clone()));
            tool["inputSchema"] = self.calls.input_schema(tool);
        }
        if listed.get::<String>("nextCursor").is_none() {
            for name in self.unseen.take() {
                tracing::warn!(target: "idem", tool = name, "an option names a tool that the server does not list");
            }
        }
        listed.with("tools", &tools)
    }
}
