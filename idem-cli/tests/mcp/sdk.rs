//! The proxy between the official Python client and server.

use serde_json::{Value, json};
use support::{File, assert_says, python};

use crate::{ledger, proxy};

/// The current version of the protocol, and the one before it.
const MODES: [&str; 2] = ["2026-07-28", "legacy"];

/// Starts a host, which makes `calls` and quits. Returns what it heard.
fn host(file: &File, mode: &str, options: &[&str], calls: &Value) -> Value {
    let mut host = python("idem-cli/tests/mcp/client.py");
    // The shell becomes the proxy, so that the server knows which process to kill.
    let noting_its_id = ["sh", "-c", r#"echo $$ >proxy.pid && exec "$@""#, "sh"];
    host.args([mode, &calls.to_string()]).args(noting_its_id).args(proxy(
        file,
        options,
        &python("idem-cli/tests/mcp/server.py"),
    ));
    let output = host.current_dir(file.dir.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn each(heard: &Value, member: &str) -> Value {
    heard["results"].as_array().unwrap().iter().map(|result| result[member].clone()).collect()
}

#[test]
fn each_effect_runs_once_and_everything_else_passes_in_both_directions() {
    let calls = json!([
        ["charge", { "cents": 40 }],
        ["charge", { "cents": "40", "currency": "eur", "note": null, "why": "unsure" }],
        ["charge", { "cents": 40, "idem_token": "the last" }],
        ["charge", { "cents": "forty" }],
        ["look", {}], ["look", {}],
        ["add", { "user": "bo" }], ["remove", { "user": "bo" }], ["add", { "user": "bo" }], ["add", { "user": "bo" }],
        ["transfer", { "cents": 9 }], ["transfer", { "cents": 9 }],
    ]);
    for mode in MODES {
        let (file, options) = (File::new(), ["--on-error", "doubt", "--undoes", "remove=add"]);
        let heard = host(&file, mode, &options, &calls);
        assert_eq!(
            each(&heard, "serial"),
            json!([1, 1, 2, null, 3, 4, 5, 6, 7, 7, 8, 8]),
            "{heard}"
        );
        assert_says(&heard["results"][1]["text"], "was not repeated");
        assert_eq!((&heard["progress"], &heard["resource"]), (&json!(2), &json!("Lamps")));

        // A restarted host may speak another version.
        let heard = host(&file, MODES[0], &options, &json!([calls[0], calls[10]]));
        assert_eq!((each(&heard, "serial"), ledger(&file).len()), (json!([1, 8]), 8));
    }
}

#[test]
fn an_error_is_released_or_in_doubt() {
    let calls = json!([["charge", { "cents": 1, "note": "fail" }], ["charge", { "cents": 1, "note": "fail" }]]);
    for (on_error, note, runs) in
        [("release", "nothing was done", 2), ("doubt", "may have happened", 1)]
    {
        let file = File::new();
        let heard = host(&file, MODES[0], &["--on-error", on_error], &calls);
        assert_eq!((each(&heard, "failed"), ledger(&file).len()), (json!([true, true]), runs));
        assert_says(&heard["results"][0]["text"], "The gateway timed out.");
        assert_says(&heard["results"][1]["text"], note);
    }
}

#[test]
fn after_the_proxy_or_the_server_is_killed_neither_a_retry_nor_a_rewording_runs() {
    for note in ["kill the proxy", "kill the server"] {
        let (file, options) = (File::new(), ["--on-error", "release"]);
        let charge = |cents| json!(["charge", { "cents": cents, "note": note }]);
        host(&file, MODES[0], &options, &json!([charge(40)]));
        let heard = host(&file, MODES[0], &options, &json!([charge(41), charge(40)]));
        assert_says(&heard["results"][0]["text"], "the same action in other words");
        assert_says(&heard["results"][1]["text"], "may have happened");
        assert_eq!(ledger(&file), ["charge 40"]);
    }
}
