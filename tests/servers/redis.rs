//! What is particular to Redis.

use std::process::Command;
use std::time::{Duration, Instant};

use idem_core::Idem;
use idem_core::admin::Filter;
use redis::{Client, Connection, cmd};
use support::{Ledger, assert_says, eventually, fixture, fresh_store, refusal, server, unique};

use crate::pay;
use crate::proxy::{Mode, Proxy};
use crate::server::Server;

pub(crate) fn connect(url: &str) -> Connection {
    Client::open(url).unwrap().get_connection().unwrap()
}

#[test]
fn a_first_call_takes_two_round_trips_and_a_replay_one() {
    let (proxy, ledger) = (Proxy::new(&fresh_store("REDIS")), Ledger::default());
    let idem = Idem::open(&proxy.url).unwrap();
    pay(&idem, &ledger, 1).unwrap();
    let trips = [(); 2].map(|()| {
        let before = proxy.requests();
        assert_eq!(pay(&idem, &ledger, 2).unwrap(), 2);
        proxy.requests() - before
    });
    assert_eq!(trips, [2, 1]);
}

#[test]
fn a_read_from_a_silent_server_sits_out_one_timeout() {
    let proxy = Proxy::new(&fresh_store("REDIS"));
    let idem = Idem::open(&proxy.url).unwrap();
    proxy.set(Mode::Swallow);
    let start = Instant::now();
    assert_says(&idem.find(&"0".repeat(64)).unwrap_err(), "did not answer");
    assert!(start.elapsed() < Duration::from_secs(8));
}

#[test]
fn a_server_that_can_forget_keys_is_refused_by_the_name_of_its_setting() {
    let server = Server::start("redis");
    let mut admin = connect(&server.url);
    let mut set = |name: &str, value: &str| {
        cmd("CONFIG").arg("SET").arg(name).arg(value).exec(&mut admin).unwrap();
    };
    set("maxmemory", "1gb");
    for (name, unsafe_value, safe_value) in [
        ("maxmemory-policy", "volatile-lru", "noeviction"),
        ("appendfsync", "everysec", "always"),
        ("no-appendfsync-on-rewrite", "yes", "no"),
        ("appendonly", "no", "yes"),
    ] {
        set(name, unsafe_value);
        assert_says(&Idem::open(&server.url).unwrap_err(), &format!("Set `{name} {safe_value}`"));
        let is_waived = Idem::open(format!("{}?durable=false", server.url)).is_ok();
        assert_eq!(is_waived, name != "maxmemory-policy");
        set(name, safe_value);
    }
    Idem::open(&server.url).unwrap();
    cmd("ACL").arg(&["SETUSER", "default", "-config"]).exec(&mut admin).unwrap();
    assert_says(&Idem::open(&server.url).unwrap_err(), "cannot read Redis's `appendonly`");

    let managed = format!("{}?durable=false", server.url);
    Idem::open(&managed).unwrap();
    for (command, cause) in [("-time", "`TIME`"), ("-info", "Allow `INFO`")] {
        cmd("ACL").arg(&["SETUSER", "default", command]).exec(&mut admin).unwrap();
        assert_says(&Idem::open(&managed).unwrap_err(), cause);
    }
}

#[test]
fn it_survives_script_flush_and_a_full_server_still_replays() {
    let (server, ledger) = (Server::start("redis"), Ledger::default());
    let (idem, mut admin) = (Idem::open(&server.url).unwrap(), connect(&server.url));
    pay(&idem, &ledger, 1).unwrap();
    cmd("SCRIPT").arg("FLUSH").exec(&mut admin).unwrap();
    assert_eq!([1, 2].map(|id| pay(&idem, &ledger, id).unwrap()), [1, 2]);

    cmd("CONFIG").arg(&["SET", "maxmemory", "1"]).exec(&mut admin).unwrap();
    assert_says(&refusal(pay(&idem, &ledger, 3)), "maxmemory");
    assert_eq!((pay(&idem, &ledger, 1).unwrap(), ledger.count()), (1, 2));
}

#[test]
fn prefixes_keep_stores_apart_even_with_glob_characters() {
    let (url, ledger, name) = (server("REDIS"), Ledger::default(), unique());
    let stores = ["*[a]", "xxxa", ""]
        .map(|suffix| Idem::open(format!("{url}?prefix={name}{suffix}")).unwrap());
    assert_eq!(stores.each_ref().map(|idem| pay(idem, &ledger, 1).unwrap()), [1, 2, 3]);
    assert_eq!(stores.map(|idem| idem.list(Filter::default()).count()), [1; 3]);
}

