//! The SQLite store, with real files and real processes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use idem_core::admin::Filter;
use idem_core::store::{self, Applied};
use idem_core::{Effect, ErrorKind, Idem, Key, Reserved, State, idempotent};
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
        file.connect()
            .execute("UPDATE idem_records SET data = ?1 WHERE instr(data, 'idem.') = 0", [&data])
            .unwrap();
        assert_says(&refusal(pay(&idem, &ledger, 1)), cause);
        let stored: Vec<u8> = file
            .connect()
            .query_row("SELECT data FROM idem_records WHERE instr(data, 'idem.') = 0", [], |row| {
                row.get(0)
            })
            .unwrap();
        assert_eq!((stored, ledger.count()), (data, 1));
    }
}

#[test]
fn a_url_that_would_make_a_stray_store_is_refused() {
    for (url, cause) in [
        ("effects.db", "unknown scheme"),
        ("mongodb://user:hunter2@127.0.0.1/db", "unknown scheme"),
        ("sqlite://", "names no file"),
        ("sqlite::memory:", "write `memory:`"),
        ("sqlite://effects.db?cache=shared", "the parameter `cache`"),
        ("sqlite://no-such-store.db", "add `?mode=rwc`"),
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
        .map(|reply| reply.as_ref().is_ok_and(|reply| reply.applied == Applied::Written))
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

#[test]
fn a_relative_path_opens_a_store_and_creates_one_only_if_asked() {
    let dir = tempfile::tempdir().unwrap();
    let once = |url: &str| {
        let output =
            Command::new(WORKER).args(["once", url, "journal"]).current_dir(&dir).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let absolute = format!("`sqlite://{}/my app.db`", dir.path().canonicalize().unwrap().display());
    assert_says(&once("sqlite://my%20app.db"), &absolute);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    let receipt = once("sqlite://my%20app.db?mode=rwc");
    assert_eq!(once("sqlite:my app.db"), receipt);
    assert_eq!(
        read_journal(&dir.path().join("journal"), "effect")[&0],
        [receipt.trim().parse::<u64>().unwrap()]
    );

    fs::write(dir.path().join("my%20app.db"), "").unwrap();
    assert_says(&once("sqlite://my%20app.db"), "write `%` as `%25`");
}

#[test]
fn a_new_store_is_its_owners_alone() {
    let file = File::new();
    let _idem = file.open();
    let mode = |entry: std::io::Result<fs::DirEntry>| {
        entry.unwrap().metadata().unwrap().permissions().mode() & 0o777
    };
    assert_eq!(fs::read_dir(file.dir.path()).unwrap().map(mode).collect::<Vec<_>>(), [0o600; 3]);
}

#[test]
fn erased_text_is_in_no_file_once_the_call_returns() {
    #[idempotent(key = fields(customer, id), name = "note", store = idem)]
    fn note(idem: &Idem, customer: &str, id: usize) -> Result<String, Fail> {
        Ok(customer.repeat(1 + id * id % 700))
    }
    #[idempotent(key = fields(customer, id), name = "note", store = idem, tx = tx)]
    fn note_in(
        idem: &Idem,
        tx: &rusqlite::Connection,
        customer: &str,
        id: usize,
    ) -> Result<String, Fail> {
        Ok(customer.repeat(1 + id % 9))
    }
    let file = File::new();
    let (idem, mut connection) = (file.open(), file.connect());
    let customer = |id| if id % 3 == 0 { "zebedee" } else { "ana" };
    std::thread::scope(|scope| {
        for first in 0..8 {
            let idem = &idem;
            scope.spawn(move || {
                (first..1500).step_by(8).try_for_each(|id| note(idem, customer(id), id).map(drop))
            });
        }
    });
    let tx = connection.transaction().unwrap();
    (1500..3000).try_for_each(|id| note_in(&idem, &tx, customer(id), id).map(drop)).unwrap();
    tx.commit().unwrap();
    connection.execute_batch("PRAGMA wal_checkpoint").unwrap();

    assert_eq!(
        file.open().erase(&Filter::default().field("customer", "zebedee"), drop).unwrap(),
        1000
    );
    let found =
        Command::new("grep").args(["-rc", "zebedee"]).arg(file.dir.path()).output().unwrap();
    assert_eq!(found.status.code(), Some(1), "{}", String::from_utf8_lossy(&found.stdout));
}

#[test]
fn a_call_whose_renewals_are_blocked_is_not_dead_to_its_own_duplicate() {
    let file = File::new();
    let (idem, writer) = (
        Idem::builder().lease(Duration::from_millis(100)).open(&file.url).unwrap(),
        file.connect(),
    );
    let effect = || {
        Effect::new(Key::builder("pay").field("id", &1).build().unwrap())
            .store(&idem)
            .wait(Duration::ZERO)
    };
    let Reserved::Held(first) = effect().reserve_blocking().unwrap() else { panic!("it is new") };
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    support::eventually(|| file.open().list(Filter::default().state(State::InDoubt)).count() == 1);
    for duplicate in [effect(), effect().rerun_within(Duration::MAX)] {
        assert_eq!(duplicate.reserve_blocking().unwrap_err().kind(), ErrorKind::InProgress);
    }
    writer.execute_batch("COMMIT").unwrap();
    first.complete(&7).wait();
    assert_eq!(effect().run::<u8, Fail>(|_| unreachable!()).unwrap().value, 7);
}
