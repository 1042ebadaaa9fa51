//! Behaviour that must be the same on every store.

use std::assert_matches;
use std::thread;
use std::time::Duration;

use idem_core::admin::{Filter, Resolution};
use idem_core::{Effect, ErrorKind, Idem, Key, State, idempotent};

use crate::{Fail, Gate, Ledger, eventually, kind};

/// Runs every scenario against the store at `url`.
pub fn check_all(url: &str) {
    let idem = Idem::open(url).unwrap();
    each_ending_leaves_its_state(&idem);
    duplicates_run_one_body(&idem);
    different_keys_do_not_wait_for_each_other(&idem);
    extreme_ttls_hold(&idem);
    a_takeover_clears_the_old_expiry(&idem);
    hostile_text_stays_text(&idem);
    a_reconciler_settles_a_doubt(url);
    for lease in [Duration::ZERO, Duration::from_millis(1), Duration::MAX] {
        extreme_leases_hold(&Idem::builder().lease(lease).open(url).unwrap(), lease);
    }
}

fn effect(idem: &Idem, name: &str, id: &str) -> Effect {
    Effect::new(Key::builder(name).field("id", id).build().unwrap()).store(idem)
}

fn act(effect: Effect, ledger: &Ledger) -> Result<usize, Fail> {
    effect.run(|_| Ok(ledger.act("act"))).map(|outcome| outcome.value)
}

fn each_ending_leaves_its_state(idem: &Idem) {
    let (ledger, call) = (Ledger::default(), |id| effect(idem, "ending", id));
    assert_matches!(call("free").run::<(), _>(|_| Err(Fail::Rejected)), Err(Fail::Rejected));
    assert_eq!([(); 2].map(|()| act(call("free").check("n", &1), &ledger).unwrap()), [1, 1]);
    assert_eq!(kind(act(call("free").check("n", &2), &ledger)), ErrorKind::Mismatch);

    assert_matches!(call("doubt").run::<(), _>(|_| Err(Fail::Timeout)), Err(Fail::Timeout));
    assert_eq!(kind(act(call("doubt"), &ledger)), ErrorKind::InDoubt);
    let doubts = idem.list(Filter::default().effect("ending").state(State::InDoubt));
    let [doubt] = &doubts.collect::<Result<Vec<_>, _>>().unwrap()[..] else { panic!("one doubt") };
    idem.resolve(doubt, Resolution::Happened("77"), "tester", "seen").unwrap();
    assert_eq!((act(call("doubt"), &ledger).unwrap(), ledger.count()), (77, 1));
}

#[idempotent(key = fields(id), store = idem, skip(ledger))]
fn slow(idem: &Idem, ledger: &Ledger, id: u32) -> Result<(usize, String), Fail> {
    thread::sleep(Duration::from_millis(30));
    Ok((ledger.act("slow"), format!("receipt-{id}")))
}

fn duplicates_run_one_body(idem: &Idem) {
    let ledger = Ledger::default();
    let values = thread::scope(|scope| {
        [(); 64]
            .map(|()| scope.spawn(|| slow(idem, &ledger, 1)))
            .map(|call| call.join().unwrap().unwrap())
    });
    assert_eq!(values.to_vec(), vec![(1, "receipt-1".to_owned()); 64]);
    assert_eq!(ledger.count(), 1);
}

fn different_keys_do_not_wait_for_each_other(idem: &Idem) {
    let gate = &Gate::default();
    thread::scope(|scope| {
        for id in 0..16 {
            let body = |_| {
                gate.pass();
                Ok::<_, Fail>(())
            };
            scope.spawn(move || effect(idem, "parallel", &id.to_string()).run(body).unwrap());
        }
        gate.await_arrivals(16);
        gate.open();
    });
}

