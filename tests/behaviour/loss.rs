//! A store that is not the one it was is refused. The conformance suite has the plain cases.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use idem_core::store::{Op, Page, Reply, Scan, Store, StoreError};
use idem_core::testing::Sandbox;
use idem_core::{Effect, Idem, Key, Reserved};
use support::loss::Survivor;
use support::tap::Shared;
use support::{Fail, File, assert_says, eventually, refusal};

const LOST: &str = "may have lost records";

/// A store whose rows a test can swap, whose clock it can move, and which counts its calls.
#[derive(Clone)]
struct Rigged {
    rows: Arc<Mutex<Shared>>,
    ahead: Arc<AtomicU64>,
    calls: Arc<AtomicU64>,
    purges: Arc<AtomicU64>,
}

impl Rigged {
    fn new() -> Self {
        Self {
            rows: Mutex::new(Shared::memory()).into(),
            ahead: Arc::default(),
            calls: Arc::default(),
            purges: Arc::default(),
        }
    }

    fn empty(&self) {
        *self.rows.lock().unwrap() = Shared::memory();
    }
}

impl Store for Rigged {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        let mut reply = self.rows.lock().unwrap().apply(op)?;
        reply.now += self.ahead.load(SeqCst);
        self.calls.fetch_add(1, SeqCst);
        Ok(reply)
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        self.rows.lock().unwrap().scan(scan)
    }

    fn purge(&mut self, limit: usize) -> Result<usize, StoreError> {
        self.purges.fetch_add(1, SeqCst);
        self.rows.lock().unwrap().purge(limit)
    }
}

fn effect(idem: &Idem) -> Effect {
    Effect::new(Key::builder("pay").field("id", &1).build().unwrap()).store(idem)
}

#[test]
fn a_process_that_has_only_replayed_notices_too() {
    let store = Rigged::new();
    drop(Survivor::new(Idem::new(store.clone())));
    let replayer = Survivor::new(Idem::new(store.clone()));
    store.empty();
    drop(Survivor::new(Idem::new(store)));
    replayer.assert_refuses("not the one that this process opened");
}

#[test]
fn a_backup_that_lacks_only_a_reservation_is_noticed_by_its_holder_and_by_a_duplicate() {
    for has_a_duplicate in [false, true] {
        let (store, mut rows) = (Shared::memory(), Shared::memory());
        let mut after = rows.clone();
        let is_restored = Arc::new(AtomicU64::new(0));
        let restored = is_restored.clone();
        // The rows that idem keeps for itself survive, as they would in a backup made just before.
        let idem = Idem::new(store.tapped(move |op, store| {
            if restored.load(SeqCst) == 0 { store.apply(op) } else { after.apply(op) }
        }));
        let Reserved::Held(reservation) = effect(&idem).reserve_blocking().unwrap() else {
            panic!("it is new")
        };
        is_restored.store(1, SeqCst);
        if has_a_duplicate {
            assert_says(&effect(&idem).reserve_blocking().unwrap_err(), "has vanished");
        }
        reservation.complete(&7).wait();
        assert_says(&effect(&idem).reserve_blocking().unwrap_err(), LOST);
        let restarted = Idem::new(Shared::memory().tapped(move |op, _| rows.apply(op)));
        assert_eq!(effect(&restarted).run::<u8, Fail>(|_| unreachable!()).unwrap().value, 7);
    }
}

#[test]
fn a_process_that_was_idle_for_months_is_not_refused() {
    let sandbox = Sandbox::new();
    let survivor = Survivor::new(sandbox.idem().clone());
    sandbox.advance(Duration::from_hours(24 * 100));
    sandbox.idem().purge(drop).unwrap();
    assert_eq!([2, 3, 2].map(|id| survivor.pay(id).unwrap()), [2, 3, 2]);
}

