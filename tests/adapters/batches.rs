//! A batch under `tx` on PostgreSQL, and what it costs the server.

use std::time::Duration;

use idem_core::store::{self, Applied};
use idem_core::{Batch, Effect, Error, Idem, Key};
use tokio::task::spawn_blocking;
use tokio_postgres::Transaction;

use crate::postgres::connect;
use crate::{Database, sendable};

fn key(id: i64) -> Key {
    Key::builder("order").field("id", &id).build().unwrap()
}

/// Returns the events that each call of the body was handed.
async fn place(idem: &Idem, tx: &mut Transaction<'_>, ids: &[i64]) -> Vec<Vec<i64>> {
    let mut handed = Vec::new();
    let batch = Batch::new(ids, |id| Ok(Effect::new(key(*id)).store(idem).wait(Duration::ZERO)));
    let results = batch.run_in_async(tx, |tx, new| {
        handed.push(new.iter().map(|id| **id).collect());
        Box::pin(async move {
            tx.execute("INSERT INTO orders SELECT unnest($1::bigint[])", &[&new]).await?;
            anyhow::Ok(new.iter().map(|id| *id * 2).collect())
        })
    });
    let values: Vec<i64> = results.await.unwrap().into_iter().map(|it| it.unwrap().value).collect();
    assert_eq!(values, ids.iter().map(|id| id * 2).collect::<Vec<_>>());
    handed
}

#[tokio::test]
async fn five_hundred_events_take_one_body_one_subtransaction_and_no_advisory_lock() {
    let database = Database::new("POSTGRES");
    let (idem, mut client) = (Idem::open(&database.url).unwrap(), connect(&database.url).await);
    client.batch_execute("CREATE TABLE orders (id bigint PRIMARY KEY)").await.unwrap();
    for (first, new) in [(0, 0..500), (300, 500..800)] {
        let mut tx = client.transaction().await.unwrap();
        let ids: Vec<_> = (first..first + 500).collect();
        assert_eq!(sendable(place(&idem, &mut tx, &ids)).await, [new.collect::<Vec<_>>()]);
        let locks =
            "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()";
        let locks = tx.query_one(locks, &[]).await.unwrap();
        assert_eq!(locks.get::<_, i64>(0), 0);
        tx.commit().await.unwrap();
    }
    let writers =
        client.query_one("SELECT count(DISTINCT xmin::text) FROM orders", &[]).await.unwrap();
    assert_eq!(writers.get::<_, i64>(0), 2);
}

#[tokio::test]
async fn the_store_serves_other_keys_while_an_open_batch_holds_one() {
    let database = Database::new("POSTGRES");
    let (idem, mut client) = (Idem::open(&database.url).unwrap(), connect(&database.url).await);
    client.batch_execute("CREATE TABLE orders (id bigint)").await.unwrap();
    let mut tx = client.transaction().await.unwrap();
    place(&idem, &mut tx, &[1, 2]).await;
    let ops = [3, 1, 4]
        .map(|id| store::Op::write(key(id).hash(), store::Write::new(None, [7; 16].into(), "x")));
    let url = database.url.clone();
    let replies =
        spawn_blocking(move || store::open(&url).unwrap().apply_batch(&ops)).await.unwrap();
    let applied: Vec<_> = replies.into_iter().map(|reply| reply.unwrap().applied).collect();
    assert_eq!(applied, [Applied::Written, Applied::Locked, Applied::Written]);
    tx.commit().await.unwrap();
    let again = Effect::new(key(1)).store(&idem).run::<i64, Error>(|_| unreachable!());
    assert_eq!(again.unwrap().value, 2);
}
