//! What the engine needs to know about a function's `T` and `E`.
//!
//! Each bound is asked for in one place, so that a type which lacks it gives one compile error.

use std::convert::{Infallible, identity};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::scope::Scope;
use crate::error::Error;
use crate::failure::Failure;
use crate::protocol::Refusal;
use crate::record::Record;
use crate::value::{self, Encoding, Value};

/// A `Result`, under any alias.
#[diagnostic::on_unimplemented(
    message = "an idempotent function must return a `Result`, not `{Self}`",
    label = "idem needs a way to report that a call was refused",
    note = "return `Result<{Self}, E>`, where `E: From<idem_core::Error>`"
)]
pub trait Returns<T, E>: Sized {
    /// Conversions that change nothing, and let the rest of the expansion ignore the alias.
    const TYPES: Types<Self, T, E>;
}

#[diagnostic::do_not_recommend]
impl<T, E> Returns<T, E> for Result<T, E> {
    const TYPES: Types<Self, T, E> = Types { take: identity, give: identity };
}

/// A value that can be replayed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored and replayed",
    label = "this value is stored, and returned to every retry",
    note = "it needs `serde::Serialize` and `serde::de::DeserializeOwned`: derive `Serialize` and \
            `Deserialize` for it, or add those bounds"
)]
pub trait Storable: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Storable for T {}

/// An error that can carry idem's.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot carry an `idem_core::Error`",
    label = "a refused call is reported through this error type",
    note = "if the type is yours, write `impl From<idem_core::Error> for {Self}`, or with thiserror \
            add a variant `Idem(#[from] idem_core::Error)`",
    note = "otherwise return an error type of your own, or one such as `anyhow::Error`"
)]
pub trait FromIdem: From<Error> {}

#[diagnostic::do_not_recommend]
impl<E: From<Error>> FromIdem for E {}

/// Names the `T` and `E` of a function that returns `R`, to ask for their bounds one by one.
#[derive(Debug)]
pub struct Types<R, T, E> {
    /// From the body.
    pub take: fn(R) -> Result<T, E>,
    /// To the caller.
    pub give: fn(Result<T, E>) -> R,
}

/// The types of a function that returns `R`.
#[must_use]
pub fn types<R: Returns<T, E>, T, E>() -> Types<R, T, E> {
    R::TYPES
}

/// Whether a failure may have acted.
pub(crate) type Judge<E> = fn(&E) -> bool;

#[expect(clippy::unused_self, reason = "the receiver is what carries the types")]
impl<R, T, E> Types<R, T, E> {
    /// How to store and replay the value.
    #[must_use]
    pub fn codec(&self) -> Codec<T>
    where
        T: Storable,
    {
        Codec::new()
    }

    /// How to report a refusal.
    #[must_use]
    pub fn lift(&self) -> fn(Error) -> E
    where
        E: FromIdem,
    {
        E::from
    }

    /// The error's own [`Failure`].
    #[must_use]
    pub fn failure(&self) -> Judge<E>
    where
        E: Failure,
    {
        E::may_have_happened
    }

    /// Always `None`. Returning it tells `?` in a `recover` expression what type to give.
    #[must_use]
    pub fn no_answer(&self) -> Option<Result<Option<T>, E>> {
        None
    }

    /// The `on_error` option.
    pub fn doubt_if(&self, judge: Judge<E>) -> Judge<E> {
        judge
    }
}

/// How to store and replay a `T`.
#[derive(Debug)]
pub struct Codec<T> {
    encode: fn(&T, usize) -> Value,
    decode: fn(Encoding, &[u8]) -> Result<T, String>,
    /// Like `decode`, for a value that this very type wrote.
    read: fn(Encoding, &[u8]) -> Result<T, String>,
    equal: Option<Equal<T>>,
    on_replay: fn(&mut T, &Record),
}

impl<T> Codec<T> {
    pub(crate) fn new() -> Self
    where
        T: Storable,
    {
        Self {
            encode: Value::encode,
            decode: value::decode,
            read: value::read,
            equal: None,
            on_replay: |_, _| {},
        }
    }

    /// Has the first call check that its value would be replayed whole.
    #[must_use]
    pub fn verified_by(self, equal: Option<Equal<T>>) -> Self {
        Self { equal, ..self }
    }

    /// The `on_replay` option.
    #[must_use]
    pub fn on_replay(self, on_replay: fn(&mut T, &Record)) -> Self {
        Self { on_replay, ..self }
    }

    pub(crate) fn encode(&self, value: &T, scope: &Scope) -> Value {
        let mut stored = (self.encode)(value, scope.idem.0.max_value_size);
        // A value that holds a NaN does not equal itself, so its `==` proves nothing.
        if let Some(equal) = self.equal
            && let Ok(copy) = (self.read)(stored.encoding, &stored.bytes)
            && !equal(value, &copy)
            && equal(value, value)
        {
            stored.encoding = Encoding::Partial;
        }
        stored
    }

    pub(crate) fn replay(&self, record: &Record, scope: &Scope) -> Result<T, Error> {
        let mut value = (self.decode)(record.head().encoding, record.parts().value)
            .map_err(|why| scope.refuse(Refusal::Unreadable(why), Some(record.clone())))?;
        scope.report("replayed", record.attempts());
        (self.on_replay)(&mut value, record);
        Ok(value)
    }
}

/// Whether an error may be kept while the store is awaited.
pub trait Carry<E> {
    /// What is kept.
    type Carried;

    /// Hands the error back if it cannot be kept.
    fn carry(error: E) -> Result<Self::Carried, E>;

    /// The error again.
    fn restore(carried: Self::Carried) -> E;
}

/// Keeps the error, so that the call returns only once its failure is stored.
#[derive(Clone, Copy, Debug)]
pub struct Keep;

impl<E> Carry<E> for Keep {
    type Carried = E;

    fn carry(error: E) -> Result<E, E> {
        Ok(error)
    }

    fn restore(error: E) -> E {
        error
    }
}

/// For an error that is not `Send`: keeping it would make the future not `Send` either. The call
/// returns at once, and its failure is stored in the background, ahead of any retry.
#[derive(Clone, Copy, Debug)]
pub struct Return;

impl<E> Carry<E> for Return {
    type Carried = Infallible;

    fn carry(error: E) -> Result<Infallible, E> {
        Err(error)
    }

    fn restore(never: Infallible) -> E {
        match never {}
    }
}

/// Found first by `(&&types).carry()`.
pub trait SendError {
    /// How to treat the error.
    fn carry(&self) -> Keep {
        Keep
    }
}

impl<R, T, E: Send> SendError for &Types<R, T, E> {}

/// Found otherwise.
pub trait LocalError {
    /// How to treat the error.
    fn carry(&self) -> Return {
        Return
    }
}

impl<R, T, E> LocalError for Types<R, T, E> {}

/// A type's `==`.
pub(crate) type Equal<T> = fn(&T, &T) -> bool;

/// Found first by `(&&types).__idem_equality()`.
pub trait HasEquality<T> {
    /// The value's `==`.
    fn __idem_equality(&self) -> Option<Equal<T>>;
}

impl<R, T: PartialEq, E> HasEquality<T> for &Types<R, T, E> {
    fn __idem_equality(&self) -> Option<Equal<T>> {
        Some(T::eq)
    }
}

/// Found otherwise.
pub trait LacksEquality<T> {
    /// Always `None`.
    fn __idem_equality(&self) -> Option<Equal<T>> {
        None
    }
}

impl<R, T, E> LacksEquality<T> for Types<R, T, E> {}
