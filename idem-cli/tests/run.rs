//! `idem run`, with real processes.
#![cfg(unix)]

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio};

use support::File;

fn run(file: &File, day: &str, on_error: &str, script: &str) -> Command {
    drop(file.open());
    let mut command = Command::new(env!("CARGO_BIN_EXE_idem"));
    command.env("IDEM_URL", &file.url).current_dir(file.dir.path());
    command.args(["run", "--effect", "report", "--field", &format!("day={day}"), "--ttl", "30d"]);
    command.args(["--on-error", on_error, "--", "sh", "-c", script]);
    command
}

fn runs(file: &File) -> usize {
    fs::read(file.dir.path().join("runs")).unwrap().len()
}

/// Returns once the script has printed a line.
fn start(mut command: Command) -> (Child, BufReader<ChildStdout>) {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    stdout.read_line(&mut String::new()).unwrap();
    (child, stdout)
}

#[test]
fn a_command_runs_once_for_each_key_and_its_output_is_replayed() {
    let file = File::new();
    for day in ["mon", "mon", "tue"] {
        let output =
            run(&file, day, "doubt", r"echo >>runs; printf 'a\377'; echo b >&2").output().unwrap();
        assert_eq!(
            (output.status.code(), &*output.stdout, &*output.stderr),
            (Some(0), &b"a\xff"[..], &b"b\n"[..])
        );
    }
    assert_eq!(runs(&file), 2);
    assert_eq!(run(&file, "mon", "doubt", "echo other").output().unwrap().status.code(), Some(4));
}

#[test]
fn a_failure_frees_the_key_or_leaves_a_doubt_as_asked() {
    let file = File::new();
    let code = |mode| {
        run(&file, mode, mode, "echo >>runs; exit 7").output().unwrap().status.code().unwrap()
    };
    assert_eq!(
        (["release", "release", "doubt", "doubt"].map(code), runs(&file)),
        ([7, 7, 7, 4], 3)
    );
}

#[test]
fn a_signal_is_passed_on() {
    let file = File::new();
    let (mut child, mut stdout) = start(run(
        &file,
        "mon",
        "release",
        "trap 'echo told; exit 3' TERM; echo ready; sleep 60 & wait",
    ));
    Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())]).status().unwrap();
    let mut rest = String::new();
    stdout.read_to_string(&mut rest).unwrap();
    assert_eq!((child.wait().unwrap().code(), &*rest), (Some(3), "told\n"));
}

#[test]
fn nothing_that_the_command_started_outlives_a_killed_idem() {
    let file = File::new();
    let script = "mkfifo alive; (echo ready; exec sleep 600 3>alive) & wait";
    let (mut child, _stdout) = start(run(&file, "mon", "doubt", script));
    let mut alive = fs::File::open(file.dir.path().join("alive")).unwrap();
    child.kill().and_then(|()| child.wait()).unwrap();
    // The pipe ends only when the grandchild has died.
    let reader = std::thread::spawn(move || alive.read(&mut [0]).unwrap());
    support::eventually(|| reader.is_finished());
    assert_eq!(reader.join().unwrap(), 0);
}
