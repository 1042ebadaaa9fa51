//! How doubt arises, and the ways in which it ends.

use std::assert_matches;
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures_lite::future::{block_on, yield_now};
use idem_core::testing::{Fault, Sandbox};
use idem_core::{Attempt, ErrorKind, EventKind, Record, idempotent};
use support::{Fail, Ledger, assert_says, kind, refusal};

const LEASE: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(1);

type Body<'a> = &'a dyn Fn(&Attempt) -> Result<usize, Fail>;
const TIMES_OUT: Body<'static> = &|_| Err(Fail::Timeout);
const REJECTS: Body<'static> = &|_| Err(Fail::Rejected);
const FORBIDDEN: Body<'static> = &|_| unreachable!("the body must not run");

#[idempotent(key = fields(id), name = "pay", ttl = "1h", attempt = attempt, skip(body))]
fn plain(id: u8, body: Body<'_>) -> Result<usize, Fail> {
    body(&attempt)
}

#[idempotent(key = fields(id), name = "pay", attempt = attempt, rerun_within = "23h", skip(body))]
fn rerunning(id: u8, body: Body<'_>) -> Result<usize, Fail> {
    body(&attempt)
}

#[idempotent(key = fields(id), name = "pay", attempt = attempt, recover = ask(), on_replay = add_1000, skip(ask, body))]
fn recovering(
    id: u8,
    ask: &dyn Fn() -> Result<Option<usize>, Fail>,
    body: Body<'_>,
) -> Result<usize, Fail> {
    body(&attempt)
}

fn add_1000(value: &mut usize, record: &Record) {
    assert!(record.completed_at().is_some());
    *value += 1000;
}

#[test]
fn time_alone_never_ends_a_doubt_however_it_arose() {
    let sandbox = Sandbox::new();
    plain(1, TIMES_OUT).unwrap_err();
    catch_unwind(AssertUnwindSafe(|| plain(2, &|_| panic!("in the body")))).unwrap_err();
    sandbox.inject(Fault::DieAfterBody);
    plain(3, &|_| Ok(1)).unwrap();

    sandbox.advance(Duration::from_hours(24 * 3650));
    sandbox.idem().purge(drop).unwrap();
    for (id, cause) in
        [(1, EventKind::Failed), (2, EventKind::Panicked), (3, EventKind::LeaseLapsed)]
    {
        let error = refusal(plain(id, FORBIDDEN));
        assert_eq!(
            (error.kind(), error.record().unwrap().doubt()),
            (ErrorKind::InDoubt, Some(cause))
        );
        assert!(error.to_string().ends_with(&format!("idem show {}", error.key().unwrap())));
    }
}

#[test]
fn every_attempt_at_one_effect_has_one_provider_key() {
    let (sandbox, seen) = (Sandbox::new(), RefCell::new(Vec::new()));
    let noting = |then: Body<'static>| {
        let seen = &seen;
        move |attempt: &Attempt| {
            seen.borrow_mut().push((attempt.key().to_owned(), attempt.number()));
            then(attempt)
        }
    };
    plain(1, &noting(REJECTS)).unwrap_err();
    sandbox.advance(Duration::from_mins(59));
    sandbox.idem().purge(drop).unwrap();
    plain(1, &noting(TIMES_OUT)).unwrap_err();
    rerunning(1, &noting(REJECTS)).unwrap_err();
    rerunning(1, &noting(&|_| Ok(1))).unwrap();
    let key = seen.borrow()[0].0.clone();
    assert_eq!(seen.take(), [1, 1, 2, 3].map(|number| (key.clone(), number)));
}

