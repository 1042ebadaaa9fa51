//! How each shape of serde's data model is written.

use core::fmt::NumBuffer;
use std::any::type_name;
use std::fmt::Display;

use serde::ser::{self, Serialize, Serializer};

use super::split::Omitted;
use super::{Encoder, Mark, Unencodable};
use crate::engine::key::number;
use crate::engine::key::recognize::{self, Ordering, Speaker};

type Written = Result<(), Unencodable>;

/// The wrapper that keeps `Some(None)` apart from `None`. A `Some` of a value that starts with this
/// text is wrapped too, so that no value can be mistaken for the wrapper.
const SOME: &[u8] = br#"{"$some":"#;

impl Encoder {
    fn begin(&mut self, bracket: u8, shape: Shape) -> Compound<'_> {
        self.has_members |= shape == Shape::Struct;
        if let Some(split) = &mut self.split {
            split.next_is_set = false;
        }
        let mark = self.open(bracket);
        Compound { name: self.out.len(), encoder: self, mark, shape, in_variant: false, index: 0 }
    }

    fn begin_variant(&mut self, variant: &str, bracket: u8, shape: Shape) -> Compound<'_> {
        self.tag(variant);
        Compound { in_variant: true, ..self.begin(bracket, shape) }
    }

    fn sequence_shape(&self, type_name: &str) -> Result<Shape, Unencodable> {
        Ok(match recognize::ordering(type_name).ok_or(Unencodable::BlindToSets)? {
            _ if self.split.as_ref().is_some_and(|split| split.next_is_set) => Shape::Set,
            Ordering::List => Shape::List,
            Ordering::Adapted if self.strict => Shape::Unordered,
            Ordering::Set | Ordering::Adapted => Shape::Set,
        })
    }

    fn tag(&mut self, variant: &str) {
        self.raw("{");
        self.string(variant);
        self.raw(":");
    }

    fn float(&mut self, value: impl number::Float) -> Written {
        let text = value.canonical();
        if self.strict && !value.is_finite() {
            return Err(Unencodable::NotFinite);
        }
        if self.speaker.is_decimal && !number::survives_a_float(&text) {
            return Err(Unencodable::TooPrecise);
        }
        self.raw(&text);
        Ok(())
    }
}

macro_rules! integers {
    ($($method:ident: $ty:ty),*) => {$(
        #[inline]
        fn $method(self, value: $ty) -> Written {
            self.raw(value.format_into(&mut NumBuffer::new()));
            Ok(())
        }
    )*};
}

impl<'a> Serializer for &'a mut Encoder {
    type Ok = ();
    type Error = Unencodable;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    integers!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    integers!(serialize_i128: i128, serialize_u128: u128);

    fn serialize_bool(self, value: bool) -> Written {
        self.raw(if value { "true" } else { "false" });
        Ok(())
    }

    fn serialize_f32(self, value: f32) -> Written {
        self.float(value)
    }

    fn serialize_f64(self, value: f64) -> Written {
        self.float(value)
    }

