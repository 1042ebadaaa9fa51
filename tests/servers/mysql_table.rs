//! The MySQL store's `Table`, on a caller's connection under `REPEATABLE READ`.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use idem_core::admin::Filter;
use idem_core::tx::{BlockingTransaction, Cell, Dialect, Param, Role};
use idem_core::tx::{Rows, SqlError, Statement};
use idem_core::{Idem, State, idempotent};
use sqlx::mysql::MySqlDatabaseError;
use sqlx::{AssertSqlSafe, Row};
use support::{Ledger, assert_says, eventually};

use crate::mysql::{Session, database, execute};
use crate::pay;

impl BlockingTransaction<Session> for &mut Session {
    fn dialect(&self) -> Dialect {
        Dialect::MYSQL
    }

    /// It claims to know nothing, so that these tests see what the table notices by itself.
    fn is_open(&mut self) -> bool {
        true
    }

    fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError> {
        send(self, statement).map_err(|error| match error.as_database_error() {
            Some(error) => {
                let number = error.downcast_ref::<MySqlDatabaseError>().number();
                SqlError::new(Some(number.to_string()), error.message())
            }
            None => SqlError::new(None, error.to_string()),
        })
    }
}

fn send(session: &mut Session, statement: &Statement<'_>) -> sqlx::Result<Rows> {
    if statement.role != Role::Query {
        return session.try_run(statement.sql).map(|_| Rows::default());
    }
    // No statement can ask MySQL whether a transaction is open. A savepoint lasts only in one.
    if statement.columns.is_empty() && !session.is_mariadb() {
        session.try_run("SAVEPOINT probe; RELEASE SAVEPOINT probe")?;
    }
    let query = sqlx::query(AssertSqlSafe(statement.sql));
    let query = statement.params.iter().fold(query, |query, param| match param {
        Param::Integer(number) => query.bind(number),
        Param::Bytes(bytes) => query.bind(&**bytes),
    });
    let Session { connection, runtime } = session;
    if statement.columns.is_empty() {
        return Ok(Rows::new(vec![], runtime.block_on(query.execute(connection))?.rows_affected()));
    }
    let rows = runtime.block_on(query.fetch_all(connection))?;
    let cells =
        Cell::read(&rows, statement.columns, |row, at| row.try_get(at), |row, at| row.try_get(at))?;
    Ok(Rows::new(cells, 0))
}

/// Runs `sql`, and ignores its error as a careless body would.
#[idempotent(key = fields(id), name = "order", store = idem, tx = tx, wait = "20s", skip(sql))]
pub(crate) fn order(idem: &Idem, tx: &mut Session, id: u32, sql: &str) -> Result<u32> {
    drop(tx.try_run(sql));
    anyhow::ensure!(!sql.ends_with("-- fail"), "out of stock");
    Ok(id)
}

const INSERT: &str = "INSERT INTO orders VALUES (1)";

fn shop() -> (String, Idem) {
    let url = database();
    execute(&url, "CREATE TABLE orders (id int)");
    (url.clone(), Idem::open(url).unwrap())
}

fn begin(url: &str) -> Session {
    let mut session = Session::new(url);
    session.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; BEGIN");
    session
}

/// How many orders there are, and how many successes are recorded.
fn counts(url: &str, idem: &Idem) -> (usize, usize) {
    let done = idem.list(Filter::default().effect("order").state(State::Done));
    (execute(url, "SELECT id FROM orders").len(), done.map(Result::unwrap).count())
}

#[test]
fn an_order_and_its_record_commit_together_or_not_at_all() {
    let (url, idem) = shop();
    let mut tx = begin(&url);
    order(&idem, &mut tx, 1, INSERT).unwrap();
    tx.run("ROLLBACK; BEGIN");
    assert_eq!(counts(&url, &idem), (0, 0));

    assert_eq!([(); 2].map(|()| order(&idem, &mut tx, 1, INSERT).unwrap()), [1, 1]);
    order(&idem, &mut tx, 2, &format!("{INSERT} -- fail")).unwrap_err();
    assert_eq!(counts(&url, &idem), (0, 0));
    tx.run("COMMIT");
    assert_eq!(counts(&url, &idem), (1, 1));
    let record = idem.list(Filter::default().effect("order")).next().unwrap().unwrap();
    assert!(record.age() < Duration::from_mins(1));
}

#[test]
fn a_snapshot_from_before_the_first_order_still_replays_it() {
    let (url, idem) = shop();
    let (mut stale, mut first) = (begin(&url), begin(&url));
    stale.run("SELECT id FROM orders");
    order(&idem, &mut first, 1, INSERT).unwrap();
    first.run("COMMIT");
    assert_eq!(order(&idem, &mut stale, 1, INSERT).unwrap(), 1);
    stale.run("COMMIT");
    assert_eq!(counts(&url, &idem), (1, 1));
}

