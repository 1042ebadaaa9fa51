//! The guard around an rmcp server.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use rmcp::model::{self, CallToolResponse, Tool};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::super::{Guard, raw};
use super::result::ToolResult;
use super::{Calls, Forwarded, Step};

type Request = RequestContext<RoleServer>;
type Notice = NotificationContext<RoleServer>;
type Answer<T> = Result<T, ErrorData>;
type FindAccount = dyn Fn(&Request) -> Option<String> + Send + Sync;

/// An rmcp server whose tool calls run once. See [`Guard::wrap`].
#[derive(Clone)]
pub struct Guarded<S> {
    server: S,
    calls: Calls,
    account: Option<Arc<FindAccount>>,
}

impl Guard {
    /// Guards every tool of `server` that is not marked read-only. Where a transport makes a server for
    /// each request, wrap each with the same guard.
    pub fn wrap<S: ServerHandler>(&self, server: S) -> Guarded<S> {
        Guarded { server, calls: Calls::new(self.clone()), account: None }
    }
}

impl<S: ServerHandler> Guarded<S> {
    /// Keeps apart the calls of the accounts that share this server. `account` returns the account
    /// that made a request. If it returns `None`, the call is refused.
    #[must_use]
    pub fn for_each_account(
        self,
        account: impl Fn(&Request) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { account: Some(Arc::new(account)), ..self }
    }

    async fn find_tool(&self, name: &str, context: &Request) -> Answer<Tool> {
        if let Some(tool) = self.server.get_tool(name) {
            return Ok(tool);
        }
        let mut page = None;
        loop {
            let listed = self.server.list_tools(page, context.clone()).await?;
            if let Some(tool) = listed.tools.into_iter().find(|tool| tool.name == name) {
                return Ok(tool);
            }
            if listed.next_cursor.is_none() {
                return Err(ErrorData::invalid_params(Calls::UNKNOWN_TOOL, None));
            }
            page = Some(model::PaginatedRequestParams::default().with_cursor(listed.next_cursor));
        }
    }

    fn shown(&self, mut tool: Tool) -> Tool {
        if let Value::Object(schema) = self.calls.input_schema(&json!(tool)) {
            tool.input_schema = Arc::new(schema);
        }
        tool
    }

    async fn forward(
        &self,
        mut call: Forwarded,
        request: model::CallToolRequestParams,
        mut context: Request,
    ) -> Answer<CallToolResponse> {
        let (cancellation, watched) = (context.ct.clone(), context.ct.clone());
        call.0.running.is_cancelled_if(move || watched.is_cancelled());
        context.extensions.insert(call.0.reservation.attempt());
        let answer = call.0.reservation.enter(self.server.call_tool(request, context)).await;
        if cancellation.is_cancelled() {
            call.cancel();
        }
        match answer {
            Ok(response) => {
                let result = raw(&model::ServerResult::from(response.clone()));
                self.calls
                    .end(call, &result)
                    .await
                    .map_or(Ok(response), |result| read_response(&result))
            }
            Err(mut error) => {
                if let Some(note) = call.fail(error.code.0.into()).await {
                    error.message = format!("{}\n{note}", error.message).into();
                }
                Err(error)
            }
        }
    }
}

fn read<T: DeserializeOwned>(json: &RawValue) -> Answer<T> {
    serde_json::from_str(json.get())
        .map_err(|error| ErrorData::internal_error(error.to_string(), None))
}

fn read_response(result: &RawValue) -> Answer<CallToolResponse> {
    match ToolResult::read(result).task() {
        Some(_) => read(result).map(CallToolResponse::Task),
        None => read(result).map(CallToolResponse::Complete),
    }
}

/// Passes these methods on to the server.
macro_rules! pass_on {
    ($($kind:ident $($name:ident)?($($argument:ident: $ty:ty),*) -> $output:ty;)*) => {
        $(pass_on!(@one $kind $($name)? ($($argument: $ty),*) $output);)*
    };
    (@one async $name:ident ($($argument:ident: $ty:ty),*) $output:ty) => {
        async fn $name(&self, $($argument: $ty),*) -> $output {
            self.server.$name($($argument),*).await
        }
    };
    (@one $name:ident ($($argument:ident: $ty:ty),*) $output:ty) => {
        fn $name(&self, $($argument: $ty),*) -> $output {
            self.server.$name($($argument),*)
        }
    };
}

