//! What is particular to PostgreSQL.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use idem_core::admin::Filter;
use idem_core::store::{self, Applied};
use idem_core::{Effect, ErrorKind, Idem, Key};
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};
use support::{
    Fail, Ledger, assert_says, eventually, fixture, fresh_store, insert, kind, server, unique,
};

use crate::pay;
use crate::server::Server;

/// Runs SQL, and returns the first column of each row, which must be text.
pub(crate) fn execute(url: &str, sql: &str) -> Vec<String> {
    let run = async {
        let mut connection = PgConnection::connect(url).await.unwrap();
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    };
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    thread::scope(|scope| scope.spawn(|| runtime().block_on(run)).join().unwrap())
}

/// The URL of a new, empty database.
pub(crate) fn database() -> String {
    let (url, name) = (server("POSTGRES"), unique());
    execute(&url, &format!("CREATE DATABASE {name}"));
    format!("{}/{name}", url.rsplit_once('/').unwrap().0)
}

pub(crate) fn require_standby(url: &str, names: &str) {
    execute(url, &format!("ALTER SYSTEM SET synchronous_standby_names = '{names}'"));
    execute(url, "SELECT pg_reload_conf()::text");
    thread::sleep(Duration::from_millis(500));
}

#[test]
fn many_starting_at_once_create_one_table() {
    let (url, start, ledger) = (fresh_store("POSTGRES"), Barrier::new(16), Ledger::default());
    let open = || {
        start.wait();
        Idem::open(&url).unwrap()
    };
    let all = thread::scope(|scope| {
        [(); 16].map(|()| scope.spawn(open)).map(|opening| opening.join().unwrap())
    });
    assert_eq!(all.map(|idem| pay(&idem, &ledger, 1).unwrap()), [1; 16]);
}

#[tokio::test]
async fn it_opens_over_verified_tls_inside_a_runtime() {
    let url = fresh_store("POSTGRES") + "&sslmode=verify-full";
    assert_says(&Idem::open(&url).unwrap_err(), "certificate");
    let idem = Idem::open(format!("{url}&sslrootcert={}", server("POSTGRES_CA"))).unwrap();
    let ledger = Ledger::default();
    assert_eq!([(); 2].map(|()| pay(&idem, &ledger, 1).unwrap()), [1, 1]);
}

#[test]
fn a_role_that_cannot_create_tables_uses_the_published_sql() {
    let (admin, role) = (database(), unique());
    execute(
        &admin,
        &format!("CREATE ROLE {role} LOGIN PASSWORD 'not-a-secret'; CREATE SCHEMA app"),
    );
    execute(&admin, &format!("GRANT USAGE ON SCHEMA app TO {role}"));
    let url = admin.replace("idem:", &format!("{role}:")) + "?table=app.effects";
    assert_says(&Idem::open(&url).unwrap_err(), "postgres_schema");

    execute(&admin, &store::postgres_schema("app.effects").unwrap());
    execute(&admin, &format!("GRANT SELECT, INSERT, UPDATE, DELETE ON app.effects TO {role}"));
    execute(&admin, &format!("GRANT SELECT ON app.effects_meta TO {role}"));
    let (idem, ledger) = (Idem::open(&url).unwrap(), Ledger::default());
    assert_eq!([(); 2].map(|()| pay(&idem, &ledger, 1).unwrap()), [1, 1]);
    assert_eq!(idem.purge(drop).unwrap(), 0);
}

#[test]
fn the_format_1_fixture_opens_and_replays_and_a_newer_format_is_refused() {
    let url = database();
    execute(&url, include_str!("../fixtures/postgres-1.sql"));
    fixture::check_format_1(&Idem::open(&url).unwrap());
    execute(&url, "UPDATE idem_records_meta SET format = 2");
    assert_says(&Idem::open(&url).unwrap_err(), "has format 2");
}

#[test]
fn synchronous_commit_is_raised_for_idems_writes_and_never_lowered() {
    let url = database();
    drop(Idem::open(&url).unwrap());
    execute(
        &url,
        "CREATE TABLE seen (setting text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT OR UPDATE ON idem_records
           INITIALLY DEFERRED FOR EACH ROW WHEN (position('idem.' IN new.data) = 0)
           EXECUTE FUNCTION note()",
    );
    for (id, setting) in [(1, "off"), (2, "remote_write"), (3, "remote_apply")] {
        let idem = Idem::open(format!("{url}?options[synchronous_commit]={setting}")).unwrap();
        pay(&idem, &Ledger::default(), id).unwrap();
    }
    assert_eq!(
        execute(&url, "TABLE seen"),
        ["on", "on", "on", "on", "remote_apply", "remote_apply"]
    );
}

