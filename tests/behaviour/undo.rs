//! Effects that undo each other, and reopening one by hand.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use idem_core::admin::{Filter, Resolution};
use idem_core::store::{Store, StoreError};
use idem_core::testing::{Fault, Sandbox};
use idem_core::{Effect, ErrorKind, EventKind, Idem, Key, Record, Reserved, State, idempotent};
use support::tap::Shared;
use support::{Fail, File, Ledger, assert_says, kind, memory, refusal};

#[idempotent(key = fields(order), skip(ledger), store = idem, attempt = attempt, ttl = "forever")]
fn reserve(idem: &Idem, ledger: &Ledger, order: u8) -> Result<usize, Fail> {
    Ok(ledger.act(format!("+{}", attempt.key())))
}

#[idempotent(key = fields(order), undoes = "reserve", skip(ledger), store = idem, attempt = attempt, ttl = "30d")]
fn release(idem: &Idem, ledger: &Ledger, order: u8) -> Result<usize, Fail> {
    Ok(ledger.act(format!("-{}", attempt.key())))
}

fn record(idem: &Idem, effect: &str) -> Record {
    idem.list(Filter::default().effect(effect)).next().unwrap().unwrap()
}

/// The two alternate, and no provider key is used twice.
fn assert_took_turns(ledger: &Ledger) {
    let entries = ledger.entries();
    assert!(entries.array_windows().all(|[a, b]| a[..1] != b[..1]), "{entries:?}");
    assert_eq!(entries.iter().collect::<BTreeSet<_>>().len(), entries.len());
}

fn assert_each_turn_runs_once(idem: &Idem) {
    let ledger = Ledger::default();
    let calls = [reserve, reserve, release, release, reserve, reserve, release, reserve];
    assert_eq!(calls.map(|call| call(idem, &ledger, 7).unwrap()), [1, 1, 2, 2, 3, 3, 4, 5]);
    assert_took_turns(&ledger);
}

#[test]
fn each_turn_runs_once_and_the_history_stays() {
    let file = File::new();
    for idem in [memory(), file.open()] {
        assert_each_turn_runs_once(&idem);
        let kinds: Vec<_> =
            record(&idem, "reserve").history().iter().map(|event| event.kind).collect();
        let turn = [EventKind::Reserved, EventKind::Completed, EventKind::Reopened];
        assert_eq!(kinds, turn.repeat(3)[..8]);
    }
}

#[test]
fn a_crash_before_the_opposite_is_reopened_changes_nothing() {
    let reopens = |data: &[u8]| data[1] == 8;
    let (store, has_crashed) = (Shared::memory(), Arc::new(AtomicBool::new(false)));
    let (ledger, crashed) = (Ledger::default(), has_crashed.clone());
    // The reopening that follows a result is lost. One that comes before a reservation is not.
    let mut last_stage = 0;
    let idem = Idem::new(store.tapped(move |op, store| {
        let Some(write) = &op.write else {
            last_stage = 0;
            return store.apply(op);
        };
        if std::mem::replace(&mut last_stage, write.data[1]) == 5 && reopens(&write.data) {
            crashed.store(true, SeqCst);
            return Err(StoreError::unknown("the process died"));
        }
        store.apply(op)
    }));
    assert_each_turn_runs_once(&idem);
    assert!(has_crashed.load(SeqCst));
    assert_eq!((reserve(&idem, &ledger, 7).unwrap(), ledger.count()), (5, 0));
}

#[test]
fn a_turn_lasts_as_long_as_the_one_that_it_undoes() {
    let (idem, ledger) = (memory(), Ledger::default());
    release(&idem, &ledger, 7).unwrap();
    assert!(record(&idem, "release").expires_at().is_some());
    reserve(&idem, &ledger, 7).unwrap();
    release(&idem, &ledger, 7).unwrap();
    assert_eq!(record(&idem, "release").expires_at(), None);
}

#[test]
fn reservations_that_alternate_reopen_each_other() {
    let file = File::new();
    let idem = file.open();
    let runs = |(effect, opposite)| {
        let key = Key::builder(effect).field("user", &7).build().unwrap();
        match Effect::new(key).store(&idem).alternates_with(opposite).reserve_blocking().unwrap() {
            Reserved::Held(reservation) => reservation.complete(&()).wait(),
            Reserved::Replay(_) => return false,
        }
        true
    };
    let (add, remove) = (("add", "remove"), ("remove", "add"));
    assert_eq!([add, add, remove].map(runs), [true, false, true]);
    assert_eq!(record(&idem, "add").state(), State::Free);
    assert_eq!([add, add].map(runs), [true, false]);
}