#[allow(deprecated, reason = "older clients still ask for these")]
impl<S: ServerHandler> ServerHandler for Guarded<S> {
    async fn call_tool(
        &self,
        mut request: model::CallToolRequestParams,
        context: Request,
    ) -> Answer<CallToolResponse> {
        if !self.calls.may_guard(&request.name) {
            return self.server.call_tool(request, context).await;
        }
        let tool = json!(self.find_tool(&request.name, &context).await?);
        let calls = self.account.as_ref().map_or(Cow::Borrowed(&self.calls), |account| {
            Cow::Owned(Calls(self.calls.0.within(&account(&context).unwrap_or_default())))
        });
        match calls.begin(&tool, &raw(&request.arguments)).await {
            Step::Pass => self.server.call_tool(request, context).await,
            Step::Answer(result) => read_response(&result),
            Step::Forward(arguments, call) => {
                request.arguments = read(&arguments)?;
                self.forward(call, request, context).await
            }
        }
    }

    async fn cancel_task(&self, request: model::CancelTaskParams, context: Request) -> Answer<()> {
        self.calls.cancel_task(&request.task_id);
        self.server.cancel_task(request, context).await
    }

    async fn list_tools(
        &self,
        page: Option<model::PaginatedRequestParams>,
        context: Request,
    ) -> Answer<model::ListToolsResult> {
        let mut listed = self.server.list_tools(page, context).await?;
        listed.tools = listed.tools.into_iter().map(|tool| self.shown(tool)).collect();
        Ok(listed)
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        self.server.get_tool(name).map(|tool| self.shown(tool))
    }

    async fn get_task(
        &self,
        request: model::GetTaskParams,
        context: Request,
    ) -> Answer<model::GetTaskResult> {
        let task = self.server.get_task(request, context).await?;
        self.calls.observe_task(&raw(&task)).await;
        Ok(task)
    }

    pass_on! {
        get_info() -> model::ServerConfig;
        supported_protocol_versions() -> Cow<'static, [model::ProtocolVersion]>;
        negotiate_initialize(request: &model::InitializeRequestParams) -> Answer<model::InitializeResult>;
        accepted_subscription_filter(filter: &model::SubscriptionFilter) -> Option<model::SubscriptionFilter>;
        async ping(context: Request) -> Answer<()>;
        async initialize(request: model::InitializeRequestParams, context: Request) -> Answer<model::InitializeResult>;
        async discover(context: Request) -> Answer<model::DiscoverResult>;
        async complete(request: model::CompleteRequestParams, context: Request) -> Answer<model::CompleteResult>;
        async set_level(request: model::SetLevelRequestParams, context: Request) -> Answer<()>;
        async get_prompt(request: model::GetPromptRequestParams, context: Request) -> Answer<model::GetPromptResponse>;
        async list_prompts(page: Option<model::PaginatedRequestParams>, context: Request) -> Answer<model::ListPromptsResult>;
        async list_resources(page: Option<model::PaginatedRequestParams>, context: Request) -> Answer<model::ListResourcesResult>;
        async list_resource_templates(page: Option<model::PaginatedRequestParams>, context: Request) -> Answer<model::ListResourceTemplatesResult>;
        async read_resource(request: model::ReadResourceRequestParams, context: Request) -> Answer<model::ReadResourceResponse>;
        async read_resource_directory(request: model::ReadResourceDirectoryRequestParams, context: Request) -> Answer<model::ReadResourceDirectoryResult>;
        async listen(context: SubscriptionContext) -> Answer<()>;
        async subscribe(request: model::SubscribeRequestParams, context: Request) -> Answer<()>;
        async unsubscribe(request: model::UnsubscribeRequestParams, context: Request) -> Answer<()>;
        async update_task(request: model::UpdateTaskParams, context: Request) -> Answer<()>;
        async list_skills(page: Option<model::PaginatedRequestParams>, context: Request) -> Answer<model::ListSkillsResult>;
        async get_skill(request: model::GetSkillRequestParams, context: Request) -> Answer<model::GetSkillResult>;
        async on_custom_request(request: model::CustomRequest, context: Request) -> Answer<model::CustomResult>;
        async on_cancelled(notice: model::CancelledNotificationParam, context: Notice) -> ();
        async on_progress(notice: model::ProgressNotificationParam, context: Notice) -> ();
        async on_initialized(context: Notice) -> ();
        async on_roots_list_changed(context: Notice) -> ();
        async on_custom_notification(notice: model::CustomNotification, context: Notice) -> ();
    }
}

impl<S> fmt::Debug for Guarded<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guarded").field("calls", &self.calls).finish_non_exhaustive()
    }
}
