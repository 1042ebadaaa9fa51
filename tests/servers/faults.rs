//! Servers that crash, connections that break, and servers that never answer, all under load.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use idem_core::{Effect, ErrorKind, Idem, Key};
use support::kills::{self, Journal};
use support::{Fail, eventually, fresh_store};

use crate::proxy::{Mode, Proxy};
use crate::server::Server;

/// Keeps eight callers racing in pairs while `chaos` runs. It is given a function that waits for
/// calls to be succeeding. Returns how many calls met a store failure.
fn under_load(url: &str, chaos: impl FnOnce(&dyn Fn()) + Send) -> u64 {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("journal");
    let (idem, journal) = (Idem::open(url).unwrap(), Journal::open(&path));
    let (next, succeeded, failed, over) =
        (AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
    let caller = || {
        while !over.load(SeqCst) {
            match kills::call(&idem, &journal, next.fetch_add(1, SeqCst) / 2) {
                Ok(_) => drop(succeeded.fetch_add(1, SeqCst)),
                Err(Fail::Idem(error)) if error.kind() == ErrorKind::Store => {
                    failed.fetch_add(1, SeqCst);
                    thread::sleep(Duration::from_millis(20));
                }
                refused => assert_eq!(support::kind(refused), ErrorKind::InProgress),
            }
        }
    };
    let await_progress = || {
        let target = succeeded.load(SeqCst) + 40;
        eventually(|| succeeded.load(SeqCst) > target);
    };
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(caller);
        }
        let chaos = scope.spawn(|| {
            await_progress();
            chaos(&await_progress);
            await_progress();
        });
        let ended = chaos.join();
        over.store(true, SeqCst);
        ended.unwrap();
    });
    idem.flush().unwrap();
    assert_eq!(kills::audit(&idem, &path), 0, "no process died, so nothing may be in doubt");
    failed.into_inner()
}

/// Runs `test` for each server, on a thread that has its name.
fn at_once(servers: &[&str], test: impl Fn(&str) + Sync) {
    thread::scope(|scope| {
        for server in servers {
            thread::Builder::new()
                .name((*server).into())
                .spawn_scoped(scope, || test(server))
                .unwrap();
        }
    });
}

#[test]
fn a_server_that_crashes_loses_nothing_and_is_found_again() {
    at_once(&["postgres", "mysql", "dynamodb", "redis"], |kind| {
        let server = Server::start(kind);
        if kind == "postgres" {
            // With this, an acknowledged commit can be lost, unless idem raises it for its own.
            crate::postgres::execute(&server.url, "ALTER ROLE idem SET synchronous_commit = off");
        }
        let failures = under_load(&server.url, |await_progress| {
            for _ in 0..3 {
                server.kill();
                thread::sleep(Duration::from_millis(100));
                server.restart();
                await_progress();
            }
        });
        assert!(failures > 0);
    });
}

#[test]
fn connections_that_are_cut_before_or_after_a_write_repeat_nothing() {
    at_once(&["POSTGRES", "PGBOUNCER", "MYSQL", "DYNAMODB", "REDIS"], |server| {
        let proxy = Proxy::new(&fresh_store(server));
        under_load(&proxy.url, |await_progress| {
            // The emulator is several times slower than the other servers.
            let rounds = if server == "DYNAMODB" { 5 } else { 15 };
            for mode in [Mode::CutRequest, Mode::CutReply].repeat(rounds) {
                proxy.set(mode);
                eventually(|| proxy.mode() == Mode::Forward);
                await_progress();
            }
        });
    });
}

#[test]
fn a_server_that_never_answers_fails_calls_in_time() {
    at_once(&["POSTGRES", "MYSQL", "DYNAMODB", "REDIS"], |server| {
        let proxy = Proxy::new(&fresh_store(server));
        // The racing callers also wait for each other, so only this one shows the store's own limit.
        let alone = Idem::open(&proxy.url).unwrap();
        let failures = under_load(&proxy.url, |_| {
            proxy.set(Mode::Swallow);
            let (start, key) =
                (Instant::now(), Key::builder("alone").field("id", &1).build().unwrap());
            thread::scope(|scope| {
                scope.spawn(|| {
                    support::assert_says(&Idem::open(&proxy.url).unwrap_err(), "did not answer");
                });
                let call = Effect::new(key).store(&alone).run::<(), Fail>(|_| unreachable!());
                assert_eq!(support::kind(call), ErrorKind::Store);
            });
            assert!(start.elapsed() < Duration::from_secs(5), "an error came too late");
            thread::sleep(Duration::from_secs(2));
            proxy.set(Mode::Forward);
        });
        assert!(failures > 0);
    });
}
