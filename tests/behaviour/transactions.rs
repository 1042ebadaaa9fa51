//! `tx` on SQLite: an order exists if and only if its record does.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::thread;

use anyhow::{Result, bail};
use idem_core::admin::Filter;
use idem_core::{Effect, Idem, Key, idempotent};
use rusqlite::{Connection, Transaction};
use support::kills::Process;
use support::{File, Gate, assert_says, memory};

type Then<'a> = &'a dyn Fn(&Connection) -> Result<()>;
const SUCCEED: Then<'static> = &|_| Ok(());

#[idempotent(key = fields(id), name = "order", store = idem, tx = tx, skip(then))]
fn order(idem: &Idem, tx: &Transaction<'_>, id: i32, then: Then<'_>) -> Result<i64> {
    tx.execute("INSERT INTO orders VALUES (?1)", [id])?;
    then(tx)?;
    Ok(id.into())
}

fn shop() -> (File, Idem, Connection) {
    let file = File::new();
    let (idem, connection) = (file.open(), file.connect());
    connection.execute_batch("CREATE TABLE orders (id)").unwrap();
    (file, idem, connection)
}

#[track_caller]
fn assert_orders(file: &File, expected: &[i32]) {
    let connection = file.connect();
    let mut statement = connection.prepare("SELECT id FROM orders ORDER BY id").unwrap();
    let orders: Vec<i32> =
        statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    let mut records: Vec<_> = file
        .open()
        .list(Filter::default())
        .map(|record| record.unwrap().result_json().unwrap())
        .collect();
    records.sort();
    assert_eq!((&orders[..], records), (expected, expected.iter().map(i32::to_string).collect()));
}

#[test]
fn a_success_is_only_as_good_as_the_callers_commit() {
    let (file, idem, mut connection) = shop();
    for commits in [false, true, true] {
        let tx = connection.transaction().unwrap();
        assert_eq!([(); 2].map(|()| order(&idem, &tx, 1, SUCCEED).unwrap()), [1, 1]);
        if commits { tx.commit() } else { tx.rollback() }.unwrap();
        assert_orders(&file, if commits { &[1] } else { &[] });
    }
}

#[test]
fn an_error_or_a_panic_undoes_its_own_writes_and_nothing_else() {
    let (file, idem, mut connection) = shop();
    let tx = connection.transaction().unwrap();
    order(&idem, &tx, 1, SUCCEED).unwrap();
    order(&idem, &tx, 2, &|_| bail!("out of stock")).unwrap_err();
    catch_unwind(AssertUnwindSafe(|| order(&idem, &tx, 3, &|_| panic!("in the body"))))
        .unwrap_err();
    order(&idem, &tx, 3, SUCCEED).unwrap();
    tx.commit().unwrap();
    assert_orders(&file, &[1, 3]);
}

#[test]
fn a_record_that_cannot_be_written_undoes_the_order() {
    let (file, idem, mut connection) = shop();
    let trigger = "CREATE TRIGGER full BEFORE UPDATE ON idem_records BEGIN SELECT RAISE(ABORT, 'no room'); END";
    connection.execute_batch(trigger).unwrap();
    let tx = connection.transaction().unwrap();
    assert_says(&order(&idem, &tx, 1, SUCCEED).unwrap_err(), "no room");
    tx.commit().unwrap();
    assert_orders(&file, &[]);
}

#[test]
fn a_transaction_that_sqlite_rolled_back_records_no_success() {
    for next in ["", "BEGIN"] {
        let (file, idem, mut connection) = shop();
        connection.execute_batch("CREATE TABLE stock (id NOT NULL ON CONFLICT ROLLBACK)").unwrap();
        let tx = connection.transaction().unwrap();
        let ignore_the_rollback = |tx: &Connection| {
            tx.execute_batch("INSERT INTO stock VALUES (NULL)").unwrap_err();
            Ok(tx.execute_batch(next)?)
        };
        assert_says(
            &order(&idem, &tx, 1, &ignore_the_rollback).unwrap_err(),
            "ended inside the body",
        );
        drop(tx.commit());
        assert_orders(&file, &[]);
    }
}

#[test]
fn a_concurrent_duplicate_waits_and_then_replays_or_takes_over() {
    for first_commits in [true, false] {
        let ((file, idem, mut connection), gate) = (shop(), Gate::default());
        let tx = connection.transaction().unwrap();
        order(&idem, &tx, 1, SUCCEED).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut connection = file.connect();
                let tx = connection.transaction().unwrap();
                gate.open();
                order(&idem, &tx, 1, &|_| {
                    if first_commits {
                        bail!("it ran twice")
                    }
                    Ok(())
                })
                .unwrap();
                tx.commit().unwrap();
            });
            gate.pass();
            thread::sleep(std::time::Duration::from_millis(100));
            if first_commits { tx.commit() } else { tx.rollback() }.unwrap();
        });
        assert_orders(&file, &[1]);
    }
}

#[test]
fn a_deferred_transaction_that_has_read_is_told_to_begin_immediate() {
    let (file, idem, mut connection) = shop();
    let tx = connection.transaction().unwrap();
    tx.query_row("SELECT count(*) FROM orders", [], |row| row.get::<_, i64>(0)).unwrap();
    file.connect().execute_batch("CREATE TABLE meanwhile (id)").unwrap();
    assert_says(&order(&idem, &tx, 1, SUCCEED).unwrap_err(), "BEGIN IMMEDIATE");
}

#[test]
fn another_database_or_no_transaction_is_refused() {
    let ((file, idem, mut connection), other) = (shop(), File::new());
    let key = Key::builder("order").field("id", &1).build().unwrap();
    let bare = Effect::new(key)
        .store(&idem)
        .run_in::<(), anyhow::Error, _, _>(&connection, |_| unreachable!());
    assert_says(&bare.unwrap_err(), "no open transaction");
    let tx = connection.transaction().unwrap();
    for elsewhere in [other.open(), memory()] {
        assert_says(&order(&elsewhere, &tx, 1, SUCCEED).unwrap_err(), "another database");
    }
    tx.commit().unwrap();
    assert_orders(&file, &[]);
}

#[test]
fn a_mutable_transaction_and_the_closure_api_work_too() {
    #[idempotent(key = fields(id), name = "order", store = idem, tx = tx)]
    fn nested(idem: &Idem, tx: &mut Transaction<'_>, id: i32) -> Result<i32> {
        let savepoint = tx.savepoint()?;
        savepoint.execute("INSERT INTO orders VALUES (?1)", [id])?;
        savepoint.commit()?;
        Ok(id)
    }
    let (file, idem, mut connection) = shop();
    let mut tx = connection.transaction().unwrap();
    nested(&idem, &mut tx, 1).unwrap();
    let key = Key::builder("order").field("id", &1).build().unwrap();
    let again = Effect::new(key)
        .store(&idem)
        .run_in::<i32, anyhow::Error, _, _>(&tx, |_| unreachable!())
        .unwrap();
    assert_eq!((again.replayed(), again.value), (true, 1));
    tx.commit().unwrap();
    assert_orders(&file, &[1]);
}

#[test]
fn a_process_that_is_killed_leaves_both_or_neither() {
    let (file, ..) = shop();
    for (stage, expected) in [
        ("in-body", &[][..]),
        ("before-commit", &[]),
        ("after-commit", &[1]),
        ("after-commit", &[1]),
    ] {
        drop(Process::start(
            Command::new(env!("CARGO_BIN_EXE_worker")).args(["order", &file.url, "1", stage]),
        ));
        assert_orders(&file, expected);
    }
}
