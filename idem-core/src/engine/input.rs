//! Makes keys, hashes and states from a caller's input, or says what is wrong with it.
//!
//! An [`Error`] can hold a record, so `key` and `record` lie below it and never make one themselves.

use std::str::FromStr;

use serde::Serialize;

use crate::KeyHash;
use crate::engine::error::{Error, ErrorKind};
use crate::engine::key::Key;
use crate::engine::key::fields::{Fields, Order};
use crate::engine::record::State;

impl Key {
    /// Starts a key for the effect called `effect`.
    #[inline]
    pub fn builder(effect: &str) -> KeyBuilder {
        KeyBuilder(Fields::new(effect, Order::Any))
    }
}

/// Collects the fields of a [`Key`], in any order.
#[derive(Debug)]
#[must_use]
pub struct KeyBuilder(Fields);

impl KeyBuilder {
    /// Adds a field. One that is `None` is left out.
    #[inline]
    pub fn field<T: Serialize + ?Sized>(mut self, name: &str, value: &T) -> Self {
        self.0.field(name, value);
        self
    }

    /// Adds a field that is hashed, but not stored readably.
    pub fn redacted<T: Serialize + ?Sized>(mut self, name: &str, value: &T) -> Self {
        self.0.redacted(name, value);
        self
    }

    /// Finishes the key.
    ///
    /// # Errors
    ///
    /// [`BadKey`](ErrorKind::BadKey), if a field cannot be encoded faithfully, two share a name,
    /// or all are `None` or empty.
    #[inline]
    pub fn build(mut self) -> Result<Key, Error> {
        finish_key(&mut self.0)
    }
}

#[inline]
pub(crate) fn finish_key(fields: &mut Fields) -> Result<Key, Error> {
    fields.build().map_err(|message| Error::new(ErrorKind::BadKey, message))
}

/// Reads 64 hex digits.
impl FromStr for KeyHash {
    type Err = Error;

    fn from_str(hex: &str) -> Result<Self, Error> {
        Self::from_hex(hex.trim())
            .ok_or_else(|| Error::new(ErrorKind::InvalidInput, "a key is 64 hex digits"))
    }
}

/// Reads a state's name in any case, with `-`, `_` or a space inside it.
impl FromStr for State {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.trim().to_lowercase().replace(['_', ' '], "-");
        let mut states = [Self::Running, Self::Done, Self::InDoubt, Self::Free].into_iter();
        states.find(|state| state.to_string() == name).ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, "the states are running, done, in-doubt and free")
        })
    }
}
