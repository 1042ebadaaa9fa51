//! How a call stores and replays its value.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::CallContext;
use super::with::{Borrowed, Owned, With};
use crate::engine::error::Error;
use crate::engine::failure::Conclusion;
use crate::engine::protocol::Refusal;
use crate::engine::record::Record;
use crate::engine::value::{self, Encoding, Outline, Value};

/// A type's `==`.
pub(crate) type Equal<T> = fn(&T, &T) -> bool;

/// How to store and replay a `T`.
#[derive(Debug)]
pub struct Codec<T> {
    encode: fn(&T, usize) -> Value,
    decode: fn(Encoding, &[u8]) -> Result<T, String>,
    /// Like `decode`, for a value that this very type wrote.
    read: fn(Encoding, &[u8]) -> Result<T, String>,
    equal: Option<Equal<T>>,
    /// Whether a value gives the same bytes each time. It may not under `with`, which can encrypt.
    is_repeatable: bool,
    on_replay: fn(&mut T, &Record),
    pub(super) outcome: fn(&T) -> Conclusion,
    pub(super) outline: fn() -> Outline,
}

impl<T> Codec<T> {
    pub(crate) fn new() -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self {
            encode: Value::encode,
            decode: value::decode,
            read: value::read,
            equal: None,
            is_repeatable: true,
            on_replay: |_, _| {},
            outcome: |_| Conclusion::Done,
            outline: Outline::of::<T>,
        }
    }

    pub(crate) fn with<W: With<T>>() -> Self {
        Self {
            encode: |value, limit| Value::encode(&Borrowed::<W, T>(value, PhantomData), limit),
            decode: |encoding, bytes| value::decode(encoding, bytes).map(|it: Owned<W, T>| it.0),
            read: |encoding, bytes| value::read(encoding, bytes).map(|it: Owned<W, T>| it.0),
            equal: None,
            is_repeatable: false,
            on_replay: |_, _| {},
            outcome: |_| Conclusion::Done,
            outline: Outline::of::<Owned<W, T>>,
        }
    }

    /// Sets the `==` with which the first call compares its value to a copy read from the stored
    /// bytes. That notices a member which `Serialize` leaves out.
    #[must_use]
    pub fn verified_by(self, equal: Option<Equal<T>>) -> Self {
        Self { equal, ..self }
    }

    /// The `on_replay` option.
    #[must_use]
    pub fn on_replay(self, on_replay: fn(&mut T, &Record)) -> Self {
        Self { on_replay, ..self }
    }

    /// The `outcome` option.
    #[must_use]
    pub fn outcome(self, outcome: fn(&T) -> Conclusion) -> Self {
        Self { outcome, ..self }
    }

    pub(crate) fn encode(&self, value: &T, context: &CallContext) -> Value {
        let mut stored = (self.encode)(value, context.idem.0.max_value_size);
        let is_whole = |copy: &T| match self.equal {
            Some(equal) if equal(value, copy) => true,
            // A value that holds a NaN does not equal itself, so its `==` proves nothing.
            Some(equal) if equal(value, value) => false,
            _ if !self.is_repeatable => true,
            _ => value::are_alike(&stored.bytes, &(self.encode)(copy, usize::MAX).bytes),
        };
        if (self.read)(stored.encoding, &stored.bytes).is_ok_and(|copy| !is_whole(&copy)) {
            stored.encoding = Encoding::Partial;
        }
        stored
    }

    pub(crate) fn replay(&self, record: &Record, context: &CallContext) -> Result<T, Error> {
        let mut value = (self.decode)(record.head().encoding, record.parts().value)
            .map_err(|why| context.refuse(Refusal::Unreadable(why), Some(record.clone())))?;
        context.report("replayed", record.attempts());
        (self.on_replay)(&mut value, record);
        Ok(value)
    }
}
