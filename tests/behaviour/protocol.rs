//! Races between callers, and a store that loses, delays and repeats requests.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use futures_lite::future::{block_on, poll_once};
use idem_core::admin::Filter;
use idem_core::store::{Applied, Op, Store, StoreError};
use idem_core::testing::{Fault, Sandbox};
use idem_core::{Effect, ErrorKind, Idem, Key, State, idempotent};
use support::tap::Shared;
use support::{Fail, File, Gate, Ledger, assert_says, eventually, kind, memory, refusal};

const LEASE: Duration = Duration::from_secs(30);

fn key() -> Key {
    Key::builder("pay").field("id", &1).build().unwrap()
}

fn effect(idem: &Idem) -> Effect {
    Effect::new(key()).store(idem).wait(Duration::ZERO)
}

fn act(effect: Effect, ledger: &Ledger) -> Result<usize, Fail> {
    effect.run(|_| Ok(ledger.act("pay"))).map(|outcome| outcome.value)
}

/// Runs `meanwhile` while a call is in its body, then lets that end with `ending`.
fn while_running(
    effect: Effect,
    ending: Result<usize, Fail>,
    meanwhile: impl FnOnce(&Gate),
) -> Option<usize> {
    let gate = Gate::default();
    thread::scope(|scope| {
        let body = |_| {
            gate.pass();
            ending
        };
        let call = scope.spawn(|| effect.run(body));
        gate.await_arrivals(1);
        let checked = catch_unwind(AssertUnwindSafe(|| meanwhile(&gate)));
        gate.open();
        checked.unwrap_or_else(|cause| resume_unwind(cause));
        call.join().unwrap().ok().map(|outcome| outcome.value)
    })
}

#[test]
fn callers_that_both_find_a_key_free_in_memory_run_one_body() {
    const KEYS: usize = 5_000;
    let (idem, ledger, arrivals) = (memory(), Ledger::default(), AtomicUsize::new(0));
    let race = |id: usize| {
        let effect = Effect::new(Key::builder("pay").field("id", &id).build().unwrap());
        // A `Barrier` wakes its threads too far apart: the gap is a fraction of a microsecond.
        arrivals.fetch_add(1, SeqCst);
        while arrivals.load(SeqCst) < 2 * (id + 1) {
            thread::yield_now();
        }
        act(effect.store(&idem), &ledger).ok()
    };
    let values = thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(|| (0..KEYS).map(race).collect::<Vec<_>>()))
            .map(|caller| caller.join().unwrap())
    });
    assert_eq!(ledger.count(), KEYS);
    let serials: Vec<_> = (1..=KEYS).map(Some).collect();
    assert_eq!(values, [serials.clone(), serials]);
}

#[test]
fn the_memory_store_passes_every_scenario_and_the_conformance_suite() {
    support::scenarios::check_all("memory:");
    let store = Shared::memory();
    idem_core::testing::check_store(|| store.clone());
}

#[test]
fn a_refused_duplicate_touches_nothing() {
    let (idem, ledger) = (memory(), Ledger::default());
    while_running(effect(&idem), Ok(9), |_| {
        assert_eq!([(); 2].map(|()| kind(act(effect(&idem), &ledger))), [ErrorKind::InProgress; 2]);
        let start = Instant::now();
        assert_eq!(
            kind(act(effect(&idem).wait(Duration::from_millis(80)), &ledger)),
            ErrorKind::InProgress
        );
        assert!(start.elapsed() >= Duration::from_millis(79));
    });
    assert_eq!((act(effect(&idem), &ledger).unwrap(), ledger.count()), (9, 0));
}

#[test]
fn a_waiter_acts_on_what_the_key_becomes() {
    for (ending, expected) in [
        (Ok(9), Ok(9)),
        (Err(Fail::Rejected), Ok(1)),
        (Err(Fail::Timeout), Err(ErrorKind::InDoubt)),
    ] {
        let (idem, ledger) = (memory(), Ledger::default());
        while_running(effect(&idem), ending, |gate| {
            let mut waiter = Box::pin(
                effect(&idem).wait(LEASE).run_async(async |_| Ok::<_, Fail>(ledger.act("pay"))),
            );
            assert!(block_on(poll_once(&mut waiter)).is_none());
            gate.open();
            let result = block_on(waiter).map(|outcome| outcome.value);
            assert_eq!(result.map_err(|error| kind::<()>(Err(error))), expected);
        });
    }
}

