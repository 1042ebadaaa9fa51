//! The rules that every store must keep.

use std::collections::BTreeMap;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::KeyHash;
use crate::engine::protocol::token;
use crate::engine::time::LONGEST;
use crate::store::{self, Applied, Op, Reply, Row, Scan, Store, Verdict, Version, Write};

/// Tests a [`Store`], races included. It takes a few seconds.
///
/// `open` is called several times, on several threads, and each store that it gives must see the
/// same rows. The test empties the store, and the rows that it leaves behind are not records, so
/// give it a store of its own. For an async store, see [`blocking`](crate::store::blocking).
///
/// # Panics
///
/// At the first rule that the store breaks.
pub fn check_store<S: Store>(open: impl Fn() -> S + Sync) {
    let store = &mut open();
    compares_before_it_writes(store);
    super::loss::is_noticed(&open);
    keeps_any_bytes(store);
    answers_a_batch_in_order(store);
    scans_every_row(store);
    purges_only_what_has_expired(store);
    lets_one_racer_win(&open);
    never_purges_a_rewritten_row(&open);
}

fn new_key() -> KeyHash {
    KeyHash::of(&[&token().to_be_bytes()])
}

fn write(key: KeyHash, expected: Option<Version>, data: &[u8]) -> Op {
    let version = Version::new(token(), token());
    Op {
        key,
        write: Some(Write {
            is_held: false,
            expected,
            version,
            unsettled: false,
            life: None,
            data: data.to_vec().into(),
        }),
    }
}

fn with(mut op: Op, edit: impl FnOnce(&mut Write)) -> Op {
    op.write.as_mut().map(edit);
    op
}

/// Sends `op` until the store is neither busy nor locked.
fn apply(store: &mut impl Store, op: &Op) -> Reply {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        match store.apply(op) {
            Err(error) if error.verdict() != Verdict::Busy => panic!("the store failed: {error}"),
            Ok(reply) if reply.applied != Applied::Locked => return reply,
            _ => assert!(Instant::now() < deadline, "the store stays busy"),
        }
        thread::sleep(Duration::from_millis(1));
    }
}

/// Sends `ops` in batches that keep to the store's limit, and the deferred ones again.
pub(super) fn apply_all(store: &mut impl Store, ops: &[Op]) -> Vec<Applied> {
    let mut all = Vec::new();
    for batch in ops.chunks(store.limits().batch_size.max(1)) {
        let replies = store.apply_batch(batch);
        assert_eq!(replies.len(), batch.len(), "a batch must answer every operation");
        for (index, (op, reply)) in batch.iter().zip(replies).enumerate() {
            all.push(match reply.expect("a batch failed").applied {
                Applied::Deferred(_) if index == 0 => {
                    panic!("the first operation must not be deferred")
                }
                Applied::Deferred(_) => apply(store, op).applied,
                applied => applied,
            });
        }
    }
    all
}

/// Every row that `scan` visits.
pub(super) fn scan_all(store: &mut impl Store, mut scan: Scan) -> BTreeMap<KeyHash, Row> {
    let mut seen = BTreeMap::new();
    loop {
        let page = store.scan(&scan).expect("a scan failed");
        assert!(
            page.rows.iter().all(|(_, row)| row.written_at <= page.now),
            "a page must have the time"
        );
        seen.extend(page.rows);
        scan.cursor = page.next;
        if scan.cursor.is_none() {
            return seen;
        }
    }
}

fn read(store: &mut impl Store, key: KeyHash) -> Applied {
    apply(store, &Op { key, write: None }).applied
}

/// Applies `op`, and returns the new row if the write was made.
fn try_put(store: &mut impl Store, op: &Op) -> Option<Row> {
    let (reply, write) = (apply(store, op), op.write.as_ref()?);
    let row = write.row(reply.now);
    (reply.applied == Applied::Written).then_some(row)
}

fn put(store: &mut impl Store, op: &Op) -> Row {
    try_put(store, op).expect("a write over the expected version must be made")
}

fn compares_before_it_writes(store: &mut impl Store) {
    let (key, absent) = (new_key(), Applied::Found(None));
    let stale = Some(Version::new(1, 1));
    assert_eq!(read(store, key), absent, "a new key must be absent");
    assert_eq!(apply(store, &write(key, stale, b"0")).applied, absent, "an update must not insert");

    let insert = write(key, None, b"1");
    let first = put(store, &insert);
    let found = Applied::Found(Some(first.clone()));
    assert!(
        first.written_at.abs_diff(store::now()) < 3_600_000,
        "the clock must be Unix milliseconds"
    );
    assert_eq!(read(store, key), found, "a row must read back, with the time of its write");
    let read_at = apply(store, &Op { key, write: None }).now;
    assert!(read_at.abs_diff(first.written_at) < 60_000, "a read must tell the time too");
    assert_eq!(apply(store, &insert).applied, found, "a repeated insert must change nothing");
    assert_eq!(
        apply(store, &write(key, None, b"2")).applied,
        found,
        "an insert must not overwrite"
    );
    let (token, revision) = (first.version.token(), first.version.revision());
    for near in [Version::new(token ^ 1, revision), Version::new(token, revision ^ 1)] {
        let outcome = apply(store, &write(key, Some(near), b"3")).applied;
        assert_eq!(outcome, found, "the whole version must be compared");
    }

    let update = write(key, Some(first.version), b"4");
    let found = Applied::Found(Some(put(store, &update)));
    assert_eq!(apply(store, &update).applied, found, "a repeated update must change nothing");
}

