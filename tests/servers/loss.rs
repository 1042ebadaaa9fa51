//! Servers that lose records under a running process.

use std::process::Command;

use idem_core::Idem;
use redis::cmd;
use support::loss::Survivor;
use support::{assert_says, eventually};

use crate::mysql;
use crate::postgres::{database, execute};
use crate::redis::connect;
use crate::server::Server;

const LOST: &str = "may have lost records";

#[test]
fn sql_tables_that_are_truncated_made_again_or_given_another_format_are_refused() {
    for loss in [
        "TRUNCATE idem_records",
        "DROP TABLE idem_records, idem_records_meta",
        "UPDATE idem_records_meta SET format = 2",
    ] {
        let (postgres, mysql) = (database(), mysql::database());
        for (url, execute) in [(postgres, execute as fn(&str, &str) -> _), (mysql, mysql::execute)]
        {
            let survivor = Survivor::new(Idem::open(&url).unwrap());
            execute(&url, loss);
            drop(Idem::open(&url).map(Survivor::new));
            survivor.assert_refuses(LOST);
        }
    }
}

#[test]
fn an_older_backup_is_refused_and_a_current_one_is_not() {
    for (kind, data) in [("postgres", "data"), ("mysql", "mysql"), ("redis", "appendonlydir")] {
        let server = Server::start(kind);
        let survivor = Survivor::new(Idem::open(&server.url).unwrap());
        let while_down = |script: &str| {
            server.kill();
            let mut shell = Command::new("sh");
            assert!(
                shell
                    .args(["-c", script, "sh", data])
                    .current_dir(&server.dir)
                    .status()
                    .unwrap()
                    .success()
            );
            server.restart();
        };
        while_down("cp -a $1 backup");
        assert_eq!(survivor.pay(2).unwrap(), 2);
        while_down("rm -r $1 && mv backup $1");
        survivor.assert_refuses("a backup or a lagging replica");
    }
}

#[test]
fn a_redis_that_is_flushed_or_comes_back_empty_is_refused_even_if_the_store_is_made_again() {
    for (restarts, is_made_again) in [(false, false), (false, true), (true, false), (true, true)] {
        let server = Server::start("redis");
        let url = format!("{}?durable=false", server.url);
        let survivor = Survivor::new(Idem::open(&url).unwrap());
        cmd("FLUSHALL").exec(&mut connect(&server.url)).unwrap();
        if restarts {
            server.kill();
            server.restart();
        }
        if is_made_again {
            drop(Idem::open(&url).unwrap());
        }
        survivor.assert_refuses(LOST);
    }
}

#[test]
fn a_redis_that_starts_evicting_is_refused_even_if_it_evicts_between_two_connections() {
    let server = Server::start("redis");
    let (survivor, mut admin) =
        (Survivor::new(Idem::open(&server.url).unwrap()), connect(&server.url));
    cmd("SET").arg(&["cached", "1", "EX", "100"]).exec(&mut admin).unwrap();
    let mut set = |memory: &str, policy: &str| {
        cmd("CONFIG").arg(&["SET", "maxmemory-policy", policy]).exec(&mut admin).unwrap();
        cmd("CONFIG").arg(&["SET", "maxmemory", memory]).exec(&mut admin).unwrap();
    };
    set("1gb", "volatile-lru");
    survivor.assert_refuses("Set `maxmemory-policy noeviction`");
    set("1gb", "noeviction");
    survivor.idem.flush().unwrap();
    assert_eq!(survivor.pay(2).unwrap(), 2);

    // This refusal closes the connection.
    set("1gb", "volatile-lru");
    survivor.assert_refuses("Set `maxmemory-policy noeviction`");
    set("1", "volatile-lru");
    set("0", "noeviction");
    survivor.assert_refuses("Redis has evicted keys");
}

#[test]
fn sentinels_failover_is_followed_if_the_replica_has_every_write_and_refused_if_not() {
    for is_lagging in [false, true] {
        let server = Server::start("redis-sentinel");
        let address = server.url.split(['@', '/']).nth(3).unwrap();
        let mut sentinel = connect(&format!("redis://{address}"));
        let mut ask = |question: &str| {
            cmd("SENTINEL").arg(question).arg("main").query::<Vec<String>>(&mut sentinel)
        };
        let node =
            |address: &[String]| connect(&format!("redis://:not-a-secret@{}", address.join(":")));
        assert_says(
            &Idem::open(server.url.replace("/main", "/other")).unwrap_err(),
            "no primary called `other`",
        );

        let survivor = Survivor::new(Idem::open(server.url.replace('@', "@127.0.0.1:1,")).unwrap());
        let first = ask("GET-MASTER-ADDR-BY-NAME").unwrap();
        let mut primary = node(&first);
        cmd("SET").arg(&["seen", "1"]).exec(&mut primary).unwrap();
        assert_eq!(cmd("WAIT").arg(&[1, 10_000]).query::<u8>(&mut primary).unwrap(), 1);
        eventually(|| {
            cmd("SENTINEL")
                .arg(&["FAILOVER", "main"])
                .exec(&mut connect(&format!("redis://{address}")))
                .is_ok()
        });
        eventually(|| ask("GET-MASTER-ADDR-BY-NAME").unwrap() != first);
        if is_lagging {
            // The old primary takes writes until it is told, and the new one never hears of them.
            assert_eq!(survivor.pay(2).unwrap(), 2);
        }
        drop(cmd("SHUTDOWN").exec(&mut primary));

        if is_lagging {
            survivor.assert_refuses("a lagging replica");
        } else {
            assert_eq!([1, 2].map(|id| survivor.pay(id).unwrap()), [1, 2]);
        }
    }
}