#[test]
fn another_payload_is_a_mismatch_on_every_path() {
    let ledger = Ledger::default();
    let with = |idem: &Idem, cents: u32| effect(idem).check("cents", &cents).rerun_within(LEASE);
    for ending in [Ok(9), Err(Fail::Timeout)] {
        let idem = memory();
        while_running(with(&idem, 40), ending, |_| {
            assert_eq!(kind(act(with(&idem, 12), &ledger)), ErrorKind::Mismatch);
        });
        assert_eq!(kind(act(with(&idem, 12), &ledger)), ErrorKind::Mismatch);
    }

    // It waits for its twin, which fails, and another payload takes the key before it looks again.
    let (store, frozen) = (Shared::memory(), Arc::new(Mutex::new(())));
    let (direct, lock, looks) =
        (Idem::new(store.clone()), frozen.clone(), Arc::new(AtomicU64::new(0)));
    let count = looks.clone();
    let slow = Idem::new(store.tapped(move |op, store| {
        let _thawed = lock.lock().unwrap();
        count.fetch_add(1, SeqCst);
        store.apply(op)
    }));
    thread::scope(|scope| {
        let (mut waiter, mut freeze) = (None, None);
        while_running(with(&direct, 40), Err(Fail::Rejected), |_| {
            waiter = Some(scope.spawn(|| act(with(&slow, 40).wait(LEASE), &ledger)));
            eventually(|| looks.load(SeqCst) > 0);
            freeze = Some(frozen.lock().unwrap());
        });
        act(with(&direct, 12), &Ledger::default()).unwrap();
        drop(freeze);
        assert_eq!(kind(waiter.unwrap().join().unwrap()), ErrorKind::Mismatch);
    });
    assert_eq!(ledger.count(), 0);
}

#[test]
fn a_late_success_lands_if_nobody_took_the_key() {
    let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
    while_running(effect(sandbox.idem()), Ok(9), |_| {
        sandbox.advance(LEASE.checked_sub(Duration::from_millis(1)).unwrap());
        assert_eq!(kind(act(effect(sandbox.idem()), &ledger)), ErrorKind::InProgress);
        sandbox.advance(Duration::from_millis(1));
        assert_eq!(kind(act(effect(sandbox.idem()), &ledger)), ErrorKind::InDoubt);
        let unsure = effect(sandbox.idem()).recover(|_| Err(Fail::Rejected));
        unsure.run::<usize, _>(|_| unreachable!()).unwrap_err();
    });
    assert_eq!((act(effect(sandbox.idem()), &ledger).unwrap(), ledger.count()), (9, 0));
}

#[test]
fn a_late_ending_overwrites_nothing_once_another_attempt_has_the_key() {
    for ending in [Ok(9), Err(Fail::Rejected), Err(Fail::Timeout)] {
        let (sandbox, ledger, expected) =
            (Sandbox::new(), Ledger::default(), ending.as_ref().ok().copied());
        let late = while_running(effect(sandbox.idem()), ending, |_| {
            sandbox.advance(LEASE);
            assert_eq!(act(effect(sandbox.idem()).rerun_within(LEASE), &ledger).unwrap(), 1);
        });
        assert_eq!(late, expected, "its own caller is still told the truth");
        assert_eq!((act(effect(sandbox.idem()), &ledger).unwrap(), ledger.count()), (1, 1));
    }
}

#[test]
fn a_takeover_that_loses_to_a_late_success_replays_it() {
    let (store, ledger, takeover) =
        (Shared::memory(), Ledger::default(), Arc::new(Gate::default()));
    let (holder, held) = (Idem::new(store.clone()), takeover.clone());
    let rival = Idem::new(store.tapped(move |op, store| {
        if op.write.as_ref().is_some_and(|write| write.expected.is_some()) {
            held.pass();
        }
        let mut reply = store.apply(op)?;
        reply.now += 60_000;
        Ok(reply)
    }));
    thread::scope(|scope| {
        let mut call = None;
        while_running(effect(&holder), Ok(9), |_| {
            call = Some(scope.spawn(|| act(effect(&rival).rerun_within(Duration::MAX), &ledger)));
            takeover.await_arrivals(1);
        });
        takeover.open();
        assert_eq!((call.unwrap().join().unwrap().unwrap(), ledger.count()), (9, 0));
    });
}

#[test]
fn a_reservation_a_renewal_or_a_release_that_arrives_again_changes_nothing() {
    let (mut store, sent) = (Shared::memory(), Arc::new(Mutex::new(Vec::<Op>::new())));
    let log = sent.clone();
    let idem =
        Idem::builder().lease(Duration::from_millis(60)).build(store.tapped(move |op, store| {
            log.lock().unwrap().push(op.clone());
            store.apply(op)
        }));
    let mut resend_everything = || {
        for op in sent.lock().unwrap().iter() {
            assert_ne!(store.apply(op).unwrap().applied, Applied::Written);
        }
    };
    while_running(effect(&idem), Err(Fail::Rejected), |_| {
        eventually(|| sent.lock().unwrap().len() > 2);
    });
    idem.purge(drop).unwrap();
    resend_everything();
    let ledger = Ledger::default();
    assert_eq!(act(effect(&idem), &ledger).unwrap(), 1);
    resend_everything();
    assert_eq!(act(effect(&idem), &ledger).unwrap(), 1);
}