#[test]
fn a_rerun_that_does_nothing_leaves_the_earlier_doubt() {
    let _sandbox = Sandbox::new();
    plain(1, TIMES_OUT).unwrap_err();
    assert_matches!(rerunning(1, REJECTS), Err(Fail::Rejected));
    let error = refusal(plain(1, FORBIDDEN));
    let history =
        error.record().unwrap().history().into_iter().map(|event| (event.kind, event.attempt));
    let expected = [
        (EventKind::Reserved, 1),
        (EventKind::Failed, 1),
        (EventKind::Reserved, 2),
        (EventKind::Released, 2),
    ];
    assert_eq!((error.kind(), history.collect()), (ErrorKind::InDoubt, expected.to_vec()));
}

#[test]
fn the_rerun_window_counts_from_the_first_attempt() {
    let sandbox = Sandbox::new();
    rerunning(1, TIMES_OUT).unwrap_err();
    sandbox.advance(Duration::from_hours(23));
    assert_matches!(rerunning(1, TIMES_OUT), Err(Fail::Timeout));
    sandbox.advance(TICK);
    assert_eq!(kind(rerunning(1, FORBIDDEN)), ErrorKind::InDoubt);
}

#[test]
fn what_recover_finds_is_stored_and_only_a_replay_calls_on_replay() {
    let _sandbox = Sandbox::new();
    let never = &|| unreachable!("there is no doubt to ask about");
    assert_eq!(recovering(1, never, &|_| Ok(1)).unwrap(), 1);
    recovering(2, never, TIMES_OUT).unwrap_err();
    assert_eq!(recovering(2, &|| Ok(Some(7)), FORBIDDEN).unwrap(), 7);
    assert_eq!([1, 2].map(|id| recovering(id, never, FORBIDDEN).unwrap()), [1001, 1007]);
}

#[test]
fn when_recover_finds_nothing_the_body_runs_once_the_doubt_is_a_lease_old() {
    let sandbox = Sandbox::new();
    plain(1, TIMES_OUT).unwrap_err();
    sandbox.inject(Fault::DieAfterBody);
    plain(2, &|_| Ok(1)).unwrap();
    sandbox.advance(LEASE.checked_sub(TICK).unwrap());
    for id in [1, 2] {
        let error = refusal(recovering(id, &|| Ok(None), FORBIDDEN));
        assert_eq!(error.kind(), ErrorKind::InDoubt);
        assert_says(&error, "may still be working");
    }
    sandbox.advance(TICK);
    for id in [1, 2] {
        assert_eq!(
            recovering(id, &|| Ok(None), &|attempt| Ok(attempt.number() as usize)).unwrap(),
            2
        );
    }
}

#[test]
fn a_recover_that_fails_or_panics_leaves_the_doubt() {
    let sandbox = Sandbox::new();
    plain(1, TIMES_OUT).unwrap_err();
    sandbox.advance(LEASE);
    assert_matches!(recovering(1, &|| Err(Fail::Rejected), FORBIDDEN), Err(Fail::Rejected));
    catch_unwind(AssertUnwindSafe(|| recovering(1, &|| panic!("in recover"), FORBIDDEN)))
        .unwrap_err();
    let error = refusal(plain(1, FORBIDDEN));
    assert_eq!((error.kind(), error.record().unwrap().attempts()), (ErrorKind::InDoubt, 1));
}

#[test]
fn an_async_recover_borrows_the_arguments_that_the_body_then_consumes() {
    async fn find(ledger: &Ledger, name: &str) -> Result<Option<usize>, idem_core::Error> {
        yield_now().await;
        Ok(ledger.entries().iter().position(|entry| entry == name).map(|index| index + 1))
    }
    #[idempotent(key = fields(name), recover = Ok(find(ledger, &name).await?), skip(ledger))]
    async fn open(ledger: &Ledger, name: String) -> Result<usize, Fail> {
        Ok(ledger.act(name))
    }
    let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
    sandbox.inject(Fault::DieAfterBody);
    assert_eq!([(); 3].map(|()| block_on(open(&ledger, "ana".into())).unwrap()), [1; 3]);
    assert_eq!(ledger.entries(), ["ana"]);
}
