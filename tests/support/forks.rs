//! Processes that fork, before or after they open a store.

use std::process::Command;

use crate::assert_says;
use crate::kills::read_journal;

/// The lines that the worker prints in `mode`, and the values of the effects that happened.
fn run(worker: &str, mode: &str, url: &str) -> (Vec<String>, Vec<u64>) {
    let dir = tempfile::tempdir().unwrap();
    let journal = dir.path().join("journal");
    let output = Command::new(worker).args([mode, url]).arg(&journal).output().unwrap();
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "");
    let lines = String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect();
    (lines, read_journal(&journal, "effect").into_values().flatten().collect())
}

/// Forked workers that each open the store run one body between them.
pub fn check_forked_workers(worker: &str, url: &str) {
    let (printed, effects) = run(worker, "fork", url);
    assert_eq!(effects.len(), 1, "the body ran more than once");
    assert_eq!(printed, vec![effects[0].to_string(); 4]);
}

/// A child that inherits an open store is refused, and its parent goes on working.
pub fn check_inherited_store(worker: &str, url: &str) {
    let (printed, effects) = run(worker, "inherit", url);
    assert_eq!((printed.len(), effects.len()), (3, 1));
    for line in printed {
        assert_says(&line, "Open the store after the fork");
    }
}
