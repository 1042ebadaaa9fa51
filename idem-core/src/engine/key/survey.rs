//! Collects the [`Form`]s of a key's fields, as their values pass through serde.

use std::any::type_name;
use std::borrow::Cow;
use std::fmt::Display;
use std::{mem, ptr};

use serde::ser::{self, Serialize, Serializer};

use super::canonical::Unencodable;
use super::form::{BUILD, Form, Kind, Member, Presence};
use super::recognize::{self, JSON_NUMBER, Ordering, SERIALIZE_WITH, Speaker};

/// The limit on forms, because a recursive type has infinitely many paths. Any more are ignored.
pub(crate) const MAX_FORMS: usize = 256;

/// A tuple longer than this is taken for an array, whose items share one path.
const LONGEST_TUPLE: usize = 16;

type Seen = Result<Presence, Unencodable>;

/// The forms of one key. A survey is given only values that the key's encoder has accepted, so
/// their depth is bounded.
#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) forms: Vec<Form>,
    /// The key's fields that are optional.
    pub(crate) optional: Vec<String>,
    /// For a generic function, its type name with its generic arguments, and without them.
    generic: Option<(&'static str, &'static str)>,
    path: String,
}

impl Survey {
    pub(crate) fn within(instance: &'static str, declared: &'static str) -> Self {
        Self { generic: instance.contains('<').then_some((instance, declared)), ..Self::default() }
    }

    /// Whether `ty` is a generic argument of the function, and so may differ between calls.
    fn is_generic(&self, ty: &str) -> bool {
        let is_argument = |name: &str| {
            let is_whole = |(at, _)| {
                name[..at].ends_with(['<', ' ', '&'])
                    && name[at + ty.len()..].starts_with(['>', ','])
            };
            !ty.is_empty() && name.match_indices(ty).any(is_whole)
        };
        self.generic
            .is_some_and(|(instance, declared)| is_argument(instance) && !declared.contains(ty))
    }

    pub(super) fn field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) {
        if self.below(["", name], value).is_ok_and(|presence| presence != Presence::Always) {
            self.optional.push(name.into());
        }
    }

    fn below<T: Serialize + ?Sized>(&mut self, step: [&str; 2], value: &T) -> Seen {
        let parent = self.path.len();
        self.path.extend(step);
        let seen = self.value(value);
        self.path.truncate(parent);
        seen
    }

    fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> Seen {
        let speaker = Speaker::of::<T>();
        let ty = recognize::pointee(speaker.name);
        // A JSON value can have any form, and serde's copy of a flattened enum has lost its types.
        if ty.starts_with("serde_json::") || speaker.is_buffered() || self.is_generic(ty) {
            return Ok(Presence::Always);
        }
        let layout = (ty == speaker.name).then(|| (size_of_val(value), align_of_val(value)));
        value.serialize(Part { survey: self, ty, layout, is_decimal: speaker.is_decimal })
    }
}

/// The serializer that notes the form of one value.
struct Part<'a> {
    survey: &'a mut Survey,
    ty: &'static str,
    /// The size and the alignment.
    layout: Option<(usize, usize)>,
    is_decimal: bool,
}

impl<'a> Part<'a> {
    fn note(&mut self, kind: Kind) {
        let (survey, ty) = (&mut *self.survey, self.ty);
        let kind = if self.is_decimal { Kind::Number } else { kind };
        let is_known = |form: &Form| form.path == survey.path && form.kind == kind;
        if survey.forms.len() < MAX_FORMS && !survey.forms.iter().any(is_known) {
            let size = self.layout.map(|(size, _)| size);
            survey.forms.push(Form {
                path: survey.path.clone(),
                kind,
                ty: ty.into(),
                size,
                build: *BUILD,
            });
        }
    }

    fn open(self, is_indexed: bool) -> Compound<'a> {
        let parent = self.survey.path.len();
        Compound {
            part: self,
            parent,
            index: is_indexed.then_some(0),
            members: None,
            used: Some(0),
        }
    }

    fn open_variant(mut self, name: &'static str, index: u32) -> Compound<'a> {
        self.note(Kind::Variant(name.into(), Some(index as usize)));
        // The contents have no type of their own.
        let mut compound = Part { ty: "", layout: None, ..self }.open(true);
        compound.label(name);
        compound.used = None;
        compound
    }

    fn open_sequence(mut self, ty: &str) -> Compound<'a> {
        let is_list = recognize::ordering(ty) == Some(Ordering::List);
        self.note(if is_list { Kind::List } else { Kind::Set });
        self.open(false)
    }
}

