//! The SQLite store, with real files and real processes.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use idem_core::admin::Filter;
use idem_core::store::{self, Outcome};
use idem_core::{ErrorKind, Idem, idempotent};
use support::kills::{check_kills, read_journal};
use support::{Fail, File, Ledger, assert_says, fixture, insert, refusal};

const WORKER: &str = env!("CARGO_BIN_EXE_worker");

#[idempotent(key = fields(id), store = idem, skip(ledger))]
fn pay(idem: &Idem, ledger: &Ledger, id: u32) -> Result<usize, Fail> {
    Ok(ledger.act("pay"))
}

#[test]
fn it_passes_every_scenario_and_the_conformance_suite() {
    let (file, other) = (File::new(), File::new());
    support::scenarios::check_all(&file.url);
    idem_core::testing::check_store(|| store::open(&other.url).unwrap());
}

#[test]
fn two_hundred_kills_repeat_no_effect_and_lose_no_result() {
    check_kills(WORKER, &File::new().url);
}

#[test]
fn forked_workers_run_one_body_and_an_inherited_store_is_refused() {
    support::forks::check_forked_workers(WORKER, &File::new().url);
    support::forks::check_inherited_store(WORKER, &File::new().url);
    support::forks::check_inherited_store(WORKER, "memory:");
}

#[test]
fn sixty_four_processes_create_one_file_at_once_and_run_one_body() {
    let file = File::new();
    let journal = file.dir.path().join("journal");
    let start = |()| {
        Command::new(WORKER).args(["once", &file.url]).arg(&journal).stdout(Stdio::piped()).spawn()
    };
    let printed =
        [(); 64].map(start).map(|child| child.unwrap().wait_with_output().unwrap().stdout);
    let [receipt] = read_journal(&journal, "effect")[&0][..] else { panic!("the body ran twice") };
    assert_eq!(printed.to_vec(), vec![format!("{receipt}\n").into_bytes(); 64]);
}

#[test]
fn the_format_1_fixture_opens_and_replays() {
    let file = File::new();
    file.connect().execute_batch(include_str!("../fixtures/sqlite-1.sql")).unwrap();
    fixture::check_format_1(&file.open());
}

#[test]
fn a_newer_store_or_another_kind_of_file_is_refused_and_left_untouched() {
    let (newer, text) = (File::new(), File::new());
    newer.connect().execute_batch("CREATE TABLE idem_records_meta AS SELECT 2 AS format").unwrap();
    fs::write(&text.path, "customer,amount\n".repeat(100)).unwrap();
    for (file, cause) in [(newer, "has format 2"), (text, "not a database")] {
        let before = fs::read(&file.path).unwrap();
        assert_says(&Idem::open(&file.url).unwrap_err(), cause);
        assert_eq!(fs::read(&file.path).unwrap(), before);
        assert_eq!(fs::read_dir(file.dir.path()).unwrap().count(), 1);
    }
}

#[test]
fn a_newer_or_corrupt_record_is_refused_and_left_untouched() {
    let (file, ledger) = (File::new(), Ledger::default());
    let idem = file.open();
    pay(&idem, &ledger, 1).unwrap();
    for (data, cause) in
        [(vec![2_u8, 0], "has format 2"), (vec![1, 5], "is corrupt"), (vec![0], "is corrupt")]
    {
        file.connect().execute("UPDATE idem_records SET data = ?1", [&data]).unwrap();
        assert_says(&refusal(pay(&idem, &ledger, 1)), cause);
        let stored: Vec<u8> = file
            .connect()
            .query_row("SELECT data FROM idem_records", [], |row| row.get(0))
            .unwrap();
        assert_eq!((stored, ledger.count()), (data, 1));
    }
}

#[test]
fn a_url_that_would_make_a_stray_store_is_refused() {
    for (url, cause) in [
        ("effects.db", "unknown scheme"),
        ("mysql://user:hunter2@host/db", "unknown scheme"),
        ("sqlite://", "names no file"),
        ("sqlite::memory:", "write `memory:`"),
        ("sqlite://effects.db?mode=rwc", "no `?` parameters"),
        ("sqlite://~/effects.db", "does not expand"),
        ("sqlite:///no/such/directory/effects.db", "/no/such/directory"),
    ] {
        let error = Idem::open(url).unwrap_err();
        assert_says(&error, cause);
        assert!(!format!("{error:?}").contains("hunter2"));
    }
}

