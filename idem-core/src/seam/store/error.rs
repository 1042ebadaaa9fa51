//! A store's failures, sorted by what the protocol may conclude from them.

use std::sync::Arc;
use std::{error, fmt};

type Source = Box<dyn error::Error + Send + Sync>;

/// A failure of a [`Store`](super::Store). Its message is shown and logged, so it must hold no
/// password and no stored value.
#[derive(Clone)]
pub struct StoreError {
    verdict: Verdict,
    source: Arc<dyn error::Error + Send + Sync>,
}

/// What may be concluded from a [`StoreError`]. `StoreError` has a constructor named after each
/// variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// Nothing was written.
    Refused,
    /// Nothing was written, and the obstacle is likely to clear.
    Busy,
    /// The write may have been made.
    Unknown,
    /// The store is no longer the one that was opened.
    Lost,
}

impl StoreError {
    /// Nothing was written, and trying again at once would not help.
    pub fn refused(source: impl Into<Source>) -> Self {
        Self { verdict: Verdict::Refused, source: source.into().into() }
    }

    /// Nothing was written, but a lock is likely to clear soon. idem tries again until the call's
    /// time is up.
    pub fn busy(source: impl Into<Source>) -> Self {
        Self { verdict: Verdict::Busy, source: source.into().into() }
    }

    /// The write may have happened, or may yet: a timeout, a lost connection. This is the safe
    /// choice when unsure.
    pub fn unknown(source: impl Into<Source>) -> Self {
        Self { verdict: Verdict::Unknown, source: source.into().into() }
    }

    /// The store has lost records, or has been replaced. The process then refuses every call until
    /// it is restarted. `cause` completes the sentence "the store may have lost records:".
    pub fn lost(cause: impl fmt::Display) -> Self {
        let message = format!(
            "the store may have lost records: {cause}. Effects that were done could run again, so \
             this process now refuses every call. Restore the store, or record those effects in it, \
             and only then restart the process"
        );
        Self { verdict: Verdict::Lost, source: Source::from(message).into() }
    }

    /// What the error says about the write, or about the store.
    #[must_use]
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

/// Leaves out the source's own `Debug`, which can quote a row.
impl fmt::Debug for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.verdict)
    }
}

impl error::Error for StoreError {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        self.source.source()
    }
}
