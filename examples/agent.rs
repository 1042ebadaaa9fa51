//! An agent's tool calls, keyed by their effect, and what the model is told about each.
//!
//! A model's call id, or its turn, names the occasion: it changes on a retry, and two different
//! calls can share a turn. The tool and its arguments name the effect.

use std::time::Duration;

use idem_core::{Effect, ErrorKind, Failure, Idem, Key, Outcome};
use serde_json::{Value, json};

async fn call_tool(tool: &str, arguments: &Value) -> Result<Outcome<Value>, ToolError> {
    let key = Key::builder(tool).field("arguments", arguments).build()?;
    // Within a day, the same call again is taken to be a retry.
    Effect::new(key).ttl(Duration::from_hours(24)).run_async(|_| execute(tool, arguments)).await
}

/// The tool's result, as the model reads it.
fn tell_model(result: Result<Outcome<Value>, ToolError>) -> String {
    const UNKNOWN: &str = "This may have happened. Do not try it again, in any form. Tell the \
                           user that a person must check.";
    match result {
        Ok(outcome) if outcome.replayed() => {
            format!("This was already done, and was not repeated. The result was {}", outcome.value)
        }
        Ok(outcome) => format!("Done: {}", outcome.value),
        Err(ToolError::Timeout) => UNKNOWN.into(),
        Err(ToolError::Idem(error)) => match error.kind() {
            ErrorKind::InDoubt => UNKNOWN.into(),
            ErrorKind::InProgress => {
                "This is still running. Make the same call again later.".into()
            }
            ErrorKind::Unreadable => "This was already done, but its result was not kept.".into(),
            _ => format!("This call did nothing: {error}"),
        },
        Err(error @ ToolError::Invalid(_)) => format!("Nothing happened: {error}"),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    Idem::open("memory:")?.install()?;
    for (tool, arguments) in [
        ("refund", r#"{"order": "A-17", "amount": 40}"#),
        ("refund", r#"{"amount": 40.0, "order": "A-17"}"#),
        ("refund", r#"{"order": "A-17", "amount": 12}"#),
        ("refund", r#"{"order": "A-17"}"#),
        ("send_email", r#"{"to": "ana@example.com"}"#),
        ("send_email", r#"{"to": "ana@example.com"}"#),
    ] {
        println!("model: {tool} {arguments}");
        println!(
            "  told: {}",
            tell_model(call_tool(tool, &serde_json::from_str(arguments)?).await)
        );
    }
    Ok(())
}

/// Stands in for the real tools. The mail server takes the message, and never answers.
async fn execute(tool: &str, arguments: &Value) -> Result<Value, ToolError> {
    tokio::task::yield_now().await;
    match (tool, arguments.get("amount")) {
        ("refund", Some(amount)) => {
            println!("  effect: refunded {amount}");
            Ok(json!({ "refunded": amount }))
        }
        ("refund", None) => Err(ToolError::Invalid("a refund needs an amount")),
        ("send_email", _) => {
            println!("  effect: sent an email");
            Err(ToolError::Timeout)
        }
        _ => Err(ToolError::Invalid("there is no such tool")),
    }
}

#[derive(Debug, thiserror::Error)]
enum ToolError {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the tool timed out")]
    Timeout,
    #[error(transparent)]
    Idem(#[from] idem_core::Error),
}

impl Failure for ToolError {
    fn may_have_happened(&self) -> bool {
        !matches!(self, Self::Invalid(_))
    }
}
