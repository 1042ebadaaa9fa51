//! sqlx 0.9 and 0.8.

use idem_core::{Error, Idem, idempotent};

use crate::{Database, check, runtime, sendable};

macro_rules! on_each {
    ($($module:ident: $kind:literal, $sqlx:path, $connection:ty, $transaction:ty;)*) => {$(
        mod $module {
            use $sqlx as _;

            use super::*;

            #[test]
            fn passes_the_suite() {
                check($kind, |session, begins| {
                    runtime().block_on(async {
                        let mut connection = <$connection>::connect(session.url()).await.unwrap();
                        if !begins {
                            return session.run(&mut connection).await;
                        }
                        let mut tx = connection.begin().await.unwrap();
                        // This leaves a savepoint with the name that idem's will have.
                        tx.begin().await.unwrap().rollback().await.unwrap();
                        session.run(&mut tx).await && tx.commit().await.is_ok()
                    })
                });
            }

            #[tokio::test]
            async fn serves_the_attribute() {
                #[idempotent(key = fields(id), tx = tx, store = idem, skip(serial))]
                async fn order(idem: &Idem, tx: &mut $transaction, id: u8, serial: u8) -> Result<u8, Error> {
                    tx.ping().await.unwrap();
                    Ok(serial)
                }
                let database = Database::new($kind);
                let idem = Idem::open(&database.url).unwrap();
                let mut connection = <$connection>::connect(&database.url).await.unwrap();
                for serial in [1, 2] {
                    let mut tx = connection.begin().await.unwrap();
                    assert_eq!(sendable(order(&idem, &mut tx, 7, serial)).await.unwrap(), 1);
                    tx.commit().await.unwrap();
                }
            }
        }
    )*};
}

on_each! {
    v0_9_postgres: "POSTGRES", sqlx::Connection, sqlx::PgConnection, sqlx::PgTransaction<'_>;
    v0_9_mysql: "MYSQL", sqlx::Connection, sqlx::MySqlConnection, sqlx::MySqlTransaction<'_>;
    v0_9_sqlite: "SQLITE", sqlx::Connection, sqlx::SqliteConnection, sqlx::SqliteTransaction<'_>;
    v0_8_postgres: "POSTGRES", sqlx_core_0_8::connection::Connection, sqlx_postgres_0_8::PgConnection, sqlx_postgres_0_8::PgTransaction<'_>;
}

#[tokio::test]
async fn after_sqlite_has_ended_the_transaction_the_callers_commit_fails() {
    use sqlx::{Connection, SqliteConnection, SqliteTransaction};
    #[idempotent(key = fields(id), tx = tx, store = idem)]
    async fn doomed(idem: &Idem, tx: &mut SqliteTransaction<'_>, id: u8) -> anyhow::Result<()> {
        sqlx::raw_sql("ROLLBACK").execute(&mut **tx).await?;
        anyhow::bail!("a constraint failed")
    }
    let database = Database::new("SQLITE");
    let idem = Idem::open(&database.url).unwrap();
    let mut connection = SqliteConnection::connect(&database.url).await.unwrap();
    let mut tx = connection.begin().await.unwrap();
    doomed(&idem, &mut tx, 1).await.unwrap_err();
    tx.commit().await.unwrap_err();
}

#[tokio::test]
async fn the_error_of_a_dropped_statement_does_not_make_sqlx_0_8_roll_back_earlier_calls() {
    use sqlx_core_0_8::connection::Connection;
    use sqlx_core_0_8::executor::Executor;
    use sqlx_postgres_0_8::{PgConnection, PgTransaction};
    #[idempotent(key = fields(id), tx = tx, store = idem, skip(sql))]
    async fn run(idem: &Idem, tx: &mut PgTransaction<'_>, id: u8, sql: &str) -> anyhow::Result<u8> {
        tx.execute(sql).await?;
        Ok(id)
    }
    let database = Database::new("POSTGRES");
    let idem = Idem::open(&database.url).unwrap();
    let mut connection = PgConnection::connect(&database.url).await.unwrap();
    let mut tx = connection.begin().await.unwrap();
    run(&idem, &mut tx, 1, "SELECT 1").await.unwrap();
    let slow = run(&idem, &mut tx, 2, "SELECT pg_sleep(3); SELECT 1 / 0");
    tokio::time::timeout(std::time::Duration::from_secs(1), slow).await.unwrap_err();
    drop(run(&idem, &mut tx, 3, "SELECT 1").await);
    assert_eq!(run(&idem, &mut tx, 1, "SELECT 1 / 0").await.unwrap(), 1);
    tx.commit().await.unwrap();
}
