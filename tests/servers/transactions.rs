//! `tx` on PostgreSQL: an order exists if and only if its record does.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use idem_core::admin::Filter;
use idem_core::{Effect, ErrorKind, Idem, Key, State, idempotent};
use sqlx::{Connection, PgConnection, PgTransaction};
use support::kills::Process;
use support::{Fail, Ledger, assert_says, kind, memory, poll_at_most, server};
use tokio::time::{sleep, timeout};

use crate::postgres::{database, execute};

#[derive(Clone, Copy)]
enum Then {
    Succeed,
    Fail,
    BreakTheTransaction,
    Hang,
}

#[idempotent(key = fields(id), name = "order", store = idem, tx = tx, skip(then))]
async fn order(idem: &Idem, tx: &mut PgTransaction<'_>, id: i32, then: Then) -> Result<i32> {
    sqlx::query("INSERT INTO orders VALUES ($1)")
        .persistent(false)
        .bind(id)
        .execute(&mut **tx)
        .await?;
    match then {
        Then::Succeed => {}
        Then::Fail => bail!("out of stock"),
        Then::BreakTheTransaction => drop(sqlx::raw_sql("SELECT 1 / 0").execute(&mut **tx).await),
        Then::Hang => std::future::pending().await,
    }
    Ok(id)
}

fn shop() -> (String, Idem) {
    let url = database();
    execute(&url, "CREATE TABLE orders (id integer)");
    (url.clone(), Idem::open(url).unwrap())
}

async fn connect(url: &str) -> PgConnection {
    let options: sqlx::postgres::PgConnectOptions = url.parse().unwrap();
    PgConnection::connect_with(&options.extra_float_digits(None)).await.unwrap()
}

#[track_caller]
fn assert_orders(url: &str, expected: &[&str]) {
    let records = Idem::open(url).unwrap().list(Filter::default().effect("order"));
    let mut records: Vec<_> =
        records.map(|record| record.unwrap().result_json().unwrap()).collect();
    records.sort();
    assert_eq!(execute(url, "SELECT id::text FROM orders ORDER BY 1"), expected);
    assert_eq!(records, expected);
}

#[tokio::test]
async fn a_success_is_only_as_good_as_the_callers_commit_with_or_without_a_pooler() {
    for (name, is_idem_direct) in [("POSTGRES", true), ("PGBOUNCER", false), ("PGBOUNCER", true)] {
        let (direct, _) = shop();
        let url = format!(
            "{}/{}",
            server(name).rsplit_once('/').unwrap().0,
            direct.rsplit_once('/').unwrap().1
        );
        let idem = Idem::open(if is_idem_direct { &direct } else { &url }).unwrap();
        for commits in [false, true, true, true, true, true] {
            let mut connection = connect(&url).await;
            let mut tx = connection.begin().await.unwrap();
            for _ in 0..2 {
                assert_eq!(order(&idem, &mut tx, 1, Then::Succeed).await.unwrap(), 1);
            }
            if commits { tx.commit().await } else { tx.rollback().await }.unwrap();
            assert_orders(&direct, if commits { &["1"] } else { &[] });
        }
    }
}

#[tokio::test]
async fn an_error_a_failed_record_or_a_drop_undoes_its_own_writes_and_nothing_else() {
    let (url, idem) = shop();
    let mut connection = connect(&url).await;
    let mut tx = connection.begin().await.unwrap();
    order(&idem, &mut tx, 1, Then::Succeed).await.unwrap();
    assert_says(&order(&idem, &mut tx, 2, Then::Fail).await.unwrap_err(), "out of stock");
    assert_says(&order(&idem, &mut tx, 3, Then::BreakTheTransaction).await.unwrap_err(), "aborted");
    timeout(Duration::from_millis(500), order(&idem, &mut tx, 4, Then::Hang)).await.unwrap_err();
    order(&idem, &mut tx, 2, Then::Succeed).await.unwrap();
    tx.commit().await.unwrap();
    assert_orders(&url, &["1", "2"]);
}

