//! `tx` on PostgreSQL, beside the insert and the update that a team would write by hand. The body sends
//! nothing, and each side begins and commits its transaction.

use diesel::Connection as _;
use diesel_async::{AsyncConnection, AsyncPgConnection};
use idem_core::{Batch, Effect, Error, Idem, Key, idempotent};
use sea_orm::{ConnectOptions, Database, DatabaseTransaction, TransactionTrait};
use sqlx::{Connection, PgConnection, PgTransaction};
use sqlx_core_0_8::connection::Connection as _;
use tokio_postgres::{NoTls, Transaction};

use crate::floor::postgres as floor;
use crate::harness::{new_keys, show};
use crate::link::Link;
use crate::network::{ROUND_TRIPS, lone};
use crate::sql::{self, CREATE, INSERT, UPDATE};
use crate::workload::{Receipt, customer, fresh, receipt, server};

const EVENTS: u64 = 500;
const INSERT_ALL: &str =
    "INSERT INTO by_hand SELECT unnest($1::text[]) ON CONFLICT DO NOTHING RETURNING key";
const UPDATE_ALL: &str = "UPDATE by_hand SET result = new.result
    FROM unnest($1::text[], $2::bytea[]) AS new (key, result) WHERE by_hand.key = new.key";

/// Declares the same function for each library's transaction.
macro_rules! guarded {
    ($([$($async:tt)?] $name:ident($transaction:ty);)*) => {$(
        #[idempotent(key = fields(amount), store = idem, tx = tx)]
        $($async)? fn $name(idem: &Idem, tx: $transaction, amount: u64) -> Result<Receipt, Error> {
            Ok(receipt(customer(amount), amount))
        }
    )*};
}

guarded! {
    [async] with_sqlx(&mut PgTransaction<'_>);
    [async] with_sqlx_0_8(&mut sqlx_postgres_0_8::PgTransaction<'_>);
    [async] with_tokio_postgres(&mut Transaction<'_>);
    [async] with_sea_orm(&DatabaseTransaction);
    [async] with_diesel_async(&mut AsyncPgConnection);
    [] with_diesel(&mut diesel::PgConnection);
}

async fn batch<X: idem_core::tx::Transaction<Via>, Via>(idem: &Idem, tx: X) {
    let events: Vec<_> = new_keys(EVENTS).collect();
    let effect = |id| Ok(Effect::new(Key::builder("event").field("id", id).build()?).store(idem));
    let results = Batch::new(&events, effect).run_in_async(tx, |_, new| {
        let receipts: Vec<_> = new.iter().map(|id| receipt(customer(**id), **id)).collect();
        Box::pin(async { Ok::<_, Error>(receipts) })
    });
    assert!(results.await.unwrap().iter().all(Result::is_ok));
}

pub async fn report() {
    let far = ROUND_TRIPS[1];
    let (near, away) =
        (times(&server("POSTGRES")).await, times(&Link::to(&server("POSTGRES"), far).url).await);
    println!("\n| A transaction | On loopback | In round trips |\n|---|---|---|");
    for ((title, near), (_, away)) in near.into_iter().zip(away) {
        println!("| {title} | {} | {} |", show(near), show(away / far.as_micros() as f64));
    }
}

async fn times(url: &str) -> [(&'static str, f64); 12] {
    let idem = &Idem::open(fresh("POSTGRES")).unwrap();
    let mut connection = PgConnection::connect(url).await.unwrap();
    sqlx::query(CREATE).execute(&mut connection).await.unwrap();
    let (table, create) = floor::table();
    sqlx::raw_sql(sqlx::AssertSqlSafe(create)).execute(&mut connection).await.unwrap();
    let (mut client, socket) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(socket);
    let mut older = sqlx_postgres_0_8::PgConnection::connect(url).await.unwrap();
    // idem keeps its statement prepared only on a connection that has others.
    sqlx_core_0_8::query::query(CREATE).execute(&mut older).await.unwrap();
    let mut options = ConnectOptions::new(url);
    options.test_before_acquire(false).sqlx_logging(false);
    let sea_orm = Database::connect(options).await.unwrap();
    let mut diesel = diesel::PgConnection::establish(url).unwrap();
    let mut diesel_async = AsyncPgConnection::establish(url).await.unwrap();

    macro_rules! time {
        ($begin:expr, |$tx:ident, $key:pat_param| $work:expr) => {
            lone(async |$key| {
                #[allow(unused_mut, reason = "sea-orm's transaction is shared")]
                let mut $tx = $begin.await.unwrap();
                $work;
                $tx.commit().await.unwrap();
            })
            .await
        };
    }
    [
        (
            "One call, by hand",
            time!(connection.begin(), |tx, key| {
                let (key, bytes) = (sql::key(key), sql::run(key).1);
                sqlx::query(INSERT).bind(&key).execute(&mut *tx).await.unwrap();
                sqlx::query(UPDATE).bind(bytes).bind(&key).execute(&mut *tx).await.unwrap();
            }),
        ),
        (
            "One call, floor on sqlx",
            time!(connection.begin(), |tx, _| floor::in_transaction(&mut tx, &table, new_keys(1))
                .await),
        ),
        (
            "One call, sqlx",
            time!(connection.begin(), |tx, key| with_sqlx(idem, &mut tx, key).await.unwrap()),
        ),
        (
            "One call, tokio-postgres",
            time!(client.transaction(), |tx, key| with_tokio_postgres(idem, &mut tx, key)
                .await
                .unwrap()),
        ),
        (
            "One call, sqlx 0.8",
            time!(older.begin(), |tx, key| with_sqlx_0_8(idem, &mut tx, key).await.unwrap()),
        ),
        (
            "One call, sea-orm",
            time!(sea_orm.begin(), |tx, key| with_sea_orm(idem, &tx, key).await.unwrap()),
        ),
        (
            "One call, Diesel",
            lone(async |key| {
                diesel.transaction(|tx| anyhow::Ok(with_diesel(idem, tx, key)?)).unwrap();
            })
            .await,
        ),
        (
            "One call, diesel-async",
            lone(async |key| {
                let call = async |tx: &mut _| anyhow::Ok(with_diesel_async(idem, tx, key).await?);
                diesel_async.transaction(call).await.unwrap();
            })
            .await,
        ),
        (
            "500 events, by hand",
            time!(connection.begin(), |tx, _| {
                let (keys, results): (Vec<_>, Vec<_>) =
                    new_keys(EVENTS).map(|key| (sql::key(key), sql::run(key).1)).unzip();
                sqlx::query(INSERT_ALL).bind(&keys).fetch_all(&mut *tx).await.unwrap();
                sqlx::query(UPDATE_ALL).bind(&keys).bind(results).execute(&mut *tx).await.unwrap();
            }),
        ),
        (
            "500 events, floor on sqlx",
            time!(connection.begin(), |tx, _| floor::in_transaction(
                &mut tx,
                &table,
                new_keys(EVENTS)
            )
            .await),
        ),
        ("500 events, sqlx", time!(connection.begin(), |tx, _| batch(idem, &mut tx).await)),
        (
            "500 events, tokio-postgres",
            time!(client.transaction(), |tx, _| batch(idem, &mut tx).await),
        ),
    ]
}