    fn serialize_char(self, value: char) -> Written {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Written {
        if self.speaker.is_decimal {
            self.raw(&number::plain(text).ok_or(Unencodable::TooPrecise)?);
        } else if self.strict
            && number::has_trailing_zero(text)
            && self.speaker.may_hide_a_decimal()
        {
            return Err(Unencodable::HiddenDecimal);
        } else {
            self.string(text);
        }
        Ok(())
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Written {
        if self.strict && recognize::holds_unordered(type_name::<T>()) {
            return Err(Unencodable::Unordered);
        }
        self.speaker.is_decimal |= Speaker::of::<T>().is_decimal;
        self.serialize_str(&value.to_string())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Written {
        self.collect_seq(bytes)
    }

    fn serialize_none(self) -> Written {
        self.wrote_none = true;
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        let start = self.out.len();
        self.value(value)?;
        let text = &self.out[start..];
        if text == b"null" || text.starts_with(SOME) {
            self.out.splice(start..start, SOME.iter().copied());
            self.raw("}");
        }
        if let Some(split) = &mut self.split {
            split.wrote_some = true;
        }
        Ok(())
    }

    fn serialize_unit(self) -> Written {
        self.raw("null");
        Ok(())
    }

    fn serialize_unit_struct(self, _: &'static str) -> Written {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Written {
        self.string(variant);
        Ok(())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Written {
        self.value(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Written {
        self.tag(variant);
        self.value(value)?;
        self.raw("}");
        Ok(())
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'a>, Unencodable> {
        let shape = self.sequence_shape(self.speaker.name)?;
        Ok(self.begin(b'[', shape))
    }

    fn collect_seq<I>(self, items: I) -> Written
    where
        I: IntoIterator<Item: Serialize>,
    {
        let mut items = items.into_iter();
        if self.strict && self.speaker.is_buffered() && items.size_hint().0 > 1 {
            return Err(Unencodable::HiddenSet);
        }
        let shape = self.sequence_shape(type_name::<I>())?;
        let mut sequence = self.begin(b'[', shape);
        items.try_for_each(|item| sequence.element(&item))?;
        sequence.finish()
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound<'a>, Unencodable> {
        Ok(self.begin(b'[', Shape::List))
    }

    fn serialize_tuple_struct(
        self,
        _: &'static str,
        _: usize,
    ) -> Result<Compound<'a>, Unencodable> {
        Ok(self.begin(b'[', Shape::List))
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Compound<'a>, Unencodable> {
        Ok(self.begin_variant(variant, b'[', Shape::List))
    }

    /// A struct that uses `flatten` arrives as a map of unknown length.
    fn serialize_map(self, len: Option<usize>) -> Result<Compound<'a>, Unencodable> {
        Ok(self.begin(b'{', if len.is_some() { Shape::Map } else { Shape::Struct }))
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Compound<'a>, Unencodable> {
        let shape = match name {
            recognize::JSON_NUMBER => Shape::Number { exact: self.speaker.is_decimal },
            recognize::RAW_JSON if self.strict => return Err(Unencodable::RawJson),
            recognize::RAW_JSON => Shape::Map,
            _ => Shape::Struct,
        };
        Ok(self.begin(b'{', shape))
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Compound<'a>, Unencodable> {
        Ok(self.begin_variant(variant, b'{', Shape::Struct))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    List,
    Set,
    /// A list in a key that may have one item at most, because its order is arbitrary. Sorting it
    /// would change the keys that a fixed hasher gives.
    Unordered,
    Map,
    Struct,
    /// The struct that `serde_json` passes a number in, under `arbitrary_precision`.
    Number {
        exact: bool,
    },
}

pub(crate) struct Compound<'a> {
    encoder: &'a mut Encoder,
    mark: Mark,
    shape: Shape,
    in_variant: bool,
    /// Where the name of the current member starts.
    name: usize,
    /// How many items have been written.
    index: usize,
}

impl Compound<'_> {
    fn element<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        let (start, index) = (self.encoder.out.len(), self.index);
        self.index += 1;
        match (self.shape, &self.encoder.split) {
            (Shape::Set, _) => {
                self.encoder.whole(|encoder| encoder.value(value))?;
                let member = self.encoder.end_member(start, start);
                self.encoder.keep(member);
                return Ok(());
            }
            (Shape::Unordered, _) if index > 0 => return Err(Unencodable::Unordered),
            (_, None) => self.encoder.value(value)?,
            (_, Some(split)) => {
                let (is_exempt, index) = (split.is_exempt(value), index.to_string());
                if !(is_exempt && self.encoder.split_off(&index, value)?) {
                    self.encoder.at_position(index.as_bytes(), |encoder| encoder.value(value))?;
                }
            }
        }
        self.encoder.raw(",");
        Ok(())
    }

    /// Notes a struct's member, and says whether it was moved to a column of its own.
    #[inline]
    fn splits_off<T: Serialize + ?Sized>(
        &mut self,
        name: &str,
        value: &T,
    ) -> Result<bool, Unencodable> {
        let is_member = self.shape == Shape::Struct;
        Ok(is_member && self.encoder.split.is_some() && self.encoder.split_off(name, value)?)
    }

    fn field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Written {
        let Shape::Number { exact } = self.shape else {
            if self.splits_off(name, value)? {
                return Ok(());
            }
            self.name = self.encoder.name(name);
            return self.member(value, true);
        };
        let Ok(serde_json::Value::String(text)) = serde_json::to_value(value) else {
            return Err(Unencodable::Custom);
        };
        let number = if exact { number::plain(&text) } else { number::as_json_reads_it(&text) };
        self.encoder.out.truncate(self.mark.start);
        self.encoder.raw(&number.ok_or(Unencodable::TooPrecise)?);
        Ok(())
    }

    /// Finishes the member whose name has been written.
    fn member<T: Serialize + ?Sized>(&mut self, value: &T, omit_none: bool) -> Written {
        let name = self.name;
        let write = |encoder: &mut Encoder| encoder.member(name, value, omit_none);
        let member = if self.encoder.split.is_some() {
            let key = self.encoder.out[name..].to_vec();
            self.encoder.at_position(&key, write)?
        } else {
            write(self.encoder)?
        };
        if let Some(member) = member {
            self.encoder.keep(member);
        }
        Ok(())
    }

    fn finish(self) -> Written {
        match self.shape {
            Shape::List | Shape::Unordered => self.encoder.close(self.mark, b']'),
            Shape::Set => self.encoder.close_set(self.mark),
            Shape::Map | Shape::Struct => self.encoder.close_object(self.mark)?,
            Shape::Number { .. } => {}
        }
        if self.in_variant {
            self.encoder.raw("}");
        }
        Ok(())
    }
}

macro_rules! compounds {
    ($($trait:ident::$method:ident($($name:ident)?) => $write:ident;)*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = ();
            type Error = Unencodable;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Written {
                self.$write($($name,)? value)
            }

            $(/// A member that `skip_serializing_if` leaves out still differs from one that is there.
            fn skip_field(&mut self, $name: &'static str) -> Written {
                self.splits_off($name, &Omitted).map(drop)
            })?

            fn end(self) -> Written {
                self.finish()
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element() => element;
    SerializeTuple::serialize_element() => element;
    SerializeTupleStruct::serialize_field() => element;
    SerializeTupleVariant::serialize_field() => element;
    SerializeStruct::serialize_field(name) => field;
    SerializeStructVariant::serialize_field(name) => field;
}

impl ser::SerializeMap for Compound<'_> {
    type Ok = ();
    type Error = Unencodable;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Written {
        self.name = self.encoder.out.len();
        self.encoder.whole(|encoder| encoder.value(key))
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        self.member(value, false)
    }

    /// Only the members of a flattened struct have a bare `str` for a key, since no collection can
    /// hold one.
    fn serialize_entry<K, V>(&mut self, key: &K, value: &V) -> Written
    where
        K: Serialize + ?Sized,
        V: Serialize + ?Sized,
    {
        let is_member = type_name::<K>() == type_name::<str>();
        self.encoder.has_members |= is_member;
        if is_member
            && self.encoder.split.is_some()
            && let Ok(serde_json::Value::String(name)) = serde_json::to_value(key)
            && self.splits_off(&name, value)?
        {
            self.encoder.note_flattened(&name);
            return Ok(());
        }
        self.serialize_key(key)?;
        self.member(value, is_member)
    }

    fn end(self) -> Written {
        self.finish()
    }
}
