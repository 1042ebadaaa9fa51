//! Every interface, and inputs that nothing was tuned for.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use idem_core::{Batch, Effect, Error, Idem, Key, idempotent};
use sqlx::{Connection, PgConnection};

use crate::harness::{Side, micros, new_keys, quantile, show};
use crate::workload::{REASON, Receipt, charge, customer, fresh, leak, receipt, server, sync};

#[idempotent(key = fields(customer, amount, reason), store = idem, detach)]
async fn detached(
    idem: &'static Idem,
    customer: &'static str,
    amount: u64,
    reason: &'static str,
) -> Result<Receipt, Error> {
    Ok(receipt(customer, amount))
}

async fn closure(idem: &Idem, amount: u64) -> Result<Receipt, Error> {
    let key = Key::builder("closure")
        .field("customer", customer(amount))
        .field("amount", &amount)
        .field("reason", REASON);
    let outcome = Effect::new(key.build()?)
        .store(idem)
        .run_async(async |_| Ok::<_, Error>(receipt(customer(amount), amount)));
    Ok(outcome.await?.value)
}

#[idempotent(key = fields(id), store = idem)]
async fn sized(idem: &Idem, id: u64, size: usize) -> Result<String, Error> {
    Ok("x".repeat(size))
}

#[idempotent(key = fields(id), store = idem)]
async fn structured(
    idem: &Idem,
    id: u64,
    count: u64,
) -> Result<Vec<(Option<u64>, Receipt)>, Error> {
    Ok((0..count).map(|amount| (None, receipt(customer(amount), amount))).collect())
}

#[idempotent(key = fields(id, entries), store = idem)]
async fn wide(idem: &Idem, id: u64, entries: &HashMap<String, u64>) -> Result<u64, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), store = idem)]
async fn compared(idem: &Idem, id: u64, lines: &[Receipt]) -> Result<u64, Error> {
    Ok(id)
}

#[idempotent(key = fields(id, lines), store = idem)]
async fn catalogued(idem: &Idem, id: u64, lines: &[Receipt]) -> Result<u64, Error> {
    Ok(id)
}

#[idempotent(key = fields(id), was(name = "before"), store = idem)]
async fn renamed(idem: &Idem, id: u64) -> Result<Receipt, Error> {
    Ok(receipt(customer(id), id))
}

#[idempotent(key = fields(id), store = idem, resume, rerun_within = "1d")]
async fn resumable(idem: &Idem, id: u64) -> Result<Receipt, Error> {
    Ok(receipt(customer(id), id))
}

async fn batch(idem: &Idem, id: u64) -> Result<(), Error> {
    let events: Vec<_> = (0..500).map(|event| (id, event)).collect();
    let effect = |id| Ok(Effect::new(Key::builder("event").field("id", id).build()?).store(idem));
    let results =
        Batch::new(&events, effect).run_async(|_, _| async move { Ok(receipt(customer(id), id)) });
    results.await.into_iter().try_for_each(|result: Result<_, Error>| result.map(drop))
}

#[idempotent(key = fields(amount), store = idem, tx = tx)]
fn in_sqlite(idem: &Idem, tx: &rusqlite::Connection, amount: u64) -> Result<Receipt, Error> {
    Ok(receipt(customer(amount), amount))
}

#[idempotent(key = fields(amount), store = idem, tx = tx)]
async fn in_postgres(idem: &Idem, tx: &mut PgConnection, amount: u64) -> Result<Receipt, Error> {
    Ok(receipt(customer(amount), amount))
}

/// The time of a first call and of a replay.
async fn time<T: Send, F>(
    callers: u64,
    calls: u64,
    call: impl Fn(u64) -> F + Copy + Send + Sync + 'static,
) -> String
where
    F: Future<Output = Result<T, Error>> + Send,
{
    let side = Side::lasting("", move |key| async move { call(key).await.unwrap() });
    side.medians(callers, calls).await.map(show).join(" / ")
}

/// From the end of a body to the return of a duplicate that has been waiting for it.
async fn wake_up(idem: &'static Idem) -> String {
    let mut times = Vec::new();
    for id in new_keys(25) {
        let effect =
            || Effect::new(Key::builder("wake").field("id", &id).build().unwrap()).store(idem);
        let (mut duplicate, mut ended) = (None, Instant::now());
        let body = async |_| {
            duplicate = Some(tokio::spawn(effect().run_async(async |_| Ok::<_, Error>(()))));
            tokio::time::sleep(Duration::from_millis(20)).await;
            ended = Instant::now();
            Ok::<_, Error>(())
        };
        effect().run_async(body).await.unwrap();
        assert!(duplicate.unwrap().await.unwrap().unwrap().replayed());
        times.push(micros(ended));
    }
    show(quantile(times, 0.5))
}

