//! The operator's calls, for sync code.

use std::time::Duration;

use super::{Filter, Imported, Resolution, Shape};
use crate::engine::error::Error;
use crate::engine::idem::Idem;
use crate::engine::record::Record;
use crate::engine::sync::block_on;

impl Idem {
    /// [`import_async`](Self::import_async), blocking.
    ///
    /// # Errors
    ///
    /// As for `import_async`.
    pub fn import(
        &self,
        lines: impl IntoIterator<Item: AsRef<str>>,
        is_dry_run: bool,
        report: impl FnMut(usize, Result<Imported, Error>) + Send,
    ) -> Result<(), Error> {
        block_on(self.import_async(lines, is_dry_run, report))
    }

    /// [`effects_async`](Self::effects_async), blocking.
    ///
    /// # Errors
    ///
    /// As for `effects_async`.
    pub fn effects(&self) -> Result<Vec<Shape>, Error> {
        block_on(self.effects_async())
    }

    /// [`check_effects_async`](Self::check_effects_async), blocking.
    ///
    /// # Errors
    ///
    /// As for `check_effects_async`.
    pub fn check_effects(&self) -> Result<(), Error> {
        block_on(self.check_effects_async())
    }

    /// [`retire_async`](Self::retire_async), blocking.
    ///
    /// # Errors
    ///
    /// As for `retire_async`.
    pub fn retire(&self, id: &str) -> Result<Option<Shape>, Error> {
        block_on(self.retire_async(id))
    }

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

    /// [`reopen_async`](Self::reopen_async), blocking.
    ///
    /// # Errors
    ///
    /// As for `reopen_async`.
    pub fn reopen(&self, record: &Record, by: &str, reason: &str) -> Result<Record, Error> {
        block_on(self.reopen_async(record, by, reason))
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
