//! What is particular to MySQL and MariaDB.

use std::assert_matches;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use idem_core::store::{self, Applied, AsyncStore, Op, Store, Verdict, Write};
use idem_core::{Effect, ErrorKind, Idem, Key};
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, Row};
use support::loss::Survivor;
use support::{
    Fail, Ledger, assert_says, eventually, fixture, fresh_store, insert, kind, server, unique,
};
use tokio::runtime::{self, Runtime};
use tokio::task::JoinSet;

use crate::pay;
use crate::proxy::Proxy;
use crate::server::Server;

/// Someone else's connection.
pub(crate) struct Session {
    pub(crate) connection: MySqlConnection,
    pub(crate) runtime: Runtime,
}

impl Session {
    pub(crate) fn new(url: &str) -> Self {
        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let connect = || runtime.block_on(MySqlConnection::connect(url));
        // MySQL 8 takes a password without TLS, which sqlx lacks here, only after a login with it.
        let connection = connect().or_else(|_| {
            drop(Idem::builder().create(false).open(url));
            connect()
        });
        Self { connection: connection.unwrap(), runtime }
    }

    /// Runs SQL, and returns the first column of each row as text.
    pub(crate) fn try_run(&mut self, sql: &str) -> sqlx::Result<Vec<String>> {
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut self.connection);
        Ok(self.runtime.block_on(rows)?.iter().map(|row| row.get_unchecked(0)).collect())
    }

    #[track_caller]
    pub(crate) fn run(&mut self, sql: &str) -> Vec<String> {
        self.try_run(sql).unwrap()
    }

    pub(crate) fn is_mariadb(&mut self) -> bool {
        self.run("SELECT VERSION()")[0].contains("MariaDB")
    }
}

pub(crate) fn execute(url: &str, sql: &str) -> Vec<String> {
    Session::new(url).run(sql)
}

/// The URL of a new, empty database.
pub(crate) fn database() -> String {
    let (url, name) = (server("MYSQL"), unique());
    execute(&url, &format!("CREATE DATABASE {name}"));
    format!("{}/{name}", url.rsplit_once('/').unwrap().0)
}

/// `None` stands for an error.
fn outcomes(store: &mut impl Store, ops: &[Op]) -> Vec<Option<Applied>> {
    store.apply_batch(ops).into_iter().map(|reply| Some(reply.ok()?.applied)).collect()
}

/// An update of the row that [`insert`] makes.
fn update(byte: u8) -> Op {
    Op::write([byte; 32].into(), Write::new(Some([byte; 16].into()), [0; 16].into(), vec![]))
}

fn key(byte: u8) -> String {
    format!("x'{}'", format!("{byte:02x}").repeat(32))
}

#[test]
fn many_starting_at_once_create_one_table() {
    let (url, start, ledger) = (fresh_store("MYSQL"), Barrier::new(16), Ledger::default());
    let open = || {
        start.wait();
        Idem::open(&url).unwrap()
    };
    let all = thread::scope(|scope| {
        [(); 16].map(|()| scope.spawn(open)).map(|opening| opening.join().unwrap())
    });
    assert_eq!(all.map(|idem| pay(&idem, &ledger, 1).unwrap()), [1; 16]);
}

#[test]
fn a_user_who_cannot_create_tables_uses_the_published_sql_over_tls() {
    let (url, user) = (database(), unique());
    let mut admin = Session::new(&url);
    admin.run(&format!("CREATE USER {user} IDENTIFIED BY 'not-a-secret' REQUIRE SSL"));
    admin.run(&format!("CREATE TABLE other (id int); GRANT SELECT ON other TO {user}"));
    let url = url.replace("idem:", &format!("{user}:")) + "?table=effects";
    assert_says(&Idem::open(&url).unwrap_err(), "mysql_schema");

    admin.run(&store::mysql_schema("effects").unwrap());
    admin.run(&format!("GRANT SELECT, INSERT, UPDATE, DELETE ON effects TO {user}"));
    admin.run(&format!("GRANT SELECT ON effects_meta TO {user}"));
    let (idem, ledger) = (Idem::open(&url).unwrap(), Ledger::default());
    assert_eq!([(); 2].map(|()| pay(&idem, &ledger, 1).unwrap()), [1, 1]);
    assert_eq!(idem.purge(drop).unwrap(), 0);
    assert_says(&Idem::open(url + "&ssl-mode=disabled").unwrap_err(), "Access denied");
}