#[test]
fn a_take_back_that_overtakes_its_own_reservation_leaves_no_doubt() {
    let (mut store, delayed, ledger) =
        (Shared::memory(), Arc::new(Mutex::new(Vec::new())), Ledger::default());
    let network = delayed.clone();
    let idem = Idem::new(store.tapped(move |op, store| {
        if op.write.as_ref().is_some_and(|write| write.unsettled) {
            network.lock().unwrap().push(op.clone());
            return Err(StoreError::unknown("timed out"));
        }
        store.apply(op)
    }));
    assert_eq!((kind(act(effect(&idem), &ledger)), ledger.count()), (ErrorKind::Store, 0));
    idem.flush().unwrap();
    assert_eq!(delayed.lock().unwrap().len(), 3);
    for op in delayed.lock().unwrap().iter() {
        store.apply(op).unwrap();
    }
    assert_eq!(act(effect(&Idem::new(store)), &ledger).unwrap(), 1);
}

#[test]
fn a_call_that_is_dropped_during_its_reservation_takes_it_back() {
    let (gate, ledger) = (Arc::new(Gate::default()), Ledger::default());
    let held = gate.clone();
    let idem = Idem::new(Shared::memory().tapped(move |op, store| {
        held.pass();
        store.apply(op)
    }));
    let mut call =
        Box::pin(effect(&idem).run_async(async |_| Ok::<_, Fail>(ledger.act("dropped"))));
    assert!(block_on(poll_once(&mut call)).is_none());
    gate.await_arrivals(1);
    drop(call);
    gate.open();
    act(effect(&idem), &ledger).unwrap();
    assert_eq!(ledger.entries(), ["pay"]);
}

#[test]
fn a_reservation_whose_reply_was_lost_is_confirmed_by_a_real_write() {
    let (outcomes, lost) = (Arc::new(Mutex::new(Vec::new())), AtomicBool::new(false));
    let log = outcomes.clone();
    let idem = Idem::new(Shared::memory().tapped(move |op, store| {
        let reply = store.apply(op)?;
        log.lock().unwrap().push(reply.applied == Applied::Written);
        if lost.swap(true, SeqCst) { Ok(reply) } else { Err(StoreError::unknown("lost")) }
    }));
    let before_body = effect(&idem).run(|_| Ok::<_, Fail>(outcomes.lock().unwrap().clone()));
    assert_eq!(before_body.unwrap().value, [true, false, true]);
}

#[test]
fn a_success_stays_a_success_when_the_store_fails_after_the_body() {
    let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
    sandbox.inject(Fault::FailCompletion);
    assert_eq!(act(effect(sandbox.idem()), &ledger).unwrap(), 1);
    assert_eq!(kind(act(effect(sandbox.idem()), &ledger)), ErrorKind::InProgress);
    sandbox.advance(LEASE);
    assert_eq!(kind(act(effect(sandbox.idem()), &ledger)), ErrorKind::InDoubt);
    sandbox.heal();
    assert_eq!((act(effect(sandbox.idem()), &ledger).unwrap(), ledger.count()), (1, 1));
}

#[test]
fn a_success_is_stored_even_if_the_store_forgot_its_reservation() {
    let (mut after_failover, ledger) = (Shared::memory(), Ledger::default());
    let survivor = Idem::new(after_failover.clone());
    let idem = Idem::new(Shared::memory().tapped(move |op, lost| {
        let is_reservation = op.write.as_ref().is_some_and(|write| write.unsettled);
        if is_reservation { lost.apply(op) } else { after_failover.apply(op) }
    }));
    assert_eq!([&idem, &survivor].map(|idem| act(effect(idem), &ledger).unwrap()), [1, 1]);
}

#[test]
fn a_lease_is_renewed_for_as_long_as_a_body_blocks() {
    let file = File::new();
    let holder = Idem::builder().lease(Duration::from_millis(900)).open(&file.url).unwrap();
    let observer = file.open();
    while_running(effect(&holder), Ok(9), |_| {
        for _ in 0..20 {
            thread::sleep(Duration::from_millis(100));
            assert_eq!(observer.list(Filter::default().state(State::Running)).count(), 1);
        }
    });
}

