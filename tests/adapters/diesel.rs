//! Diesel and diesel-async.

use diesel::result::Error::RollbackTransaction;
use diesel::{Connection, PgConnection};
use diesel_async::{AsyncConnection, AsyncPgConnection, SimpleAsyncConnection};
use idem_core::admin::Filter;
use idem_core::{Idem, idempotent};
use support::assert_says;

use crate::{Database, check, runtime, sendable};

#[test]
fn diesel_passes_the_suite() {
    check("POSTGRES", |session, begins| {
        let mut connection = PgConnection::establish(session.url()).unwrap();
        if !begins {
            return session.run_blocking(&mut connection);
        }
        connection
            .transaction(|tx| session.run_blocking(tx).then_some(()).ok_or(RollbackTransaction))
            .is_ok()
    });
}

#[test]
fn diesel_async_passes_the_suite() {
    check("POSTGRES", |session, begins| {
        use diesel_async::{AnsiTransactionManager as Manager, TransactionManager};
        runtime().block_on(async {
            let mut connection = AsyncPgConnection::establish(session.url()).await.unwrap();
            if begins {
                Manager::begin_transaction(&mut connection).await.unwrap();
            }
            session.run(&mut connection).await
                && Manager::commit_transaction(&mut connection).await.is_ok()
        })
    });
}

#[tokio::test]
async fn both_serve_the_attribute() {
    #[idempotent(key = fields(id), tx = tx, store = idem, skip(serial))]
    fn order(idem: &Idem, tx: &mut PgConnection, id: u8, serial: u8) -> anyhow::Result<u8> {
        diesel::RunQueryDsl::execute(diesel::sql_query("SELECT 1"), tx)?;
        Ok(serial)
    }
    #[idempotent(key = fields(id), tx = tx, store = idem, skip(serial))]
    async fn ship(
        idem: &Idem,
        tx: &mut AsyncPgConnection,
        id: u8,
        serial: u8,
    ) -> anyhow::Result<u8> {
        diesel_async::RunQueryDsl::execute(diesel::sql_query("SELECT 1"), tx).await?;
        Ok(serial)
    }
    let database = Database::new("POSTGRES");
    let idem = &Idem::open(&database.url).unwrap();
    let mut blocking = PgConnection::establish(&database.url).unwrap();
    let mut connection = AsyncPgConnection::establish(&database.url).await.unwrap();
    for serial in [1, 2] {
        let ordered = blocking.transaction(|tx| order(idem, tx, 7, serial)).unwrap();
        let shipped = sendable(connection.transaction(async |tx| ship(idem, tx, 7, serial).await));
        assert_eq!((ordered, shipped.await.unwrap()), (1, 1));
    }
}

#[tokio::test]
async fn diesel_async_refuses_a_transaction_that_sql_has_ended() {
    #[idempotent(key = fields(id), tx = tx, store = idem)]
    async fn ship(idem: &Idem, tx: &mut AsyncPgConnection, id: u8) -> anyhow::Result<()> {
        Ok(tx.batch_execute("SELECT 1").await?)
    }
    let database = Database::new("POSTGRES");
    let idem = &Idem::open(&database.url).unwrap();
    let mut connection = AsyncPgConnection::establish(&database.url).await.unwrap();
    let shipped = connection.transaction(async |tx| {
        tx.batch_execute("COMMIT").await?;
        ship(idem, tx, 7).await
    });
    assert_says(&shipped.await.unwrap_err(), "transaction block");
    assert_eq!(idem.list(Filter::default()).count(), 0);
}