#[test]
fn the_format_1_fixture_opens_and_replays_and_a_newer_format_is_refused() {
    let url = database();
    execute(&url, include_str!("../fixtures/mysql-1.sql"));
    fixture::check_format_1(&Idem::open(&url).unwrap());
    execute(&url, "UPDATE idem_records_meta SET format = 2");
    assert_says(&Idem::open(&url).unwrap_err(), "has format 2");
}

#[test]
fn a_table_of_another_engine_or_one_that_was_dropped_is_refused() {
    let url = database();
    drop(Idem::open(&url).unwrap());
    execute(&url, "ALTER TABLE idem_records ENGINE = MyISAM");
    assert_says(&Idem::open(&url).unwrap_err(), "ENGINE = InnoDB");
    execute(&url, "DROP TABLE idem_records");
    assert_says(&Idem::open(&url).unwrap_err(), "may have been dropped");
}

#[test]
fn settings_that_lose_commits_are_refused_even_if_they_change_while_connected() {
    let server = Server::start("mysql");
    let (survivor, ledger) = (Survivor::new(Idem::open(&server.url).unwrap()), Ledger::default());
    let mut admin = Session::new(&server.url);
    for (id, setting) in [(3, "innodb_flush_log_at_trx_commit"), (4, "sync_binlog")] {
        admin.run(&format!("SET GLOBAL {setting} = 2"));
        survivor.assert_refuses(setting);
        assert_says(&Idem::open(&server.url).unwrap_err(), "`durable=false`");
        admin.run("BEGIN");
        let ordered = crate::mysql_table::order(&survivor.idem, &mut admin, id, "DO 0");
        assert_says(&ordered.unwrap_err(), setting);
        admin.run("ROLLBACK");
        pay(&Idem::open(format!("{}?durable=false", server.url)).unwrap(), &ledger, id).unwrap();
        admin.run(&format!("SET GLOBAL {setting} = 1"));
    }
    assert_eq!((survivor.pay(99).unwrap(), ledger.count()), (2, 2));
}

#[test]
fn the_servers_defaults_change_nothing() {
    let server = Server::start("mysql");
    drop(Idem::open(&server.url).unwrap());
    execute(
        &server.url,
        "SET GLOBAL TRANSACTION ISOLATION LEVEL SERIALIZABLE;
         SET GLOBAL autocommit = 0, GLOBAL completion_type = 2, GLOBAL sql_select_limit = 1,
           GLOBAL sql_safe_updates = 1, GLOBAL group_concat_max_len = 4, GLOBAL time_zone = '+09:00',
           GLOBAL sql_mode = 'ANSI,STRICT_ALL_TABLES,NO_BACKSLASH_ESCAPES'",
    );
    idem_core::testing::check_store(|| store::open(&server.url).unwrap());
}

#[test]
fn a_batch_is_one_round_trip() {
    let proxy = Proxy::new(&fresh_store("MYSQL"));
    let mut store = store::open(&proxy.url).unwrap();
    store.apply_batch(&[1, 2].map(insert));
    let before = proxy.requests();
    let applied =
        outcomes(&mut store, &[update(1), insert(2), insert(3), Op::read([4; 32].into())]);
    let written = Some(Applied::Written);
    assert_eq!(
        [&applied[0], &applied[2], &applied[3]],
        [&written, &written, &Some(Applied::Found(None))]
    );
    assert_matches!(applied[1], Some(Applied::Found(Some(_))));
    assert_eq!(proxy.requests() - before, 1);
}

