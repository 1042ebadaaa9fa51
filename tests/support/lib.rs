//! What the tests share.
#![allow(clippy::missing_panics_doc, clippy::missing_errors_doc, clippy::must_use_candidate)]
#![allow(missing_debug_implementations)]

pub mod fixture;
pub mod forks;
pub mod kills;
pub mod loss;
pub mod scenarios;
pub mod tap;

use std::fmt::Debug;
use std::future::poll_fn;
use std::path::PathBuf;
use std::pin::pin;
use std::process::Command;
use std::sync::{Condvar, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{env, thread};

use idem_core::store::{Op, Write};
use idem_core::{ErrorKind, Failure, Idem};
use tempfile::TempDir;

// Only the tests use these, so cargo would report them as unused.
#[cfg(all(
    feature = "adapters",
    feature = "dynamodb",
    feature = "frameworks",
    feature = "metrics"
))]
use {
    aws_smithy_http_client as _, axum_0_7 as _, deadpool_postgres as _, metrics_util as _,
    reqwest as _, tonic_prost as _,
};

/// The outside world: every effect that really happened.
#[derive(Debug, Default)]
pub struct Ledger(Mutex<Vec<String>>);

impl Ledger {
    /// Makes an effect happen, and returns its serial number, from 1.
    pub fn act(&self, what: impl Into<String>) -> usize {
        let mut entries = self.0.lock().unwrap();
        entries.push(what.into());
        entries.len()
    }

    /// Every effect so far.
    pub fn entries(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    /// How many effects there have been.
    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

/// The tests' error type.
#[derive(Debug, thiserror::Error)]
pub enum Fail {
    /// Did nothing.
    #[error("rejected")]
    Rejected,
    /// May have acted.
    #[error("timed out")]
    Timeout,
    /// From idem.
    #[error(transparent)]
    Idem(#[from] idem_core::Error),
}

impl Failure for Fail {
    fn may_have_happened(&self) -> bool {
        !matches!(self, Self::Rejected)
    }
}

/// The error of a call that idem must have refused.
#[track_caller]
pub fn refusal<T: Debug>(result: Result<T, Fail>) -> idem_core::Error {
    match result {
        Err(Fail::Idem(error)) => error,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

/// The kind of [`refusal`].
#[track_caller]
pub fn kind<T: Debug>(result: Result<T, Fail>) -> ErrorKind {
    refusal(result).kind()
}

/// Asserts that a message names something.
#[track_caller]
pub fn assert_says(message: &impl ToString, expected: &str) {
    let message = message.to_string();
    assert!(message.contains(expected), "{expected:?} is missing from {message:?}");
}

/// Holds threads until it is opened.
#[derive(Debug, Default)]
pub struct Gate(Mutex<(bool, usize)>, Condvar);

impl Gate {
    /// Blocks until the gate is open.
    pub fn pass(&self) {
        let mut state = self.0.lock().unwrap();
        state.1 += 1;
        let (_state, wait) =
            self.1.wait_timeout_while(state, Duration::from_mins(1), |state| !state.0).unwrap();
        assert!(!wait.timed_out(), "the gate was never opened");
    }

    /// Blocks until `count` threads have reached the gate.
    pub fn await_arrivals(&self, count: usize) {
        eventually(|| self.0.lock().unwrap().1 >= count);
    }

    /// Lets everyone through, from now on.
    pub fn open(&self) {
        self.0.lock().unwrap().0 = true;
        self.1.notify_all();
    }
}

/// Waits up to 30 s for `condition`.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Polls `future` at most `polls` times, and drops it. Returns its output if it ended.
pub async fn poll_at_most<F: Future>(mut polls: usize, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    poll_fn(|context| {
        polls -= 1;
        match future.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending if polls == 0 => Poll::Ready(None),
            Poll::Pending => Poll::Pending,
        }
    })
    .await
}

/// A new memory store.
pub fn memory() -> Idem {
    Idem::open("memory:").unwrap()
}

/// A SQLite file that does not exist yet, in a directory that is removed on drop.
#[derive(Debug)]
pub struct File {
    /// The directory.
    pub dir: TempDir,
    /// The file.
    pub path: PathBuf,
    /// Its URL.
    pub url: String,
}

impl File {
    /// Makes the directory.
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("effects.db");
        Self { url: format!("sqlite://{}", path.display()), dir, path }
    }

    /// Opens it as a store.
    pub fn open(&self) -> Idem {
        Idem::open(&self.url).unwrap()
    }

    /// Opens it as a database.
    pub fn connect(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(&self.path).unwrap()
    }
}

/// An insert whose key, version and data are all made of `byte`.
pub fn insert(byte: u8) -> Op {
    Op::write([byte; 32].into(), Write::new(None, [byte; 16].into(), vec![byte]))
}

/// A scope for the HTTP layer, from another crate than the tests' own.
#[cfg(feature = "http")]
pub fn customer(request: &axum::http::request::Parts) -> Option<String> {
    Some(request.headers.get("customer")?.to_str().ok()?.into())
}

/// A name that no other test, or run, has.
pub fn unique() -> String {
    format!("t{:016x}", fastrand::u64(..))
}

/// The URL of one of the servers that `scripts/test` starts.
pub fn server(name: &str) -> String {
    let variable = format!("IDEM_TEST_{name}");
    env::var(&variable).unwrap_or_else(|_| panic!("{variable} is not set: run scripts/test"))
}

/// The URL of a new, empty store on one of those servers.
pub fn fresh_store(name: &str) -> String {
    let url = server(name);
    if url.starts_with("dynamodb") {
        return url.replace("//idem?", &format!("//{}?", unique()));
    }
    let parameter = if url.starts_with("redis") { "prefix" } else { "table" };
    format!("{url}{}{parameter}={}", if url.contains('?') { '&' } else { '?' }, unique())
}

/// Runs one of the repository's scripts, with the packages that `scripts/test` installs.
pub fn python(script: &str) -> Command {
    let mut python = Command::new(server("PYTHON"));
    python.arg(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(script));
    python
}

/// An example's executable, which an unfiltered `cargo test` builds.
pub fn example(name: &str) -> PathBuf {
    let worker = PathBuf::from(env::var_os("CARGO_BIN_EXE_worker").expect("cargo test sets it"));
    let path = worker.with_file_name("examples").join(name);
    assert!(path.exists(), "run `cargo build --examples` first");
    path
}

/// Runs the examples in the README and the manual, which need this package's dependencies.
#[cfg(all(
    doctest,
    feature = "dynamodb",
    feature = "frameworks",
    feature = "mcp",
    feature = "mysql",
    feature = "postgres"
))]
#[doc = include_str!("../../README.md")]
#[path = "../../idem-core/src/manual.rs"]
mod manual;