#[test]
fn a_concurrent_duplicate_waits_and_then_replays_or_takes_over() {
    for ending in ["COMMIT", "ROLLBACK"] {
        let (url, idem) = shop();
        let mut first = begin(&url);
        order(&idem, &mut first, 1, INSERT).unwrap();
        thread::scope(|scope| {
            let second = scope.spawn(|| {
                let mut second = begin(&url);
                assert_eq!(order(&idem, &mut second, 1, INSERT).unwrap(), 1);
                second.run("COMMIT");
            });
            thread::sleep(Duration::from_millis(300));
            assert!(!second.is_finished());
            first.run(ending);
        });
        assert_eq!(counts(&url, &idem), (1, 1));
    }
}

#[test]
fn an_open_transaction_locks_no_gap_beside_the_keys_that_it_took_or_replayed() {
    let (url, idem) = shop();
    let (mut open, mut other, ledger) = (begin(&url), begin(&url), Ledger::default());
    order(&idem, &mut open, 1, INSERT).unwrap();
    open.run("COMMIT; BEGIN");
    for id in [1, 2] {
        order(&idem, &mut open, id, INSERT).unwrap();
    }
    for id in 3..40 {
        pay(&idem, &ledger, id).unwrap();
        order(&idem, &mut other, id, INSERT).unwrap();
    }
    other.run("COMMIT");
    assert_eq!((ledger.count(), counts(&url, &idem)), (37, (38, 38)));
}

#[test]
fn a_connection_to_another_database_is_refused_even_if_it_has_a_copy() {
    let ((url, idem), (other_store, _)) = (shop(), shop());
    let (copy, name) = (database(), url.rsplit_once('/').unwrap().1);
    for table in ["idem_records", "idem_records_meta"] {
        let sql = format!("CREATE TABLE {table} LIKE {name}.{table}");
        execute(&copy, &format!("{sql}; INSERT INTO {table} SELECT * FROM {name}.{table}"));
    }
    for other in [database(), other_store, copy, url.replace(name, "")] {
        assert_says(&order(&idem, &mut begin(&other), 1, INSERT).unwrap_err(), "another database");
    }
}

#[test]
fn no_success_is_recorded_without_a_transaction_or_after_it_has_ended() {
    let (url, idem) = shop();
    let error = order(&idem, &mut Session::new(&url), 1, INSERT).unwrap_err();
    assert_says(&error, "no open transaction");
    for (id, sql) in [(2, "ROLLBACK"), (3, "CREATE TABLE other (id int)")] {
        let mut tx = begin(&url);
        assert_says(&order(&idem, &mut tx, id, sql).unwrap_err(), "no success was recorded");
        tx.run("COMMIT");
    }
    assert_eq!(counts(&url, &idem), (0, 0));
}

/// MySQL 8 has no other way to tell that a transaction has ended before the key is reserved.
#[test]
fn the_savepoint_of_a_call_opens_only_inside_a_transaction() {
    let url = database();
    let open = idem_core::store::open(&url).unwrap().table().unwrap().savepoint("call_0");
    let opens = [Session::new(&url), begin(&url)].map(|mut session| session.try_run(&open).is_ok());
    assert_eq!(opens, [false, true]);
}

#[test]
fn no_success_is_recorded_after_a_deadlock_that_the_body_ignored() {
    let (url, idem) = shop();
    execute(&url, "CREATE TABLE stock (id int PRIMARY KEY); INSERT INTO stock VALUES (1), (2)");
    let take = |id| format!("SELECT id FROM stock WHERE id = {id} FOR UPDATE");
    let (mut victim, mut rival) = (begin(&url), begin(&url));
    // The server rolls back the transaction that has written less.
    rival.run(&format!(
        "{}; {}",
        (3..40).map(|id| format!("INSERT INTO stock VALUES ({id})")).collect::<Vec<_>>().join(";"),
        take(2)
    ));
    victim.run(&take(1));
    thread::scope(|scope| {
        scope.spawn(|| rival.run(&format!("{}; COMMIT", take(1))));
        let waiting = "SELECT 1 FROM information_schema.processlist
            WHERE db = DATABASE() AND info LIKE 'SELECT id FROM stock%'";
        eventually(|| !execute(&url, waiting).is_empty());
        let error = order(&idem, &mut victim, 1, &format!("{INSERT}; {}", take(2))).unwrap_err();
        assert_says(&error, "no success was recorded");
        victim.run("COMMIT");
    });
    assert_eq!(counts(&url, &idem), (0, 0));
}
