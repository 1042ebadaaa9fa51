//! sea-orm.

use idem_core::admin::Filter;
use idem_core::{Idem, State, idempotent};
use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, TransactionTrait};
use support::assert_says;
use tokio::runtime::Builder;
use tokio::task::LocalSet;

use crate::{Database, check_typed, sendable};

enum Threads {
    One,
    Several,
    /// Several, with the call in a `LocalSet`.
    Local,
}

fn check(kind: &str, threads: &Threads) {
    check_typed(kind, |session| {
        let is_alone = matches!(threads, Threads::One);
        let mut runtime =
            if is_alone { Builder::new_current_thread() } else { Builder::new_multi_thread() };
        let runtime = runtime.enable_all().build().unwrap();
        let transact = async {
            let connection = sea_orm::Database::connect(session.url()).await.unwrap();
            let tx = connection.begin().await.unwrap();
            let has_committed = if session.run(&tx).await {
                tx.commit().await.is_ok()
            } else {
                tx.rollback().await.is_err()
            };
            connection.close().await.unwrap();
            has_committed
        };
        match threads {
            Threads::Local => LocalSet::new().block_on(&runtime, transact),
            _ => runtime.block_on(transact),
        }
    });
}

#[test]
fn passes_the_suite_on_postgres() {
    check("POSTGRES", &Threads::Several);
}

#[test]
fn passes_the_suite_on_mysql() {
    check("MYSQL", &Threads::Several);
}

#[test]
fn passes_the_suite_on_mysql_in_a_local_set() {
    check("MYSQL", &Threads::Local);
}

#[test]
fn passes_the_suite_on_sqlite() {
    check("SQLITE", &Threads::Several);
}

#[test]
fn passes_the_suite_on_postgres_with_one_thread() {
    check("POSTGRES", &Threads::One);
}

#[test]
fn passes_the_suite_on_sqlite_with_one_thread() {
    check("SQLITE", &Threads::One);
}

#[idempotent(key = fields(id), name = "place", tx = tx, store = idem, skip(sql))]
async fn order(idem: &Idem, tx: &DatabaseTransaction, id: u8, sql: &str) -> anyhow::Result<u8> {
    tx.execute_unprepared(sql).await?;
    Ok(id)
}

#[tokio::test]
async fn two_calls_cannot_overlap_on_one_transaction() {
    let database = Database::new("POSTGRES");
    let idem = Idem::open(&database.url).unwrap();
    let tx = sea_orm::Database::connect(&database.url).await.unwrap().begin().await.unwrap();
    let call = |id| sendable(order(&idem, &tx, id, "SELECT 1"));
    let (first, second) = tokio::join!(biased; call(1), call(2));
    assert_says(&second.unwrap_err(), "another call is using this transaction");
    assert_eq!((first.unwrap(), call(2).await.unwrap()), (1, 2));
}

#[tokio::test]
async fn on_one_thread_a_call_that_is_dropped_inside_a_statement_makes_the_commit_fail() {
    let database = Database::new("POSTGRES");
    let idem = Idem::open(&database.url).unwrap();
    let connection = sea_orm::Database::connect(&database.url).await.unwrap();
    let tx = connection.begin().await.unwrap();
    tokio::select! {
        ended = order(&idem, &tx, 1, "SELECT pg_sleep(2)") => panic!("{ended:?}"),
        () = until_it_sleeps(&connection) => {}
    }
    assert_says(&tx.commit().await.unwrap_err(), "dropped half way");
    assert_eq!(states(&idem), []);
}

#[tokio::test]
async fn a_call_from_another_effects_body_cannot_overlap_either_but_one_from_the_holders_can_nest()
{
    #[idempotent(key = fields(id), store = idem, on_error = release, skip(tx))]
    async fn outer(idem: &Idem, tx: &DatabaseTransaction, id: u8) -> anyhow::Result<u8> {
        order(idem, tx, id, "SELECT 1").await
    }
    #[idempotent(key = fields(id), store = idem, tx = tx)]
    async fn nesting(idem: &Idem, tx: &DatabaseTransaction, id: u8) -> anyhow::Result<u8> {
        order(idem, tx, id, "SELECT 1").await
    }
    let database = Database::new("POSTGRES");
    let idem = Idem::open(&database.url).unwrap();
    let tx = sea_orm::Database::connect(&database.url).await.unwrap().begin().await.unwrap();
    tokio::select! {
        biased;
        ended = order(&idem, &tx, 1, "SELECT pg_sleep(5)") => panic!("{ended:?}"),
        refused = outer(&idem, &tx, 2) => assert_says(&refused.unwrap_err(), "another call is using"),
    }
    let tx = sea_orm::Database::connect(&database.url).await.unwrap().begin().await.unwrap();
    assert_eq!(nesting(&idem, &tx, 3).await.unwrap(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_statement_that_then_fails_loses_no_earlier_call() {
    let database = Database::new("POSTGRES");
    let idem = Idem::open(&database.url).unwrap();
    let connection = sea_orm::Database::connect(&database.url).await.unwrap();
    let tx = connection.begin().await.unwrap();
    order(&idem, &tx, 1, "SELECT 1").await.unwrap();
    tokio::select! {
        ended = order(&idem, &tx, 2, "SELECT pg_sleep(2); SELECT 1 / 0") => panic!("{ended:?}"),
        () = until_it_sleeps(&connection) => {}
    }
    tx.commit().await.unwrap();
    assert_eq!(states(&idem), [State::Done]);
}

#[tokio::test]
async fn an_undo_whose_transaction_has_ended_does_not_reopen_its_opposite() {
    #[idempotent(key = fields(id), undoes = "place", tx = tx, store = idem)]
    async fn cancel(idem: &Idem, tx: &DatabaseTransaction, id: u8) -> anyhow::Result<()> {
        Ok(tx.execute_unprepared("ROLLBACK").await.map(drop)?)
    }
    let database = Database::new("SQLITE");
    let idem = Idem::open(&database.url).unwrap();
    let connection = sea_orm::Database::connect(&database.url).await.unwrap();
    let tx = connection.begin().await.unwrap();
    order(&idem, &tx, 1, "SELECT 1").await.unwrap();
    tx.commit().await.unwrap();
    assert_says(
        &cancel(&idem, &connection.begin().await.unwrap(), 1).await.unwrap_err(),
        "ended inside the body",
    );
    assert_eq!(states(&idem), [State::Done]);
}

async fn until_it_sleeps(connection: &DatabaseConnection) {
    let sql = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()";
    while connection.execute_unprepared(sql).await.unwrap().rows_affected() == 0 {}
}

fn states(idem: &Idem) -> Vec<State> {
    idem.list(Filter::default()).map(|record| record.unwrap().state()).collect()
}
