//! Finds a `Some` that MessagePack would write as nil, and so read back as `None`.

use std::fmt::{Display, Error};

use serde::ser::{self, Serialize, Serializer};

pub(super) fn hides_a_some<T: Serialize>(value: &T) -> bool {
    value.serialize(Search).is_err()
}

/// Answers whether a value is written as nil, and fails on finding one inside a `Some`.
struct Search;

type IsNil = Result<bool, Error>;

macro_rules! methods {
    ($answer:ty = $value:expr; $($method:ident($($ty:ty),*))*) => {$(
        fn $method(self, $(_: $ty),*) -> Result<$answer, Error> {
            Ok($value)
        }
    )*};
}

type Name = &'static str;

impl Serializer for Search {
    type Ok = bool;
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    methods!(bool = true; serialize_none() serialize_unit());
    methods! { bool = false;
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128) serialize_f32(f32) serialize_f64(f64)
        serialize_unit_struct(Name) serialize_unit_variant(Name, u32, Name)
    }
    methods! { Self = Self;
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_tuple_struct(Name, usize) serialize_tuple_variant(Name, u32, Name, usize)
        serialize_struct(Name, usize) serialize_struct_variant(Name, u32, Name, usize)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> IsNil {
        if value.serialize(self)? { Err(Error) } else { Ok(false) }
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> IsNil {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: Name, _: u32, _: Name, value: &T) -> IsNil
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self).and(Ok(false))
    }

    fn collect_str<T: Display + ?Sized>(self, _: &T) -> IsNil {
        Ok(false)
    }
}

macro_rules! compounds {
    ($($trait:ident { $($method:ident($($name:ty)?))* })*) => {$(
        impl ser::$trait for Search {
            type Ok = bool;
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Result<(), Error> {
                value.serialize(Self).map(drop)
            })*

            fn end(self) -> IsNil {
                Ok(false)
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(Name) }
    SerializeStructVariant { serialize_field(Name) }
}
