//! The operator's calls on a million records, and on ten thousand doubts.

use std::env;
use std::process::Command;
use std::time::{Duration, Instant};

use idem_core::admin::{Filter, Stats};
use idem_core::{Error, Idem, idempotent};
use tokio::task::JoinSet;

use crate::harness::show;
use crate::link::Link;
use crate::network::ROUND_TRIPS;
use crate::workload::{customer, fresh, receipt};

const RECORDS: u64 = 1_000_000;
const DOUBTS: u64 = 10_000;

#[idempotent(key = fields(order), store = idem, on_error = doubt)]
async fn time_out(idem: Idem, order: u64) -> std::io::Result<u64> {
    Err(std::io::ErrorKind::TimedOut.into())
}

async fn leave_doubts(idem: &Idem) {
    let calls: JoinSet<_> = (0..DOUBTS).map(|order| time_out(idem.clone(), order)).collect();
    calls.join_all().await;
}

pub async fn report() {
    println!(
        "\n| Seconds | Import | Count | Erase | Forget | Resolve 10,000 |\n|---|---|---|---|---|---|"
    );
    let dir = tempfile::tempdir().unwrap();
    let sqlite = format!("sqlite://{}/idem.db", dir.path().display());
    for (name, url) in [("SQLite", sqlite), ("PostgreSQL", fresh("POSTGRES"))] {
        let idem = Idem::open(&url).unwrap();
        leave_doubts(&idem).await;
        let times = [import, count, erase, forget].map(|call| {
            let start = Instant::now();
            call(&idem).unwrap();
            show(start.elapsed().as_secs_f64())
        });
        println!("| {name} | {} | {} |", times.join(" | "), resolve(&url));
    }
    let url = fresh("POSTGRES");
    leave_doubts(&Idem::open(&url).unwrap()).await;
    println!(
        "| PostgreSQL, 20 ms away | | | | | {} |",
        resolve(&Link::to(&url, ROUND_TRIPS[1]).url)
    );
}

fn import(idem: &Idem) -> Result<(), Error> {
    let line = |id| {
        let result = serde_json::to_string(&receipt(customer(id), id)).unwrap();
        format!(r#"{{"effect":"charge","fields":{{"id":{id}}},"result":{result}}}"#)
    };
    idem.import((0..RECORDS).map(line), false, |_, result| assert!(result.is_ok()))
}

fn count(idem: &Idem) -> Result<(), Error> {
    let mut stats = Stats::default();
    idem.list(Filter::default()).try_for_each(|record| record.map(|record| stats.add(record)))
}

fn erase(idem: &Idem) -> Result<(), Error> {
    idem.erase(&Filter::default().effect("charge"), drop).map(|count| assert_eq!(count, RECORDS))
}

fn forget(idem: &Idem) -> Result<(), Error> {
    idem.forget("charge", Duration::ZERO, drop).map(|count| assert_eq!(count, RECORDS))
}

/// The seconds that `idem resolve --all` takes.
fn resolve(url: &str) -> String {
    let mut command = Command::new(env::var("IDEM_COMMAND").unwrap());
    command.args([
        "--store",
        url,
        "resolve",
        "--all",
        "--happened",
        "1",
        "--reason",
        "timing",
        "--yes",
    ]);
    let start = Instant::now();
    assert_eq!(
        command.output().unwrap().stdout,
        format!("{DOUBTS} resolved, 0 refused\n").as_bytes()
    );
    show(start.elapsed().as_secs_f64())
}