macro_rules! scalars {
    ($($kind:ident: $($method:ident($ty:ty)),*;)*) => {$($(
        fn $method(mut self, _: $ty) -> Seen {
            self.note(Kind::$kind);
            Ok(Presence::Always)
        }
    )*)*};
}

impl<'a> Serializer for Part<'a> {
    type Ok = Presence;
    type Error = Unencodable;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    scalars! {
        Bool: serialize_bool(bool);
        Number: serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64);
        Number: serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64);
        Number: serialize_i128(i128), serialize_u128(u128), serialize_f32(f32), serialize_f64(f64);
        Text: serialize_char(char), serialize_str(&str);
        List: serialize_bytes(&[u8]);
    }

    fn collect_str<T: Display + ?Sized>(mut self, _: &T) -> Seen {
        self.is_decimal |= Speaker::of::<T>().is_decimal;
        self.serialize_str("")
    }

    fn serialize_none(self) -> Seen {
        Ok(Presence::Absent)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Seen {
        self.survey.value(value).and(Ok(Presence::Present))
    }

    fn serialize_unit(self) -> Seen {
        Ok(Presence::Always)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Seen {
        Ok(Presence::Always)
    }

    fn serialize_unit_variant(self, _: &'static str, index: u32, name: &'static str) -> Seen {
        let mut compound = self.open_variant(name, index);
        compound.part.note(Kind::Nothing);
        compound.finish()
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Seen {
        self.survey.value(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        index: u32,
        name: &'static str,
        value: &T,
    ) -> Seen {
        let compound = self.open_variant(name, index);
        compound.part.survey.value(value).and(compound.finish())
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'a>, Unencodable> {
        let ty = self.ty;
        Ok(self.open_sequence(ty))
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Seen {
        let mut sequence = self.open_sequence(type_name::<I>());
        items.into_iter().try_for_each(|item| sequence.element(&item))?;
        sequence.finish()
    }

    fn serialize_tuple(mut self, len: usize) -> Result<Compound<'a>, Unencodable> {
        if len > LONGEST_TUPLE {
            self.note(Kind::List);
        }
        Ok(self.open(len <= LONGEST_TUPLE))
    }

    fn serialize_tuple_struct(
        self,
        _: &'static str,
        len: usize,
    ) -> Result<Compound<'a>, Unencodable> {
        self.serialize_tuple(len)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        index: u32,
        name: &'static str,
        _: usize,
    ) -> Result<Compound<'a>, Unencodable> {
        Ok(self.open_variant(name, index))
    }

    /// A struct that uses `flatten` arrives as a map of unknown length.
    fn serialize_map(mut self, len: Option<usize>) -> Result<Compound<'a>, Unencodable> {
        if len.is_some() {
            self.note(Kind::Map);
        }
        Ok(Compound { members: len.is_none().then(Vec::new), ..self.open(false) })
    }

    fn serialize_struct(
        mut self,
        name: &'static str,
        len: usize,
    ) -> Result<Compound<'a>, Unencodable> {
        if name == JSON_NUMBER {
            self.note(Kind::Number);
            return Ok(self.open(false));
        }
        // An untagged enum hands over to the struct in its variant, which then has another name.
        let speaks_for_itself =
            self.ty.split('<').next().is_some_and(|path| recognize::last_segment(path) == name);
        let mut compound = Compound { members: Some(Vec::with_capacity(len)), ..self.open(false) };
        if !speaks_for_itself {
            compound.label(name);
            compound.used = None;
        }
        Ok(compound)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        index: u32,
        name: &'static str,
        _: usize,
    ) -> Result<Compound<'a>, Unencodable> {
        Ok(Compound { members: Some(Vec::new()), ..self.open_variant(name, index) })
    }
}

struct Compound<'a> {
    part: Part<'a>,
    /// The length of the path before any label.
    parent: usize,
    /// The position of the next item of a tuple.
    index: Option<usize>,
    /// The members so far. It is `None` for a list, a set or a map.
    members: Option<Vec<Member>>,
    /// The bytes that the members take, if all are known.
    used: Option<usize>,
}