#[test]
fn an_effect_that_calls_itself_fails_instead_of_hanging() {
    #[idempotent(key = fields(id), wait = "1d")]
    fn nested(id: u8, _inner: u8) -> Result<u8, Fail> {
        nested(1, 0)
    }
    #[idempotent(key = fields(id), wait = "1d")]
    async fn nested_async(id: u8) -> Result<u8, Fail> {
        futures_lite::future::yield_now().await;
        Box::pin(nested_async(id)).await
    }
    let _default = memory().set_default();
    assert_says(&refusal(nested(2, 0)), "called itself");
    assert_says(&refusal(block_on(nested_async(1))), "called itself");

    let inner = |_| act(effect(&memory()), &Ledger::default());
    assert_eq!(
        effect(&memory()).run(inner).unwrap().value,
        1,
        "in another store it is another effect"
    );
}

#[test]
fn when_the_drivers_thread_dies_every_waiter_gets_a_store_error() {
    let (gate, ledger) = (Arc::new(Gate::default()), Ledger::default());
    let held = gate.clone();
    let idem = Idem::new(Shared::memory().tapped(move |_, _| {
        held.pass();
        panic!("a bug in the store")
    }));
    let mut calls = [(); 8]
        .map(|()| Box::pin(effect(&idem).run_async(async |_| Ok::<_, Fail>(ledger.act("pay")))));
    assert!(calls.iter_mut().all(|call| block_on(poll_once(call)).is_none()));
    gate.open();
    assert_eq!(calls.map(|call| kind(block_on(call))), [ErrorKind::Store; 8]);
    assert_says(&refusal(act(effect(&idem), &ledger)), "panicked");
    assert_eq!(idem.flush().unwrap_err().kind(), ErrorKind::Store);
    assert_eq!((idem.purge(drop).unwrap_err().kind(), ledger.count()), (ErrorKind::Store, 0));
}

#[test]
fn a_store_that_hangs_fails_the_call_in_time_and_leaves_no_doubt() {
    let (gate, ledger) = (Arc::new(Gate::default()), Ledger::default());
    let held = gate.clone();
    let idem = Idem::new(Shared::memory().tapped(move |op, store| {
        held.pass();
        store.apply(op)
    }));
    let start = Instant::now();
    assert_says(&refusal(act(effect(&idem), &ledger)), "did not answer");
    assert!(start.elapsed() < Duration::from_secs(5));
    gate.open();
    assert_eq!(act(effect(&idem), &ledger).unwrap(), 1);
}

#[test]
fn a_value_that_the_store_never_takes_leaves_the_key_done() {
    let idem = Idem::new(Shared::memory().tapped(|op, store| match &op.write {
        Some(write) if write.data.len() > 1000 => Err(StoreError::unknown("too slow")),
        _ => store.apply(op),
    }));
    let large = "x".repeat(64 << 10);
    assert_eq!(effect(&idem).run(|_| Ok::<_, Fail>(large.clone())).unwrap().value, large);
    idem.flush().unwrap();
    let error = refusal(effect(&idem).run::<String, _>(|_| unreachable!()));
    assert_eq!(error.kind(), ErrorKind::Unreadable);
    assert_says(&error, "the store kept failing to write it");
}

#[test]
fn a_large_value_outlasts_an_outage_a_lock_and_a_lost_reply() {
    let faults = [
        (StoreError::unknown("down"), false),
        (StoreError::busy("locked"), false),
        (StoreError::unknown("lost"), true),
    ];
    for (fault, is_applied) in faults {
        let mut sent = 0;
        let idem = Idem::new(Shared::memory().tapped(move |op, store| {
            sent += 1;
            if !(2..=8).contains(&sent) {
                return store.apply(op);
            }
            if is_applied {
                store.apply(op)?;
            }
            Err(fault.clone())
        }));
        let call = || effect(&idem).run(|_| Ok::<_, Fail>("x".repeat(64 << 10))).unwrap();
        let first = call();
        idem.flush().unwrap();
        let second = call();
        assert!(second.replayed() && second.value == first.value);
    }
}

#[test]
fn a_retry_does_not_overtake_a_result_that_is_waiting_to_be_stored() {
    let (failures, ledger) = (Arc::new(AtomicU64::new(0)), Ledger::default());
    let count = failures.clone();
    let idem = Idem::new(Shared::memory().tapped(move |op, store| {
        if op.write.as_ref().is_some_and(|write| !write.unsettled) && count.fetch_add(1, SeqCst) < 8
        {
            return Err(StoreError::refused("down"));
        }
        store.apply(op)
    }));
    act(effect(&idem), &ledger).unwrap();
    eventually(|| failures.load(SeqCst) >= 8);
    assert_eq!(act(effect(&idem), &ledger).unwrap(), 1);
}