#[test]
fn tls_works_with_a_trusted_certificate_and_only_then() {
    let (url, dir) = (fresh_store("REDIS_TLS"), tempfile::tempdir().unwrap());
    assert_says(&Idem::open(&url).unwrap_err(), "certificate");
    let call = |()| {
        let mut worker = Command::new(crate::WORKER);
        worker
            .args(["once", &url])
            .arg(dir.path().join("journal"))
            .env("SSL_CERT_FILE", server("REDIS_CA"));
        String::from_utf8(worker.output().unwrap().stdout).unwrap().trim().parse::<u64>().unwrap()
    };
    let [first, second] = [(); 2].map(call);
    assert_eq!(first, second);
}

#[test]
fn the_format_1_fixture_opens_and_replays_and_a_newer_format_is_refused() {
    let (url, prefix) = (server("REDIS"), unique());
    let mut connection = connect(&url);
    let mut set = |key: &str, value: &[u8]| {
        cmd("SET").arg(format!("{prefix}{key}")).arg(value).exec(&mut connection).unwrap();
    };
    for (key, hex) in
        include_str!("../fixtures/redis-1.txt").lines().filter_map(|line| line.split_once(' '))
    {
        let bytes =
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
        set(key, &bytes.collect::<Vec<_>>());
    }
    let url = format!("{url}?prefix={prefix}idem:");
    fixture::check_format_1(&Idem::builder().create(false).open(&url).unwrap());
    set("idem:format", b"2");
    assert_says(&Idem::open(&url).unwrap_err(), "has format 2");
}

#[test]
fn a_cluster_of_one_node_must_be_opened_as_a_cluster() {
    let server = Server::start("redis-node");
    let mut admin = connect(&server.url);
    cmd("CLUSTER").arg("ADDSLOTS").arg((0..16384).collect::<Vec<_>>()).exec(&mut admin).unwrap();
    assert_says(&Idem::open(&server.url).unwrap_err(), "`redis+cluster://`");
    let url = server.url.replace("redis:", "valkey+cluster:") + "?durable=false";
    eventually(|| Idem::open(&url).is_ok());
    support::scenarios::check_all(&url);
}

#[test]
fn calls_follow_a_slot_while_it_moves_and_after() {
    let (server, ledger) = (Server::start("redis-cluster"), Ledger::default());
    let idem = Idem::open(format!("{}&prefix={{one}}", server.url)).unwrap();
    pay(&idem, &ledger, 1).unwrap();

    let node = |port: &str| connect(&format!("redis://:not-a-secret@127.0.0.1:{port}"));
    let mut seed = node(server.url.split([':', '?']).nth(3).unwrap());
    let slot: String =
        cmd("CLUSTER").arg(&["KEYSLOT", "one"]).query::<u16>(&mut seed).unwrap().to_string();
    let listed: String = cmd("CLUSTER").arg("NODES").query(&mut seed).unwrap();
    let mut nodes: Vec<_> =
        listed.lines().map(|line| (&line[..40], line.split([':', '@']).nth(1).unwrap())).collect();
    let keys = |port| {
        cmd("CLUSTER")
            .arg(&["GETKEYSINSLOT", &slot, "100"])
            .query::<Vec<String>>(&mut node(port))
            .unwrap()
    };
    nodes.sort_by_key(|(_, port)| keys(port).is_empty());
    let [(source, from), (target, to), _] = nodes[..] else { panic!("three nodes") };
    let set_slot = |port, state, id| {
        cmd("CLUSTER").arg(&["SETSLOT", &slot, state, id]).exec(&mut node(port)).unwrap();
    };

    set_slot(to, "IMPORTING", source);
    set_slot(from, "MIGRATING", target);
    assert_eq!([1, 2, 2].map(|id| pay(&idem, &ledger, id).unwrap()), [1, 2, 2]);
    let migrate = ["127.0.0.1", to, "", "0", "5000", "AUTH", "not-a-secret", "KEYS"];
    cmd("MIGRATE").arg(&migrate).arg(keys(from)).exec(&mut node(from)).unwrap();
    assert_eq!([1, 2, 3].map(|id| pay(&idem, &ledger, id).unwrap()), [1, 2, 3]);
    set_slot(to, "NODE", target);
    set_slot(from, "NODE", target);
    assert_eq!([1, 3, 4].map(|id| pay(&idem, &ledger, id).unwrap()), [1, 3, 4]);
    assert_eq!(idem.list(Filter::default()).count(), 4);
}