#[tokio::test]
async fn a_concurrent_duplicate_waits_and_then_replays_or_takes_over() {
    for first_commits in [true, false] {
        let (url, idem) = shop();
        let (mut first, mut second) = (connect(&url).await, connect(&url).await);
        let mut tx = first.begin().await.unwrap();
        order(&idem, &mut tx, 1, Then::Succeed).await.unwrap();
        let duplicate = tokio::spawn(async move {
            let mut tx = second.begin().await?;
            order(&idem, &mut tx, 1, if first_commits { Then::Fail } else { Then::Succeed })
                .await?;
            anyhow::Ok(tx.commit().await?)
        });
        sleep(Duration::from_millis(200)).await;
        assert!(!duplicate.is_finished());
        if first_commits { tx.commit().await } else { tx.rollback().await }.unwrap();
        duplicate.await.unwrap().unwrap();
        assert_orders(&url, &["1"]);
    }
}

#[tokio::test]
async fn an_open_transaction_reads_as_running_and_stalls_no_other_key() {
    let ((url, idem), ledger) = (shop(), Ledger::default());
    let mut connection = connect(&url).await;
    let mut tx = connection.begin().await.unwrap();
    order(&idem, &mut tx, 1, Then::Succeed).await.unwrap();

    let effect = || {
        Effect::new(Key::builder("order").field("id", &1).build().unwrap())
            .store(&idem)
            .wait(Duration::ZERO)
    };
    assert_eq!(kind(effect().run::<i32, Fail>(|_| unreachable!())), ErrorKind::InProgress);
    assert_eq!(crate::pay(&idem, &ledger, 1).unwrap(), 1);
    let mut other = connect(&url).await;
    let mut other = other.begin().await.unwrap();
    assert_eq!(
        kind(effect().run_in_async::<i32, Fail, _, _>(&mut other, |_| unreachable!()).await),
        ErrorKind::InProgress
    );

    tx.commit().await.unwrap();
    let again =
        effect().run_in_async::<i32, Fail, _, _>(&mut other, |_| unreachable!()).await.unwrap();
    assert_eq!((again.replayed(), again.value), (true, 1));
}

#[tokio::test]
async fn an_open_transaction_that_took_over_a_released_key_reads_as_running_too() {
    let (url, idem) = shop();
    let effect =
        || Effect::new(Key::builder("order").field("id", &1).build().unwrap()).store(&idem);
    effect().run::<i32, _>(|_| Err(Fail::Rejected)).unwrap_err();
    let mut connection = connect(&url).await;
    let mut tx = connection.begin().await.unwrap();
    order(&idem, &mut tx, 1, Then::Succeed).await.unwrap();

    let duplicate = effect().wait(Duration::ZERO).run::<i32, Fail>(|_| unreachable!());
    assert_eq!(kind(duplicate), ErrorKind::InProgress);
    tx.commit().await.unwrap();
    assert_orders(&url, &["1"]);
}

#[tokio::test]
async fn under_repeatable_read_a_conflict_says_to_retry_the_transaction() {
    let (url, idem) = shop();
    let (mut first, mut second) = (connect(&url).await, connect(&url).await);
    let mut late =
        second.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    let mut tx = first.begin().await.unwrap();
    order(&idem, &mut tx, 1, Then::Succeed).await.unwrap();
    tx.commit().await.unwrap();
    assert_says(
        &order(&idem, &mut late, 1, Then::Succeed).await.unwrap_err(),
        "retry the whole transaction",
    );
    late.commit().await.unwrap();
    assert_orders(&url, &["1"]);
}

#[tokio::test]
async fn another_database_or_no_transaction_is_refused() {
    let ((url, idem), (_, twin)) = (shop(), shop());
    let mut connection = connect(&url).await;
    let effect = Effect::new(Key::builder("order").field("id", &1).build().unwrap()).store(&idem);
    assert_says(
        &effect
            .run_in_async::<(), Fail, _, _>(&mut connection, |_| unreachable!())
            .await
            .unwrap_err(),
        "no open transaction",
    );

    let mut tx = connection.begin().await.unwrap();
    for elsewhere in [twin, Idem::open(support::fresh_store("POSTGRES")).unwrap(), memory()] {
        assert_says(
            &order(&elsewhere, &mut tx, 1, Then::Succeed).await.unwrap_err(),
            "another database",
        );
    }
    tx.commit().await.unwrap();
    assert_orders(&url, &[]);
}

#[test]
fn a_process_that_is_killed_leaves_both_or_neither() {
    let (url, _) = shop();
    for (stage, expected) in [
        ("in-body", &[][..]),
        ("before-commit", &[]),
        ("after-commit", &["1"]),
        ("after-commit", &["1"]),
    ] {
        drop(Process::start(Command::new(crate::WORKER).args(["order", &url, "1", stage])));
        assert_orders(&url, expected);
    }
}

