//! A process that is frozen between requests, and killed at a deadline.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use idem_core::admin::Filter;
use idem_core::store::{Store, StoreError};
use idem_core::{Effect, ErrorKind, Idem, Key, Reserved, State, idempotent};
use support::tap::Shared;
use support::{Fail, Ledger, assert_says, kind, memory, refusal};

fn effect(idem: &Idem) -> Effect {
    Effect::new(Key::builder("pay").field("id", &1).build().unwrap()).store(idem)
}

/// The state of each record, as another process sees it.
fn states(store: &Shared) -> Vec<State> {
    let records = Idem::new(store.clone()).list(Filter::default());
    records.map(|record| record.unwrap().state()).collect()
}

/// An `Idem` whose writes are slow. Those with these serial numbers, from 1, get no reply, and only
/// the very first is made all the same.
fn flaky(store: &Shared, failing: std::ops::Range<u32>) -> Idem {
    let mut serial = 0;
    Idem::builder().wait_for_writes(true).build(store.tapped(move |op, store| {
        thread::sleep(Duration::from_millis(30));
        serial += 1;
        let reply = (serial == 1 || !failing.contains(&serial)).then(|| store.apply(op));
        let reply = reply.filter(|_| !failing.contains(&serial));
        reply.unwrap_or_else(|| Err(StoreError::unknown("the connection was lost")))
    }))
}

#[test]
fn a_result_that_the_store_keeps_failing_is_stored_before_the_call_returns() {
    let store = Shared::memory();
    let idem = flaky(&store, 2..8);
    effect(&idem).run(|_| Ok::<_, Fail>(1)).unwrap();
    assert_eq!(states(&store), [State::Done]);
}

#[test]
fn a_reservation_that_got_no_reply_is_taken_back_before_the_call_returns() {
    let (store, ledger) = (Shared::memory(), Ledger::default());
    let pay = |idem: &Idem| effect(idem).wait(Duration::ZERO).run(|_| Ok(ledger.act("pay")));
    let idem = flaky(&store, 1..7);
    assert_eq!(kind(pay(&idem)), ErrorKind::Store);
    assert_eq!(pay(&Idem::new(store)).unwrap().value, 1);
}

#[tokio::test]
async fn a_call_that_cannot_await_its_ending_still_stores_it_first() {
    #[idempotent(key = fields(id), store = idem, on_error = doubt)]
    async fn not_send(idem: &Idem, id: u8) -> Result<(), Box<dyn Error>> {
        Err("timed out".into())
    }
    let store = Shared::memory();
    let idem = flaky(&store, 0..0);
    not_send(&idem, 1).await.unwrap_err();
    assert_eq!(states(&store), [State::InDoubt]);

    let Reserved::Held(dropped) = effect(&idem).reserve().await.unwrap() else { panic!("new") };
    drop(dropped);
    assert_eq!(states(&store), [State::InDoubt; 2]);

    let other = Effect::new(Key::builder("other").field("id", &1).build().unwrap()).store(&idem);
    catch_unwind(AssertUnwindSafe(|| other.run::<(), Fail>(|_| panic!("a bug")))).unwrap_err();
    assert_eq!(states(&store), [State::InDoubt; 3]);
}

#[idempotent(key = fields(id), name = "pay", store = idem, deadline = by, skip(ledger, by))]
fn pay(idem: &Idem, ledger: &Ledger, id: u8, by: SystemTime) -> Result<usize, Fail> {
    Ok(ledger.act("pay"))
}

fn within(millis: u64) -> SystemTime {
    SystemTime::now() + Duration::from_millis(millis)
}

#[test]
fn no_body_starts_after_its_deadline_and_the_key_stays_free() {
    let (store, ledger) = (Shared::memory(), Ledger::default());
    let slow = Idem::builder().wait_for_writes(true).build(store.tapped(|op, store| {
        thread::sleep(Duration::from_millis(60));
        store.apply(op)
    }));
    assert_says(&refusal(pay(&slow, &ledger, 1, within(0))), "deadline has passed");
    for _ in 0..3 {
        assert_eq!(kind(pay(&slow, &ledger, 1, within(50))), ErrorKind::Store);
    }
    assert_eq!(pay(&Idem::new(store), &ledger, 1, within(60_000)).unwrap(), 1);
}

#[test]
fn a_deadline_ends_the_wait_for_a_duplicate_and_for_a_silent_store() {
    let (idem, start) = (memory(), Instant::now());
    let _held = effect(&idem).reserve_blocking().unwrap();
    let call = |idem| effect(idem).deadline(within(500)).run::<(), Fail>(|_| unreachable!());
    assert_eq!(kind(call(&idem)), ErrorKind::InProgress);

    let silent = Idem::new(Shared::memory().tapped(|_, _| {
        thread::sleep(Duration::from_secs(3));
        Err(StoreError::refused("too late"))
    }));
    // The store has just answered something else, which must not buy the call more time.
    thread::sleep(Duration::from_millis(100));
    assert_says(&refusal(call(&silent)), "did not answer");
    assert!(start.elapsed() < Duration::from_secs(4));
}

#[test]
fn a_deadline_holds_when_the_store_falls_silent_during_the_wait_for_a_duplicate() {
    let (store, mut answered) = (Shared::memory(), false);
    let holder = Idem::new(store.clone());
    let _held = effect(&holder).reserve_blocking().unwrap();
    let (resume, resumed) = std::sync::mpsc::channel::<()>();
    let idem = Idem::new(store.tapped(move |op, store| {
        if std::mem::replace(&mut answered, true) {
            resumed.recv().unwrap_err();
        }
        store.apply(op)
    }));
    let start = Instant::now();
    let call = effect(&idem).deadline(within(500)).run::<(), Fail>(|_| unreachable!());
    drop(resume);
    assert_says(&refusal(call), "did not answer");
    assert!(start.elapsed() < Duration::from_secs(4));
}

#[test]
fn a_body_that_outlasts_its_deadline_is_still_recorded() {
    let store = Shared::memory();
    let idem = Idem::new(store.clone());
    let slow = |_| {
        thread::sleep(Duration::from_millis(1100));
        Ok::<_, Fail>(1)
    };
    effect(&idem).deadline(within(1000)).run(slow).unwrap();
    assert_eq!(states(&store), [State::Done]);
}
