//! How soon three reconcilers settle 10,000 doubts on PostgreSQL, and how often they ask the provider.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use idem_core::admin::Filter;
use idem_core::{Idem, State, idempotent};
use tokio::task::JoinSet;

use crate::harness::show;
use crate::workload::fresh;

const DOUBTS: u64 = 10_000;
const LEASE: Duration = Duration::from_secs(5);

static LOOKUPS: AtomicU64 = AtomicU64::new(0);

#[idempotent(key = fields(order), store = idem, on_error = doubt, resume, recover = find(order))]
async fn charge(idem: Idem, order: u64) -> std::io::Result<u64> {
    Err(std::io::ErrorKind::TimedOut.into())
}

fn find(order: u64) -> std::io::Result<Option<u64>> {
    LOOKUPS.fetch_add(1, SeqCst);
    Ok(Some(order))
}

pub async fn report() {
    let url = fresh("POSTGRES");
    let replicas = [(); 3].map(|()| Idem::builder().lease(LEASE).open(&url).unwrap());
    let calls: JoinSet<_> = (0..DOUBTS).map(|order| charge(replicas[0].clone(), order)).collect();
    assert!(calls.join_all().await.iter().all(Result::is_err));
    let due = Instant::now() + LEASE;

    let _running = replicas.clone().map(|idem| {
        idem.reconciler().resume("charge", move |(order,)| charge(idem.clone(), order)).start()
    });
    tokio::time::sleep_until(due.into()).await;
    for state in [State::InDoubt, State::Running] {
        while replicas[0].list(Filter::default().state(state)).next_async().await.is_some() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    let (seconds, lookups) = (show(due.elapsed().as_secs_f64()), LOOKUPS.load(SeqCst));
    println!("\n| Doubts | Seconds after the last was due | Lookups |\n|---|---|---|");
    println!("| {DOUBTS} | {seconds} | {lookups} |");
}
