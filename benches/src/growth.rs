//! What a million records cost: in memory, in time for a call, and in time to list.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use idem_core::{Error, Idem, idempotent};

use crate::floor;
use crate::floor::durable::threaded;
use crate::harness::{Call, new_keys, pass, quantile, show};
use crate::peers::with_kit;
use crate::workload::{REASON, Receipt, charge, customer, fresh, idem_on, receipt, server};

const MILLION: u64 = 1_000_000;

pub async fn report() {
    println!("\n| Memory | |\n|---|---|");
    for probe in ["idem-bytes", "kit-bytes", "churn"] {
        assert!(Command::new(env::current_exe().unwrap()).arg(probe).status().unwrap().success());
    }

    println!(
        "\n| Store | Callers | First at 10,000 | at 1,000,000 | Ratio | Replay at 10,000 | at 1,000,000 | Ratio |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let dir = tempfile::tempdir().unwrap();
    let sqlite = |name| format!("sqlite://{}/{name}.db", dir.path().display());
    let stores = [
        ("memory", ["memory:".into(), "memory:".into()]),
        ("SQLite", [sqlite("small"), sqlite("large")]),
        ("PostgreSQL", [fresh("POSTGRES"), fresh("POSTGRES")]),
        ("Redis", [fresh("REDIS"), fresh("REDIS")]),
    ];
    for (name, urls) in &stores {
        small_and_large(name, urls.each_ref().map(|url| idem_on(url))).await;
    }
    let files = ["small-floor.db", "large-floor.db"].map(|name| dir.path().join(name));
    small_and_large("memory, floor", [floor::memory::open(), floor::memory::open()]).await;
    small_and_large(
        "SQLite, floor",
        files.each_ref().map(|file| threaded(floor::sqlite::open(file))),
    )
    .await;
    small_and_large(
        "PostgreSQL, floor",
        [threaded(floor::postgres::open()), threaded(floor::postgres::open())],
    )
    .await;

    println!(
        "\n| `idem list`, 1,000,000 records | Seconds | Peak MB | `--state in-doubt`, seconds |\n|---|---|---|---|"
    );
    for (name, [_, url]) in &stores[1..] {
        let ((all, megabytes), (doubts, _)) =
            (command(url, &[]), command(url, &["--state", "in-doubt"]));
        println!("| {name} | {} | {} | {} |", show(all), show(megabytes), show(doubts));
    }
}

/// Replays go to keys from all over the store, so that a cache of recent ones does not help.
async fn small_and_large(name: &str, calls: [impl Call; 2]) {
    let mut stores = Vec::new();
    for (call, size) in calls.into_iter().zip([10_000, MILLION]) {
        let keys = new_keys(size);
        pass(512, keys.clone(), &call).await;
        stores.push((call.clone(), move |key: u64| call(keys.start + key * 7919 % size)));
    }
    if name.starts_with("PostgreSQL") {
        // A table that took months to fill would have had these.
        let pool = sqlx::PgPool::connect(&server("POSTGRES")).await.unwrap();
        for sql in ["VACUUM", "CHECKPOINT"] {
            sqlx::raw_sql(sql).execute(&pool).await.unwrap();
        }
    }
    for (callers, calls) in [(1, 200), (64, 640)] {
        let mut times: [Vec<f64>; 4] = Default::default();
        for _ in 0..11 {
            for (index, (first, replay)) in stores.iter().enumerate() {
                times[index].push(pass(callers, new_keys(calls), first).await.per_call);
                times[index + 2].push(pass(callers, new_keys(calls), replay).await.per_call);
            }
        }
        let times = times.map(|times| quantile(times, 0.5));
        let cells = |at: usize| {
            format!(
                "{} | {} | {:.2}",
                show(times[at]),
                show(times[at + 1]),
                times[at + 1] / times[at]
            )
        };
        println!("| {name} | {callers} | {} | {} |", cells(0), cells(2));
    }
}

/// The seconds and the peak megabytes of `idem list`.
fn command(url: &str, filter: &[&str]) -> (f64, f64) {
    let (start, mut peak) = (Instant::now(), 0.0);
    let mut list = Command::new(env::var("IDEM_COMMAND").unwrap());
    let mut child =
        list.args(["--store", url, "list"]).args(filter).stdout(Stdio::null()).spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        peak = bytes(&child.id().to_string(), "VmHWM:").unwrap_or(peak);
        thread::sleep(Duration::from_millis(2));
    }
    assert!(child.wait().unwrap().success());
    (start.elapsed().as_secs_f64(), peak / 1e6)
}

fn bytes(process: &str, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(1024.0 * status.split_once(field)?.1.split_whitespace().next()?.parse::<f64>().ok()?)
}

#[idempotent(key = fields(customer, amount, reason), store = idem, ttl = "100ms")]
fn brief(idem: &Idem, customer: &str, amount: u64, reason: &str) -> Result<Receipt, Error> {
    Ok(receipt(customer, amount))
}

/// Measures resident memory, so each probe has a process to itself.
pub async fn footprint(probe: &str) {
    let resident = || bytes("self", "VmRSS:").unwrap();
    let (idem, before) = (Idem::open("memory:").unwrap(), resident());
    let report = |name| {
        println!("| {name}, bytes a record | {:.0} |", (resident() - before) / MILLION as f64)
    };
    match probe {
        "idem-bytes" => {
            for key in 0..MILLION {
                charge(&idem, customer(key), key, REASON).await.unwrap();
            }
            report("idem");
        }
        "kit-bytes" => {
            let store = idempotency_kit::MemoryStore::with_capacity(2 * MILLION as usize);
            for key in 0..MILLION {
                with_kit(&store, key).await;
            }
            report("idempotency-kit");
        }
        "churn" => {
            let megabytes = [0..2, 2..6, 6..10].map(|millions| {
                for key in millions.start * MILLION..millions.end * MILLION {
                    brief(&idem, customer(key), key, REASON).unwrap();
                }
                show(resident() / 1e6)
            });
            println!(
                "| MB after 2, 6 and 10 million calls with a `ttl` of 100 ms | {} |",
                megabytes.join(", ")
            );
        }
        other => panic!("there is no section called {other}"),
    }
}
