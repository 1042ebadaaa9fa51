//! tokio-postgres, by itself and behind deadpool.

use deadpool_postgres::{Config, Object};
use idem_core::{Idem, idempotent};
use support::assert_says;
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
