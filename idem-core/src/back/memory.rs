//! The store behind `memory:`. It lasts as long as the process.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hashbrown::HashTable;

use crate::KeyHash;
use crate::store::{
    Applied, LocalStore, Op, Page, Reply, Row, Scan, StoreError, Version, Write, now,
};

type Millis = u64;

/// How many bytes an entry has after its row's data.
const TRAILER: usize = 65;

/// One shard for each first byte of a key. A sweep locks one at a time, so it is short, and most
/// callers never meet it.
const SHARDS: usize = 256;

/// The memory store. Its clones share the same rows.
#[derive(Clone)]
pub(crate) struct Memory(Arc<Shared>);

struct Shared {
    shards: [Alone<Mutex<Shard>>; SHARDS],
    len: Alone<AtomicUsize>,
    capacity: usize,
    secret: u64,
}

/// Puts a value on its own cache line, so that writing it does not slow readers of its neighbours.
#[repr(align(64))]
struct Alone<T>(T);

struct Shard {
    entries: HashTable<Entry>,
    /// No row expires before this.
    next_expiry: Millis,
    /// The size at which the shard is next swept. Sweeping whenever it has doubled keeps memory
    /// level however fast rows expire, and spreads the cost of a sweep over as many inserts.
    sweep_at: usize,
    /// How many of its rows are unsettled, so that a scan for those can pass over the rest.
    unsettled: usize,
}

/// A row's data, then its key, its version, when it was written and expires, and whether it is
/// unsettled. One allocation keeps the table small, and saves a lookup one cache miss.
struct Entry(Box<[u8]>);

impl Entry {
    #[inline]
    fn new(key: KeyHash, write: &Write, now: Millis) -> Self {
        let expires_at = write.life.map_or(Millis::MAX, |life| now.saturating_add(life));
        let mut bytes = Vec::with_capacity(write.data.len() + TRAILER);
        bytes.extend_from_slice(&write.data);
        bytes.extend_from_slice(key.as_bytes());
        bytes.extend_from_slice(write.version.as_bytes());
        bytes.extend_from_slice(&now.to_ne_bytes());
        bytes.extend_from_slice(&expires_at.to_ne_bytes());
        bytes.push(write.unsettled.into());
        Self(bytes.into())
    }

    fn trailer<const N: usize>(&self, offset: usize) -> [u8; N] {
        let trailer: &[u8; TRAILER] = self.0.last_chunk().expect("every entry has one");
        *trailer[offset..].first_chunk().expect("each part lies within it")
    }

    fn key(&self) -> KeyHash {
        self.trailer(0).into()
    }

    fn version(&self) -> Version {
        self.trailer(32).into()
    }

    fn expires_at(&self) -> Millis {
        Millis::from_ne_bytes(self.trailer(56))
    }

    fn is_unsettled(&self) -> bool {
        self.trailer(64) == [1]
    }

    #[inline]
    fn row(&self) -> Row {
        let (written_at, data) =
            (Millis::from_ne_bytes(self.trailer(48)), &self.0[..self.0.len() - TRAILER]);
        Row::new(self.version(), written_at, data.to_vec())
    }
}

impl Memory {
    pub(crate) fn new(capacity: usize) -> Self {
        let shard = || Shard {
            entries: HashTable::with_capacity(16),
            next_expiry: Millis::MAX,
            sweep_at: 0,
            unsettled: 0,
        };
        Self(Arc::new(Shared {
            shards: std::array::from_fn(|_| Alone(Mutex::new(shard()))),
            len: Alone(AtomicUsize::new(0)),
            capacity,
            secret: RandomState::new().hash_one(()) | 1,
        }))
    }

    pub(crate) fn apply_at(&self, op: &Op, now: Millis) -> Result<Reply, StoreError> {
        let applied = match &op.write {
            Some(write) => self.write(op.key, write, now)?,
            None => Applied::Found(self.read(op.key)),
        };
        Ok(Reply::new(now, applied))
    }

    #[inline]
    fn read(&self, key: KeyHash) -> Option<Row> {
        let shard = self.shard(key.as_bytes()[0]);
        shard.entries.find(self.spread(key), |entry| entry.key() == key).map(Entry::row)
    }

    #[inline]
    fn write(&self, key: KeyHash, write: &Write, now: Millis) -> Result<Applied, StoreError> {
        let (expected, entry) = (write.expected, Entry::new(key, write, now));
        self.try_write(entry, expected, now)
            .or_else(|entry| self.write_when_full(entry, expected, now))
    }

