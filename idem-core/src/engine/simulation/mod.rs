//! A seeded simulation of the real engine, protocol and queue.
//!
//! Only the driver's threads are replaced. In their place a random schedule decides when each
//! caller is polled or dropped, when each batch reaches the store and what becomes of it, when time
//! passes, when a process pauses or dies, and which build takes its place.
//!
//! `IDEM_SCHEDULES` sets how many schedules run, and `IDEM_SEED` runs just one.

mod effects;
mod process;
mod world;

use std::env;
use std::panic::catch_unwind;

use self::effects::Build;
use self::world::World;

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
        let builds: &[_] = if seed % 2 == 0 { &[Build::Old] } else { &[Build::Old, Build::New] };
        let passed = catch_unwind(|| World::new(seed, builds).run()).is_ok();
        assert!(passed, "the schedule with IDEM_SEED={seed} broke the promise");
    }
}

#[test]
#[should_panic(expected = "happened twice")]
fn a_deploy_that_changes_a_key_without_was_breaks_the_promise() {
    (0..1000).for_each(|seed| World::new(seed, &[Build::Old, Build::Careless]).run());
}
