//! tokio-postgres, by itself and behind deadpool.

use deadpool_postgres::{Config, Object};
use idem_core::admin::Filter;
use idem_core::{Idem, idempotent};
use support::{assert_says, poll_at_most};
use tokio_postgres::{Client, NoTls};

use crate::{Database, check_typed, runtime, sendable};

pub(crate) async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn pooled(url: &str) -> Object {
    let config = Config { url: Some(url.into()), ..Config::default() };
    config.create_pool(None, NoTls).unwrap().get().await.unwrap()
}

macro_rules! on_each {
    ($($module:ident: $connect:ident, $transaction:ty;)*) => {$(
        mod $module {
            use super::*;

            #[test]
            fn passes_the_suite() {
                check_typed("POSTGRES", |session| {
                    runtime().block_on(async {
                        let mut client = $connect(session.url()).await;
                        let mut tx = client.transaction().await.unwrap();
                        session.run(&mut tx).await && tx.commit().await.is_ok()
                    })
                });
            }

            #[tokio::test]
            async fn serves_the_attribute() {
                #[idempotent(key = fields(id), tx = tx, store = idem, skip(serial))]
                async fn order(idem: &Idem, tx: &mut $transaction, id: u8, serial: i32) -> anyhow::Result<i32> {
                    Ok(tx.query_one("SELECT $1::integer", &[&serial]).await?.get(0))
                }
                let database = Database::new("POSTGRES");
                let (idem, mut client) = (Idem::open(&database.url).unwrap(), $connect(&database.url).await);
                for serial in [1, 2] {
                    let mut tx = client.transaction().await.unwrap();
                    assert_eq!(sendable(order(&idem, &mut tx, 7, serial)).await.unwrap(), 1);
                    tx.commit().await.unwrap();
                }
            }
        }
    )*};
}

on_each! {
    bare: connect, tokio_postgres::Transaction<'_>;
    deadpool: pooled, deadpool_postgres::Transaction<'_>;
}

#[tokio::test]
async fn a_body_that_ends_the_transaction_fails_the_call() {
    #[idempotent(key = fields(sql), tx = tx, store = idem)]
    async fn end(
        idem: &Idem,
        tx: &mut tokio_postgres::Transaction<'_>,
        sql: &str,
    ) -> anyhow::Result<()> {
        Ok(tx.batch_execute(sql).await?)
    }
    let database = Database::new("POSTGRES");
    let (idem, mut client) = (Idem::open(&database.url).unwrap(), connect(&database.url).await);
    let cases = [
        ("COMMIT", "in transaction blocks"),
        ("COMMIT; BEGIN", "does not exist"),
        ("ROLLBACK", "ended inside the body"),
    ];
    for (sql, cause) in cases {
        let mut tx = client.transaction().await.unwrap();
        assert_says(&end(&idem, &mut tx, sql).await.unwrap_err(), cause);
    }
}

/// The release of the call's savepoint is sent behind its result, and so fails with it.
#[tokio::test]
async fn a_result_that_fails_undoes_only_its_call_wherever_that_is_dropped() {
    #[idempotent(key = fields(id), tx = tx, store = idem)]
    async fn order(
        idem: &Idem,
        tx: &mut tokio_postgres::Transaction<'_>,
        id: i32,
        then: &str,
    ) -> anyhow::Result<()> {
        drop(tx.batch_execute(&format!("INSERT INTO orders VALUES ({id}); {then}")).await);
        Ok(())
    }
    let database = Database::new("POSTGRES");
    let (idem, mut client) = (Idem::open(&database.url).unwrap(), connect(&database.url).await);
    client.batch_execute("CREATE TABLE orders (id integer)").await.unwrap();
    let mut kept = Vec::new();
    let faults =
        [("SELECT 1 / 0", "aborted"), ("DELETE FROM idem_records WHERE unsettled", "ended inside")];
    for (fault, cause) in faults {
        for polls in 1.. {
            let (mut tx, id) = (client.transaction().await.unwrap(), kept.last().unwrap_or(&0) + 1);
            order(&idem, &mut tx, id, "").await.unwrap();
            let ended = poll_at_most(polls, order(&idem, &mut tx, -id, fault)).await;
            tx.commit().await.unwrap();
            kept.push(id);
            if let Some(result) = ended {
                assert_says(&result.unwrap_err(), cause);
                break;
            }
        }
    }
    let orders = client.query("SELECT id FROM orders ORDER BY id", &[]).await.unwrap();
    assert_eq!(orders.iter().map(|row| row.get(0)).collect::<Vec<i32>>(), kept);
    assert_eq!(idem.list(Filter::default()).count(), kept.len());
}

/// The call does not wait for its savepoint, so it learns too late that there is no transaction.
#[tokio::test]
async fn a_call_after_sql_has_ended_the_transaction_fails_and_is_never_repeated() {
    #[idempotent(key = fields(id), tx = tx, store = idem, wait = "0s", skip(then))]
    async fn order(
        idem: &Idem,
        tx: &mut tokio_postgres::Transaction<'_>,
        id: i32,
        then: &str,
    ) -> anyhow::Result<()> {
        tx.execute("INSERT INTO orders VALUES ($1)", &[&id]).await?;
        Ok(tx.batch_execute(then).await?)
    }
    let database = Database::new("POSTGRES");
    let (idem, mut client) = (Idem::open(&database.url).unwrap(), connect(&database.url).await);
    client.batch_execute("CREATE TABLE orders (id integer)").await.unwrap();
    for (id, then, replays) in [(1, "", true), (2, "SELECT 1 / 0", false)] {
        let mut tx = client.transaction().await.unwrap();
        tx.batch_execute("COMMIT").await.unwrap();
        order(&idem, &mut tx, id, then).await.unwrap_err();
        tx.rollback().await.unwrap();

        let mut tx = client.transaction().await.unwrap();
        assert_eq!(order(&idem, &mut tx, id, "").await.is_ok(), replays);
        tx.commit().await.unwrap();
    }
    let orders = client.query("SELECT id FROM orders ORDER BY id", &[]).await.unwrap();
    assert_eq!(orders.iter().map(|row| row.get(0)).collect::<Vec<i32>>(), [1, 2]);
}
