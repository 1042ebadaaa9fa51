//! The `with` option: a result that is stored through a module, as with serde's own `with`.

#![allow(clippy::missing_errors_doc, reason = "it is public only for the attribute's expansion")]

use std::marker::PhantomData;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The two functions of a module.
pub trait With<T> {
    /// Its `serialize`.
    fn serialize<S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error>;

    /// Its `deserialize`.
    fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error>;
}

pub(super) struct Borrowed<'a, W, T>(pub(super) &'a T, pub(super) PhantomData<W>);

pub(super) struct Owned<W, T>(pub(super) T, PhantomData<W>);

impl<W: With<T>, T> Serialize for Borrowed<'_, W, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        W::serialize(self.0, serializer)
    }
}

impl<W: With<T>, T> Serialize for Owned<W, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        W::serialize(&self.0, serializer)
    }
}

impl<'de, W: With<T>, T> Deserialize<'de> for Owned<W, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        W::deserialize(deserializer).map(|value| Self(value, PhantomData))
    }
}
