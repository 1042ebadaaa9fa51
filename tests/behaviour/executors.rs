//! Calls work wherever they are made from.

use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once, yield_now, zip};
use idem_core::{ErrorKind, Idem, idempotent};
use support::{Fail, File, Ledger, assert_says, kind, memory, refusal};
use tokio::runtime::Builder;
use tokio::sync::{Mutex, Notify, OwnedMutexGuard};
use tokio::task::JoinSet;

#[idempotent(key = fields(id), name = "charge", store = idem, skip(ledger))]
async fn charge(idem: Idem, ledger: Arc<Ledger>, id: u32) -> Result<usize, Fail> {
    yield_now().await;
    Ok(ledger.act("charge"))
}

#[idempotent(key = fields(id), name = "charge", store = idem, skip(ledger))]
fn charge_now(idem: &Idem, ledger: &Ledger, id: u32) -> Result<usize, Fail> {
    Ok(ledger.act("charge"))
}

fn on_each_store(test: impl Fn(Idem, Arc<Ledger>)) {
    let file = File::new();
    for idem in [memory(), file.open()] {
        test(idem, Arc::default());
    }
}

#[test]
fn sixty_four_tasks_run_one_body_on_either_tokio_flavour() {
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let runtime = builder.build().unwrap();
        on_each_store(|idem, ledger| {
            let calls = (0..64).map(|_| charge(idem.clone(), ledger.clone(), 1));
            let values = runtime.block_on(async { calls.collect::<JoinSet<_>>().join_all().await });
            assert_eq!(values.into_iter().map(Result::unwrap).collect::<Vec<_>>(), [1; 64]);
            assert_eq!(ledger.count(), 1);
        });
    }
}

#[test]
fn duplicates_wait_on_another_executor() {
    on_each_store(|idem, ledger| {
        let call = || charge(idem.clone(), ledger.clone(), 1);
        let (first, second) = block_on(zip(call(), call()));
        assert_eq!((first.unwrap(), second.unwrap(), ledger.count()), (1, 1, 1));
    });
}

#[tokio::test]
async fn a_store_opens_and_a_sync_call_runs_inside_a_runtime() {
    on_each_store(|idem, ledger| {
        assert_eq!([(); 2].map(|()| charge_now(&idem, &ledger, 1).unwrap()), [1, 1]);
    });
}

#[test]
fn a_future_that_is_dropped_in_its_body_leaves_doubt() {
    #[idempotent(key = fields(id), name = "charge", store = idem, skip(ledger))]
    async fn hang(idem: &Idem, ledger: &Ledger, id: u32) -> Result<usize, Fail> {
        ledger.act("charge");
        std::future::pending().await
    }
    on_each_store(|idem, ledger| {
        let mut call = Box::pin(hang(&idem, &ledger, 1));
        support::eventually(|| block_on(poll_once(&mut call)).is_none() && ledger.count() == 1);
        drop(call);
        let error = refusal(charge_now(&idem, &ledger, 1));
        assert_eq!((error.kind(), ledger.count()), (ErrorKind::InDoubt, 1));
        assert_says(&error, "was dropped");
    });
}

#[idempotent(key = fields(id), name = "charge", store = idem, detach, skip(ledger, go))]
async fn detached(
    idem: Idem,
    ledger: Arc<Ledger>,
    go: Arc<Notify>,
    id: u32,
) -> Result<usize, Fail> {
    ledger.act("begin");
    go.notified().await;
    Ok(ledger.act("end"))
}

#[tokio::test]
async fn a_detached_call_finishes_after_its_caller_is_dropped() {
    let file = File::new();
    let (idem, ledger, go) = (file.open(), Arc::<Ledger>::default(), Arc::<Notify>::default());
    let call = detached(idem.clone(), ledger.clone(), go.clone(), 1);
    tokio::time::timeout(Duration::from_millis(50), call).await.unwrap_err();
    go.notify_one();
    idem.flush_async().await.unwrap();
    assert_eq!(ledger.entries(), ["begin", "end"]);
    assert_eq!(charge_now(&idem, &ledger, 1).unwrap(), 2);
}

#[test]
fn a_detached_call_outside_tokio_is_refused_before_its_body() {
    let ledger = Arc::<Ledger>::default();
    let result = block_on(detached(memory(), ledger.clone(), Arc::default(), 1));
    assert_eq!((kind(result), ledger.count()), (ErrorKind::Store, 0));
}

#[tokio::test]
async fn a_detached_call_keeps_its_guards_until_it_ends() {
    #[idempotent(key = fields(id), store = idem, detach, skip(go))]
    async fn guarded(
        idem: Idem,
        _guard: OwnedMutexGuard<()>,
        go: Arc<Notify>,
        id: u32,
    ) -> Result<(), Fail> {
        go.notified().await;
        Ok(())
    }
    let (idem, lock, go) = (memory(), Arc::new(Mutex::new(())), Arc::<Notify>::default());
    assert!(
        poll_once(guarded(idem.clone(), lock.clone().lock_owned().await, go.clone(), 1))
            .await
            .is_none()
    );
    assert!(lock.try_lock().is_err());
    go.notify_one();
    idem.flush_async().await.unwrap();
    assert!(lock.try_lock().is_ok());
}
