//! What happens at each limit, and how work is batched.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use idem_core::store::{Op, Page, Reply, Scan, Store, StoreError};
use idem_core::{Effect, ErrorKind, Idem, Key};
use support::tap::{Shared, is_bookkeeping};
use support::{Fail, Ledger, assert_says, eventually, refusal};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

fn effect(idem: &Idem, id: usize) -> Effect {
    Effect::new(Key::builder("limit").field("id", &id).build().unwrap()).store(idem)
}

fn replays(effect: Effect) -> Result<bool, Fail> {
    effect.run(|_| Ok(())).map(|outcome| outcome.replayed())
}

#[test]
fn a_full_memory_store_refuses_new_keys_and_never_evicts() {
    let idem = Idem::builder().memory_capacity(100).open("memory:").unwrap();
    for id in 0..1000 {
        effect(&idem, id).run::<(), _>(|_| Err(Fail::Rejected)).unwrap_err();
        assert!(
            !replays(effect(&idem, 1000 + id).ttl(Duration::ZERO)).unwrap(),
            "expired records make room"
        );
    }
    assert!((0..100).all(|id| !replays(effect(&idem, id)).unwrap()));
    let error = refusal(replays(effect(&idem, 100)));
    assert_eq!(error.kind(), ErrorKind::Store);
    assert_says(&error, "full, at 100 records");
    assert!((0..100).all(|id| replays(effect(&idem, id)).unwrap()));
}

#[test]
fn expired_records_go_in_the_background() {
    let file = support::File::new();
    for idem in [support::memory(), file.open()] {
        for id in 0..20 {
            replays(effect(&idem, id).ttl(Duration::from_millis(1))).unwrap();
        }
        eventually(|| idem.list(idem_core::admin::Filter::default()).count() == 0);
    }
}

#[test]
fn a_full_queue_refuses_reservations_and_never_completions() {
    let idem = Idem::builder().queue_depth(1).build(Shared::memory());
    let inner =
        effect(&idem, 1).run(|_| Ok::<_, Fail>(refusal(replays(effect(&idem, 2))).to_string()));
    assert_says(&inner.unwrap().value, "raise `queue_depth`");
    assert!(effect(&idem, 1).run::<String, Fail>(|_| unreachable!()).unwrap().replayed());
    assert!(!replays(effect(&idem, 2)).unwrap());
}

/// Notes how many reads and writes each batch has, and takes a millisecond over it, as a disk would.
struct Batches(Shared, Arc<Mutex<Vec<[usize; 2]>>>);

impl Store for Batches {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        self.0.apply(op)
    }

    fn apply_batch(&mut self, ops: &[Op]) -> Vec<Result<Reply, StoreError>> {
        assert_eq!(
            ops.iter().map(|op| op.key).collect::<BTreeSet<_>>().len(),
            ops.len(),
            "a key came twice"
        );
        let (reads, writes): (Vec<_>, Vec<_>) =
            ops.iter().filter(|op| !is_bookkeeping(op)).partition(|op| op.write.is_none());
        self.1.lock().unwrap().push([reads.len(), writes.len()]);
        std::thread::sleep(Duration::from_millis(1));
        self.0.apply_batch(ops)
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        self.0.scan(scan)
    }

    fn purge(&mut self, limit: usize) -> Result<usize, StoreError> {
        self.0.purge(limit)
    }
}

#[tokio::test]
async fn ten_thousand_calls_in_flight_renew_their_leases_in_batches() {
    let (sizes, gate) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Semaphore::new(0)));
    let idem = Idem::builder()
        .lease(Duration::from_secs(3))
        .build(Batches(Shared::memory(), sizes.clone()));
    let (started, mut calls) = (Arc::new(Semaphore::new(0)), JoinSet::new());
    for id in 0..10_000 {
        let (gate, started) = (gate.clone(), started.clone());
        calls.spawn(effect(&idem, id).run_async(async move |_| {
            started.add_permits(1);
            drop(gate.acquire().await);
            Ok::<_, Fail>(id)
        }));
    }
    drop(started.acquire_many(10_000).await);
    sizes.lock().unwrap().clear();
    eventually(|| sizes.lock().unwrap().iter().flatten().sum::<usize>() >= 10_000);
    assert!(sizes.lock().unwrap().len() < 100);

    gate.add_permits(1);
    let values = calls.join_all().await.into_iter().map(|result| result.unwrap().value);
    assert_eq!(values.collect::<BTreeSet<_>>(), (0..10_000).collect());
}

#[tokio::test]
async fn a_storm_of_duplicates_shares_its_reads() {
    let sizes = Arc::new(Mutex::new(Vec::new()));
    let idem = Idem::new(Batches(Shared::memory(), sizes.clone()));
    let calls =
        (0..5_000).map(|value| effect(&idem, 1).run_async(async move |_| Ok::<_, Fail>(value)));
    let values = calls
        .collect::<JoinSet<_>>()
        .join_all()
        .await
        .into_iter()
        .map(|result| result.unwrap().value);
    assert_eq!(values.collect::<BTreeSet<u32>>().len(), 1);
    assert!(sizes.lock().unwrap().len() < 2_500);
}

#[tokio::test]
async fn a_storm_of_retries_reads_first_until_a_key_is_free() {
    let (batches, ledger) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Ledger::default()));
    let idem = Idem::new(Batches(Shared::memory(), batches.clone()));
    // The reads and the writes that it takes to call these keys at once.
    let cost = async |ids: Range<usize>| {
        let call = |id| {
            let ledger = ledger.clone();
            effect(&idem, id).run_async(async move |_| Ok::<_, Fail>((id, ledger.act("pay")).0))
        };
        let results = ids.clone().map(call).collect::<JoinSet<_>>().join_all().await;
        let values: BTreeSet<_> = results.into_iter().map(|result| result.unwrap().value).collect();
        assert_eq!(values, ids.collect());
        let batches = std::mem::take(&mut *batches.lock().unwrap());
        [0, 1].map(|kind| batches.iter().map(|batch| batch[kind]).sum::<usize>())
    };
    assert_eq!(cost(0..500).await, [0, 1000]);
    for id in 0..100 {
        assert_eq!(cost(id..id + 1).await, [0, 1], "a lone caller is no storm");
    }
    cost(0..500).await;
    assert_eq!(cost(0..500).await, [500, 0]);
    assert_eq!(cost(500..501).await, [1, 2]);
    assert_eq!(cost(501..502).await, [0, 2]);
    assert_eq!(ledger.count(), 502);
}
