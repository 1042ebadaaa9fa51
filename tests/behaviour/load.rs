//! More calls than a store can take at once.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use idem_core::store::{AsyncStore, Limits, Op, Page, Reply, Scan, Store, StoreError};
use idem_core::{Effect, Idem, Key, KeyHash, Reserved};
use support::tap::{Shared, is_bookkeeping};
use support::{Fail, File, Ledger, assert_says};
use tokio::task::JoinSet;

fn effect(idem: &Idem, id: usize) -> Effect {
    Effect::new(Key::builder("load").field("id", &id).build().unwrap()).store(idem)
}

#[tokio::test]
async fn a_slow_store_serves_what_it_can_and_refuses_the_rest_before_writing() {
    let idem = Idem::new(Shared::memory().tapped(|op, store| {
        thread::sleep(Duration::from_millis(10));
        store.apply(op)
    }));
    for round in 0..2 {
        let (ledger, start) = (Arc::new(Ledger::default()), Instant::now());
        let call = |id: usize| {
            let (ledger, effect) = (ledger.clone(), effect(&idem, 1000 * round + id));
            async move {
                (
                    effect.run_async(async |_| Ok::<_, Fail>(ledger.act("pay"))).await,
                    start.elapsed(),
                )
            }
        };
        let results = (0..500).map(call).collect::<JoinSet<_>>().join_all().await;
        let refusals: Vec<_> =
            results.iter().filter_map(|(result, at)| Some((result.as_ref().err()?, at))).collect();
        assert_eq!(ledger.count() + refusals.len(), 500);
        assert!((150..500).contains(&ledger.count()), "{} were served", ledger.count());
        for (error, at) in refusals {
            assert_says(error, "Nothing was done");
            assert!(*at < Duration::from_secs(5));
        }
    }
}

/// Takes a while over each batch, and checks that idem keeps to its limits.
#[derive(Clone)]
struct Distant {
    rows: Shared,
    /// The effects' keys in each batch in flight, and the most batches that there have been.
    in_flight: Arc<Mutex<(Vec<BTreeSet<KeyHash>>, usize)>>,
}

impl AsyncStore for Distant {
    async fn apply(&self, ops: &[Op]) -> Vec<Result<Reply, StoreError>> {
        let keys: BTreeSet<_> =
            ops.iter().filter(|op| !is_bookkeeping(op)).map(|op| op.key).collect();
        {
            let (batches, most) = &mut *self.in_flight.lock().unwrap();
            assert!(ops.len() <= 10 && batches.iter().all(|other| other.is_disjoint(&keys)));
            batches.push(keys.clone());
            *most = batches.len().max(*most);
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(1..10))).await;
        let batches = &mut self.in_flight.lock().unwrap().0;
        batches.remove(batches.iter().position(|batch| *batch == keys).unwrap());
        ops.iter().map(|op| self.rows.clone().apply(op)).collect()
    }

    async fn scan(&self, scan: &Scan) -> Result<Page, StoreError> {
        self.rows.clone().scan(scan)
    }

    async fn purge(&self, limit: usize) -> Result<usize, StoreError> {
        self.rows.clone().purge(limit)
    }

    fn limits(&self) -> Limits {
        Limits::default().with_batch_size(10).with_batches_in_flight(3)
    }
}

#[tokio::test]
async fn an_async_store_gets_several_batches_at_once_with_each_key_in_one() {
    let (store, ledger) = (
        Distant { rows: Shared::memory(), in_flight: Arc::default() },
        Arc::new(Ledger::default()),
    );
    let idem = Idem::builder().build_async(store.clone());
    let call = |nth: usize| {
        let (ledger, id) = (ledger.clone(), nth % 200);
        effect(&idem, id).run_async(async move |_| Ok::<_, Fail>((id, ledger.act("pay"))))
    };
    let results = (0..800).map(call).collect::<JoinSet<_>>().join_all().await;
    let values: BTreeSet<_> = results.into_iter().map(|result| result.unwrap().value).collect();
    assert_eq!((values.len(), ledger.count(), store.in_flight.lock().unwrap().1), (200, 200, 3));
}

#[tokio::test]
async fn duplicates_that_wait_for_another_process_share_its_result() {
    let file = File::new();
    let (holder, idem) = (file.open(), file.open());
    let Reserved::Held(reservation) = effect(&holder, 1).reserve().await.unwrap() else {
        panic!("it is new")
    };
    let waiters: JoinSet<_> =
        (0..2000).map(|_| effect(&idem, 1).wait(Duration::from_mins(1)).reserve()).collect();
    tokio::time::sleep(Duration::from_millis(500)).await;
    reservation.complete(&"x".repeat(1 << 20)).await;

    let replays = waiters.join_all().await;
    let copy = |reserved: &Result<Reserved, _>| match reserved {
        Ok(Reserved::Replay(replay)) => replay.record().effect().as_ptr(),
        other => panic!("{other:?}"),
    };
    let copies = replays.iter().map(copy).collect::<BTreeSet<_>>().len();
    assert!(copies <= 3, "there are {copies} copies");
}
