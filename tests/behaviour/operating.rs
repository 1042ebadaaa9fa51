//! The operator's library calls. The command has its own tests.

use std::time::Duration;

use idem_core::admin::{Filter, Resolution};
use idem_core::testing::{Fault, Sandbox};
use idem_core::{ErrorKind, EventKind, Idem, Record, State, idempotent};
use serde_json::{Value, json};
use support::{Fail, assert_says, kind, refusal};

const HOUR: Duration = Duration::from_hours(1);
type Body<'a> = &'a dyn Fn() -> Result<u32, Fail>;
const FORBIDDEN: Body<'static> = &|| unreachable!("the body must not run");

#[idempotent(key = fields(customer), ttl = "2h", skip(body))]
fn charge(customer: &Value, body: Body<'_>) -> Result<u32, Fail> {
    body()
}

fn ana(body: Body<'_>) -> Result<u32, Fail> {
    charge(&json!("ana"), body)
}

fn only(idem: &Idem) -> Record {
    let [record] = &idem.list(Filter::default()).collect::<Result<Vec<_>, _>>().unwrap()[..] else {
        panic!("one record")
    };
    record.clone()
}

fn resolve(idem: &Idem, resolution: Resolution<'_>) -> Result<Record, idem_core::Error> {
    idem.resolve(&only(idem), resolution, "sam", "checked the gateway")
}

fn kinds(record: &Record) -> Vec<EventKind> {
    record.history().into_iter().map(|event| event.kind).collect()
}

#[test]
fn a_value_can_be_resolved_and_corrected_without_restarting_its_ttl() {
    let sandbox = Sandbox::new();
    ana(&|| Err(Fail::Timeout)).unwrap_err();
    let misfit = resolve(sandbox.idem(), Resolution::Happened("\"7\"")).unwrap_err();
    assert_eq!(misfit.kind(), ErrorKind::InvalidInput);
    resolve(sandbox.idem(), Resolution::Happened("-7")).unwrap();
    assert_eq!(kind(ana(FORBIDDEN)), ErrorKind::Unreadable);
    sandbox.advance(HOUR);
    let record = resolve(sandbox.idem(), Resolution::Happened(" 7\r\n")).unwrap();
    assert_eq!((ana(FORBIDDEN).unwrap(), record.result_json().unwrap()), (7, "7".into()));
    assert_eq!(
        kinds(&record),
        [EventKind::Reserved, EventKind::Failed, EventKind::Happened, EventKind::Happened]
    );
    sandbox.advance(HOUR);
    sandbox.idem().purge(drop).unwrap();
    assert_eq!(sandbox.idem().list(Filter::default()).count(), 0);
}

#[test]
fn a_cleared_key_runs_again_and_keeps_its_history() {
    let sandbox = Sandbox::new();
    sandbox.inject(Fault::DieAfterBody);
    ana(&|| Ok(1)).unwrap();
    assert_eq!(resolve(sandbox.idem(), Resolution::NotHappened).unwrap().state(), State::Free);
    ana(&|| Err(Fail::Rejected)).unwrap_err();
    assert_eq!(ana(&|| Ok(2)).unwrap(), 2);

    let record = only(sandbox.idem());
    let expected = {
        use EventKind::{Completed, LeaseLapsed, NotHappened, Released, Reserved};
        [Reserved, LeaseLapsed, NotHappened, Reserved, Released, Reserved, Completed]
    };
    assert_eq!((kinds(&record), record.attempts()), (expected.to_vec(), 3));
    let (started, settled) = (&record.history()[0], &record.history()[2]);
    assert_eq!(
        (&settled.by, &*settled.reason),
        (&format!("sam@{}", started.by), "checked the gateway")
    );
}

#[test]
fn resolve_refuses_a_live_lease_a_changed_record_bad_input_and_a_known_success() {
    let sandbox = Sandbox::new();
    let (idem, refused) =
        (sandbox.idem(), |result: Result<Record, idem_core::Error>| result.unwrap_err().kind());
    ana(&|| {
        assert_eq!(refused(resolve(idem, Resolution::NotHappened)), ErrorKind::InProgress);
        Err(Fail::Timeout)
    })
    .unwrap_err();
    let seen = only(idem);
    assert_eq!(refused(resolve(idem, Resolution::Happened("{"))), ErrorKind::InvalidInput);
    let blank = idem.resolve(&seen, Resolution::NotHappened, "sam", " ").unwrap_err();
    assert_eq!(blank.kind(), ErrorKind::InvalidInput);
    assert_says(&blank, "needs a reason");
    assert_eq!(only(idem).history(), seen.history());

    resolve(idem, Resolution::NotHappened).unwrap();
    ana(&|| Ok(1)).unwrap();
    assert_says(
        &idem.resolve(&seen, Resolution::NotHappened, "sam", "stale").unwrap_err(),
        "changed",
    );
    assert_says(&resolve(idem, Resolution::NotHappened).unwrap_err(), "known to have happened");
    assert_eq!(ana(FORBIDDEN).unwrap(), 1);
}

