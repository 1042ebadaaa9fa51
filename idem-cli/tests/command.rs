//! The built command, against real stores.

use std::io::{BufRead, BufReader};
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use idem_core::{Effect, ErrorKind, Idem, Key, idempotent};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use support::{Fail, File, assert_says, eventually, kind};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Receipt {
    id: String,
    lines: std::collections::BTreeMap<u8, u128>,
}

#[idempotent(key = fields(customer), store = idem, skip(body))]
fn charge(idem: &Idem, customer: &str, body: &dyn Fn()) -> Result<Receipt, Fail> {
    body();
    Ok(Receipt { id: "ran".into(), lines: [].into() })
}

/// The exit code, the standard output and the standard error.
fn idem(url: &str, arguments: &[&str]) -> (i32, String, String) {
    let output = command(url).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn command(url: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_idem"));
    command.env("IDEM_URL", url).env("USER", "sam");
    command
}

#[track_caller]
fn json(url: &str, arguments: &[&str]) -> Vec<Value> {
    let (code, stdout, stderr) = idem(url, &[arguments, &["--json"]].concat());
    assert_eq!((code, &*stderr), (0, ""));
    stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Runs the test called `a_crashed_call_is_found_and_settled_on_sqlite` as a process that dies in
/// the body of a charge, and returns the key of the doubt that it leaves.
fn crash(url: &str, customer: &str) -> String {
    let mut child = Command::new(env::current_exe().unwrap());
    child
        .arg("a_crashed_call_is_found_and_settled_on_sqlite")
        .env("CRASH", format!("{customer} {url}"));
    assert_eq!(child.output().unwrap().status.code(), Some(9));
    let find =
        || json(url, &["list", "--state", "in-doubt", "--field", &format!("customer={customer}")]);
    eventually(|| find().len() == 1);
    find()[0]["key"].as_str().unwrap().into()
}

#[test]
fn a_crashed_call_is_found_and_settled_on_sqlite() {
    if let Some((customer, url)) = env::var("CRASH").unwrap_or_default().split_once(' ') {
        let idem = Idem::builder().lease(Duration::from_millis(50)).open(url).unwrap();
        drop(charge(&idem, customer, &|| process::exit(9)));
    }
    check_the_runbook(&File::new().url);
}

#[cfg(feature = "server-tests")]
#[test]
fn a_crashed_call_is_found_and_settled_on_every_server() {
    for server in ["POSTGRES", "PGBOUNCER", "MYSQL", "DYNAMODB", "REDIS", "REDIS_CLUSTER"] {
        check_the_runbook(&support::fresh_store(server));
    }
}

fn check_the_runbook(url: &str) {
    assert_eq!([(); 2].map(|()| idem(url, &["list"]).0), [1, 1], "it never creates a store");
    let (ana, bo, app) = (crash(url, "ana"), crash(url, "bo"), Idem::open(url).unwrap());
    let (code, stats, _) = idem(url, &["stats", "--fail-on-doubt"]);
    assert_eq!(code, 5);
    assert_says(&stats, "charge  0        0     2         0\n\noldest doubt: charge, ");
    assert_says(&stats, &format!("idem show {ana}"));
    assert_says(&idem(url, &["show", &ana[..8]]).1, "in-doubt: the lease lapsed");

    let before = json(url, &["show", &ana])[0]["history"].clone();
    assert_eq!(idem(url, &["resolve", &ana, "--happened", "{\"id\":", "--reason", "typo"]).0, 2);
    assert_eq!(
        idem(url, &["resolve", &ana, "--not-happened", "--reason", "old", "--revision", "999"]).0,
        4
    );
    assert_eq!(json(url, &["show", &ana])[0]["history"], before);

    let file = File::new();
    fs::write(&file.path, "\u{feff}{\r\n\t\"id\": \"ch_1\",\r\n\t\"lines\": {\"1\": 40}\r\n}\r\n")
        .unwrap();
    assert_eq!(idem(url, &["resolve", &ana, "--happened", "-1", "--reason", "wrong"]).0, 2);
    json(
        url,
        &["resolve", &ana[..8], "--happened", r#"{"id":"","lines":-1}"#, "--reason", "wrong"],
    );
    assert_eq!(kind(charge(&app, "ana", &|| unreachable!())), ErrorKind::Unreadable);
    let shown = json(
        url,
        &["resolve", &ana, "--happened", &format!("@{}", file.path.display()), "--reason", "seen"],
    );
    assert_eq!(shown[0]["result"], json!({ "id": "ch_1", "lines": { "1": 40 } }));
    assert_eq!(shown[0]["history"][3]["reason"], "seen");
    assert!(shown[0]["history"][3]["by"].as_str().unwrap().starts_with("sam@"));
    assert_eq!(
        charge(&app, "ana", &|| unreachable!()).unwrap(),
        Receipt { id: "ch_1".into(), lines: [(1, 40)].into() }
    );

    json(url, &["resolve", &bo, "--not-happened", "--reason", "not at the gateway", "--force"]);
    let while_running =
        || assert_eq!(idem(url, &["resolve", &bo, "--not-happened", "--reason", "again"]).0, 4);
    assert_eq!(charge(&app, "bo", &while_running).unwrap().id, "ran");
    let shown = json(url, &["show", &bo]).remove(0);
    let events: Vec<_> =
        shown["history"].as_array().unwrap().iter().map(|event| &event["event"]).collect();
    assert_eq!(events, ["Reserved", "LeaseLapsed", "NotHappened", "Reserved", "Completed"]);
    assert_eq!(shown["result"], json!({ "id": "ran", "lines": {} }));

    assert_eq!(json(url, &["erase", "--field", "customer=ana"]), [json!({ "erased": 1 })]);
    assert_eq!(kind(charge(&app, "ana", &|| unreachable!())), ErrorKind::Unreadable);
    assert_eq!(idem(url, &["erase", "--field", "customer=ana"]).0, 3);

    crash(url, "cy");
    let forget = ["purge", "--effect", "charge", "--older-than", "0s", "--yes"];
    assert_eq!((idem(url, &forget[..5]).0, idem(url, &forget[..3]).0), (4, 2));
    assert_eq!(idem(url, &["purge", "--effect", "chrage", "--older-than", "0s", "--yes"]).0, 3);
    assert_eq!(json(url, &["purge"]), [json!({ "purged": 0 })]);
    assert_eq!(json(url, &forget), [json!({ "forgotten": 2 })]);
    let counts = json!({ "charge": { "running": 0, "done": 0, "in-doubt": 1, "free": 0 } });
    assert_eq!(json(url, &["stats"])[0]["effects"], counts);
    assert_eq!(idem(url, &["show", &bo]).0, 3);
}

fn store(idem: &Idem, effect: &str, id: &Value) {
    let key = Key::builder(effect).field("id", id).build().unwrap();
    Effect::new(key).store(idem).run(|_| Ok::<_, Fail>((id.clone(), f64::NAN))).unwrap();
}

#[test]
fn the_table_is_aligned_and_finds_a_number_and_its_text_alike() {
    let file = File::new();
    let app = file.open();
    for (effect, id) in [("a", json!(7)), ("longer_name", json!("7")), ("a", json!(8))] {
        store(&app, effect, &id);
    }
    let (_, table, _) =
        idem(&file.url, &["list", "--field", "id=7", "--since", "2h", "--state", "DONE"]);
    let columns: Vec<_> = table.lines().map(|line| line.find(['{', 'F']).unwrap()).collect();
    assert_eq!(columns[1..], [table.find("FIELDS").unwrap(); 2]);
}

#[test]
fn stored_text_cannot_control_the_terminal() {
    let (file, text) = (File::new(), "\u{1b}[2J\u{9b}31m\r\n\u{202e}");
    store(&file.open(), text, &json!(text));
    let key = json(&file.url, &["list"])[0]["key"].as_str().unwrap().to_owned();
    assert_eq!(json(&file.url, &["show", &key])[0]["result"], json!([text, "NaN"]));
    let resolve = ["resolve", &key, "--happened", "1", "--reason", text, "--revision", "2"];
    assert_eq!(idem(&file.url, &resolve[..6]).0, 4, "a real result is not replaced by a slip");
    for arguments in
        [&["list"][..], &["stats"], &["show", &key], &["show", &key, "--json"], &resolve]
    {
        let (code, stdout, _) = idem(&file.url, arguments);
        assert!(code == 0 && stdout.contains("[2J"));
        assert!(stdout.chars().all(|c| c == '\n' || (' '..='~').contains(&c)), "{stdout:?}");
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let file = File::new();
    let app = file.open();
    for id in 0..300 {
        store(&app, "long", &json!(format!("{id:900}")));
    }
    let mut child = command(&file.url)
        .arg("list")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    assert!(BufReader::new(child.stdout.take().unwrap()).lines().next().is_some());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[test]
fn a_wrong_path_is_an_error_and_no_password_is_ever_printed() {
    let file = File::new();
    assert_says(&idem(&file.url, &["stats"]).2, "no such file");
    assert_eq!(fs::read_dir(file.dir.path()).unwrap().count(), 0);
    assert_says(&idem("", &["stats"]).2, "IDEM_URL");

    let url = "postgres://sam:hunter2/x@127.0.0.1/db";
    for arguments in [
        &["list"][..],
        &[url, "list"],
        &["list", url],
        &["list", "--state", url],
        &["show", url],
        &["--help"],
    ] {
        let (_, stdout, stderr) = idem(url, arguments);
        assert!(!(stdout + &stderr).contains("hunter2"), "{arguments:?}");
    }
}

#[test]
fn imported_effects_replay_and_bad_lines_are_named() {
    let file = File::new();
    let store = file.open();
    charge(&store, "ana", &|| ()).unwrap();
    let lines = [
        "\u{feff}{\"effect\":\"charge\",\"fields\":{\"customer\":\"bo\"},\"result\":{\"id\":\"old\",\"lines\":{}}}",
        "",
        r#"{"effect":"charge","fields":{"customer":"ana"},"result":{"id":"","lines":{}}}"#,
        r#"{"effect":"charge","fields":{"customer":7},"result":null}"#,
        r#"{"effect":"charge","fields":{"client":"cy"},"result":null}"#,
        r#"{"effect":"charge","fields":{"customer":"cy"}}"#,
        r#"{"effect":"charge","fields":{"customer":"di"},"result":null,"done_at":1767225600000}"#,
        r#"{"effect":"charge","fields":{"customer":"ed"},"result":{"id":"","lines":{}},"done_at":1600000000}"#,
        "{",
    ];
    let path = file.dir.path().join("old.jsonl");
    fs::write(&path, lines.join("\r\n")).unwrap();
    let import =
        |flags: &[&str]| idem(&file.url, &[&["import", path.to_str().unwrap()], flags].concat());

    let (code, summary, errors) = import(&["--dry-run"]);
    assert_eq!((code, &*summary), (2, "2 would be recorded, 1 present already, 5 refused\n"));
    let expected = [
        "line 4: the field \"customer\" is not written as in the function's keys, which have `customer: text`",
        "line 5: the field \"customer\" is missing",
        "line 6: `result` is missing. For `()`, write `null`",
        "line 7: `done_at` must be a time in the past, in whole Unix seconds",
        "line 9: it is not a JSON object (column 1)",
        "idem: some lines were refused. Fix them, and give the file again",
    ];
    assert_eq!(errors.lines().collect::<Vec<_>>(), expected);
    assert_eq!(import(&[]).1, "2 recorded, 1 present already, 5 refused\n");
    let revisions =
        || json(&file.url, &["list"]).iter().map(|it| it["revision"].clone()).collect::<Vec<_>>();
    let before = revisions();
    assert_eq!(
        (&*import(&[]).1, revisions()),
        ("0 recorded, 3 present already, 5 refused\n", before)
    );

    let call = |customer| charge(&store, customer, &|| unreachable!());
    assert_eq!(call("bo").unwrap(), Receipt { id: "old".into(), lines: [].into() });
    assert_eq!(kind(call("ed")), ErrorKind::Stale);
}

#[test]
fn effects_lists_the_shapes_and_retires_one_when_confirmed() {
    let file = File::new();
    charge(&file.open(), "ana", &|| ()).unwrap();
    let shapes = json(&file.url, &["effects"]);
    let id = shapes[0]["id"].as_str().unwrap();
    let expected = json!({
        "id": id, "effect": "charge", "function": "command::charge", "fields": ["customer"],
        "forms": ["customer: text"],
    });
    assert_eq!(shapes, [expected]);
    assert_eq!(idem(&file.url, &["effects", "--retire", id]).0, 4);
    assert_eq!(json(&file.url, &["effects", "--retire", id, "--yes"]), shapes);
    assert_eq!(idem(&file.url, &["effects", "--retire", id, "--yes"]).0, 3);
}

#[idempotent(key = fields(order), store = idem, resume, rerun_within = "1ms")]
fn time_out(idem: &Idem, order: u32, note: &str) -> Result<Option<Vec<Line>>, Fail> {
    Err(Fail::Timeout)
}

#[derive(Debug, Serialize, Deserialize)]
struct Line {
    cents: u32,
    gift: Option<Gift>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Gift {
    #[serde(alias = "for")]
    to: String,
}

#[test]
fn many_doubts_are_settled_by_a_filter_or_from_a_file() {
    let file = File::new();
    let store = file.open();
    let keys = [1, 2, 3, 4].map(|order| {
        time_out(&store, order, "gift").unwrap_err();
        let listed = json(&file.url, &["list", "--field", &format!("order={order}")]).remove(0);
        assert_eq!(listed["provider_key"], listed["key"]);
        listed["key"].as_str().unwrap().to_owned()
    });
    let shown = json(&file.url, &["show", &keys[0]]).remove(0);
    assert_eq!(
        (&shown["arguments"], &shown["error"]),
        (&json!({ "order": 1, "note": "gift" }), &json!("timed out"))
    );
    assert_eq!(
        ["0s", "1h"].map(|age| idem(&file.url, &["stats", "--fail-on-doubt", age]).0),
        [5, 0]
    );

    let resolve =
        |flags: &[&str]| idem(&file.url, &[&["resolve", "--reason", "checked"], flags].concat());
    let lines = [
        json!({ "key": keys[0], "happened": [{ "cents": 4000, "gift": { "for": "bo" } }] }),
        json!({ "key": keys[1], "happened": [{ "cents": "4000" }] }),
        json!({ "key": keys[1], "happened": [{ "cent": 4000 }] }),
        json!({ "key": keys[1], "happened": [{}] }),
        json!({ "key": keys[1], "not_happened": true }),
        json!({ "key": keys[1] }),
        json!({ "key": keys[0], "happened": null }),
    ];
    let path = file.dir.path().join("verdicts.jsonl");
    fs::write(&path, lines.map(|line| line.to_string()).join("\n")).unwrap();
    let (code, summary, errors) = resolve(&["--from", path.to_str().unwrap()]);
    assert_eq!((code, &*summary), (2, "1 resolved, 6 refused\n"));
    let causes = [
        "must have a number at `[].cents`",
        "has `[].cent`, which",
        "lacks `[].cents`",
        "or add --force",
        "a line is",
        "is done",
    ];
    errors.lines().zip(causes).for_each(|(error, cause)| assert_says(&error, cause));
    assert_eq!(time_out(&store, 1, "gift").unwrap().unwrap()[0].cents, 4000);

    let all = ["--all", "--effect", "time_out", "--not-happened", "--force"];
    assert_says(
        &resolve(&all).2,
        "With --yes, 3 effects that are in doubt will be able to run again",
    );
    assert_eq!(
        resolve(&[&all[..], &["--yes", "--field", "order=2"]].concat()).1,
        "1 resolved, 0 refused\n"
    );
    assert_eq!(resolve(&[&all[..], &["--yes"]].concat()).1, "2 resolved, 0 refused\n");

    let reopen = ["reopen", &keys[0], "--reason", "refunded"];
    assert_eq!(idem(&file.url, &reopen).0, 4);
    assert_eq!(json(&file.url, &[&reopen[..], &["--yes"]].concat())[0]["state"], "free");
}

#[test]
fn init_creates_a_store_and_completions_need_none() {
    let file = File::new();
    assert_eq!(
        ["list", "init", "init", "list"].map(|command| idem(&file.url, &[command]).0),
        [1, 0, 0, 0]
    );
    assert_says(&idem("", &["completions", "bash"]).1, "--fail-on-doubt");
}
