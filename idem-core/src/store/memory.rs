//! The store behind `memory:`. It lasts as long as the process.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use indexmap::IndexMap;
use indexmap::map::Entry as Slot;

use super::{Op, Outcome, Page, Reply, Row, Scan, Store, StoreError, Version};
use crate::hash::KeyHash;
use crate::sync::lock;
use crate::time::{Millis, system_now};

pub(crate) const DEFAULT_CAPACITY: usize = 4_000_000;

/// One shard for each first byte of a key. A sweep locks one at a time, so it is short, and most
/// callers never meet it.
const SHARDS: usize = 256;

/// Clones share their rows.
#[derive(Clone)]
pub(crate) struct Memory(Arc<Shared>);

struct Shared {
    shards: Vec<Mutex<Shard>>,
    len: AtomicUsize,
    capacity: usize,
}

struct Shard {
    /// Dense, unlike a `HashMap`, whose empty buckets would each cost a whole entry.
    rows: IndexMap<KeyHash, Entry, Spread>,
    /// No row expires before this.
    next_expiry: Millis,
}

struct Entry {
    version: Version,
    written_at: Millis,
    expires_at: Millis,
    data: Box<[u8]>,
}

impl Entry {
    fn row(&self) -> Row {
        Row { version: self.version, written_at: self.written_at, data: self.data.to_vec() }
    }
}

impl Memory {
    pub(crate) fn new(capacity: usize) -> Self {
        let spread = Spread(RandomState::new().hash_one(()));
        let shard = || Shard { rows: IndexMap::with_hasher(spread), next_expiry: Millis::MAX };
        let shards = (0..SHARDS).map(|_| Mutex::new(shard())).collect();
        Self(Arc::new(Shared { shards, len: AtomicUsize::new(0), capacity }))
    }

    pub(crate) fn apply_at(&self, op: &Op, now: Millis) -> Result<Reply, StoreError> {
        let outcome = self.try_apply(op, now).or_else(|| {
            self.purge_at(usize::MAX, now);
            self.try_apply(op, now)
        });
        outcome.map(|outcome| Reply { now, outcome }).ok_or_else(|| {
            StoreError::refused(format!(
                "the memory store is full, at {} records, and never evicts one. Give effects a \
                 `ttl`, or raise `memory_capacity`",
                self.0.capacity
            ))
        })
    }

    /// `None` if the key is new and the store is full.
    fn try_apply(&self, op: &Op, now: Millis) -> Option<Outcome> {
        let mut guard = self.shard(op.key.as_bytes()[0]);
        let shard = &mut *guard;
        let Some(write) = &op.write else {
            return Some(Outcome::Found(shard.rows.get(&op.key).map(Entry::row)));
        };
        // Sweeping before the table grows keeps memory level however fast rows expire, and leaving
        // it half empty spreads the cost of the sweep over the inserts that follow.
        if shard.rows.len() == shard.rows.capacity() && self.sweep(shard, now) > 0 {
            shard.rows.reserve(shard.rows.len());
        }

        let expires_at = write.life.map_or(Millis::MAX, |life| now.saturating_add(life));
        let entry = || Entry {
            version: write.version,
            written_at: now,
            expires_at,
            data: write.data.as_slice().into(),
        };
        match shard.rows.entry(op.key) {
            Slot::Occupied(mut slot) if write.expected == Some(slot.get().version) => {
                slot.insert(entry());
            }
            Slot::Occupied(slot) => return Some(Outcome::Found(Some(slot.get().row()))),
            Slot::Vacant(_) if write.expected.is_some() => return Some(Outcome::Found(None)),
            Slot::Vacant(slot) => {
                let admit = |len| (len < self.0.capacity).then_some(len + 1);
                self.0.len.fetch_update(Relaxed, Relaxed, admit).ok()?;
                slot.insert(entry());
            }
        }
        shard.next_expiry = shard.next_expiry.min(expires_at);
        Some(Outcome::Written)
    }

    /// One shard to a page.
    pub(crate) fn scan_at(&self, scan: &Scan, now: Millis) -> Page {
        let index = scan.cursor.iter().flatten().next().copied().unwrap_or(0);
        let rows = self.shard(index).rows.iter().map(|(key, entry)| (*key, entry.row())).collect();
        Page { now, rows, next: index.checked_add(1).map(|next| vec![next]) }
    }

    pub(crate) fn purge_at(&self, limit: usize, now: Millis) -> usize {
        let mut removed = 0;
        for shard in &self.0.shards {
            if removed >= limit {
                break;
            }
            removed += self.sweep(&mut lock(shard), now);
        }
        removed
    }

    fn sweep(&self, shard: &mut Shard, now: Millis) -> usize {
        if now < shard.next_expiry {
            return 0;
        }
        let before = shard.rows.len();
        shard.rows.retain(|_, entry| now < entry.expires_at);
        let expiries = shard.rows.values().map(|entry| entry.expires_at);
        shard.next_expiry = expiries.min().unwrap_or(Millis::MAX);
        let removed = before - shard.rows.len();
        self.0.len.fetch_sub(removed, Relaxed);
        removed
    }

    fn shard(&self, index: u8) -> MutexGuard<'_, Shard> {
        lock(&self.0.shards[usize::from(index)])
    }
}

impl Store for Memory {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        self.apply_at(op, system_now())
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        Ok(self.scan_at(scan, system_now()))
    }

    fn purge(&mut self, limit: usize) -> Result<usize, StoreError> {
        Ok(self.purge_at(limit, system_now()))
    }
}

/// Keys are hashes already. One secret multiplication stops a caller from choosing their buckets.
#[derive(Clone, Copy)]
struct Spread(u64);

impl BuildHasher for Spread {
    type Hasher = Self;

    fn build_hasher(&self) -> Self {
        *self
    }
}

impl Hasher for Spread {
    fn write(&mut self, _: &[u8]) {
        unreachable!("a key hashes as one u64");
    }

    fn write_u64(&mut self, word: u64) {
        self.0 = (self.0 | 1).wrapping_mul(word).rotate_left(32);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
