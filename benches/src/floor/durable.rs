//! What the durable floors share: rows of format 1's size, a fence on each result, and a witness.

use std::future::ready;
use std::sync::Mutex;
use std::thread;

use idem_core::store::now;

use super::batcher::Batcher;
use super::{Key, key, replay, run};
use crate::harness::Call;
use crate::workload::{Receipt, leak};

/// About how many bytes a record has beside its key's text and its result.
const HEAD: [u8; 32] = [0; 32];

pub type Version = [u8; 16];
/// For each key, the data of the row that it had already.
pub type Found = Vec<Option<Vec<u8>>>;

pub struct Write {
    pub key: Key,
    /// The version to replace. A reservation has none.
    pub expected: Option<Version>,
    pub version: Version,
    pub expires_at: Option<i64>,
    pub data: Vec<u8>,
}

/// Each method is one round trip.
pub trait Rows: Send + 'static {
    fn read(&mut self, keys: &[&[u8]]) -> Found;
    fn reserve(&mut self, writes: &[Write]) -> Found;
    fn complete(&mut self, writes: &[Write]);
}

/// The write that reserves a key.
pub fn reservation(amount: u64) -> Write {
    let (key, text) = key(amount);
    let version = *key.first_chunk().unwrap();
    Write { key, expected: None, version, expires_at: None, data: [&HEAD, &text[..]].concat() }
}

/// Runs the body, and returns its result with the write that stores it.
pub fn completion(amount: u64, Write { key, version, data, .. }: &Write) -> (Receipt, Write) {
    let (receipt, bytes) = run(amount);
    let (expected, data) = (Some(*version), [data, &bytes[..]].concat());
    (
        receipt,
        Write { key: *key, expected, version: version.map(|byte| !byte), expires_at: None, data },
    )
}

async fn call<F: Future<Output = Option<Vec<u8>>>>(
    amount: u64,
    ask: impl Fn(Write) -> F,
) -> Receipt {
    let reservation = reservation(amount);
    if let Some(row) = ask(Write { data: reservation.data.clone(), ..reservation }).await {
        return replay(&row[reservation.data.len()..]);
    }
    let (receipt, write) = completion(amount, &reservation);
    ask(write).await;
    receipt
}

/// Calls go through a thread that batches them.
pub fn threaded(rows: impl Rows) -> impl Call {
    // A store may block on a runtime of its own, which a task's thread cannot.
    let mut store = thread::spawn(|| Store::new(rows)).join().unwrap();
    let batcher = Batcher::spawn(move |writes| store.apply(writes));
    move |amount| call(amount, |write| batcher.ask(write))
}

/// Calls use the store on their own thread, as a sync caller can.
pub fn inline(rows: impl Rows) -> impl Call {
    let store = leak(Mutex::new(Store::new(rows)));
    move |amount| call(amount, |write| ready(store.lock().unwrap().apply(vec![write]).remove(0)))
}

struct Store<R> {
    rows: R,
    /// Whether the last batch only replayed, so that the next reads first.
    is_replaying: bool,
}

impl<R: Rows> Store<R> {
    fn new(mut rows: R) -> Self {
        rows.reserve(&[witness(None)]);
        Self { rows, is_replaying: false }
    }

    fn apply(&mut self, writes: Vec<Write>) -> Found {
        let is_result: Vec<_> = writes.iter().map(|write| write.expected.is_some()).collect();
        let (mut results, reservations): (Vec<_>, Vec<_>) =
            writes.into_iter().partition(|write| write.expected.is_some());
        if !results.is_empty() {
            results.push(witness(Some([0; 16])));
            self.rows.complete(&results);
        }
        let mut found = self.reserve(reservations).into_iter();
        is_result
            .into_iter()
            .map(|is_result| if is_result { None } else { found.next().unwrap() })
            .collect()
    }

    fn reserve(&mut self, mut writes: Vec<Write>) -> Found {
        if writes.is_empty() {
            return Vec::new();
        }
        if self.is_replaying {
            let found =
                self.rows.read(&writes.iter().map(|write| &write.key[..]).collect::<Vec<_>>());
            if found.iter().all(Option::is_some) {
                return found;
            }
        }
        // The witness has a row, so this only reads it.
        writes.push(witness(None));
        let found = self.rows.reserve(&writes);
        self.is_replaying = found.iter().all(Option::is_some);
        found
    }
}

fn witness(expected: Option<Version>) -> Write {
    let expires_at = Some(2 * now().cast_signed());
    Write { key: [0; 32], expected, version: [0; 16], expires_at, data: HEAD.into() }
}
