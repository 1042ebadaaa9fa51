//! A store whose rows, clock and answers a test can read and set, idem's own rows too.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use idem_core::store::{Op, Page, Reply, Row, Scan, Store, StoreError};
use idem_core::{Idem, KeyHash};
use serde_json::Value;
use support::tap::CATALOGUE;

/// The time at which a rig's clock stands until a test moves it.
pub(crate) const START: u64 = 1_800_000_000_000;

pub(crate) type Replied = Result<Reply, StoreError>;
type Hook = Box<dyn FnMut(&Op, &mut Rows) -> Replied + Send>;

#[derive(Clone)]
pub(crate) struct Rig(Arc<Mutex<Rows>>);

pub(crate) struct Rows {
    pub(crate) by_key: BTreeMap<KeyHash, Row>,
    pub(crate) now: u64,
    pub(crate) scans: usize,
    hook: Option<Hook>,
}

impl Rows {
    pub(crate) fn apply(&mut self, op: &Op) -> Reply {
        let row = self.by_key.get(&op.key).cloned();
        let Some(write) = op.write_over(row.as_ref().map(|row| row.version)) else {
            return Reply::found(self.now, row);
        };
        self.by_key.insert(op.key, write.row(self.now));
        Reply::written(self.now)
    }

    pub(crate) fn insert(&mut self, key: &str, data: Vec<u8>) {
        self.by_key
            .insert(key.parse().unwrap(), Row::new(1_u128.to_be_bytes().into(), START, data));
    }

    pub(crate) fn get(&self, key: &str) -> Row {
        self.by_key[&key.parse().unwrap()].clone()
    }
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Rows { by_key: BTreeMap::new(), now: START, scans: 0, hook: None }).into())
    }

    pub(crate) fn rows(&self) -> MutexGuard<'_, Rows> {
        self.0.lock().unwrap()
    }

    /// Starts what the store takes for a new process.
    pub(crate) fn open(&self) -> Idem {
        Idem::new(self.clone())
    }

    /// Has `hook` answer every operation from now on.
    pub(crate) fn hook(&self, hook: impl FnMut(&Op, &mut Rows) -> Replied + Send + 'static) {
        self.rows().hook = Some(Box::new(hook));
    }

    /// The catalogue's shapes, in their stored layout.
    pub(crate) fn shapes(&self) -> Value {
        rmp_serde::from_slice(value_of(&self.rows().get(CATALOGUE).data)).unwrap()
    }
}

impl Store for Rig {
    fn apply(&mut self, op: &Op) -> Replied {
        let mut rows = self.rows();
        let Some(mut hook) = rows.hook.take() else { return Ok(rows.apply(op)) };
        let reply = hook(op, &mut rows);
        rows.hook = Some(hook);
        reply
    }

    fn scan(&mut self, _: &Scan) -> Result<Page, StoreError> {
        let mut rows = self.rows();
        rows.scans += 1;
        Ok(Page::new(rows.now, rows.by_key.clone().into_iter().collect(), None))
    }

    fn purge(&mut self, _: usize) -> Result<usize, StoreError> {
        Ok(0)
    }
}

/// The last section of a record.
pub(crate) fn value_of(record: &[u8]) -> &[u8] {
    let mut rest = record;
    let [.., length]: [u64; 18] = [(); 18].map(|()| rmp::decode::read_int(&mut rest).unwrap());
    &rest[rest.len() - usize::try_from(length).unwrap()..]
}
