//! What `idem mcp` adds to a tool call, in front of a server that answers at once.

use std::env;
use std::io::{BufRead, BufReader, Write, stdin};
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};

use crate::harness::{micros, new_keys, quantile, show};

pub fn report() {
    let dir = tempfile::tempdir().unwrap();
    let sqlite = format!("sqlite://{}/idem.db", dir.path().display());
    println!("\n| A tool call, first / replay | 100 B each way | 100 kB each way |\n|---|---|---|");
    for (title, store) in
        [("No proxy", None), ("memory", Some("memory:")), ("SQLite", Some(&sqlite))]
    {
        println!("| {title} | {} | {} |", time(store, 100), time(store, 100_000));
    }
}

/// The median time of a call that has `size` bytes in its arguments, and as many in its result.
fn time(store: Option<&str>, size: usize) -> String {
    let server = env::current_exe().unwrap();
    let mut command = Command::new(&server);
    if let Some(store) = store {
        command = Command::new(env::var("IDEM_COMMAND").unwrap());
        command
            .args(["--store", store, "mcp", "--scope", "bench", "--on-error", "doubt", "--"])
            .arg(server);
    }
    let mut child =
        command.arg("tool").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut replies = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut call = |order: u64| {
        let params =
            json!({ "name": "echo", "arguments": { "order": order, "text": "x".repeat(size) } });
        let id = new_keys(1).start;
        let request =
            json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params });
        let (request, start) = (format!("{request}\n"), Instant::now());
        child.stdin.as_ref().unwrap().write_all(request.as_bytes()).unwrap();
        assert!(replies.next().unwrap().unwrap().contains("xxxx"));
        micros(start)
    };
    let orders = new_keys(200);
    let times = [orders.clone(), orders].map(|orders| show(quantile(orders.map(&mut call), 0.5)));
    child.wait().unwrap();
    times.join(" / ")
}

/// The server's own process.
pub fn serve() {
    for line in stdin().lines() {
        let request: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let result = if request["method"] == "tools/list" {
            let properties =
                json!({ "order": { "type": "integer" }, "text": { "type": "string" } });
            json!({ "tools": [{ "name": "echo", "inputSchema": { "type": "object", "properties": properties } }] })
        } else {
            json!({ "content": [{ "type": "text", "text": request["params"]["arguments"]["text"] }] })
        };
        println!("{}", json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }));
    }
}