impl Compound<'_> {
    /// Adds the variant's name to the path, to keep its contents apart from those of other
    /// variants.
    fn label(&mut self, variant: &str) {
        self.part.survey.path.extend(["(", variant, ")"]);
    }

    fn element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Unencodable> {
        let Some(next) = &mut self.index else {
            return self.part.survey.below(["", "[]"], value).map(drop);
        };
        // An item is never left out, even if it is `None`.
        let name = mem::replace(next, *next + 1).to_string();
        self.part.survey.below([".", &name], value)?;
        self.add(
            Member { name: name.into(), presence: Presence::Always },
            Some(size_of_val(value)),
        );
        Ok(())
    }

    fn member<T: Serialize + ?Sized>(
        &mut self,
        name: impl Into<Cow<'static, str>>,
        value: &T,
    ) -> Result<(), Unencodable> {
        let (name, ty) = (name.into(), type_name::<T>());
        if self.members.is_none() {
            return Ok(());
        }
        let mut presence = Presence::Always;
        // serde writes an internal tag as a literal `str`. Any other `str` is the caller's data.
        let is_internal_tag = ty == type_name::<str>() && is_literal(value);
        if !is_internal_tag {
            presence = self.part.survey.below([".", &name], value)?;
        }
        if is_internal_tag || ty.ends_with("AdjacentlyTaggedEnumVariant") {
            let variant = text(value);
            self.part.note(Kind::Variant(variant.clone().into(), None));
            self.label(&variant);
            self.used = None;
        }
        let size = (!ty.contains(SERIALIZE_WITH)).then(|| size_of_val(value));
        self.add(Member { name, presence }, size);
        Ok(())
    }

    fn add(&mut self, member: Member, size: Option<usize>) {
        self.used = self.used.zip(size).map(|(used, size)| used + size);
        self.members.get_or_insert_default().push(member);
    }

    #[expect(clippy::unnecessary_wraps, reason = "serde's methods return it")]
    fn finish(mut self) -> Seen {
        if let Some(members) = self.members {
            let sizes = self.used.zip(self.part.layout);
            let has_slack =
                sizes.is_some_and(|(used, (size, align))| used.next_multiple_of(align) < size);
            self.part.note(Kind::Struct { members, has_slack });
        }
        self.part.survey.path.truncate(self.parent);
        Ok(Presence::Always)
    }
}

/// Whether `value` is a literal of the program, judged by its address. Literals lie shortly before
/// the program's mutable statics, and the heap and the stacks do not.
fn is_literal<T: ?Sized>(value: &T) -> bool {
    const LARGEST_PROGRAM: usize = 1 << 30;
    let statics = ptr::from_ref(&BUILD).addr();
    (statics.saturating_sub(LARGEST_PROGRAM)..statics).contains(&ptr::from_ref(value).addr())
}

fn text<T: Serialize + ?Sized>(value: &T) -> String {
    serde_json::to_value(value).and_then(serde_json::from_value).unwrap_or_default()
}

macro_rules! compounds {
    ($($trait:ident::$method:ident($($name:ident)?) => $write:ident;)*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = Presence;
            type Error = Unencodable;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result<(), Unencodable> {
                self.$write($($name,)? value)
            }

            $(fn skip_field(&mut self, $name: &'static str) -> Result<(), Unencodable> {
                self.add(Member { name: $name.into(), presence: Presence::Absent }, None);
                Ok(())
            })?

            fn end(self) -> Seen {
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
    SerializeStruct::serialize_field(name) => member;
    SerializeStructVariant::serialize_field(name) => member;
}

impl ser::SerializeMap for Compound<'_> {
    type Ok = Presence;
    type Error = Unencodable;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Unencodable> {
        self.part.survey.below(["", "{key}"], key).map(drop)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Unencodable> {
        self.element(value)
    }

    /// Only the members of a flattened struct have a bare `str` for a key.
    fn serialize_entry<K, V>(&mut self, key: &K, value: &V) -> Result<(), Unencodable>
    where
        K: Serialize + ?Sized,
        V: Serialize + ?Sized,
    {
        if type_name::<K>() == type_name::<str>() {
            return self.member(text(key), value);
        }
        self.serialize_key(key).and_then(|()| self.element(value))
    }

    fn end(self) -> Seen {
        self.finish()
    }
}
