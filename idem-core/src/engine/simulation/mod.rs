//! A seeded simulation of the real engine, protocol and queue.
//!
//! Only the driver's threads are replaced. In their place a random schedule decides when each
//! caller is polled or dropped, when each batch reaches the store and what becomes of it, when time
//! passes, and when a process pauses or dies.
//!
//! `IDEM_SCHEDULES` sets how many schedules run, and `IDEM_SEED` runs just one.

mod effects;
mod world;

use std::env;
use std::panic::catch_unwind;

fn setting(name: &str) -> Option<u64> {
    env::var(name)
        .ok()
        .map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn the_promise_holds_under_every_schedule() {
    let seeds = match setting("IDEM_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("IDEM_SCHEDULES").unwrap_or(10_000),
    };
    for seed in seeds {
        let passed = catch_unwind(|| world::World::new(seed).run()).is_ok();
        assert!(passed, "the schedule with IDEM_SEED={seed} broke the promise");
    }
}