#[test]
fn one_bad_request_in_a_batch_fails_alone() {
    let url = database();
    let mut store = store::open(&url).unwrap();
    execute(&url, "ALTER TABLE idem_records ADD CHECK (data <> x'03')");
    assert_eq!(
        outcomes(&mut store, &[0, 1, 2, 3, 4].map(insert)),
        [true, true, true, false, true].map(|written| written.then_some(Applied::Written))
    );
}

#[test]
fn a_batch_that_fails_half_way_is_not_committed_by_the_one_behind_it() {
    let url = database();
    store::open(&url).unwrap().apply_batch(&(1..=40).map(insert).collect::<Vec<_>>());
    execute(&url, "ALTER TABLE idem_records ADD CHECK (data <> '')");
    let store = store::open_async(&url).unwrap();
    let batch = |byte| {
        let store = store.clone();
        async move {
            let replies = store.apply(&[insert(100 + byte), update(byte)]).await;
            replies.into_iter().map(|reply| Some(reply.ok()?.applied)).collect::<Vec<_>>()
        }
    };
    let batches = async { (1..=40).map(batch).collect::<JoinSet<_>>().join_all().await };
    let outcomes = Runtime::new().unwrap().block_on(batches);
    assert_eq!(outcomes, vec![[Some(Applied::Written), None]; 40]);
}

#[test]
fn the_largest_value_fits_a_packet_and_a_larger_row_fails_alone() {
    let server = Server::start("mysql");
    // A script of over 16 MiB takes several packets, and so does a row of that size.
    execute(&server.url, "SET GLOBAL max_allowed_packet = 36 * 1024 * 1024");
    let mut store = store::open(&server.url).unwrap();
    let size = store.limits().value_size;
    let large = |byte: u8, size| {
        Op::write([byte; 32].into(), Write::new(None, [byte; 16].into(), vec![byte; size]))
    };
    let applied = outcomes(&mut store, &[large(1, size + 4096), large(2, 18 << 20), insert(3)]);
    assert_eq!(applied, [Some(Applied::Written), None, Some(Applied::Written)]);
    let read = store.apply(&Op::read([1; 32].into())).unwrap().applied;
    assert_matches!(read, Applied::Found(Some(row)) if row.data == vec![1; size + 4096]);
}

#[test]
fn a_batch_never_waits_for_the_keys_of_an_open_transaction() {
    let url = database();
    let (mut store, mut rival) = (store::open(&url).unwrap(), Session::new(&url));
    let mut expiring = insert(5);
    expiring.write.as_mut().unwrap().life = Some(0);
    store.apply_batch(&[insert(1), insert(2), expiring]);
    rival.run(&format!(
        "BEGIN; INSERT INTO idem_records VALUES ({}, REPEAT('v', 16), 5, NULL, 0, '');
         SELECT 1 FROM idem_records WHERE key_hash = {} FOR UPDATE;
         SELECT 1 FROM idem_records WHERE key_hash = {} FOR UPDATE",
        key(3),
        key(1),
        key(5)
    ));

    let waits = "SELECT 1 FROM information_schema.innodb_trx JOIN information_schema.processlist
        ON id = trx_mysql_thread_id WHERE trx_state = 'LOCK WAIT' AND db = DATABASE()";
    let batch = thread::spawn(move || {
        let applied = outcomes(&mut store, &[update(1), update(2), insert(3), insert(4)]);
        let unseen = store.apply(&Op::read([3; 32].into())).unwrap().applied;
        assert_eq!((unseen, store.purge(10).unwrap()), (Applied::Found(None), 0));
        (store, applied)
    });
    eventually(|| {
        // The server refreshes that table only once it has been left alone for 100 ms.
        thread::sleep(Duration::from_millis(150));
        assert_eq!(execute(&url, waits), [""; 0]);
        batch.is_finished()
    });
    let (mut store, applied) = batch.join().unwrap();
    let (locked, written) = (Applied::Locked, Applied::Written);
    assert_eq!(applied, [&locked, &written, &locked, &written].map(|it| Some(it.clone())));

    rival.run("COMMIT");
    let theirs = Applied::Found(Some(store::Row::new([b'v'; 16].into(), 5, vec![])));
    assert_eq!(outcomes(&mut store, &[update(1), insert(3)]), [Some(written), Some(theirs)]);
    assert_eq!(store.purge(10).unwrap(), 1);
}