#[test]
fn a_locked_database_gives_a_clear_error_in_time_and_loses_nothing() {
    let (file, ledger) = (File::new(), Ledger::default());
    let (idem, writer) = (file.open(), file.connect());
    pay(&idem, &ledger, 1).unwrap();
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(pay(&idem, &ledger, 1).unwrap(), 1, "a replay needs no lock");

    let start = Instant::now();
    let error = refusal(pay(&idem, &ledger, 2));
    assert!(start.elapsed() < Duration::from_secs(5));
    assert_eq!((error.kind(), ledger.count()), (ErrorKind::Store, 1));
    assert_says(&error, "database is locked");
    writer.execute_batch("COMMIT").unwrap();
    assert_eq!(pay(&idem, &ledger, 2).unwrap(), 2);
}

#[test]
fn a_full_disk_gives_a_clear_error_and_loses_nothing() {
    let file = File::new();
    let journal = file.dir.path().join("journal");
    // Past the limit on a file's size, writes fail as they do on a full disk.
    let script = r#"trap "" XFSZ; ulimit -f 2000; exec "$@""#;
    let worker = Command::new("sh")
        .args(["-c", script, "sh", WORKER, "fill", &file.url])
        .arg(&journal)
        .output();
    assert_says(
        &String::from_utf8(worker.unwrap().stdout).unwrap(),
        "could not use its store: SQLite: disk",
    );

    // The worker exited with no room for its last result, so that one alone may be in doubt.
    let (idem, effects) = (support::kills::open(&file.url), read_journal(&journal, "effect"));
    std::thread::sleep(Duration::from_secs(1));
    let ledger = support::kills::Journal::open(&journal);
    assert!(effects.len() > 10);
    for (key, receipts) in &effects {
        match support::kills::call(&idem, &ledger, *key) {
            Ok(receipt) => assert_eq!(vec![receipt], *receipts),
            refused => assert_eq!(
                (support::kind(refused), Some(key)),
                (ErrorKind::InDoubt, effects.keys().last())
            ),
        }
    }
    assert_eq!(read_journal(&journal, "effect"), effects);
}

#[test]
fn one_bad_request_in_a_batch_fails_alone() {
    let file = File::new();
    let mut store = store::open(&file.url).unwrap();
    let trigger = "CREATE TRIGGER bad BEFORE INSERT ON idem_records WHEN new.data = x'03' \
                   BEGIN SELECT RAISE(ABORT, 'bad row'); END";
    file.connect().execute_batch(trigger).unwrap();
    let replies = store.apply_batch(&[0, 1, 2, 3, 4].map(insert));
    let written: Vec<_> = replies
        .iter()
        .map(|reply| reply.as_ref().is_ok_and(|reply| reply.outcome == Outcome::Written))
        .collect();
    assert_eq!(written, [true, true, true, false, true]);
}

#[test]
fn a_listing_ends_though_records_keep_coming_and_fails_if_they_are_renumbered() {
    let (file, ledger) = (File::new(), Ledger::default());
    let idem = file.open();
    pay(&idem, &ledger, 0).unwrap();
    let add_one = |(id, _)| pay(&idem, &ledger, id).unwrap();
    assert_eq!((1..10).zip(idem.list(Filter::default())).map(add_one).collect::<Vec<_>>(), [2]);

    // This SQLite's VACUUM happens to keep the numbers, so the second case changes them by hand.
    for (sql, rest) in [
        ("CREATE TABLE app (x); VACUUM", &[true][..]),
        ("UPDATE idem_records SET rowid = rowid - 9; VACUUM", &[true, false]),
    ] {
        let mut records = idem.list(Filter::default());
        records.next().unwrap().unwrap();
        file.connect().execute_batch(sql).unwrap();
        let records =
            records.map(|record| record.inspect_err(|error| assert_says(error, "VACUUM")));
        assert_eq!(records.map(|record| record.is_ok()).collect::<Vec<_>>(), rest);
    }
}
