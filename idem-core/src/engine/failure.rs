//! How a program says whether a failed body did anything.

use std::str::FromStr;

use crate::engine::error::{Error, ErrorKind};

/// An error that knows whether the effect may have happened anyway.
///
/// ```
/// enum ChargeError {
///     UnknownCustomer,
///     Timeout,
///     Idem(idem_core::Error),
/// }
///
/// impl idem_core::Failure for ChargeError {
///     fn may_have_happened(&self) -> bool {
///         !matches!(self, Self::UnknownCustomer)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "idem cannot tell whether a failure with `{Self}` did anything",
    label = "does this error mean that nothing happened?",
    note = "a failure that did nothing must free the key for a retry; one that may have acted, \
            such as a timeout, must leave it in doubt",
    note = "if the error type is yours, write `impl idem_core::Failure for {Self} \
            {{ fn may_have_happened(&self) -> bool {{ .. }} }}`",
    note = "otherwise add `on_error = release` (no error ever acts), `on_error = doubt` (any may) \
            or `on_error = doubt_if(path)` to the attribute"
)]
pub trait Failure {
    /// `true` leaves the key in doubt. `false` frees it, so that a retry runs the body again.
    fn may_have_happened(&self) -> bool;
}

/// Always true: an outer body may have acted before an inner call failed.
impl Failure for Error {
    fn may_have_happened(&self) -> bool {
        true
    }
}

/// Says for every failure alike whether it may have acted. To decide for each error, implement
/// [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OnError {
    /// A failure did nothing. The key is freed.
    Release,
    /// A failure may have acted. The key is left in doubt.
    Doubt,
}

/// Reads `release` or `doubt`, in any case.
impl FromStr for OnError {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match &*text.trim().to_lowercase() {
            "release" => Ok(Self::Release),
            "doubt" => Ok(Self::Doubt),
            _ => Err(Error::new(ErrorKind::InvalidInput, "expected `release` or `doubt`")),
        }
    }
}

/// What an `Ok` value means, for the `outcome` option. The caller gets the value in each case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Conclusion {
    /// The effect is done, and the value is stored.
    Done,
    /// The value reports a failure that did nothing. The key is freed.
    Released,
    /// The value reports a failure that may have acted. The key is left in doubt.
    InDoubt,
}
