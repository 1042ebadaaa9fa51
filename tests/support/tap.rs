//! A store that lets a test step in between the driver and a real store.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use idem_core::KeyHash;
use idem_core::store::{self, Op, Page, Reply, Scan, Store, StoreError};

/// Whether `op` is on one of the rows that idem keeps for itself, and not on an effect's.
pub fn is_bookkeeping(op: &Op) -> bool {
    static KEYS: Mutex<BTreeSet<KeyHash>> = Mutex::new(BTreeSet::new());
    let mut keys = KEYS.lock().unwrap();
    let head = op.write.as_ref().map_or(&[][..], |write| &write.data[..write.data.len().min(40)]);
    if head.windows(5).any(|name| name == b"idem.") {
        keys.insert(op.key);
    }
    keys.contains(&op.key) || op.key.to_string() == CATALOGUE
}

/// One store that several `Idem`s share, as processes share a database.
#[derive(Clone)]
pub struct Shared(Arc<Mutex<Box<dyn Store>>>);

impl Shared {
    /// An empty store.
    pub fn memory() -> Self {
        Self(Arc::new(Mutex::new(store::open("memory:").unwrap())))
    }

    /// A view of the store in which `tap` answers every operation on an effect's key.
    pub fn tapped<F>(&self, tap: F) -> Tapped<F>
    where
        F: FnMut(&Op, &mut Self) -> Result<Reply, StoreError> + Send + 'static,
    {
        Tapped(self.clone(), tap)
    }
}

impl Store for Shared {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        self.0.lock().unwrap().apply(op)
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        self.0.lock().unwrap().scan(scan)
    }

    fn purge(&mut self, limit: usize) -> Result<usize, StoreError> {
        self.0.lock().unwrap().purge(limit)
    }
}

/// See [`Shared::tapped`].
pub struct Tapped<F>(Shared, F);

impl<F> Store for Tapped<F>
where
    F: FnMut(&Op, &mut Shared) -> Result<Reply, StoreError> + Send + 'static,
{
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        if is_bookkeeping(op) { self.0.apply(op) } else { self.1(op, &mut self.0) }
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        self.0.scan(scan)
    }

    fn purge(&mut self, limit: usize) -> Result<usize, StoreError> {
        self.0.purge(limit)
    }
}

/// The key of the catalogue's row.
pub const CATALOGUE: &str = "cab3b405a21f70a00543d87841ca7d74f105269ef826bdae9936acb2ed5a7002";

/// A store that shows every operation, idem's own too, to a function.
pub struct Watched<F>(pub Box<dyn Store>, pub F);

impl<F: FnMut(&Op) + Send + 'static> Store for Watched<F> {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        self.1(op);
        self.0.apply(op)
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        self.0.scan(scan)
    }

    fn purge(&mut self, limit: usize) -> Result<usize, StoreError> {
        self.0.purge(limit)
    }
}
