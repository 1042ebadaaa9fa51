//! The proxy, message by message.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use support::kills::Process;
use support::{File, assert_says, eventually, python};

use crate::{ledger, proxy};

struct Host(Process, BufReader<ChildStdout>);

impl Host {
    fn start(file: &File, script: &str) -> Self {
        Self::with(file, script, &["--on-error", "release"])
    }

    fn with(file: &File, script: &str, options: &[&str]) -> Self {
        let line = proxy(file, options, &python(&format!("idem-cli/tests/mcp/{script}.py")));
        let mut proxy = Command::new(&line[0]);
        proxy
            .args(&line[1..])
            .current_dir(file.dir.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut proxy = proxy.spawn().unwrap();
        let output = BufReader::new(proxy.stdout.take().unwrap());
        Self(Process(proxy), output)
    }

    fn send(&mut self, line: &impl ToString) {
        writeln!(self.0.0.stdin.as_mut().unwrap(), "{}", line.to_string()).unwrap();
    }

    fn ask(&mut self, line: &impl ToString) -> String {
        self.send(line);
        let mut response = String::new();
        self.1.read_line(&mut response).unwrap();
        response
    }
}

/// A request to which the puppet gives `reply`.
fn request(method: &str, mut params: Value, reply: &Value) -> Value {
    params["_meta"] = json!({ "reply": format!(r#""result":{reply}"#) });
    json!({ "jsonrpc": "2.0", "id": fastrand::u32(..), "method": method, "params": params })
}

fn act(id: u8, reply: &Value) -> Value {
    request("tools/call", json!({ "name": "act", "arguments": { "id": id } }), reply)
}

fn done(text: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": text }] })
}

fn slow_charge(id: u8) -> Value {
    let metadata = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let params = json!({ "name": "charge", "arguments": { "cents": 40, "note": "slow" }, "_meta": metadata });
    json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params })
}

#[test]
fn a_cancelled_call_is_not_answered_and_its_retry_gets_the_doubt() {
    let file = File::new();
    let mut host = Host::start(&file, "server");
    host.send(&slow_charge(1));
    eventually(|| !ledger(&file).is_empty());
    host.send(&json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } }));
    let retry: Value = serde_json::from_str(&host.ask(&slow_charge(2))).unwrap();
    assert_says(&retry["result"], "may have happened");
    assert_eq!((&retry["id"], ledger(&file).len()), (&json!(2), 1));
}

#[test]
fn a_call_outlives_a_host_that_quits_and_the_next_host_gets_its_result() {
    let file = File::new();
    let mut host = Host::start(&file, "server");
    host.send(&slow_charge(1));
    eventually(|| !ledger(&file).is_empty());
    host.0.0.stdin.take();
    assert_says(&Host::start(&file, "server").ask(&slow_charge(1)), "already done");
    assert_eq!((host.0.0.wait().unwrap().code(), ledger(&file).len()), (Some(0), 1));
}

