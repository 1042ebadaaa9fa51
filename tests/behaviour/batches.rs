//! A batch has a result for each event, and one event's failure touches no other.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use idem_core::admin::Filter;
use idem_core::{Batch, Effect, Error, ErrorKind, Idem, Key, Outcome, State};
use rusqlite::Connection;
use support::{Fail, File, Ledger, kind};

fn effect(idem: &Idem, id: u32) -> Result<Effect, Error> {
    Ok(Effect::new(Key::builder("ship").field("id", &id).build()?).store(idem))
}

fn count(idem: &Idem, state: State) -> usize {
    idem.list(Filter::default()).filter(|record| record.as_ref().unwrap().state() == state).count()
}

fn values<T>(results: Vec<Result<Outcome<T>, Fail>>) -> Vec<Option<T>> {
    results.into_iter().map(|result| result.ok().map(|outcome| outcome.value)).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn one_failure_among_five_hundred_leaves_one_doubt_and_a_redelivery_runs_only_what_was_released()
 {
    let (file, ledger) = (File::new(), &*Box::leak(Box::<Ledger>::default()));
    let idem = Idem::open(&file.url).unwrap();
    let deliver = |rejected: u32| {
        let idem = idem.clone();
        tokio::spawn(async move {
            let (events, running, most) =
                ((0..500).collect::<Vec<_>>(), &AtomicUsize::new(0), &AtomicUsize::new(0));
            let results =
                Batch::new(&events, |id| effect(&idem, *id)).run_async(|&id, _| async move {
                    most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                    tokio::time::sleep(Duration::from_millis(2)).await;
                    running.fetch_sub(1, SeqCst);
                    if id == rejected {
                        return Err(Fail::Rejected);
                    }
                    ledger.act(id.to_string());
                    if id == 7 { Err(Fail::Timeout) } else { Ok(id) }
                });
            let values = values(results.await);
            assert!(most.load(SeqCst) <= 32);
            values
        })
    };
    for (rejected, effects) in [(9, 499), (500, 500)] {
        let expected: Vec<_> =
            (0..500).map(|id| Some(id).filter(|id| ![7, rejected].contains(id))).collect();
        assert_eq!(deliver(rejected).await.unwrap(), expected);
        assert_eq!((ledger.count(), count(&idem, State::InDoubt)), (effects, 1));
    }
}

#[test]
fn a_panic_lets_the_events_that_had_started_end() {
    let (file, ledger) = (File::new(), Ledger::default());
    let (idem, events) = (Idem::open(&file.url).unwrap(), (0..100).collect::<Vec<_>>());
    let batch = Batch::new(&events, |id| effect(&idem, *id)).concurrency(8);
    let body =
        |&id: &u32, _| if id == 3 { panic!("a bug") } else { Ok::<_, Fail>(ledger.act("ship")) };
    catch_unwind(AssertUnwindSafe(|| batch.run(body))).unwrap_err();
    idem.flush().unwrap();
    assert!((7..99).contains(&ledger.count()));
    assert_eq!(
        [State::Done, State::InDoubt, State::Running].map(|it| count(&idem, it)),
        [ledger.count(), 1, 0]
    );
}

#[test]
fn under_tx_a_duplicate_is_compared_and_opposites_take_their_turns_in_order() {
    let file = File::new();
    let (idem, mut database) =
        (Idem::open(&file.url).unwrap(), Connection::open(&file.path).unwrap());
    let events = [("add", 1), ("add", 1), ("add", 2), ("remove", 1), ("add", 1), ("", 1)];
    let batch = Batch::new(&events, |&(name, seats)| {
        let effect = Effect::new(Key::builder(name).field("user", "ana").build()?).store(&idem);
        Ok(effect.check("seats", &seats).alternates_with(if name == "add" {
            "remove"
        } else {
            "add"
        }))
    });
    let (tx, ledger) = (database.transaction().unwrap(), Ledger::default());
    let body = |_: &mut _, new: &[&(&str, u8)]| {
        Ok::<_, Fail>(new.iter().map(|it| ledger.act(it.0)).collect())
    };
    let mut results = batch.run_in(&tx, body).unwrap();
    assert_eq!(
        [5, 2].map(|index| kind(results.remove(index))),
        [ErrorKind::BadKey, ErrorKind::Mismatch]
    );
    assert_eq!(values(results), [1, 1, 2, 3].map(Some));
    assert_eq!(ledger.entries(), ["add", "remove", "add"]);
}

#[test]
fn under_tx_a_body_that_miscounts_or_ends_the_transaction_records_nothing() {
    let file = File::new();
    let (idem, database) = (Idem::open(&file.url).unwrap(), Connection::open(&file.path).unwrap());
    let batch = || Batch::new(&[1, 2, 3, 4], |id| effect(&idem, *id));
    database.execute_batch("BEGIN").unwrap();
    catch_unwind(AssertUnwindSafe(|| batch().run_in(&database, |_, _| Ok::<_, Fail>(vec![()]))))
        .unwrap_err();
    // The first half succeeds, and is then lost with the transaction.
    let ended = batch().run_in(&database, |database, new| match new {
        [1, 2] => Ok(vec![(), ()]),
        [3, 4] => {
            database.execute_batch("ROLLBACK").map_or(Ok(Vec::new()), |()| Err(Fail::Rejected))
        }
        _ => Err(Fail::Rejected),
    });
    assert_eq!(ended.unwrap_err().kind(), ErrorKind::Store);
    assert_eq!(idem.list(Filter::default()).count(), 0);
}

#[test]
fn under_tx_no_event_starts_after_its_deadline() {
    let file = File::new();
    let (idem, mut database) =
        (Idem::open(&file.url).unwrap(), Connection::open(&file.path).unwrap());
    let (tx, deadline) =
        (database.transaction().unwrap(), SystemTime::now() + Duration::from_secs(1));
    let batch = Batch::new(&[1, 2], |id| Ok(effect(&idem, *id)?.deadline(deadline)));
    let results = batch.run_in(&tx, |_, _| {
        std::thread::sleep(
            deadline.duration_since(SystemTime::now()).expect("it has started late"),
        );
        Err::<Vec<()>, _>(Fail::Rejected)
    });
    assert_eq!(results.unwrap().into_iter().map(kind).collect::<Vec<_>>(), [ErrorKind::Store; 2]);
}

#[test]
fn under_tx_an_event_is_refused_if_its_deadline_passes_while_a_neighbour_waits() {
    let file = File::new();
    let (idem, mut connection) = (file.open(), file.connect());
    let _held = effect(&idem, 1).unwrap().reserve_blocking().unwrap();
    let (tx, wait) = (connection.transaction().unwrap(), Duration::from_millis(600));
    let deadline = SystemTime::now() + wait / 2;
    let batch = Batch::new(&[1, 2], |id| {
        let effect = effect(&idem, *id)?.wait(wait);
        Ok(if *id == 2 { effect.deadline(deadline) } else { effect })
    });
    let results = batch.run_in(&tx, |_, _| -> Result<Vec<()>, Fail> { panic!("it started late") });
    let kinds: Vec<_> = results.unwrap().into_iter().map(kind).collect();
    assert_eq!(kinds, [ErrorKind::InProgress, ErrorKind::Store]);
}