#[test]
fn a_reservation_that_no_standby_has_never_runs_its_body() {
    let (server, ledger) = (Server::start("postgres"), Ledger::default());
    let idem = Idem::open(&server.url).unwrap();
    require_standby(&server.url, "absent");
    thread::scope(|scope| {
        let call = scope.spawn(|| pay(&idem, &ledger, 1));
        // Ending the wait makes the row visible, though it is on no standby. The resend finds it.
        let cut = "SELECT pg_terminate_backend(pid)::text FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        eventually(|| !execute(&server.url, cut).is_empty());
        assert_eq!((kind(call.join().unwrap()), ledger.count()), (ErrorKind::Store, 0));
    });
    require_standby(&server.url, "");
    idem.flush().unwrap();
    assert_eq!(pay(&idem, &ledger, 1).unwrap(), 1);
}

#[test]
fn cancelling_the_wait_for_a_standby_never_lets_a_body_run() {
    let (server, ledger) = (Server::start("postgres"), Ledger::default());
    let idem = Idem::open(format!("{}?options[client_min_messages]=error", server.url)).unwrap();
    require_standby(&server.url, "absent");
    thread::scope(|scope| {
        let call = scope.spawn(|| pay(&idem, &ledger, 1));
        let cancel = "SELECT pg_cancel_backend(pid)::text FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        eventually(|| execute(&server.url, cancel).is_empty() && call.is_finished());
        assert_eq!((kind(call.join().unwrap()), ledger.count()), (ErrorKind::Store, 0));
    });
    require_standby(&server.url, "");
}

#[test]
fn an_unlogged_table_or_a_second_one_on_another_search_path_is_refused() {
    let url = database();
    drop(Idem::open(&url).unwrap());
    execute(&url, "CREATE SCHEMA app");
    let moved = format!("{url}?options[search_path]=app");
    assert_says(&Idem::open(&moved).unwrap_err(), "`?table=public.idem_records`");
    for table in ["public.idem_records", "app.idem_records"] {
        Idem::open(format!("{moved}&table={table}")).unwrap();
    }
    execute(&url, "ALTER TABLE idem_records SET UNLOGGED");
    assert_says(&Idem::open(&url).unwrap_err(), "SET LOGGED");
}

#[test]
fn one_bad_request_in_a_batch_fails_alone() {
    let url = database();
    let mut store = store::open(&url).unwrap();
    execute(&url, r"ALTER TABLE idem_records ADD CHECK (data <> '\x03')");
    let replies = store.apply_batch(&[0, 1, 2, 3, 4].map(insert));
    assert!(!format!("{:?}", replies[3]).contains("Failing row"));
    let outcomes: Vec<_> =
        replies.into_iter().map(|reply| reply.ok().map(|reply| reply.applied)).collect();
    assert_eq!(
        outcomes,
        [true, true, true, false, true].map(|written| written.then_some(Applied::Written))
    );
}

#[tokio::test]
async fn an_insert_that_races_a_commit_finds_the_winners_row() {
    let url = database();
    let mut store = store::open(&url).unwrap();
    let mut rival = PgConnection::connect(&url).await.unwrap();
    let (key, version) = ("01".repeat(32), "09".repeat(16));
    // The store's statement dawdles after it has looked for the key.
    execute(
        &url,
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1); RETURN NEW; END';
         CREATE TRIGGER dawdle BEFORE INSERT ON idem_records FOR EACH ROW WHEN (NEW.written_at > 5) EXECUTE FUNCTION dawdle()",
    );
    let sql = format!(
        r"BEGIN; INSERT INTO idem_records VALUES ('\x{key}', '\x{version}', 5, NULL, false, '')"
    );
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut rival).await.unwrap();

    let batch = thread::spawn(move || store.apply_batch(&[insert(1), insert(2)]));
    let blocked = "SELECT query FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()";
    eventually(|| !execute(&url, blocked).is_empty());
    sqlx::raw_sql("COMMIT").execute(&mut rival).await.unwrap();
    let outcomes: Vec<_> =
        batch.join().unwrap().into_iter().map(|reply| reply.unwrap().applied).collect();
    let theirs = store::Row::new([9; 16].into(), 5, vec![]);
    assert_eq!(outcomes, [Applied::Found(Some(theirs)), Applied::Written]);
}

#[test]
fn expired_records_go_in_the_background() {
    let idem = Idem::open(fresh_store("POSTGRES")).unwrap();
    let effect = Effect::new(Key::builder("brief").field("id", &1).build().unwrap());
    effect.store(&idem).ttl(Duration::from_millis(1)).run(|_| Ok::<_, Fail>(())).unwrap();
    eventually(|| idem.list(Filter::default()).count() == 0);
}
