//! What the engine needs to know about a function's `T` and `E`.
//!
//! Each bound is asked for in one place, so that a type which lacks it gives one compile error.

use std::convert::identity;
use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::call::carry::{Keep, Return};
use crate::engine::call::codec::{Codec, Equal};
use crate::engine::call::run::{Describe, describe};
use crate::engine::call::with::With;
use crate::{Error, Failure};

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

/// Names the `T` of a `Result`, for the places where the compiler cannot infer it.
pub trait Fallible {
    /// The `T`.
    type Value;
}

impl<T, E> Fallible for Result<T, E> {
    type Value = T;
}

/// A value that can be replayed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored and replayed",
    label = "this value is stored, and returned to every retry",
    note = "it needs `serde::Serialize` and `serde::de::DeserializeOwned`: derive `Serialize` and \
            `Deserialize` for it, add those bounds, or say how with `with = module`"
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
    note = "otherwise add `map_err = path`, a function from `idem_core::Error` to `{Self}`"
)]
pub trait FromIdem: From<Error> {}

#[diagnostic::do_not_recommend]
impl<E: From<Error>> FromIdem for E {}

/// Names the `T` and `E` of a function that returns `R`, to ask for their bounds one by one.
#[derive(Debug)]
pub struct Types<R, T, E> {
    /// Converts the body's return value to a plain `Result`.
    pub take: fn(R) -> Result<T, E>,
    /// Converts a plain `Result` to the function's return type.
    pub give: fn(Result<T, E>) -> R,
}

// `Types` is `Copy` so that its methods can take `self` by value. Otherwise a blanket trait's
// method of the same name could be found first.
impl<R, T, E> Copy for Types<R, T, E> {}

impl<R, T, E> Clone for Types<R, T, E> {
    fn clone(&self) -> Self {
        *self
    }
}

/// The types of a function that returns `R`.
#[must_use]
pub fn types<R: Returns<T, E>, T, E>() -> Types<R, T, E> {
    R::TYPES
}

#[expect(clippy::unused_self, reason = "the receiver is what carries the types")]
impl<R, T, E> Types<R, T, E> {
    /// How to store and replay the value.
    #[must_use]
    pub fn codec(self) -> Codec<T>
    where
        T: Storable,
    {
        Codec::new()
    }

    /// The `with` option.
    #[must_use]
    pub fn codec_with<W: With<T>>(self) -> Codec<T> {
        Codec::with::<W>()
    }

    /// The `map_err` option.
    pub fn lift_with(self, map_err: fn(Error) -> E) -> fn(Error) -> E {
        map_err
    }

    /// How to report a refusal.
    #[must_use]
    pub fn lift(self) -> fn(Error) -> E
    where
        E: FromIdem,
    {
        E::from
    }

    /// The error's own [`Failure`].
    #[must_use]
    pub fn failure(self) -> fn(&E) -> bool
    where
        E: Failure,
    {
        E::may_have_happened
    }

    /// How to get the text of an error, for `resume`.
    #[must_use]
    pub fn describe(self) -> Describe<E>
    where
        E: Display,
    {
        describe
    }

    /// Always `None`. Returning it tells `?` in a `recover` expression what type to give.
    #[must_use]
    pub fn no_answer(self) -> Option<Result<Option<T>, E>> {
        None
    }

    /// The `on_error` option.
    pub fn doubt_if<J: FnOnce(&E) -> bool>(self, judge: J) -> J {
        judge
    }
}

/// The trait that `(&&types).__idem_carrier()` resolves to if the error is `Send`.
pub trait SendError {
    /// How to treat the error.
    fn __idem_carrier(&self) -> Keep {
        Keep
    }
}

impl<R, T, E: Send> SendError for &Types<R, T, E> {}

/// The fallback for [`SendError`], if the error is not known to be `Send`.
pub trait LocalError {
    /// How to treat the error.
    fn __idem_carrier(&self) -> Return {
        Return
    }
}

impl<R, T, E> LocalError for Types<R, T, E> {}

/// The trait that `(&&types).__idem_equality()` resolves to if the value has `PartialEq`.
pub trait HasEquality<T> {
    /// The value's `==`.
    fn __idem_equality(&self) -> Option<Equal<T>>;
}

impl<R, T: PartialEq, E> HasEquality<T> for &Types<R, T, E> {
    fn __idem_equality(&self) -> Option<Equal<T>> {
        Some(T::eq)
    }
}

/// The fallback for [`HasEquality`], if the value is not known to have `PartialEq`.
pub trait LacksEquality<T> {
    /// Always `None`.
    fn __idem_equality(&self) -> Option<Equal<T>> {
        None
    }
}

impl<R, T, E> LacksEquality<T> for Types<R, T, E> {}