#[test]
fn a_locked_gap_refuses_the_inserts_in_it_and_holds_up_no_result() {
    let url = database();
    let (mut store, mut rival) = (store::open(&url).unwrap(), Session::new(&url));
    store.apply_batch(&[1, 5].map(insert));
    rival.run(&format!("BEGIN; SELECT 1 FROM idem_records WHERE key_hash = {} FOR UPDATE", key(3)));

    let start = Instant::now();
    let applied = outcomes(&mut store, &[insert(2), update(1)]);
    assert_eq!(applied, [Some(Applied::Locked), Some(Applied::Written)]);
    for reply in store.apply_batch(&[2, 3, 4].map(insert)) {
        let verdict = reply.map(|reply| reply.applied).map_err(|error| error.verdict());
        assert_matches!(verdict, Ok(Applied::Locked) | Err(Verdict::Busy));
    }
    assert_eq!(store.apply(&insert(6)).unwrap().applied, Applied::Written);
    assert!(start.elapsed() < Duration::from_secs(8));
    rival.run("COMMIT");
    assert_eq!(store.apply(&insert(2)).unwrap().applied, Applied::Written);
}

#[test]
fn a_locked_table_fails_calls_in_time() {
    let (url, ledger) = (database(), Ledger::default());
    let (idem, mut rival) = (Idem::open(&url).unwrap(), Session::new(&url));
    rival.run("LOCK TABLES idem_records WRITE");
    let (start, key) = (Instant::now(), Key::builder("late").field("id", &1).build().unwrap());
    let late = Effect::new(key).store(&idem).run(|_| Ok::<_, Fail>(ledger.act("late")));
    assert_eq!(kind(late), ErrorKind::Store);
    assert!(start.elapsed() < Duration::from_secs(5));
    rival.run("UNLOCK TABLES");
    assert_eq!(pay(&idem, &ledger, 1).unwrap(), 1);
}

#[test]
fn an_absent_replica_lets_no_body_run_and_leaves_no_connection_behind() {
    let (server, ledger) = (Server::start("mysql"), Ledger::default());
    let (idem, mut admin) = (Idem::open(&server.url).unwrap(), Session::new(&server.url));
    let setting = if admin.is_mariadb() {
        "GLOBAL rpl_semi_sync_master"
    } else {
        admin.run("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'");
        "GLOBAL rpl_semi_sync_source"
    };
    admin.run(&format!("SET {setting}_timeout = 600000, {setting}_enabled = 1"));
    let connections = "SELECT 1 FROM information_schema.processlist
        WHERE user = 'idem' AND id <> CONNECTION_ID()";
    thread::scope(|scope| {
        for id in 0..20 {
            let (idem, ledger) = (&idem, &ledger);
            scope.spawn(move || assert_eq!(kind(pay(idem, ledger, id)), ErrorKind::Store));
            thread::sleep(Duration::from_millis(500));
            // Each of the four may be on its way out as its successor comes in.
            assert!(admin.run(connections).len() <= 8);
        }
    });
    eventually(|| admin.run(connections).len() <= 4);
    admin.run(&format!("SET {setting}_enabled = 0"));
    idem.flush().unwrap();
    assert_eq!((ledger.count(), pay(&idem, &ledger, 0).unwrap()), (0, 1));
}

#[test]
fn a_table_may_have_a_name_that_idems_statements_use() {
    let url = database();
    for table in ["op", "met", "new"] {
        let (idem, ledger) =
            (Idem::open(format!("{url}?table={table}")).unwrap(), Ledger::default());
        assert_eq!([(); 2].map(|()| pay(&idem, &ledger, 1).unwrap()), [1, 1], "{table}");
    }
}
