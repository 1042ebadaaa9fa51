//! The handle to a store, and how a call finds one.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use crate::engine::catalogue::Catalogue;
use crate::engine::doubts::{Doubt, Doubts};
use crate::engine::driver::Driver;
use crate::engine::error::{Error, ErrorKind};
use crate::engine::protocol::Leasing;
use crate::engine::sync::block_on;
use crate::store::LocalStore;
use crate::tx::Table;

static INSTALLED: OnceLock<Idem> = OnceLock::new();

thread_local! {
    /// The stores given to `set_default` on this thread. The last one is in effect.
    static DEFAULTS: RefCell<Vec<Idem>> = const { RefCell::new(Vec::new()) };
}

/// A handle to a store of records. Clones are cheap, and use the same store.
///
/// Dropping the last clone waits up to five seconds for queued writes, and closes the store.
#[derive(Clone)]
pub struct Idem(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) driver: Driver,
    /// The store, if it answers on the caller's thread.
    pub(crate) local: Option<Arc<dyn LocalStore>>,
    /// The store's table, if a caller's transaction can reach it.
    pub(crate) table: Option<Arc<dyn Table>>,
    pub(crate) catalogue: Arc<Catalogue>,
    pub(crate) doubts: Doubts,
    pub(crate) leasing: Leasing,
    pub(crate) max_value_size: usize,
    pub(crate) waits_for_writes: bool,
    #[cfg(feature = "tokio")]
    pub(crate) detached: tokio_util::task::TaskTracker,
}

impl Idem {
    /// Makes this the store of every call in the process that is not given another.
    ///
    /// # Errors
    ///
    /// [`Store`](ErrorKind::Store), if another store is already installed. Replacing that store
    /// would let its effects run again.
    pub fn install(&self) -> Result<(), Error> {
        if INSTALLED.get_or_init(|| self.clone()).is(self) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Store,
            "another store is installed already. Use `store = ..` for a second one, or \
             `set_default` in tests",
        ))
    }

    /// Makes this the store of the calls that start on this thread, until the guard is dropped.
    /// It is for tests: a task on another thread does not see it.
    pub fn set_default(&self) -> DefaultGuard {
        DEFAULTS.with_borrow_mut(|defaults| defaults.push(self.clone()));
        DefaultGuard { idem: self.clone(), on_this_thread: PhantomData }
    }

    /// Blocks until every outcome that is being written in the background has been stored. Call it
    /// before the process exits.
    ///
    /// # Errors
    ///
    /// [`Store`](ErrorKind::Store), if some are still unwritten after 30 seconds.
    pub fn flush(&self) -> Result<(), Error> {
        block_on(self.0.driver.flush())
    }

    /// Like [`flush`](Self::flush), for async code. It first waits for detached calls and HTTP
    /// handlers whose callers have gone, so it is the last step of a graceful shutdown.
    ///
    /// # Errors
    ///
    /// As for `flush`.
    pub async fn flush_async(&self) -> Result<(), Error> {
        #[cfg(feature = "tokio")]
        self.0.detached.wait().await;
        self.0.driver.flush().await
    }

    /// The largest encoded value that is stored, in bytes: the lesser of the builder's limit and the
    /// store's.
    #[must_use]
    pub fn max_value_size(&self) -> usize {
        self.0.max_value_size
    }

    /// Calls `hook` for each new doubt, in place of any earlier hook. It must be quick and must not
    /// panic, because it may be called while a body is unwinding.
    ///
    /// After a failure, a panic or a dropped call, the process that made the call runs its hook at
    /// once. After a crash, each process whose calls or reconciler find the doubt runs its hook
    /// once.
    pub fn on_doubt(&self, hook: impl Fn(&Doubt) + Send + Sync + 'static) {
        self.0.doubts.set_hook(Arc::new(hook));
    }

    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Returns the thread's default store, or else the installed one. The installed store is
    /// borrowed, so that calls on many threads do not contend for its reference count.
    pub(crate) fn current() -> Option<Cow<'static, Self>> {
        let default = DEFAULTS.try_with(|defaults| defaults.borrow().last().cloned());
        default.ok().flatten().map(Cow::Owned).or_else(|| INSTALLED.get().map(Cow::Borrowed))
    }
}

impl fmt::Debug for Idem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Idem").finish_non_exhaustive()
    }
}

/// Keeps a store as the thread's default. See [`Idem::set_default`].
#[derive(Debug)]
#[must_use = "the store stops being the default when this is dropped"]
pub struct DefaultGuard {
    idem: Idem,
    on_this_thread: PhantomData<*const ()>,
}

impl Drop for DefaultGuard {
    fn drop(&mut self) {
        // While the thread is exiting, the list may be gone already.
        let _ = DEFAULTS.try_with(|defaults| {
            let mut defaults = defaults.borrow_mut();
            let at = defaults.iter().rposition(|idem| idem.is(&self.idem));
            at.map(|at| defaults.remove(at))
        });
    }
}