fn keeps_any_bytes(store: &mut impl Store) {
    let every_byte: Vec<u8> = (0..=255).collect();
    let large = every_byte.repeat(store.limits().value_size.min(1 << 20) / 256);
    for data in [b"'); DROP TABLE x; --\r\n\0".to_vec(), large] {
        let op = write(new_key(), None, &data);
        let found = Applied::Found(Some(put(store, &op)));
        assert_eq!(read(store, op.key), found, "data must come back unchanged");
    }
}

fn answers_a_batch_in_order(store: &mut impl Store) {
    let (mut ops, mut expected) = (Vec::new(), Vec::new());
    for index in 0..60_u8 {
        let key = new_key();
        let row = (index % 2 == 0).then(|| put(store, &write(key, None, &[index])));
        let (op, outcome) = match index % 3 {
            0 => (Op { key, write: None }, Applied::Found(row)),
            1 => (write(key, row.map(|row| row.version), b"won"), Applied::Written),
            _ => (write(key, Some(Version::new(1, 1)), b"lost"), Applied::Found(row)),
        };
        ops.push(op);
        expected.push(outcome);
    }
    assert_eq!(apply_all(store, &ops), expected, "a batch must answer each operation in order");
    for op in ops.iter().skip(1).step_by(3) {
        let is_written =
            matches!(read(store, op.key), Applied::Found(Some(row)) if row.data == "won");
        assert!(is_written, "a batch's writes must be made");
    }
}

fn scans_every_row(store: &mut impl Store) {
    let ops: Vec<_> = (0..2500_u16)
        .map(|index| {
            with(write(new_key(), None, &index.to_be_bytes()), |write| {
                write.unsettled = index % 2 == 0;
            })
        })
        .collect();
    apply_all(store, &ops);
    let prefix = format!("{:.3}", ops[1].key);
    for scan in [
        Scan::default(),
        Scan { unsettled: true, ..Scan::default() },
        Scan { prefix, ..Scan::default() },
    ] {
        let seen = scan_all(store, scan.clone());
        for (key, write) in ops.iter().filter_map(|op| Some((op.key, op.write.as_ref()?))) {
            if (write.unsettled || !scan.unsettled) && key.to_string().starts_with(&scan.prefix) {
                assert_eq!(
                    seen.get(&key).map(|row| &row.data),
                    Some(&write.data),
                    "{scan:?} must visit every row that matches"
                );
            }
        }
    }
}

fn purges_only_what_has_expired(store: &mut impl Store) {
    let living =
        |key, expected, life| with(write(key, expected, b"row"), |write| write.life = life);
    let [gone, also_gone, longest, lasting, renewed] = [(); 5].map(|()| new_key());
    put(store, &living(gone, None, Some(0)));
    put(store, &living(also_gone, None, Some(1)));
    let old = put(store, &living(renewed, None, Some(1000)));
    let kept = [
        (renewed, put(store, &living(renewed, Some(old.version), None))),
        (longest, put(store, &living(longest, None, Some(LONGEST)))),
        (lasting, put(store, &living(lasting, None, None))),
    ];
    thread::sleep(Duration::from_millis(1050));
    while store.purge(100).expect("a purge failed") > 0 {}

    for key in [gone, also_gone] {
        assert_eq!(read(store, key), Applied::Found(None), "an expired row must be purged");
    }
    for (key, row) in kept {
        assert_eq!(
            read(store, key),
            Applied::Found(Some(row)),
            "only an expired row may be purged"
        );
    }
}

fn lets_one_racer_win<S: Store>(open: &(impl Fn() -> S + Sync)) {
    const RACERS: usize = 4;
    let keys: Vec<_> = (0..50).map(|_| new_key()).collect();
    let mut expected = vec![None; keys.len()];
    for round in ["insert", "update"] {
        let start = Barrier::new(RACERS);
        let race = |mut store: S| -> Vec<_> {
            start.wait();
            keys.iter()
                .zip(&expected)
                .map(|(key, old)| try_put(&mut store, &write(*key, *old, b"race")))
                .collect()
        };
        let stores = [(); RACERS].map(|()| open());
        let results = thread::scope(|scope| {
            stores
                .map(|store| scope.spawn(|| race(store)))
                .map(|racer| racer.join().expect("a racer failed"))
        });
        for (index, version) in expected.iter_mut().enumerate() {
            let winners: Vec<_> = results.iter().filter_map(|wins| wins[index].as_ref()).collect();
            assert_eq!(winners.len(), 1, "exactly one {round} of a key must win");
            *version = Some(winners[0].version);
        }
    }
}

fn never_purges_a_rewritten_row<S: Store>(open: &(impl Fn() -> S + Sync)) {
    let (mut store, mut purger, done) = (open(), open(), AtomicBool::new(false));
    let rewrite = move || {
        let mut rows = Vec::new();
        for key in (0..100).map(|_| new_key()) {
            let old =
                put(&mut store, &with(write(key, None, b"old"), |write| write.life = Some(0)));
            let row = try_put(&mut store, &write(key, Some(old.version), b"new"));
            rows.push((key, row.unwrap_or_else(|| put(&mut store, &write(key, None, b"new")))));
        }
        rows
    };
    let rows = thread::scope(|scope| {
        let done = &done;
        scope.spawn(move || {
            while !done.load(Relaxed) {
                drop(purger.purge(100));
                thread::yield_now();
            }
        });
        let rows = scope.spawn(rewrite).join();
        done.store(true, Relaxed);
        rows.expect("the writer failed")
    });
    let store = &mut open();
    for (key, row) in rows {
        assert_eq!(
            read(store, key),
            Applied::Found(Some(row)),
            "a purge must spare a rewritten row"
        );
    }
}
