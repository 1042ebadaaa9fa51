//! The part of the conformance suite in which a store loses records under a running process.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use super::conformance::{apply_all, scan_all};
use crate::store::{Op, Row, Scan, Store, Write};
use crate::{Effect, Error, Idem, Key, KeyHash};

pub(super) fn is_noticed<S: Store>(open: &impl Fn() -> S) {
    let store = &mut open();
    for (loss, keeps_a_backup) in [("rolled back", true), ("emptied", false)] {
        let idem = Idem::new(open());
        let replays = |idem: &Idem, id: u8| {
            let key = Key::builder(loss).field("id", &id).build()?;
            Effect::new(key)
                .store(idem)
                .run(|_| Ok::<_, Error>(()))
                .map(|outcome| outcome.replayed())
        };
        replays(&idem, 1).expect("an effect failed");
        let backup =
            if keeps_a_backup { scan_all(store, Scan::default()) } else { BTreeMap::new() };
        replays(&idem, 2).expect("an effect failed");
        restore(store, &backup);

        replays(&Idem::new(open()), 3).expect("a new process must be able to use the store");
        for id in [2, 4] {
            let refusal = replays(&idem, id).err().map(|error| error.to_string());
            assert!(
                refusal.is_some_and(|message| message.contains("may have lost records")),
                "a process must notice that its store was {loss}"
            );
        }
    }
}

/// Leaves the store with only the rows of `backup`.
fn restore(store: &mut impl Store, backup: &BTreeMap<KeyHash, Row>) {
    let undo = |(key, row): (KeyHash, Row)| {
        let old = backup.get(&key).unwrap_or(&row);
        let write = Write::new(Some(row.version), old.version, old.data.clone());
        Op::write(key, Write { life: (!backup.contains_key(&key)).then_some(0), ..write })
    };
    let ops: Vec<_> = scan_all(store, Scan::default()).into_iter().map(undo).collect();
    apply_all(store, &ops);
    thread::sleep(Duration::from_millis(20));
    while store.purge(100).expect("a purge failed") > 0 {}
}
