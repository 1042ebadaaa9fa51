//! First calls across a link, in round trips. Under load the calls start on a schedule, whatever the
//! others do.

use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use tokio::task::JoinSet;
use tokio::time::sleep_until;

use crate::harness::{Call, micros, new_keys, quantile, show};
use crate::link::Link;
use crate::workload::{fresh, idem_on, server};
use crate::{dynamodb, peers, sql};

pub const ROUND_TRIPS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(20)];
const STEADY: (u64, Duration) = (500, Duration::from_millis(6));
const BURST: (u64, Duration) = (4000, Duration::ZERO);

pub async fn report() {
    for round_trip in ROUND_TRIPS {
        println!("\n| {round_trip:?} away | Lone | Steady | p99 | CPU | Burst | p99 | CPU |");
        println!("|---|---|---|---|---|---|---|---|");
        let stores = [
            ("PostgreSQL", "POSTGRES"),
            ("PgBouncer", "PGBOUNCER"),
            ("MySQL", "MYSQL"),
            ("Redis", "REDIS"),
        ];
        for (title, name) in stores {
            let link = Link::to(&fresh(name), round_trip);
            row(&format!("{title}, idem"), round_trip, idem_on(&link.url), &[STEADY, BURST]).await;
        }
        // A connection serves one call at a time, so the burst would only measure the size of the pool.
        let link = Link::to(&server("POSTGRES"), round_trip);
        row("PostgreSQL, sqlx", round_trip, sql::sqlx(&link.url, true).await, &[STEADY]).await;
        row("PostgreSQL, agent-effects", round_trip, peers::agent_effects(&link.url).await, &[])
            .await;
        let link = Link::to(&server("MYSQL"), round_trip);
        row("MySQL, sqlx", round_trip, sql::mysql(&link.url, true).await, &[STEADY]).await;
        // The emulator could not keep up with any load.
        let link = Link::to(&fresh("DYNAMODB"), round_trip);
        row("DynamoDB, idem", round_trip, idem_on(&link.url), &[]).await;
        let link = Link::to(&fresh("DYNAMODB"), round_trip);
        row("DynamoDB, SDK", round_trip, dynamodb::by_hand(&link.url, false).await, &[]).await;
        let link = Link::to(&server("REDIS"), round_trip);
        row(
            "Redis, idempotency-kit",
            round_trip,
            peers::kit_redis(&link.url).await,
            &[STEADY, BURST],
        )
        .await;
    }
}

async fn row(title: &str, round_trip: Duration, call: impl Call, loads: &[(u64, Duration)]) {
    let trips = |micros: f64| show(micros / round_trip.as_micros() as f64);
    let mut cells = vec![trips(lone(async |key| drop(call(key).await)).await)];
    for &(calls, gap) in loads {
        // This opens the connections.
        open_loop(&call, 100, gap).await;
        let start = ProcessTime::now();
        let latencies = open_loop(&call, calls, gap).await;
        cells.extend([0.5, 0.99].map(|at| trips(quantile(latencies.iter().copied(), at))));
        cells.push(show(start.elapsed().as_secs_f64() * 1e6 / calls as f64));
    }
    cells.resize(7, String::new());
    println!("| {title} | {} |", cells.join(" | "));
}

/// The median time of a call that has no company.
pub async fn lone(mut call: impl AsyncFnMut(u64)) -> f64 {
    let mut times = Vec::new();
    for key in new_keys(15) {
        let start = Instant::now();
        call(key).await;
        times.push(micros(start));
    }
    quantile(times, 0.5)
}

/// Each call's latency. A burst's is counted from the start of the burst.
async fn open_loop(call: &impl Call, calls: u64, gap: Duration) -> Vec<f64> {
    let (start, mut tasks) = (Instant::now(), JoinSet::new());
    for (index, key) in (0..).zip(new_keys(calls)) {
        let (call, mut due) = (call.clone(), start);
        if !gap.is_zero() {
            sleep_until((start + gap * index).into()).await;
            // The timer wakes up to a millisecond late, which is no fault of the call.
            due = Instant::now();
        }
        tasks.spawn(async move {
            drop(call(key).await);
            micros(due)
        });
    }
    tasks.join_all().await
}
