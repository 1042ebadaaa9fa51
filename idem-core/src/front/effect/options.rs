//! The types that record which options an [`Effect`](super::Effect) has been given.

use std::fmt::Display;
use std::future::{Ready, ready};

use crate::engine::call::run::describe;
use crate::{Attempt, Failure, OnError};

/// Failures are judged by their own [`Failure`].
#[derive(Clone, Copy, Debug)]
pub struct ByFailure;

/// Failures are judged by the closure given to [`doubt_if`](super::Effect::doubt_if).
#[derive(Clone, Copy, Debug)]
pub struct DoubtIf<F>(pub(super) F);

/// Says whether an `E` may have acted.
#[diagnostic::on_unimplemented(
    message = "idem cannot tell whether a failure with `{E}` did anything",
    note = "implement `idem_core::Failure` for it, or call `.on_error(..)` or `.doubt_if(..)`"
)]
pub trait Judges<E> {
    /// `true` leaves the key in doubt, and `false` frees it.
    fn may_have_happened(self, error: &E) -> bool;
}

#[diagnostic::do_not_recommend]
impl<E: Failure> Judges<E> for ByFailure {
    fn may_have_happened(self, error: &E) -> bool {
        error.may_have_happened()
    }
}

impl<E> Judges<E> for OnError {
    fn may_have_happened(self, _: &E) -> bool {
        self == Self::Doubt
    }
}

impl<E, F: FnOnce(&E) -> bool> Judges<E> for DoubtIf<F> {
    fn may_have_happened(self, error: &E) -> bool {
        self.0(error)
    }
}

/// The effect has no `recover`. An in-doubt effect then runs again only under `rerun_within`.
#[derive(Clone, Copy, Debug)]
pub struct NoRecover;

/// A sync `recover`, or none.
pub trait Recovers<T, E> {
    /// The value of the effect, if it happened.
    ///
    /// # Errors
    ///
    /// If that cannot be found out. The effect stays in doubt.
    fn ask(self, attempt: Attempt) -> Result<Option<T>, E>;
}

impl<T, E> Recovers<T, E> for NoRecover {
    fn ask(self, _: Attempt) -> Result<Option<T>, E> {
        Ok(None)
    }
}

impl<T, E, F: FnOnce(Attempt) -> Result<Option<T>, E>> Recovers<T, E> for F {
    fn ask(self, attempt: Attempt) -> Result<Option<T>, E> {
        self(attempt)
    }
}

/// An async `recover`, or none.
pub trait RecoversAsync<T, E> {
    /// The future that `ask` returns.
    type Answer: Future<Output = Result<Option<T>, E>>;

    /// Looks up the effect. The future gives its value, if it happened.
    fn ask(self, attempt: Attempt) -> Self::Answer;
}

impl<T, E> RecoversAsync<T, E> for NoRecover {
    type Answer = Ready<Result<Option<T>, E>>;

    fn ask(self, _: Attempt) -> Self::Answer {
        ready(Ok(None))
    }
}

impl<T, E, F, A> RecoversAsync<T, E> for F
where
    F: FnOnce(Attempt) -> A,
    A: Future<Output = Result<Option<T>, E>>,
{
    type Answer = A;

    fn ask(self, attempt: Attempt) -> A {
        self(attempt)
    }
}

/// Nothing is kept for a reconciler.
#[derive(Clone, Copy, Debug)]
pub struct NoResume;

/// The arguments and the last error are kept. See [`resume`](super::Effect::resume).
#[derive(Clone, Copy, Debug)]
pub struct Resume;

/// Says whether the text of an `E` is kept.
pub trait Describes<E> {
    /// The function that gives an error's text, or `None` if the text is not kept.
    const DESCRIBE: Option<fn(&E) -> String>;
}

impl<E> Describes<E> for NoResume {
    const DESCRIBE: Option<fn(&E) -> String> = None;
}

impl<E: Display> Describes<E> for Resume {
    const DESCRIBE: Option<fn(&E) -> String> = Some(describe);
}
