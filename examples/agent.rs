//! An agent's tool calls behind the guard, and what the model is told about each.
//!
//! ```text
//! cargo run --example agent --features agent
//! ```
//!
//! The guard identifies an effect by its tool and by what its arguments mean. A model's call id
//! would not do, because it changes on a retry. Nor would the turn, which two calls can share.

use idem_core::agent::Guard;
use idem_core::{Idem, OnError};
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let guard = Guard::new(Idem::open("memory:")?, "ana", OnError::Doubt);
    // The model is shown `guard.schema(tool, &schema(tool))`, which adds the argument for a token.
    let call = async |tool: &str, arguments: Value| {
        println!("model: {tool} {arguments}");
        let reply = guard
            .call(tool, &schema(tool), &arguments, |arguments, _| execute(tool, arguments))
            .await;
        println!("  told: {}", reply.to_string().replace('\n', "\n        "));
        reply
    };

    call("refund", json!({ "order": "A-17", "cents": 40 })).await;
    let replay = call("refund", json!({ "order": "A-17", "cents": "40", "note": null })).await;
    let token = replay.note.unwrap_or_default().rsplit('"').nth(1).map(String::from);
    call("refund", json!({ "order": "A-17", "cents": 40, "idem_token": token })).await;
    call("refund", json!({ "order": "A-17" })).await;
    call("send_email", json!({ "text": "Hi" })).await;
    call("send_email", json!({ "text": "Hi." })).await;
    Ok(())
}

fn schema(tool: &str) -> Value {
    let (text, integer) = (json!({ "type": "string" }), json!({ "type": "integer" }));
    match tool {
        "refund" => json!({
            "type": "object",
            "properties": { "order": text, "cents": integer, "note": text },
            "required": ["order", "cents"],
        }),
        _ => json!({ "type": "object", "properties": { "text": text } }),
    }
}

/// Stands in for the real tools. The mail server takes the message, and never answers.
async fn execute(tool: &str, arguments: Value) -> Result<Value, &'static str> {
    tokio::task::yield_now().await;
    if tool == "refund" {
        println!("  effect: refunded {}", arguments["cents"]);
        return Ok(json!({ "refunded": arguments["cents"] }));
    }
    println!("  effect: sent an email");
    Err("The mail server timed out.")
}
