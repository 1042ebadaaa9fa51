//! How a call stores and replays its value.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::CallContext;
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
            on_replay: |_, _| {},
            outcome: |_| Conclusion::Done,
            outline: Outline::of::<T>,
        }
    }

    /// Lets the first call notice a loss that the stored bytes do not show.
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