#[test]
fn a_task_holds_its_key_until_it_ends_and_only_its_result_is_stored() {
    let file = File::new();
    let mut host = Host::start(&file, "puppet");
    let current = |id| json!({ "resultType": "task", "taskId": id, "status": "working" });
    let get = |id, status| {
        request(
            "tasks/get",
            json!({ "taskId": id }),
            &json!({ "taskId": id, "status": status, "result": done("paid") }),
        )
    };
    for handle in ["a", "b"] {
        assert_says(&host.ask(&act(1, &current(handle))), r#""taskId":"a""#);
        host.ask(&get("a", "working"));
    }
    host.ask(&get("a", "completed"));
    assert_says(&host.ask(&act(1, &current("c"))), "paid");

    host.ask(&act(2, &json!({ "task": { "taskId": "old", "status": "working" } })));
    host.ask(&request("tasks/result", json!({ "taskId": "old" }), &done("paid before")));
    assert_says(&host.ask(&act(2, &current("d"))), "paid before");

    host.ask(&act(3, &current("e")));
    host.ask(&get("e", "cancelled"));
    assert_says(&host.ask(&act(3, &current("f"))), "may have happened");
    assert_eq!(ledger(&file).iter().filter(|line| line.starts_with("tools/call")).count(), 3);
}

#[test]
fn no_digit_is_lost_and_no_message_gets_past_the_guard() {
    let file = File::new();
    let mut host = Host::start(&file, "puppet");
    let long = |id: &str| {
        let call =
            act(0, &json!({ "content": [], "structuredContent": { "wei": 777 } })).to_string();
        call.replace(r#"{"id":0}"#, &format!(r#"{{"id":{id}}}"#))
            .replace(":777", ":98765432109876543210987654321")
    };
    for id in ["100000000000000000001", "100000000000000000002", "100000000000000000001"] {
        assert_says(&host.ask(&long(id)), r#"{"wei":98765432109876543210987654321}"#);
    }
    for id in [r#"{"a":100000000000000000001,"b":1}"#, r#"{ "b": 1, "a": 100000000000000000001 }"#]
    {
        assert_says(&host.ask(&long(id)), "wei");
    }
    assert_says(&host.ask(&long("NaN")), "-32700");
    for line in [format!("\u{feff}{}\r", long("7")), format!("[{}]", long("7"))] {
        assert_says(&host.ask(&line), "wei");
    }
    let unknown = request("tools/call", json!({ "name": "hidden" }), &done("ran"));
    assert_says(&host.ask(&unknown), "Unknown tool");
    assert_eq!(
        ledger(&file),
        [
            "tools/call 100000000000000000001",
            "tools/call 100000000000000000002",
            "tools/call {'a': 100000000000000000001, 'b': 1}",
            "tools/call 7"
        ]
    );
}

#[test]
fn a_protocol_error_frees_the_key_only_if_the_tool_cannot_have_acted() {
    for (code, runs) in [(-32600, 1), (-32603, 1), (-32042, 2)] {
        let file = File::new();
        let mut host = Host::with(&file, "puppet", &["--on-error", "doubt"]);
        let mut call = act(1, &Value::Null);
        call["params"]["_meta"]["reply"] =
            format!(r#""error":{{"code":{code},"message":"no"}}"#).into();
        host.ask(&call);
        host.ask(&act(1, &done("paid")));
        assert_eq!(ledger(&file).len(), runs, "{code}");
    }
}

#[test]
fn a_task_goes_only_to_its_own_call_and_is_in_doubt_if_it_fails_after_a_cancellation() {
    let file = File::new();
    let mut host = Host::with(&file, "puppet", &["--on-error", "release", "--key", "act=id"]);
    let task = json!({ "resultType": "task", "taskId": "a", "status": "working" });
    let pay = |cents| {
        request(
            "tools/call",
            json!({ "name": "act", "arguments": { "id": 7, "cents": cents } }),
            &task,
        )
    };
    assert_says(&host.ask(&pay(40)), "taskId");
    assert_says(&host.ask(&pay(41)), "this one was not run");
    host.ask(&request("tasks/cancel", json!({ "taskId": "a" }), &json!({})));
    assert_says(&host.ask(&act(8, &done("paid"))), "the same action in other words");
    host.ask(&request(
        "tasks/get",
        json!({ "taskId": "a" }),
        &json!({ "taskId": "a", "status": "failed" }),
    ));
    assert_says(&host.ask(&pay(40)), "may have happened");
    assert_eq!(ledger(&file).iter().filter(|line| line.starts_with("tools/call")).count(), 1);
}

#[test]
fn a_tool_can_be_left_unguarded_or_given_a_short_life() {
    for options in [["--unguarded", "act"], ["--ttl", "act=1ms"]] {
        let file = File::new();
        let mut host =
            Host::with(&file, "puppet", &[&["--on-error", "doubt"], &options[..]].concat());
        host.ask(&act(1, &done("paid")));
        std::thread::sleep(std::time::Duration::from_millis(20));
        host.ask(&act(1, &done("paid")));
        assert_eq!(ledger(&file).len(), 2, "{options:?}");
    }
}
