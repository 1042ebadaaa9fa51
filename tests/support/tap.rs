//! A store that lets a test step in between the driver and a real store.

use std::sync::{Arc, Mutex};

use idem_core::store::{self, Op, Page, Reply, Scan, Store, StoreError};

/// One store that several `Idem`s share, as processes share a database.
#[derive(Clone)]
pub struct Shared(Arc<Mutex<Box<dyn Store>>>);

impl Shared {
    /// An empty store.
    pub fn memory() -> Self {
        Self(Arc::new(Mutex::new(store::open("memory:").unwrap())))
    }

    /// A view of the store in which `tap` answers every operation.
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
        self.1(op, &mut self.0)
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        self.0.scan(scan)
    }

    fn purge(&mut self, limit: usize) -> Result<usize, StoreError> {
        self.0.purge(limit)
    }
}