    #[cold]
    fn write_when_full(
        &self,
        new: Entry,
        expected: Option<Version>,
        now: Millis,
    ) -> Result<Applied, StoreError> {
        self.purge_at(usize::MAX, now);
        self.try_write(new, expected, now).map_err(|_| {
            StoreError::refused(format!(
                "the memory store is full, at {} records, and never evicts one. Give effects a \
                 `ttl`, or raise `memory_capacity`",
                self.0.capacity
            ))
        })
    }

    /// Hands the entry back if its key is new and the store is full.
    #[inline]
    fn try_write(
        &self,
        new: Entry,
        expected: Option<Version>,
        now: Millis,
    ) -> Result<Applied, Entry> {
        let (key, expires_at, is_unsettled) = (new.key(), new.expires_at(), new.is_unsettled());
        let mut shard = self.shard(key.as_bytes()[0]);
        match shard.entries.find_mut(self.spread(key), |entry| entry.key() == key) {
            Some(entry) if expected == Some(entry.version()) => {
                shard.unsettled -= usize::from(std::mem::replace(entry, new).is_unsettled());
            }
            None if expected.is_none() => self.insert(&mut shard, new, now)?,
            other => return Ok(Applied::Found(other.as_deref().map(Entry::row))),
        }
        shard.next_expiry = shard.next_expiry.min(expires_at);
        shard.unsettled += usize::from(is_unsettled);
        Ok(Applied::Written)
    }

    fn insert(&self, shard: &mut Shard, new: Entry, now: Millis) -> Result<(), Entry> {
        let hash = |entry: &Entry| self.spread(entry.key());
        if shard.entries.len() >= shard.sweep_at {
            self.sweep(shard, now);
            shard.sweep_at = 2 * shard.entries.len();
        }
        let admit = |len| (len < self.0.capacity).then_some(len + 1);
        if self.0.len.0.try_update(Relaxed, Relaxed, admit).is_err() {
            return Err(new);
        }
        shard.entries.insert_unique(hash(&new), new, hash);
        Ok(())
    }

    /// Returns one page, which holds the matching rows of the next shard that has any.
    pub(crate) fn scan_at(&self, scan: &Scan, now: Millis) -> Page {
        let first = scan.cursor.iter().flatten().next().copied().unwrap_or(0);
        for index in first..=u8::MAX {
            let shard = self.shard(index);
            if shard.entries.is_empty() || scan.unsettled && shard.unsettled == 0 {
                continue;
            }
            let entries =
                shard.entries.iter().filter(|entry| !scan.unsettled || entry.is_unsettled());
            let rows = entries.map(|entry| (entry.key(), entry.row())).collect();
            return Page::new(now, rows, index.checked_add(1).map(|next| vec![next]));
        }
        Page::new(now, Vec::new(), None)
    }

    pub(crate) fn purge_at(&self, limit: usize, now: Millis) -> usize {
        let mut removed = 0;
        for index in 0..=u8::MAX {
            if removed >= limit {
                break;
            }
            removed += self.sweep(&mut self.shard(index), now);
        }
        removed
    }

    fn sweep(&self, shard: &mut Shard, now: Millis) -> usize {
        if now < shard.next_expiry {
            return 0;
        }
        let removed = shard.entries.extract_if(|entry| entry.expires_at() <= now).count();
        shard.next_expiry =
            shard.entries.iter().map(Entry::expires_at).min().unwrap_or(Millis::MAX);
        self.0.len.0.fetch_sub(removed, Relaxed);
        removed
    }

    fn shard(&self, index: u8) -> MutexGuard<'_, Shard> {
        self.0.shards[usize::from(index)].0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The table's hash of a key. Keys are hashes already, so one multiplication by a secret is
    /// enough to stop a caller from choosing their buckets.
    fn spread(&self, key: KeyHash) -> u64 {
        let tail = u64::from_be_bytes(key.as_bytes().as_chunks().0[3]);
        self.0.secret.wrapping_mul(tail).rotate_left(32)
    }
}

impl LocalStore for Memory {
    #[inline]
    fn apply(&self, op: &Op) -> Result<Reply, StoreError> {
        self.apply_at(op, now())
    }

    fn scan(&self, scan: &Scan) -> Page {
        self.scan_at(scan, now())
    }

    fn purge(&self, limit: usize) -> usize {
        self.purge_at(limit, now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inserts_sweep_out_expired_rows_without_waiting_for_a_purge() {
        let (memory, mut most) = (Memory::new(usize::MAX), 0);
        for now in 0..20_000_u64 {
            let mut write = Write::new(None, [1; 16].into(), Vec::new());
            write.life = Some(100);
            let mut key = [0; 32];
            key[..8].copy_from_slice(&now.to_le_bytes());
            memory.write(key.into(), &write, now).unwrap();
            most = most.max(memory.0.len.0.load(Relaxed));
        }
        assert!((100..1_000).contains(&most), "{most}");
    }
}
