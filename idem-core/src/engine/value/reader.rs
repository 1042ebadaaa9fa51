//! Deserializes a [`Tree`], with its numbers exact and its `Some`s in place.

use std::iter;
use std::sync::LazyLock;

use serde::de::value::{Error, MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde::{Serialize, forward_to_deserialize_any};

use super::notes::Notes;
use super::tree::Tree;
use crate::engine::key::number;
use crate::engine::key::recognize::{JSON_NUMBER, RAW_JSON};

pub(super) const INEXACT: &str = "it holds a number with more digits than a float keeps";

/// Whether some crate in this build has turned on `serde_json`'s `arbitrary_precision`.
static KEEPS_DIGITS: LazyLock<bool> = LazyLock::new(|| {
    "0.10".parse::<serde_json::Number>().is_ok_and(|number| number.to_string() == "0.10")
});

/// Deserializes `tree`. A type does not say how it wants a number or a value such as `Some(None)`,
/// so each way is tried, the most literal first.
pub(super) fn read<T: Serialize + DeserializeOwned>(
    tree: &Tree,
    notes: &Notes,
) -> Result<T, Error> {
    let attempt = |unwrapped| {
        let with = |spelled| T::deserialize(Reader { tree, unwrapped, spelled });
        with(*KEEPS_DIGITS).or_else(|error| if *KEEPS_DIGITS { with(false) } else { Err(error) })
    };
    // A member with `deserialize_with` may add the outer `Some` itself, as in a PATCH request.
    let is_exact =
        |value: &T| Notes::of(value).is_some_and(|ours| ours.somes.len() == notes.somes.len());
    attempt(0).or_else(|error| {
        let retried = (!notes.somes.is_empty()).then(|| attempt(1).ok().filter(is_exact));
        retried.flatten().ok_or(error)
    })
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    tree: &'a Tree,
    /// How many of the `Some`s around a nil are taken to be read already.
    unwrapped: u32,
    /// Whether a number is passed as its spelling, in the way that `arbitrary_precision` expects.
    spelled: bool,
}

impl<'de> Reader<'de> {
    fn members(
        self,
        members: &'de [(Tree, Tree)],
    ) -> MapDeserializer<'de, impl Iterator<Item = (Self, Self)>, Error> {
        let child = move |tree| Self { tree, ..self };
        MapDeserializer::new(members.iter().map(move |(key, value)| (child(key), child(value))))
    }

    fn number<V: Visitor<'de>>(self, text: &str, visitor: V) -> Result<V::Value, Error> {
        if let Ok(number) = text.parse() {
            visitor.visit_u64(number)
        } else if let Ok(number @ ..0) = text.parse() {
            visitor.visit_i64(number)
        } else if self.spelled {
            visitor.visit_map(MapDeserializer::new(iter::once((JSON_NUMBER, text))))
        } else if let (Some(_), Ok(number)) = (number::as_json_reads_it(text), text.parse()) {
            visitor.visit_f64(number)
        } else {
            Err(de::Error::custom(INEXACT))
        }
    }
}

impl<'de> IntoDeserializer<'de, Error> for Reader<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Defines the methods by which a type asks for one kind of scalar. They can parse it from the text
/// of a JSON number or key.
macro_rules! parsed {
    ($($method:ident => $visit:ident $(or $from_bytes:path)?,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            match self.tree {
                Tree::Number(text) | Tree::Key(text) => {
                    visitor.$visit(text.parse().map_err(de::Error::custom)?)
                }
                $(Tree::Bytes(bytes) => {
                    visitor.$visit($from_bytes(bytes[..].try_into().map_err(de::Error::custom)?))
                })?
                _ => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Reader<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.tree {
            Tree::Nil(somes) if *somes > self.unwrapped => self.deserialize_option(visitor),
            Tree::Nil(_) => visitor.visit_unit(),
            Tree::Bool(value) => visitor.visit_bool(*value),
            Tree::Unsigned(value) => visitor.visit_u64(*value),
            Tree::Signed(value) => visitor.visit_i64(*value),
            Tree::F32(value) => visitor.visit_f32(*value),
            Tree::F64(value) => visitor.visit_f64(*value),
            Tree::Number(text) => self.number(text, visitor),
            Tree::Text(text) | Tree::Key(text) => visitor.visit_borrowed_str(text),
            Tree::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Tree::List(items) => {
                SeqDeserializer::new(items.iter().map(|tree| Self { tree, ..self }))
                    .deserialize_any(visitor)
            }
            Tree::Map(members) => self.members(members).deserialize_any(visitor),
        }
    }

    parsed! {
        deserialize_bool => visit_bool,
        deserialize_u8 => visit_u8, deserialize_u16 => visit_u16,
        deserialize_u32 => visit_u32, deserialize_u64 => visit_u64,
        deserialize_i8 => visit_i8, deserialize_i16 => visit_i16,
        deserialize_i32 => visit_i32, deserialize_i64 => visit_i64,
        deserialize_f32 => visit_f32, deserialize_f64 => visit_f64,
        deserialize_u128 => visit_u128 or u128::from_be_bytes,
        deserialize_i128 => visit_i128 or i128::from_be_bytes,
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.tree {
            Tree::Nil(somes) if *somes <= self.unwrapped => visitor.visit_none(),
            Tree::Nil(_) => visitor.visit_some(Self { unwrapped: self.unwrapped + 1, ..self }),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.tree {
            Tree::List(items) if items.is_empty() => visitor.visit_unit(),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if name != RAW_JSON {
            return visitor.visit_newtype_struct(self);
        }
        visitor.visit_map(MapDeserializer::new(iter::once((RAW_JSON, self.tree.to_string()))))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.tree {
            Tree::Text(variant) | Tree::Key(variant) => {
                visitor.visit_enum(variant.as_str().into_deserializer())
            }
            Tree::Map(members) if members.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(self.members(members)))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit seq tuple tuple_struct map struct identifier
    }
}
