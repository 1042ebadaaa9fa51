//! The guard around an rmcp server, with rmcp's own client.

use std::sync::Arc;
use std::time::Duration;

use idem_core::OnError;
use idem_core::agent::Guard;
use rmcp::handler::server::wrapper::{Json, Parameters};
use rmcp::model::{CallToolRequestParams, CallToolResult};
use rmcp::service::{PeerRequestOptions, RequestContext, RunningService};
use rmcp::{
    RoleClient, RoleServer, ServerHandler, ServiceExt, schemars, tool, tool_handler, tool_router,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use support::{Ledger, assert_says, memory};

#[derive(Deserialize, schemars::JsonSchema)]
struct Charge {
    cents: u32,
    note: Option<String>,
}

#[derive(Serialize, schemars::JsonSchema)]
struct Receipt {
    serial: usize,
}

#[derive(Clone)]
struct Shop(Arc<Ledger>);

#[tool_router]
impl Shop {
    #[tool(description = "Charges a card")]
    async fn charge(
        &self,
        Parameters(Charge { cents, note }): Parameters<Charge>,
        context: RequestContext<RoleServer>,
    ) -> Result<Json<Receipt>, String> {
        assert!(context.extensions.get::<idem_core::Attempt>().is_some());
        let serial = self.0.act(cents.to_string());
        if note.is_some() {
            context.ct.cancelled().await;
        }
        if note.as_deref() == Some("stop") {
            Err("Stopped.".into())
        } else {
            Ok(Json(Receipt { serial }))
        }
    }

    #[tool(description = "Counts the charges", annotations(read_only_hint = true))]
    fn count(&self) -> String {
        self.0.count().to_string()
    }
}

#[tool_handler]
impl ServerHandler for Shop {}

type Client = RunningService<RoleClient, ()>;

async fn connect(server: impl ServerHandler) -> Client {
    let (near, far) = tokio::io::duplex(1 << 16);
    tokio::spawn(async move { server.serve(far).await.unwrap().waiting().await });
    ().serve(near).await.unwrap()
}

fn request(tool: &'static str, arguments: Value) -> CallToolRequestParams {
    CallToolRequestParams::new(tool).with_arguments(serde_json::from_value(arguments).unwrap())
}

fn text(result: &CallToolResult) -> String {
    result
        .content
        .iter()
        .map(|block| block.as_text().unwrap().text.clone())
        .collect::<Vec<_>>()
        .join("\n")
}

#[tokio::test]
async fn one_line_guards_every_tool_that_is_not_read_only() {
    let ledger = Arc::<Ledger>::default();
    let client =
        connect(Guard::new(memory(), "ana", OnError::Doubt).wrap(Shop(ledger.clone()))).await;
    let tools = client.list_all_tools().await.unwrap();
    let takes_a_token =
        tools.iter().map(|tool| json!(tool.input_schema)["properties"].get("idem_token").is_some());
    assert_eq!(takes_a_token.collect::<Vec<_>>(), [true, false]);

    let call = async |tool, arguments| client.call_tool(request(tool, arguments)).await.unwrap();
    assert_eq!(text(&call("count", json!({})).await), "0");
    let (first, other) = tokio::join!(
        call("charge", json!({ "cents": 40 })),
        call("charge", json!({ "cents": 41 }))
    );
    let replay = call("charge", json!({ "cents": "40", "note": null, "why": "again" })).await;
    assert_eq!(
        (&replay.structured_content, &replay.content[..1]),
        (&first.structured_content, &first.content[..])
    );
    assert_ne!(other.structured_content, first.structured_content);

    let again =
        call("charge", json!({ "cents": 40, "idem_token": crate::token(&text(&replay)) })).await;
    assert_eq!(
        (again.structured_content, &*text(&call("count", json!({})).await)),
        (Some(json!({ "serial": 3 })), "3")
    );
    assert_eq!(call("charge", json!({})).await.is_error, Some(true));
    assert_says(&client.call_tool(request("chrage", json!({}))).await.unwrap_err(), "Unknown tool");
}

#[tokio::test]
async fn after_a_cancellation_the_retry_gets_the_result_or_the_doubt() {
    for (note, expected) in [("finish", "already done"), ("stop", "may have happened")] {
        let ledger = Arc::<Ledger>::default();
        let client =
            connect(Guard::new(memory(), "ana", OnError::Release).wrap(Shop(ledger.clone()))).await;
        let charge = request("charge", json!({ "cents": 40, "note": note }));
        let first = rmcp::model::CallToolRequest::new(charge.clone()).into();
        let first =
            client.send_cancellable_request(first, PeerRequestOptions::no_options()).await.unwrap();
        while ledger.count() == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        first.cancel(None).await.unwrap();
        assert_says(&text(&client.call_tool(charge).await.unwrap()), expected);
        assert_eq!(ledger.count(), 1);
    }
}

#[tokio::test]
async fn a_shared_server_keeps_its_accounts_apart_and_refuses_a_stranger() {
    let (guard, ledger) = (Guard::new(memory(), "shop", OnError::Doubt), Arc::<Ledger>::default());
    let mut receipts = Vec::new();
    for account in [Some("ana"), Some("bo"), Some("ana"), None] {
        let client = connect(
            guard.wrap(Shop(ledger.clone())).for_each_account(move |_| account.map(Into::into)),
        )
        .await;
        receipts.push(
            client
                .call_tool(request("charge", json!({ "cents": 40 })))
                .await
                .unwrap()
                .structured_content,
        );
    }
    assert_eq!(json!(receipts), json!([{ "serial": 1 }, { "serial": 2 }, { "serial": 1 }, null]));
}
