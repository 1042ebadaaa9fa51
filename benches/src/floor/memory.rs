//! A sharded map, in which a call reserves its key and then stores its result with the time.

use std::sync::Mutex;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use idem_core::store::now;

use super::{Key, key, replay, run};
use crate::harness::Call;
use crate::workload::{Receipt, leak};

type Shard = Mutex<HashMap<Key, (u64, Vec<u8>)>>;

#[derive(Default)]
pub struct Map([Shard; 32]);

impl Map {
    pub fn call(&self, amount: u64) -> Receipt {
        let ((key, _), time) = (key(amount), now());
        let shard = &self.0[usize::from(key[0] % 32)];
        match shard.lock().unwrap().entry(key) {
            Entry::Occupied(done) => return replay(&done.get().1),
            Entry::Vacant(free) => free.insert((time, Vec::new())),
        };
        let (receipt, bytes) = run(amount);
        shard.lock().unwrap().insert(key, (now(), bytes));
        receipt
    }
}

pub fn open() -> impl Call {
    let map = leak(Map::default());
    move |amount| async move { map.call(amount) }
}
