//! What idem reports when it will not guess.

use std::time::Duration;
use std::{error, fmt, io};

use crate::KeyHash;
use crate::engine::record::Record;
use crate::engine::time::Millis;
use crate::store::StoreError;

/// Why a call neither ran nor replayed.
///
/// Its `Display` and `Debug` hold names and the key's hash, never values or passwords.
pub struct Error(Box<Inner>);

struct Inner {
    kind: ErrorKind,
    message: String,
    key: Option<KeyHash>,
    record: Option<Record>,
    source: Option<StoreError>,
    /// How long until the doubt is old enough for a retry to run the body.
    passes_in: Option<Millis>,
    differences: Vec<String>,
}

/// The cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Another attempt holds the key, and did not finish within `wait`. Retry later.
    InProgress,
    /// An earlier attempt may have acted. `recover`, `rerun_within` or an operator settles it.
    InDoubt,
    /// The key was taken by a call with other arguments, or by another function.
    Mismatch,
    /// This build's keys for the effect differ from those that the store has records for, so the
    /// call could repeat one. The message prints the attribute that fixes it.
    Changed,
    /// The effect was done over 24 hours ago and has no `ttl`, so this call could be a late retry
    /// or a new effect.
    Stale,
    /// The effect is done, but its value cannot be replayed.
    Unreadable,
    /// The key, or an argument to compare, cannot be encoded faithfully.
    BadKey,
    /// An argument to one of the operator's calls is malformed, such as a blank reason.
    InvalidInput,
    /// The call was given no store, and none is installed.
    NoStore,
    /// The store failed, or cannot be used as asked.
    Store,
}

/// Whether a refused call is worth making again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Advice {
    /// The call may succeed later without anyone's help. Wait at least this long before retrying.
    RetryAfter(Duration),
    /// Set the call aside. A person must settle the effect or fix the program first.
    Park,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Inner {
            kind,
            message,
            key: None,
            record: None,
            source: None,
            passes_in: None,
            differences: Vec::new(),
        }))
    }

    /// An error about one effect, whose message starts by naming it.
    pub(crate) fn about(
        kind: ErrorKind,
        effect: &str,
        key: KeyHash,
        predicate: impl fmt::Display,
    ) -> Self {
        let mut error =
            Self::new(kind, format!("effect `{}` (key {key}) {predicate}", effect.escape_debug()));
        error.0.key = Some(key);
        error
    }

    pub(crate) fn meeting(mut self, record: Option<Record>) -> Self {
        self.0.record = record;
        self
    }

    pub(crate) fn caused_by(mut self, source: StoreError) -> Self {
        self.0.source = Some(source);
        self
    }

    pub(crate) fn passing_in(mut self, span: Millis) -> Self {
        self.0.passes_in = Some(span);
        self
    }

    pub(crate) fn differing_in(mut self, names: Vec<String>) -> Self {
        self.0.differences = names;
        self
    }

    /// For a [`Mismatch`](ErrorKind::Mismatch), the arguments and members in which the call differs.
    #[must_use]
    pub fn differences(&self) -> &[String] {
        &self.0.differences
    }

    /// What a queue worker should do with the message that led to this call.
    #[must_use]
    pub fn advice(&self) -> Advice {
        let seconds = |seconds| Advice::RetryAfter(Duration::from_secs(seconds));
        match (self.kind(), self.0.passes_in) {
            (_, Some(span)) => Advice::RetryAfter(Duration::from_millis(span)),
            (ErrorKind::InProgress, _) => seconds(1),
            (ErrorKind::Store, _) => seconds(5),
            _ => Advice::Park,
        }
    }

    /// The cause.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The call's key, unless the call failed before its key was computed.
    #[must_use]
    pub fn key(&self) -> Option<KeyHash> {
        self.0.key
    }

    /// The existing record that the call found in the store, if there was one.
    #[must_use]
    pub fn record(&self) -> Option<&Record> {
        self.0.record.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl error::Error for Error {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        // This error's message already includes the store error's, so the chain skips to its cause.
        self.0.source.as_ref()?.source()
    }
}

impl From<StoreError> for Error {
    fn from(source: StoreError) -> Self {
        Self::new(ErrorKind::Store, source.to_string()).caused_by(source)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
