//! For testing your own effects, and your own stores.
//!
//! ```
//! use idem_core::testing::{Fault, Sandbox};
//! use idem_core::{Error, ErrorKind, idempotent};
//!
//! #[idempotent(key = fields(order))]
//! fn ship(order: u32) -> Result<String, Error> {
//!     Ok(format!("parcel-{order}"))
//! }
//!
//! let sandbox = Sandbox::new();
//! sandbox.assert_replays(|| ship(1));
//!
//! sandbox.inject(Fault::DieAfterBody);
//! let _never_seen = ship(2);
//! assert_eq!(ship(2).unwrap_err().kind(), ErrorKind::InDoubt);
//! ```

mod adapter;
mod assertions;
mod conformance;
mod faulty;
#[cfg(feature = "http")]
mod http;
mod loss;

use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use self::adapter::{Session, check_adapter, check_adapter_outside_a_transaction};
pub use self::conformance::check_store;
pub use self::faulty::Fault;
use self::faulty::{Controls, Faulty};
#[cfg(feature = "http")]
pub use self::http::assert_http_replays;
use crate::engine::idem::{DefaultGuard, Idem};
use crate::engine::sync::lock;
use crate::engine::time::millis;
use crate::front::builder::Builder;

/// A store for one test, with a clock that stands still until the test moves it.
///
/// Until it is dropped, it is this thread's default store, so tests that run in parallel do not
/// share records. Give [`idem`](Self::idem) to calls that start on other threads.
#[derive(Debug)]
pub struct Sandbox {
    idem: Idem,
    controls: Arc<Mutex<Controls>>,
    _default: DefaultGuard,
}

impl Sandbox {
    /// An empty store with the default settings.
    #[must_use]
    pub fn new() -> Self {
        Self::with(Idem::builder())
    }

    /// An empty store with this lease and these limits.
    #[must_use]
    pub fn with(builder: Builder) -> Self {
        let store = Faulty::new();
        let controls = store.controls.clone();
        let idem = builder.build(store);
        Self { _default: idem.set_default(), idem, controls }
    }

    /// The store, for `store = ..`, a layer, or the operator's calls.
    #[must_use]
    pub fn idem(&self) -> &Idem {
        &self.idem
    }

    /// Moves the store's clock, which leases, `ttl`, `Stale` and `rerun_within` follow. `wait`
    /// takes real time.
    ///
    /// A call that is in flight is treated as if its process had been paused for that time, so its
    /// lease can lapse.
    pub fn advance(&self, by: Duration) {
        self.settle();
        self.idem.0.driver.with_queue(|queue, _| queue.forget_holders());
        lock(&self.controls).now += millis(by);
    }

    /// Makes the next call meet `fault`.
    pub fn inject(&self, fault: Fault) {
        self.settle();
        lock(&self.controls).faults.push(fault);
    }

    /// Ends every fault, and waits for the writes that they held up.
    pub fn heal(&self) {
        lock(&self.controls).faults.clear();
        self.settle();
    }

    /// Lets background writes land, so that what a test does next does not race with them.
    fn settle(&self) {
        if !lock(&self.controls).faults.contains(&Fault::FailCompletion) {
            self.idem.flush().expect("the sandbox's store has no fault that holds writes up");
        }
    }
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}