#[test]
fn a_late_attempt_overrules_not_happened_but_not_a_resolved_value() {
    let cases: [(_, Body<'_>, _); 4] = [
        (Resolution::NotHappened, &|| Ok(1), Ok(1)),
        (Resolution::NotHappened, &|| Err(Fail::Timeout), Err(ErrorKind::InDoubt)),
        (Resolution::Happened("7"), &|| Ok(1), Ok(7)),
        (Resolution::Happened("7"), &|| Err(Fail::Rejected), Ok(7)),
    ];
    for (resolution, ending, expected) in cases {
        let sandbox = Sandbox::new();
        drop(ana(&|| {
            sandbox.advance(HOUR);
            resolve(sandbox.idem(), resolution).unwrap();
            ending()
        }));
        assert_eq!(ana(FORBIDDEN).map_err(|error| kind::<()>(Err(error))), expected);
    }
}

#[test]
fn erasing_is_not_undone_by_a_call_in_flight() {
    // The first is reached through the driver, and the second inline.
    for idem in [Sandbox::new().idem().clone(), support::memory()] {
        let _default = idem.set_default();
        let erase = || idem.erase(&Filter::default().field("customer", "ana"), drop).unwrap();
        assert_eq!(ana(&|| Ok(40 + u32::try_from(erase()).unwrap())).unwrap(), 41);
        let record = only(&idem);
        assert_eq!(
            (record.fields(), record.state(), record.is_erased()),
            ("{}", State::Done, true)
        );
        assert_says(&refusal(ana(FORBIDDEN)), "it was erased");
        assert_says(&resolve(&idem, Resolution::Happened("1")).unwrap_err(), "was erased");
        assert_eq!(
            idem.erase(&Filter::default(), drop).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}

#[test]
fn erasing_outlasts_a_rerun_however_that_ends() {
    #[idempotent(key = fields(customer), name = "charge", rerun_within = "1h", skip(body))]
    fn rerun(customer: &str, body: Body<'_>) -> Result<u32, Fail> {
        body()
    }
    let sandbox = Sandbox::new();
    ana(&|| Err(Fail::Timeout)).unwrap_err();
    let erase_and_fail = || {
        sandbox.idem().erase(&Filter::default().effect("charge"), drop)?;
        Err(Fail::Rejected)
    };
    rerun("ana", &erase_and_fail).unwrap_err();
    assert_eq!(
        (only(sandbox.idem()).fields(), only(sandbox.idem()).state()),
        ("{}", State::InDoubt)
    );
    rerun("ana", &|| Ok(1)).unwrap();
    assert_eq!(kind(ana(FORBIDDEN)), ErrorKind::Unreadable);
}

#[test]
fn filters_find_numbers_and_text_alike() {
    let sandbox = Sandbox::new();
    for customer in [json!(7), json!("7"), json!("007"), json!(70), json!(true)] {
        charge(&customer, &|| Ok(1)).unwrap();
    }
    sandbox.advance(HOUR);
    ana(&|| Err(Fail::Timeout)).unwrap_err();
    let count = |filter| sandbox.idem().list(filter).count();
    assert_eq!(
        ["7", "7.0", "007", "true", "8"].map(|id| count(Filter::default().field("customer", id))),
        [2, 1, 1, 1, 0]
    );
    assert_eq!(count(Filter::default().since(HOUR / 2).state(State::InDoubt).effect("charge")), 1);
    assert_eq!(
        [count(Filter::default().since(HOUR / 2)), count(Filter::default().effect("refund"))],
        [1, 0]
    );
}

#[test]
fn a_key_is_found_by_a_prefix_only_if_that_is_unique() {
    let sandbox = Sandbox::new();
    ana(&|| Ok(1)).unwrap();
    let key = only(sandbox.idem()).key();
    for id in 0..100 {
        charge(&json!(id), &|| Ok(1)).unwrap();
    }
    for text in [key.to_string(), format!(" {key:.9}\n").to_uppercase()] {
        assert_eq!(sandbox.idem().find(&text).unwrap().unwrap().key(), key);
    }
    assert_says(&sandbox.idem().find(&format!("{key:.1}")).unwrap_err(), "more than one");
    assert_says(&sandbox.idem().find("xyz").unwrap_err(), "hex digits");
    assert!(sandbox.idem().find("0000000000").unwrap().is_none());
}

#[test]
fn forgetting_spares_young_and_unsettled_records() {
    let sandbox = Sandbox::new();
    for id in 0..600 {
        charge(&json!(id), &|| Ok(1)).unwrap();
    }
    ana(&|| Err(Fail::Timeout)).unwrap_err();
    sandbox.advance(HOUR);
    charge(&json!("young"), &|| Ok(1)).unwrap();
    assert_eq!(
        ["refund", "charge"].map(|effect| sandbox.idem().forget(effect, HOUR, drop).unwrap()),
        [0, 600]
    );
    assert_eq!([json!(0), json!("young")].map(|id| charge(&id, &|| Ok(2)).unwrap()), [2, 1]);
    assert_eq!(kind(ana(FORBIDDEN)), ErrorKind::InDoubt);
}

#[tokio::test]
async fn every_call_has_an_async_twin_that_can_be_spawned() {
    let sandbox = Sandbox::new();
    ana(&|| Err(Fail::Timeout)).unwrap_err();
    let idem = sandbox.idem().clone();
    let counts = tokio::spawn(async move {
        let key = idem.list(Filter::default()).next_async().await.unwrap()?.key();
        let doubt = idem.find_async(&key.to_string()).await?.unwrap();
        idem.resolve_async(&doubt, Resolution::Happened("7"), "sam", "seen").await?;
        let erased = idem.erase_async(&Filter::default().effect("charge"), drop).await?;
        let forgotten = idem.forget_async("charge", Duration::ZERO, drop).await?;
        Ok::<_, idem_core::Error>([erased, forgotten, idem.purge_async(drop).await?])
    });
    assert_eq!(counts.await.unwrap().unwrap(), [1, 1, 0]);
}
