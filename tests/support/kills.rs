//! Real processes that race on one store, and are killed at random.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use idem_core::{ErrorKind, Idem, idempotent};

use crate::Fail;

const LEASE: Duration = Duration::from_millis(500);

/// A ledger that outlives the processes that write to it. Each line is one atomic append.
#[derive(Debug)]
pub struct Journal(File);

impl Journal {
    /// Opens or creates it.
    pub fn open(path: impl AsRef<Path>) -> Self {
        Self(OpenOptions::new().create(true).append(true).open(path).unwrap())
    }

    /// Appends a line.
    pub fn note(&self, what: &str, key: u64, value: u64) {
        (&self.0).write_all(format!("{what} {key} {value}\n").as_bytes()).unwrap();
    }
}

/// The values that the journal has under `what`, by key.
pub fn read_journal(path: &Path, what: &str) -> BTreeMap<u64, Vec<u64>> {
    let mut values = BTreeMap::<_, Vec<_>>::new();
    for line in fs::read_to_string(path).unwrap().split_inclusive('\n') {
        if let Some(line) = line.strip_suffix('\n')
            && let [found, key, value] = line.split(' ').collect::<Vec<_>>()[..]
            && found == what
        {
            values.entry(key.parse().unwrap()).or_default().push(value.parse().unwrap());
        }
    }
    values
}

#[idempotent(key = fields(key), name = "pay", store = idem, wait = "20ms", skip(journal))]
fn pay(idem: &Idem, journal: &Journal, key: u64) -> Result<u64, Fail> {
    let receipt = fastrand::u64(..);
    journal.note("effect", key, receipt);
    thread::sleep(Duration::from_micros(fastrand::u64(..1000)));
    Ok(receipt)
}

/// Makes one call, and notes its result if it has one.
pub fn call(idem: &Idem, journal: &Journal, key: u64) -> Result<u64, Fail> {
    pay(idem, journal, key).inspect(|receipt| journal.note("returned", key, *receipt))
}

/// Opens the store with the short lease that these tests use.
pub fn open(url: &str) -> Idem {
    Idem::builder().lease(LEASE).open(url).unwrap()
}

/// A child process that is killed when this is dropped.
#[derive(Debug)]
pub struct Process(pub Child);

impl Process {
    /// Starts it, and returns it with the first line that it prints.
    pub fn start(command: &mut Command) -> (Self, String) {
        let mut process = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(process.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "{command:?} ended before it was ready");
        (process, line.trim().to_owned())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

/// Kills 200 workers, then audits the store.
pub fn check_kills(worker: &str, url: &str) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("journal");
    drop(Journal::open(&path));
    let start = || {
        // It starts a little behind the others, so that it meets what the dead one left.
        let next = read_journal(&path, "effect")
            .last_key_value()
            .map_or(0, |(key, _)| key.saturating_sub(3));
        Process::start(Command::new(worker).args(["race", url]).arg(&path).arg(next.to_string())).0
    };
    let mut rng = fastrand::Rng::with_seed(1);
    let mut workers = vec![start(), start(), start()];
    for _ in 0..200 {
        thread::sleep(Duration::from_micros(rng.u64(..20_000)));
        let mut victim = workers.swap_remove(rng.usize(..3));
        assert!(victim.0.try_wait().unwrap().is_none(), "a worker failed by itself");
        drop(victim);
        workers.push(start());
    }
    drop(workers);

    thread::sleep(2 * LEASE);
    let doubts = audit(&open(url), &path);
    assert!(doubts > 0, "no kill landed inside a call, so this proved nothing");
}

/// Calls every key once more. No effect happened twice, every result that was returned replays, and
/// every other key runs or is in doubt. Returns how many are.
pub fn audit(idem: &Idem, path: &Path) -> usize {
    let returned = read_journal(path, "returned");
    assert!(returned.len() > 20, "too few calls got through to prove anything");
    let (journal, last) = (Journal::open(path), *returned.last_key_value().unwrap().0);
    let mut doubts = 0;
    for key in 0..last + 10 {
        match call(idem, &journal, key) {
            Ok(_) => {}
            Err(Fail::Idem(error))
                if error.kind() == ErrorKind::InDoubt && !returned.contains_key(&key) =>
            {
                doubts += 1;
            }
            Err(error) => panic!("key {key} is stuck, or lost its result: {error}"),
        }
    }

    let effects = read_journal(path, "effect");
    assert_eq!(
        effects.iter().find(|(_, receipts)| receipts.len() > 1),
        None,
        "an effect happened twice"
    );
    for (key, receipts) in read_journal(path, "returned") {
        assert_eq!(
            receipts,
            vec![effects[&key][0]; receipts.len()],
            "key {key} returned another value"
        );
    }
    doubts
}