fn extreme_ttls_hold(idem: &Idem) {
    for (ttl, runs) in [(Duration::ZERO, 2), (Duration::from_millis(1), 2), (Duration::MAX, 1)] {
        let ledger = Ledger::default();
        for _ in 0..2 {
            act(effect(idem, "ttl", &format!("{ttl:?}")).ttl(ttl), &ledger).unwrap();
            thread::sleep(Duration::from_millis(5));
        }
        assert_eq!(ledger.count(), runs, "ttl {ttl:?}");
    }
}

fn a_takeover_clears_the_old_expiry(idem: &Idem) {
    let (ledger, call) = (Ledger::default(), || effect(idem, "takeover", "1"));
    // A released key keeps a row that expires. The doubt that replaces it must not.
    call().run::<(), _>(|_| Err(Fail::Rejected)).unwrap_err();
    call().ttl(Duration::from_millis(1)).run::<(), _>(|_| Err(Fail::Timeout)).unwrap_err();
    thread::sleep(Duration::from_millis(20));
    idem.purge(drop).unwrap();
    assert_eq!(kind(act(call(), &ledger)), ErrorKind::InDoubt);
}

fn hostile_text_stays_text(idem: &Idem) {
    let text = "'); DROP TABLE idem_records; --\0\r\n\u{1b}[2J ]] redis.call('FLUSHALL') %s {a} é";
    let call = || effect(idem, text, text).run(|_| Ok::<_, Fail>(text.to_owned())).unwrap();
    assert_eq!(
        [call(), call()].map(|outcome| (outcome.replayed(), outcome.value)),
        [false, true].map(|replayed| (replayed, text.to_owned()))
    );
    assert_eq!(idem.list(Filter::default().effect(text).field("id", text)).count(), 1);
}

#[idempotent(key = fields(id), store = idem, resume, recover = Ok(Some(id)))]
fn lost(idem: &Idem, id: u32) -> Result<u32, Fail> {
    Err(Fail::Timeout)
}

fn a_reconciler_settles_a_doubt(url: &str) {
    let idem = Idem::builder().lease(Duration::from_millis(100)).open(url).unwrap();
    assert_matches!(lost(&idem, 7), Err(Fail::Timeout));
    let store = idem.clone();
    let running = idem.reconciler().resume_blocking("lost", move |(id,)| lost(&store, id)).start();
    eventually(|| idem.list(Filter::default().effect("lost").state(State::Done)).count() == 1);
    running.stop();
    assert_eq!(lost(&idem, 7).unwrap(), 7);
}

/// Asserts that the catalogue of a durable store refuses a key field that has been renamed. The two
/// functions have one path, as one function has in two builds.
pub fn check_catalogue(url: &str) {
    {
        #[idempotent(key = fields(id), store = idem)]
        fn ship(idem: &Idem, id: u32) -> Result<(), Fail> {
            Ok(())
        }
        ship(&Idem::open(url).unwrap(), 7).unwrap();
    }
    {
        #[idempotent(key = fields(order), store = idem)]
        fn ship(idem: &Idem, order: u32) -> Result<(), Fail> {
            Ok(())
        }
        assert_eq!(kind(ship(&Idem::open(url).unwrap(), 7)), ErrorKind::Changed);
    }
}

fn extreme_leases_hold(idem: &Idem, lease: Duration) {
    let (ledger, gate) = (Ledger::default(), Gate::default());
    let call = || effect(idem, "lease", &format!("{lease:?}")).wait(Duration::ZERO);
    thread::scope(|scope| {
        let body = |_| {
            gate.pass();
            Ok::<_, Fail>(ledger.act("lease"))
        };
        let first = scope.spawn(move || call().run(body).unwrap().value);
        gate.await_arrivals(1);
        thread::sleep(Duration::from_millis(120));
        // A busy machine can miss a renewal of so short a lease, but never frees the key.
        eventually(|| kind(act(call(), &ledger)) == ErrorKind::InProgress);
        gate.open();
        assert_eq!(first.join().unwrap(), 1);
    });
    assert_eq!((act(call(), &ledger).unwrap(), ledger.count()), (1, 1));
}
