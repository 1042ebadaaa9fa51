//! A lone sync caller uses an embedded store on its own thread, and loses nothing by it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{mem, thread};

use futures_lite::future::block_on;
use idem_core::store::{AnyStore, Op, Store};
use idem_core::{Effect, ErrorKind, Idem, Key, idempotent};
use support::tap::Shared;
use support::{Fail, File, Ledger, assert_says, eventually, kind, refusal};

fn effect(idem: &Idem, id: u32) -> Effect {
    Effect::new(Key::builder("act").field("id", &id).build().unwrap()).store(idem)
}

#[idempotent(key = fields(id), store = idem, ttl = "1ms")]
fn brief(idem: &Idem, id: u32) -> Result<u32, Fail> {
    Ok(id)
}

#[test]
fn only_a_sync_caller_is_blocked_by_the_store() {
    let (caller, (sender, on_the_caller)) = (thread::current().id(), mpsc::channel());
    let store = Shared::memory().tapped(move |op: &Op, store| {
        sender.send(thread::current().id() == caller).unwrap();
        store.apply(op)
    });
    let (idem, mut id) = (Idem::builder().start(AnyStore::embedded(store)), 0);

    // A call leaves its batches to the driver's thread while that is awake, so it may take several.
    eventually(|| {
        id += 1;
        brief(&idem, id).unwrap();
        on_the_caller.try_iter().collect::<Vec<_>>() == [true, true]
    });
    block_on(effect(&idem, 1).run_async(async |_| Ok::<_, Fail>(()))).unwrap();
    assert_eq!(on_the_caller.try_iter().collect::<Vec<_>>(), [false, false]);
}

#[test]
fn its_lease_is_renewed_while_its_body_runs() {
    let (file, lease) = (File::new(), Duration::from_secs(2));
    let (idem, rival) = (Idem::builder().lease(lease).open(&file.url).unwrap(), file.open());
    // The driver's thread has then done its first purge, and has no reason to wake.
    effect(&idem, 1).run(|_| Ok::<_, Fail>(())).unwrap();
    thread::sleep(Duration::from_millis(1500));
    effect(&idem, 2).run(|_| Ok::<_, Fail>(())).unwrap();

    let outlast = |_| {
        thread::sleep(2 * lease);
        let retry = effect(&rival, 3).wait(Duration::ZERO).run::<bool, Fail>(|_| unreachable!());
        Ok::<_, Fail>(kind(retry) == ErrorKind::InProgress)
    };
    assert!(effect(&idem, 3).run(outlast).unwrap().value);
}

#[test]
fn its_expired_records_are_purged_again_and_again() {
    let file = File::new();
    let (idem, connection) = (file.open(), file.connect());
    let count = "SELECT count(*) FROM idem_records WHERE expires_at < written_at + 10";
    for id in 0..3 {
        brief(&idem, id).unwrap();
        eventually(|| connection.query_row(count, [], |row| row.get(0)) == Ok(0));
    }
}

#[test]
fn its_body_starts_even_if_each_write_outlasts_the_pause_between_renewals() {
    let writes = Arc::new(AtomicU32::new(0));
    let (lease, caller, counted) =
        (Duration::from_millis(60), thread::current().id(), writes.clone());
    let store = Shared::memory().tapped(move |op: &Op, store| {
        if thread::current().id() == caller {
            assert!(counted.fetch_add(1, Relaxed) < 20, "the caller is renewing its own lease");
        }
        thread::sleep(lease / 2);
        store.apply(op)
    });
    let (idem, mut id) = (Idem::builder().lease(lease).start(AnyStore::embedded(store)), 0);
    eventually(|| {
        id += 1;
        writes.store(0, Relaxed);
        let before_the_body = effect(&idem, id).run(|_| Ok::<_, Fail>(writes.load(Relaxed)));
        before_the_body.unwrap().value == 1
    });
}

#[test]
fn a_store_that_panics_on_its_thread_is_never_used_again() {
    let (caller, mut has_panicked) = (thread::current().id(), false);
    let store = Shared::memory().tapped(move |op: &Op, store| {
        let is_on_the_caller = thread::current().id() == caller;
        assert!(!is_on_the_caller || mem::replace(&mut has_panicked, true), "the store is broken");
        store.apply(op)
    });
    let (idem, ledger) = (Idem::builder().start(AnyStore::embedded(store)), Ledger::default());
    let mut ids = 0..;
    eventually(|| brief(&idem, ids.next().unwrap()).is_err());
    let later = effect(&idem, 1).run(|_| Ok::<_, Fail>(ledger.act("charge")));
    assert_says(&refusal(later), "the store panicked");
    assert_eq!(ledger.count(), 0);
}
