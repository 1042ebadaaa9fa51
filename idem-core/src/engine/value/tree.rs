//! A stored value without its Rust type. It is displayed as JSON.

use std::fmt::{self, Display};
use std::marker::PhantomData;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::notes::Notes;
use super::{Encoding, MAX_DEPTH};
use crate::engine::key::recognize::{JSON_NUMBER, RAW_JSON};

pub(super) enum Tree {
    /// Nil, inside this many `Some`s.
    Nil(u32),
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    F32(f32),
    F64(f64),
    /// A number as JSON spells it, which may have more digits than any of the others.
    Number(String),
    Text(String),
    /// The key of a JSON object, which is text even where it stands for a number.
    Key(String),
    Bytes(Vec<u8>),
    List(Vec<Self>),
    Map(Vec<(Self, Self)>),
}

impl Tree {
    pub(super) fn parse(encoding: Encoding, mut bytes: &[u8]) -> Result<(Self, Notes), String> {
        let too_deep = || format!("it nests deeper than {MAX_DEPTH} levels");
        if encoding == Encoding::Json {
            let json = serde_json::from_slice(bytes).map_err(|_| "it is not JSON")?;
            return Ok((Self::from_json(json, MAX_DEPTH).ok_or_else(too_deep)?, Notes::default()));
        }
        let mut deserializer = rmp_serde::Deserializer::new(&mut bytes);
        deserializer.set_max_depth(MAX_DEPTH + 1);
        let mut tree = Self::deserialize(&mut deserializer).map_err(|error| match error {
            rmp_serde::decode::Error::DepthLimitExceeded => too_deep(),
            _ => "it is not MessagePack".into(),
        })?;
        let notes = Notes::parse(bytes);
        tree.restore_somes(&notes, &mut 0);
        Ok((tree, notes))
    }

    /// Builds the tree from raw text, because `serde_json` would round a long number.
    fn from_json(json: &RawValue, depth: usize) -> Option<Self> {
        let text = json.get();
        let child = |json| Self::from_json(json, depth.checked_sub(1)?);
        Some(match text.as_bytes().first()? {
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
                Self::List(items.into_iter().map(child).collect::<Option<_>>()?)
            }
            b'{' => {
                let members =
                    serde_json::Deserializer::from_str(text).deserialize_map(Pairs(PhantomData));
                let member = |(name, json)| Some((Self::Key(name), child(json)?));
                Self::Map(members.ok()?.into_iter().map(member).collect::<Option<_>>()?)
            }
            b'-' | b'0'..=b'9' => Self::Number(text.into()),
            _ => serde_json::from_str(text).ok()?,
        })
    }

    fn restore_somes(&mut self, notes: &Notes, nils: &mut u64) {
        match self {
            Self::Nil(somes) => {
                *somes = notes.somes.get(nils).copied().unwrap_or(0);
                *nils += 1;
            }
            Self::List(items) => items.iter_mut().for_each(|item| item.restore_somes(notes, nils)),
            Self::Map(members) => {
                for part in members.iter_mut().flat_map(|(key, value)| [key, value]) {
                    part.restore_somes(notes, nils);
                }
            }
            _ => {}
        }
    }

    /// The text inside one of the structs in which `serde_json` passes a number or raw JSON.
    pub(super) fn private(&self, token: &str) -> Option<&str> {
        let Self::Map(members) = self else { return None };
        match &members[..] {
            [(Self::Text(name), Self::Text(text))] if name == token => Some(text),
            _ => None,
        }
    }

    /// The tree as the name of an object's member.
    pub(super) fn to_name(&self) -> String {
        match self {
            Self::Text(name) | Self::Key(name) => name.clone(),
            other => Shown { tree: other, is_in_a_name: true }.to_string(),
        }
    }
}

/// Bytes become arrays of numbers. What JSON cannot hold, such as a NaN, becomes text.
impl Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Shown { tree: self, is_in_a_name: false }.fmt(f)
    }
}

struct Shown<'a> {
    tree: &'a Tree,
    /// Inside a member's name, further names are not quoted. Quoting at each level would double the text.
    is_in_a_name: bool,
}

impl Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let child = |tree| Self { tree, ..*self };
        let comma = |index| if index == 0 { "" } else { "," };
        if let Some(json) = self.tree.private(RAW_JSON).filter(|json| is_json(json)) {
            return f.write_str(json);
        }
        match self.tree {
            Tree::Nil(_) => f.write_str("null"),
            Tree::Bool(value) => value.fmt(f),
            Tree::Unsigned(value) => value.fmt(f),
            Tree::Signed(value) => value.fmt(f),
            Tree::F32(value) => Tree::F64((*value).into()).fmt(f),
            Tree::F64(value) if value.is_finite() => Json::from(*value).fmt(f),
            Tree::F64(value) => write!(f, "\"{value}\""),
            Tree::Number(text) => f.write_str(text),
            Tree::Text(text) | Tree::Key(text) => Json::from(&**text).fmt(f),
            Tree::Bytes(bytes) => Json::from(&**bytes).fmt(f),
            Tree::List(items) => {
                f.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{}", comma(index), child(item))?;
                }
                f.write_str("]")
            }
            Tree::Map(members) => {
                f.write_str("{")?;
                for (index, (key, value)) in members.iter().enumerate() {
                    if self.is_in_a_name {
                        write!(f, "{}{}:{}", comma(index), child(key), child(value))?;
                    } else {
                        write!(f, "{}{}:{value}", comma(index), Json::from(key.to_name()))?;
                    }
                }
                f.write_str("}")
            }
        }
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<&RawValue>(text).is_ok()
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Builder)
    }
}

struct Builder;

macro_rules! scalars {
    ($($method:ident: $ty:ty => $variant:ident),*) => {$(
        fn $method<E: Error>(self, value: $ty) -> Result<Tree, E> {
            Ok(Tree::$variant(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for Builder {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_bool: bool => Bool, visit_u64: u64 => Unsigned, visit_i64: i64 => Signed);
    scalars!(visit_f32: f32 => F32, visit_f64: f64 => F64);
    scalars!(visit_str: &str => Text, visit_bytes: &[u8] => Bytes);

    fn visit_unit<E: Error>(self) -> Result<Tree, E> {
        Ok(Tree::Nil(0))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| access.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, access: A) -> Result<Tree, A::Error> {
        let map = Tree::Map(Pairs(PhantomData).visit_map(access)?);
        let is_number = |text: &&str| is_json(text) && text.parse::<f64>().is_ok();
        let number =
            map.private(JSON_NUMBER).filter(is_number).map(|text| Tree::Number(text.into()));
        Ok(number.unwrap_or(map))
    }
}

/// Reads a map's entries in their order.
struct Pairs<K, V>(PhantomData<(K, V)>);

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Visitor<'de> for Pairs<K, V> {
    type Value = Vec<(K, V)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| access.next_entry().transpose()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_that_are_keys_of_maps_are_shown_in_linear_space() {
        let (tree, _) =
            Tree::parse(Encoding::MessagePack, &[&[0x81; 20][..], &[1; 21]].concat()).unwrap();
        assert_eq!(tree.to_string(), format!(r#"{{"{}1{}":1}}"#, "{".repeat(19), ":1}".repeat(19)));
    }
}
