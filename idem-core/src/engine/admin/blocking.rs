//! The operator's calls, for sync code.

use std::time::Duration;

use super::{Filter, Resolution};
use crate::engine::error::Error;
use crate::engine::idem::Idem;
use crate::engine::record::Record;
use crate::engine::sync::block_on;

impl Idem {
    /// [`find_async`](Self::find_async), blocking.
    ///
    /// # Errors
    ///
    /// As for `find_async`.
    pub fn find(&self, key: &str) -> Result<Option<Record>, Error> {
        block_on(self.find_async(key))
    }

    /// [`resolve_async`](Self::resolve_async), blocking.
    ///
    /// # Errors
    ///
    /// As for `resolve_async`.
    pub fn resolve(
        &self,
        record: &Record,
        resolution: Resolution<'_>,
        by: &str,
        reason: &str,
    ) -> Result<Record, Error> {
        block_on(self.resolve_async(record, resolution, by, reason))
    }

    /// [`erase_async`](Self::erase_async), blocking.
    ///
    /// # Errors
    ///
    /// As for `erase_async`.
    pub fn erase(&self, filter: &Filter, progress: impl FnMut(u64)) -> Result<u64, Error> {
        block_on(self.erase_async(filter, progress))
    }

    /// [`purge_async`](Self::purge_async), blocking.
    ///
    /// # Errors
    ///
    /// As for `purge_async`.
    pub fn purge(&self, progress: impl FnMut(u64)) -> Result<u64, Error> {
        block_on(self.purge_async(progress))
    }

    /// [`forget_async`](Self::forget_async), blocking.
    ///
    /// # Errors
    ///
    /// As for `forget_async`.
    pub fn forget(
        &self,
        effect: &str,
        age: Duration,
        progress: impl FnMut(u64),
    ) -> Result<u64, Error> {
        block_on(self.forget_async(effect, age, progress))
    }
}
