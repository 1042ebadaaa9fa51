//! Notes on what MessagePack cannot say about a value. They follow the value, unless they are
//! empty.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Display, Error};

use serde::ser::{self, Serialize, Serializer};

type Name = &'static str;

#[derive(Default)]
pub(super) struct Notes<N = String> {
    /// For each nil that stands for a `Some`, how many nils come before it, and how many `Some`s
    /// enclose it.
    pub(super) somes: BTreeMap<u64, u32>,
    /// The members that `skip_serializing_if` left out.
    pub(super) omitted: BTreeSet<N>,
}

impl Notes<Name> {
    #[inline]
    pub(super) fn of<T: Serialize>(value: &T) -> Option<Self> {
        let mut survey = Survey::default();
        value.serialize(&mut survey).ok().and(Some(survey.notes))
    }

    #[inline]
    pub(super) fn append_to(&self, bytes: &mut Vec<u8>) {
        if !self.somes.is_empty() || !self.omitted.is_empty() {
            rmp_serde::encode::write(bytes, &(&self.somes, &self.omitted))
                .expect("a Vec takes any write");
        }
    }
}

impl Notes {
    /// `rest` is what follows a stored value.
    pub(super) fn parse(rest: &[u8]) -> Self {
        let (somes, omitted) = rmp_serde::from_slice(rest).unwrap_or_default();
        Self { somes, omitted }
    }
}

/// Walks a value as rmp-serde does. Each method answers whether its value is written as nil.
#[derive(Default)]
struct Survey {
    nils: u64,
    notes: Notes<Name>,
}

type IsNil = Result<bool, Error>;

macro_rules! scalars {
    ($($method:ident($($ty:ty),*))*) => {$(
        #[inline]
        fn $method(self, $(_: $ty),*) -> IsNil {
            Ok(false)
        }
    )*};
}

macro_rules! openers {
    ($($method:ident($($ty:ty),*))*) => {$(
        #[inline]
        fn $method(self, $(_: $ty),*) -> Result<Self, Error> {
            Ok(self)
        }
    )*};
}

impl Serializer for &mut Survey {
    type Ok = bool;
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    scalars! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128) serialize_f32(f32) serialize_f64(f64)
        serialize_unit_struct(Name) serialize_unit_variant(Name, u32, Name)
    }
    openers! {
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_tuple_struct(Name, usize) serialize_tuple_variant(Name, u32, Name, usize)
        serialize_struct(Name, usize) serialize_struct_variant(Name, u32, Name, usize)
    }

    #[inline]
    fn serialize_unit(self) -> IsNil {
        self.nils += 1;
        Ok(true)
    }

    #[inline]
    fn serialize_none(self) -> IsNil {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> IsNil {
        let is_nil = value.serialize(&mut *self)?;
        if is_nil {
            *self.notes.somes.entry(self.nils - 1).or_default() += 1;
        }
        Ok(is_nil)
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
    ($($trait:ident { $($method:ident($($name:ty)?))* } $($skip:ident)?;)*) => {$(
        impl ser::$trait for &mut Survey {
            type Ok = bool;
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Result<(), Error> {
                value.serialize(&mut **self).map(drop)
            })*

            $(fn $skip(&mut self, name: Name) -> Result<(), Error> {
                self.notes.omitted.insert(name);
                Ok(())
            })?

            #[inline]
            fn end(self) -> IsNil {
                Ok(false)
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element() };
    SerializeTuple { serialize_element() };
    SerializeTupleStruct { serialize_field() };
    SerializeTupleVariant { serialize_field() };
    SerializeMap { serialize_key() serialize_value() };
    SerializeStruct { serialize_field(Name) } skip_field;
    SerializeStructVariant { serialize_field(Name) } skip_field;
}