#[tokio::test]
async fn a_call_that_is_dropped_at_any_await_touches_nothing_else() {
    let (url, idem) = shop();
    let (mut connection, mut kept) = (connect(&url).await, Vec::new());
    let mut tx = connection.begin().await.unwrap();
    // The caller's own rollback leaves a savepoint with the name that idem's will have.
    tx.begin().await.unwrap().rollback().await.unwrap();
    // Each call gets one await further than the last, until one ends.
    for awaits in 1..100 {
        order(&idem, &mut tx, 100 + awaits, Then::Succeed).await.unwrap();
        kept.push((100 + awaits).to_string());
        let call = order(&idem, &mut tx, 200 + awaits, Then::Succeed);
        if poll_at_most(awaits.try_into().unwrap(), call).await.transpose().unwrap().is_some() {
            break;
        }
    }
    tx.commit().await.unwrap();

    let orders = execute(&url, "SELECT id::text FROM orders ORDER BY 1");
    assert_eq!(orders[..kept.len()], kept);
    assert_eq!(orders.last(), Some(&(200 + kept.len()).to_string()));
    assert_orders(&url, &orders.iter().map(String::as_str).collect::<Vec<_>>());
}

#[tokio::test]
async fn effects_that_undo_each_other_take_turns_in_transactions() {
    use sqlx::Connection as _;
    #[idempotent(key = fields(member), tx = tx, store = idem, skip(ledger))]
    async fn join(
        idem: &Idem,
        tx: &mut sqlx::PgTransaction<'_>,
        ledger: &support::Ledger,
        member: u8,
    ) -> anyhow::Result<usize> {
        Ok(ledger.act("join"))
    }
    #[idempotent(key = fields(member), undoes = "join", tx = tx, store = idem, skip(ledger))]
    async fn leave(
        idem: &Idem,
        tx: &mut sqlx::PgTransaction<'_>,
        ledger: &support::Ledger,
        member: u8,
    ) -> anyhow::Result<usize> {
        Ok(ledger.act("leave"))
    }
    let (idem, ledger) =
        (Idem::open(support::fresh_store("POSTGRES")).unwrap(), support::Ledger::default());
    let mut connection = sqlx::PgConnection::connect(&support::server("POSTGRES")).await.unwrap();
    let mut serials = Vec::new();
    for joins in [true, true, false, false, true, true] {
        let mut tx = connection.begin().await.unwrap();
        let serial = if joins {
            join(&idem, &mut tx, &ledger, 7).await
        } else {
            leave(&idem, &mut tx, &ledger, 7).await
        };
        serials.push(serial.unwrap());
        tx.commit().await.unwrap();
    }
    assert_eq!(serials, [1, 1, 2, 2, 3, 3]);
}

#[tokio::test]
async fn a_table_may_have_a_name_that_idems_statements_use() {
    let (url, _) = shop();
    let mut connection = connect(&url).await;
    let tables = ["op", "asked", "met", "stored", "excluded", "unlocked", "page"];
    for table in tables {
        let idem = Idem::open(format!("{url}?table={table}")).unwrap();
        let mut tx = connection.begin().await.unwrap();
        for _ in 0..2 {
            assert_eq!(order(&idem, &mut tx, 1, Then::Succeed).await.unwrap(), 1);
        }
        tx.commit().await.unwrap();
        crate::pay(&idem, &Ledger::default(), 1).unwrap();
        assert_eq!(idem.list(Filter::default().state(State::Done)).count(), 2);
    }
    assert_eq!(execute(&url, "SELECT id::text FROM orders"), tables.map(|_| "1"));
}

#[tokio::test]
async fn a_result_raises_synchronous_commit_after_its_body_has_lowered_it() {
    #[idempotent(key = fields(id), store = idem, tx = tx)]
    async fn hurry(idem: &Idem, tx: &mut PgTransaction<'_>, id: i32) -> Result<()> {
        sqlx::raw_sql("SET LOCAL synchronous_commit = off").execute(&mut **tx).await?;
        Ok(())
    }
    let (url, idem) = shop();
    let mut connection = connect(&url).await;
    let mut tx = connection.begin().await.unwrap();
    hurry(&idem, &mut tx, 1).await.unwrap();
    let setting = sqlx::query_scalar::<_, String>("SHOW synchronous_commit").fetch_one(&mut *tx);
    assert_eq!(setting.await.unwrap(), "on");
}