#[test]
fn a_sqlite_file_that_is_deleted_replaced_or_copied_over_is_refused() {
    let other = File::new();
    drop(other.open());
    let delete = |file: &File| {
        fs::remove_dir_all(file.dir.path()).and_then(|()| fs::create_dir(file.dir.path()))
    };
    let replace = |file: &File| {
        let staged = file.dir.path().join("staged");
        fs::copy(&other.path, &staged).and_then(|_| fs::rename(staged, &file.path))
    };
    let copy_over =
        |file: &File| Command::new("cp").args([&other.path, &file.path]).status().map(drop);
    let losses = [
        (&delete as &dyn Fn(&File) -> _, "deleted or replaced"),
        (&replace, "deleted or replaced"),
        (&copy_over, "other than SQLite"),
    ];
    for (lose, cause) in losses {
        let file = File::new();
        let survivor = Survivor::new(file.open());
        thread::sleep(Duration::from_millis(20));
        lose(&file).unwrap();
        survivor.assert_refuses(cause);
        survivor.assert_refuses(LOST);
    }
}

#[test]
fn a_sqlite_log_that_another_process_unlinks_is_refused() {
    let file = File::new();
    let survivor = Survivor::new(file.open());
    // A `sqlite3` older than 3.51 does this as it exits, once a copy has dropped this process's locks.
    for suffix in ["db-wal", "db-shm"] {
        fs::remove_file(file.path.with_extension(suffix)).unwrap();
    }
    survivor.assert_refuses("VACUUM INTO");
}

#[test]
fn a_sqlite_log_that_is_replaced_in_a_directory_that_had_been_still_is_refused() {
    let file = File::new();
    let survivor = Survivor::new(file.open());
    thread::sleep(Duration::from_millis(2100));
    assert_eq!(survivor.pay(2).unwrap(), 2);
    // This is how a backup is put back, with its directory's time as it was.
    let (log, copy) = (file.path.with_extension("db-wal"), file.path.with_extension("copy"));
    let directory = fs::File::open(file.dir.path()).unwrap();
    let modified = directory.metadata().unwrap().modified().unwrap();
    fs::copy(&log, &copy).and_then(|_| fs::rename(copy, log)).unwrap();
    directory.set_modified(modified).unwrap();
    survivor.assert_refuses("db-wal` was deleted or replaced");
}

#[test]
fn the_applications_own_checkpoints_and_backups_are_no_loss() {
    let file = File::new();
    let (survivor, connection) = (Survivor::new(file.open()), file.connect());
    let backup = format!("VACUUM INTO '{}/backup.db'", file.dir.path().display());
    let chores = ["PRAGMA wal_checkpoint", "PRAGMA wal_checkpoint(TRUNCATE)", "VACUUM", &backup];
    for (id, chore) in (2..).zip(chores) {
        thread::sleep(Duration::from_millis(20));
        connection.execute_batch(chore).unwrap();
        assert_eq!(survivor.pay(id).unwrap(), id as usize);
    }
}

#[test]
fn a_transaction_is_refused_once_the_records_are_gone() {
    let file = File::new();
    let (idem, connection) = (file.open(), file.connect());
    let order = || effect(&idem).run_in(&connection, |_| Ok::<_, Fail>(()));
    connection.execute_batch("BEGIN").unwrap();
    order().unwrap();
    connection.execute_batch("DELETE FROM idem_records; COMMIT; BEGIN").unwrap();
    assert_says(&refusal(order()), LOST);
    assert_says(&effect(&idem).reserve_blocking().unwrap_err(), LOST);
}

#[test]
fn nothing_is_purged_while_the_stores_clock_has_jumped_or_the_process_is_idle() {
    let store = Rigged::new();
    store.ahead.store(86_400_000, SeqCst);
    let survivor = Survivor::new(Idem::new(store.clone()));
    let calls = store.calls.load(SeqCst);
    eventually(|| store.calls.load(SeqCst) > calls);
    store.ahead.store(0, SeqCst);
    thread::sleep(Duration::from_secs(3));
    assert_eq!((store.purges.load(SeqCst), store.calls.load(SeqCst)), (0, calls + 1));

    survivor.pay(2).unwrap();
    eventually(|| store.purges.load(SeqCst) == 1);
}
