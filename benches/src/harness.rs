//! Runs the sides in turn, and prints medians, spread and p99.

use std::ops::Range;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use tokio::task::JoinSet;

const ROUNDS: usize = 7;

/// Reading the clock costs a tenth of the fastest call, so only some calls are timed singly.
const SAMPLE_EVERY: u64 = 8;

/// One pass over some keys, in microseconds.
pub struct Pass {
    /// The wall time, divided by the number of calls.
    pub per_call: f64,
    latencies: Vec<f64>,
}

type Round = Pin<Box<dyn Future<Output = [Pass; 2]> + Send>>;

pub struct Side {
    name: &'static str,
    round: Box<dyn Fn(u64, u64) -> Round + Send + Sync>,
}

/// A side's call for a key.
pub trait Call: Fn(u64) -> Self::Future + Clone + Send + Sync + 'static {
    type Future: Future + Send;
}

impl<C: Fn(u64) -> F + Clone + Send + Sync + 'static, F: Future + Send> Call for C {
    type Future = F;
}

impl Side {
    /// A side that keeps one store through every round.
    pub fn lasting(name: &'static str, call: impl Call) -> Self {
        Self::new(name, move || call.clone())
    }

    /// `prepare` runs before each round, untimed, and gives the call for a key.
    pub fn new<C: Call>(
        name: &'static str,
        prepare: impl Fn() -> C + Send + Sync + 'static,
    ) -> Self {
        let round = move |callers, calls| -> Round {
            let (call, keys) = (prepare(), new_keys(calls));
            Box::pin(async move {
                [pass(callers, keys.clone(), &call).await, pass(callers, keys, &call).await]
            })
        };
        Self { name, round: Box::new(round) }
    }

    /// The median time of a first call and of a replay.
    pub async fn medians(&self, callers: u64, calls: u64) -> [f64; 2] {
        let mut rounds = Vec::new();
        for _ in 0..5 {
            rounds.push((self.round)(callers, calls).await);
        }
        [0, 1].map(|phase| quantile(rounds.iter().map(|round| round[phase].per_call), 0.5))
    }
}

pub fn new_keys(count: u64) -> Range<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let first = NEXT.fetch_add(count, Relaxed);
    first..first + count
}

/// Calls every key once, from `callers` tasks.
pub async fn pass(callers: u64, keys: Range<u64>, call: &impl Call) -> Pass {
    let (start, mut tasks) = (Instant::now(), JoinSet::new());
    for caller in 0..callers {
        let (call, keys) =
            (call.clone(), (keys.start + caller..keys.end).step_by(callers as usize));
        tasks.spawn(async move {
            let mut latencies = Vec::new();
            for (index, key) in (caller..).zip(keys) {
                let start = (index % SAMPLE_EVERY == 0).then(Instant::now);
                std::hint::black_box(call(key).await);
                latencies.extend(start.map(micros));
            }
            latencies
        });
    }
    let latencies = tasks.join_all().await;
    Pass { per_call: micros(start) / (keys.end - keys.start) as f64, latencies: latencies.concat() }
}

pub fn micros(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e6
}

pub fn quantile(values: impl IntoIterator<Item = f64>, at: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * at).round() as usize]
}

/// Three significant digits.
pub fn show(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 2.0) as usize)
}

/// `sides[0]` is idem. `calls` is the size of a round with 1 caller, and with 64.
pub async fn compare(title: &str, sides: &[Side], calls: [u64; 2]) {
    println!(
        "\n| {title} | Callers | First | Spread | p99 | ÷ idem | Replay | Spread | p99 | ÷ idem |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    for (callers, calls) in [1, 64].into_iter().zip(calls) {
        let mut rounds: Vec<Vec<[Pass; 2]>> = sides.iter().map(|_| Vec::new()).collect();
        // The first round only warms up, and each round starts with another side.
        for round in 0..=ROUNDS {
            for index in (0..sides.len()).map(|turn| (round + turn) % sides.len()) {
                let passes = (sides[index].round)(callers, calls).await;
                rounds[index].extend((round > 0).then_some(passes));
            }
        }
        for (side, own) in sides.iter().zip(&rounds) {
            let cells = [0, 1].map(|phase| {
                let time = |rounds: &[[Pass; 2]], at| {
                    quantile(rounds.iter().map(|round| round[phase].per_call), at)
                };
                let p99 = quantile(
                    own.iter().flat_map(|round| round[phase].latencies.iter().copied()),
                    0.99,
                );
                let (median, spread) = (time(own, 0.5), time(own, 0.75) - time(own, 0.25));
                let ratio = median / time(&rounds[0], 0.5);
                format!(
                    "{} | {:.0}% | {} | {ratio:.2}",
                    show(median),
                    100.0 * spread / median,
                    show(p99)
                )
            });
            println!("| {} | {callers} | {} |", side.name, cells.join(" | "));
        }
    }
}