async fn column(idem: &'static Idem, calls: u64) -> Vec<(String, String)> {
    let plain = move |key| charge(idem, customer(key), key, REASON);
    let mut cells = vec![
        ("async".into(), time(1, calls, plain).await),
        (
            "sync".into(),
            time(1, calls, move |key| async move { sync(idem, customer(key), key, REASON) }).await,
        ),
        ("closure".into(), time(1, calls, move |key| closure(idem, key)).await),
        (
            "`detach`".into(),
            time(1, calls, move |key| detached(idem, customer(key), key, REASON)).await,
        ),
        ("`was`".into(), time(1, calls, move |key| renamed(idem, key)).await),
        ("`resume`".into(), time(1, calls, move |key| resumable(idem, key)).await),
        ("a batch of 500".into(), time(1, 2, move |key| batch(idem, key)).await),
        ("a duplicate's wake-up".into(), wake_up(idem).await),
    ];
    for (name, size, calls) in
        [("10 B", 10, calls), ("10 kB", 10_000, 200), ("1 MB", 1_000_000, 10)]
    {
        cells.push((
            format!("result of {name}"),
            time(1, calls, move |key| sized(idem, key, size)).await,
        ));
    }
    cells.push((
        "result of 5,000 structs".into(),
        time(1, 10, move |key| structured(idem, key, 5_000)).await,
    ));
    for count in [1, 30, 1_000] {
        let entries = leak((0..count).map(|index| (format!("entry-{index}"), index)).collect());
        cells.push((
            format!("key with a map of {count}"),
            time(1, 200, move |key| wide(idem, key, entries)).await,
        ));
    }
    for (count, calls) in [(3, calls), (3_000, 10)] {
        let lines: &[_] =
            (0..count).map(|amount| receipt(customer(amount), amount)).collect::<Vec<_>>().leak();
        cells.extend([
            (
                format!("{count} structs compared"),
                time(1, calls, move |key| compared(idem, key, lines)).await,
            ),
            (
                format!("key with {count} structs"),
                time(1, calls, move |key| catalogued(idem, key, lines)).await,
            ),
        ]);
    }
    for callers in [8, 1_024] {
        cells.push((
            format!("{callers} callers"),
            time(callers, (callers * 10).max(1_000), plain).await,
        ));
    }
    cells
}

pub async fn report() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("idem.db");
    let urls = [
        "memory:".into(),
        format!("sqlite://{}", file.display()),
        fresh("POSTGRES"),
        fresh("MYSQL"),
        fresh("REDIS"),
    ];
    let stores = urls.map(|url| leak(Idem::open(url).unwrap()));
    let mut columns = Vec::new();
    for (idem, calls) in stores.into_iter().zip([5_000, 100, 100, 100, 100]) {
        columns.push(column(idem, calls).await);
    }
    println!(
        "\n| First / replay | memory | SQLite | PostgreSQL | MariaDB | Redis |\n|---|---|---|---|---|---|"
    );
    for (row, (name, _)) in columns[0].iter().enumerate() {
        println!(
            "| {name} | {} |",
            columns.iter().map(|column| &*column[row].1).collect::<Vec<_>>().join(" | ")
        );
    }

    let sqlite = leak(Mutex::new(rusqlite::Connection::open(file).unwrap()));
    let sqlite = time(1, 200, move |key| async move {
        let mut connection = sqlite.lock().unwrap();
        let tx = connection.transaction().unwrap();
        in_sqlite(stores[1], &tx, key).inspect(|_| tx.execute_batch("COMMIT").unwrap())
    });
    let postgres =
        leak(tokio::sync::Mutex::new(PgConnection::connect(&server("POSTGRES")).await.unwrap()));
    let postgres = time(1, 200, move |key| async move {
        let mut connection = postgres.lock().await;
        let mut tx = connection.begin().await.unwrap();
        let receipt = in_postgres(stores[2], &mut tx, key).await;
        tx.commit().await.unwrap();
        receipt
    });
    println!("| `tx`, with its commit | | {} | {} | | |", sqlite.await, postgres.await);
}
