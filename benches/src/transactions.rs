//! `tx` on PostgreSQL, beside the insert and the update that a team would write by hand. The body sends
//! nothing, and each side begins and commits its transaction.

use idem_core::{Batch, Effect, Error, Idem, Key, idempotent};
use sqlx::{Connection, PgConnection, PgTransaction};
use tokio_postgres::{NoTls, Transaction};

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

#[idempotent(key = fields(amount), store = idem, tx = tx)]
async fn with_sqlx(idem: &Idem, tx: &mut PgTransaction<'_>, amount: u64) -> Result<Receipt, Error> {
    Ok(receipt(customer(amount), amount))
}

#[idempotent(key = fields(amount), store = idem, tx = tx)]
async fn with_tokio_postgres(
    idem: &Idem,
    tx: &mut Transaction<'_>,
    amount: u64,
) -> Result<Receipt, Error> {
    Ok(receipt(customer(amount), amount))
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

async fn times(url: &str) -> [(&'static str, f64); 6] {
    let idem = &Idem::open(fresh("POSTGRES")).unwrap();
    let mut connection = PgConnection::connect(url).await.unwrap();
    sqlx::query(CREATE).execute(&mut connection).await.unwrap();
    let (mut client, socket) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(socket);
    macro_rules! time {
        ($begin:expr, |$tx:ident, $key:pat_param| $work:expr) => {
            lone(async |$key| {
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
            "500 events, by hand",
            time!(connection.begin(), |tx, _| {
                let (keys, results): (Vec<_>, Vec<_>) =
                    new_keys(EVENTS).map(|key| (sql::key(key), sql::run(key).1)).unzip();
                sqlx::query(INSERT_ALL).bind(&keys).fetch_all(&mut *tx).await.unwrap();
                sqlx::query(UPDATE_ALL).bind(&keys).bind(results).execute(&mut *tx).await.unwrap();
            }),
        ),
        ("500 events, sqlx", time!(connection.begin(), |tx, _| batch(idem, &mut tx).await)),
        (
            "500 events, tokio-postgres",
            time!(client.transaction(), |tx, _| batch(idem, &mut tx).await),
        ),
    ]
}