#[test]
fn a_doubt_about_one_holds_the_other_until_it_is_settled() {
    let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
    let idem = sandbox.idem();
    reserve(idem, &ledger, 7).unwrap();
    sandbox.inject(Fault::DieAfterBody);
    release(idem, &ledger, 7).unwrap();
    let doubt = record(idem, "release");
    assert_says(
        &refusal(reserve(idem, &ledger, 7)),
        &format!("Settle that one first: idem show {}", doubt.key()),
    );
    idem.resolve(&doubt, Resolution::Happened("2"), "sam", "found").unwrap();
    assert_eq!([release, reserve, reserve].map(|call| call(idem, &ledger, 7).unwrap()), [2, 3, 3]);
}

#[test]
fn racing_calls_of_both_still_take_turns() {
    let (store, ledger) = (Shared::memory(), Ledger::default());
    thread::scope(|scope| {
        for call in [reserve, release, reserve, release] {
            let (idem, ledger) = (Idem::new(store.clone()), &ledger);
            scope.spawn(move || (0..150).for_each(|_| call(&idem, ledger, 7).map(drop).unwrap()));
        }
    });
    assert!(ledger.count() >= 2);
    assert_took_turns(&ledger);
}

#[test]
fn under_tx_a_turn_and_its_reopening_commit_together() {
    #[idempotent(key = fields(user), tx = tx, skip(ledger), store = idem)]
    fn add(
        idem: &Idem,
        tx: &rusqlite::Connection,
        ledger: &Ledger,
        user: u8,
    ) -> Result<usize, Fail> {
        Ok(ledger.act("add"))
    }
    #[idempotent(key = fields(user), undoes = "add", tx = tx, skip(ledger), store = idem)]
    fn remove(
        idem: &Idem,
        tx: &rusqlite::Connection,
        ledger: &Ledger,
        user: u8,
    ) -> Result<usize, Fail> {
        Ok(ledger.act("remove"))
    }
    let (file, ledger) = (File::new(), Ledger::default());
    let (idem, tx) = (file.open(), file.connect());
    let steps = [
        (add as fn(&_, &_, &_, _) -> _, "COMMIT"),
        (remove, "ROLLBACK"),
        (add, "COMMIT"),
        (remove, "COMMIT"),
        (add, "COMMIT"),
    ];
    let serials = steps.map(|(call, end)| {
        tx.execute_batch("BEGIN").unwrap();
        let serial = call(&idem, &tx, &ledger, 7).unwrap();
        tx.execute_batch(end).map(|()| serial).unwrap()
    });
    assert_eq!(serials, [1, 2, 1, 3, 4]);
}

#[test]
fn an_operator_reopens_only_a_done_effect_and_its_provider_gets_a_new_key() {
    let (idem, ledger) = (memory(), Ledger::default());
    reserve(&idem, &ledger, 7).unwrap();
    let done = record(&idem, "reserve");
    assert_eq!(idem.reopen(&done, "sam", " ").unwrap_err().kind(), ErrorKind::InvalidInput);
    let free = idem.reopen(&done, "sam", "restocked by hand").unwrap();
    for stale in [&done, &free] {
        assert_eq!(idem.reopen(stale, "sam", "again").unwrap_err().kind(), ErrorKind::Mismatch);
    }
    assert_eq!([(); 2].map(|()| reserve(&idem, &ledger, 7).unwrap()), [2, 2]);
    assert_ne!(ledger.entries()[0], ledger.entries()[1]);
    assert_eq!(record(&idem, "reserve").history()[2].reason, "restocked by hand");
}

#[test]
fn undoing_an_effect_that_is_missing_or_has_an_earlier_key_is_an_error() {
    #[idempotent(key = fields(sku), undoes = "reserve", store = idem)]
    fn restock(idem: &Idem, sku: u8) -> Result<(), Fail> {
        Ok(())
    }
    #[idempotent(key = fields(seat), was(name = "hold"), store = idem)]
    fn book(idem: &Idem, seat: u8) -> Result<(), Fail> {
        Ok(())
    }
    #[idempotent(key = fields(seat), undoes = "book", store = idem)]
    fn cancel(idem: &Idem, seat: u8) -> Result<(), Fail> {
        Ok(())
    }
    assert_eq!(
        [restock, book, cancel].map(|call| kind(call(&memory(), 1))),
        [ErrorKind::BadKey; 3]
    );
}
