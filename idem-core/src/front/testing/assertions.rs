//! Assertions about a function that is under the attribute, or a closure that runs an `Effect`.

use std::fmt::Debug;

use super::{Fault, Sandbox};
use crate::engine::sync::lock;

impl Sandbox {
    /// Makes the call twice, and returns its value.
    ///
    /// # Panics
    ///
    /// Panics unless the first call runs the body, and the second replays a value equal to the
    /// first. It therefore catches a key that differs between retries, and a `#[serde(skip)]`
    /// field.
    #[track_caller]
    pub fn assert_replays<T: PartialEq + Debug, E: Debug>(
        &self,
        mut call: impl FnMut() -> Result<T, E>,
    ) -> T {
        let before = self.counts();
        let (first, between) = (call(), self.counts());
        let second = call();
        self.judge(before, first, between, second)
    }

    /// [`assert_replays`](Self::assert_replays), for an async call.
    ///
    /// # Panics
    ///
    /// As for `assert_replays`.
    pub async fn assert_replays_async<T: PartialEq + Debug, E: Debug>(
        &self,
        mut call: impl AsyncFnMut() -> Result<T, E>,
    ) -> T {
        let before = self.counts();
        let (first, between) = (call().await, self.counts());
        let second = call().await;
        self.judge(before, first, between, second)
    }

    /// Pins the key of a call, without running its body. Renaming the effect or a key field then
    /// fails a test, instead of repeating old effects. To learn a key, pin `""` and read the failure.
    ///
    /// # Panics
    ///
    /// Panics unless the first key that `call` tries to reserve is `expected`, in hex.
    #[track_caller]
    pub fn assert_key<R>(&self, expected: &str, call: impl FnOnce() -> R) {
        self.inject(Fault::FailReservation);
        call();
        self.judge_key(expected);
    }

    /// [`assert_key`](Self::assert_key), for an async call.
    ///
    /// # Panics
    ///
    /// As for `assert_key`.
    pub async fn assert_key_async(&self, expected: &str, call: impl Future) {
        self.inject(Fault::FailReservation);
        call.await;
        self.judge_key(expected);
    }

    /// The reservations and the results that have been written.
    fn counts(&self) -> (usize, usize) {
        let controls = lock(&self.controls);
        (controls.reserved, controls.completed)
    }

    #[track_caller]
    fn judge<T: PartialEq + Debug, E: Debug>(
        &self,
        before: (usize, usize),
        first: Result<T, E>,
        between: (usize, usize),
        second: Result<T, E>,
    ) -> T {
        let first = first.expect("the first call failed");
        assert!(
            between.1 > before.1,
            "the first call stored no result in this sandbox: it replayed, is not idempotent, or \
             uses another store"
        );
        let second = second.expect("the retry failed");
        assert!(
            self.counts() == between,
            "the retry ran the body again: its key is not the first call's"
        );
        assert_eq!(first, second, "the replay (right) is not the whole first value (left)");
        first
    }

    #[track_caller]
    fn judge_key(&self, expected: &str) {
        let record = lock(&self.controls).refused.take();
        let record = record.expect("the call tried to reserve no key in this sandbox");
        assert!(
            record.key().to_string() == expected,
            "the key has changed, so effects that were done under the old one would run again\n  \
             pinned: {expected}\n  now:    {} for {:?} {}",
            record.key(),
            record.effect(),
            record.fields(),
        );
    }
}
