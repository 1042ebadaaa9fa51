//! Enough of a result's type to check an operator's value without having the type.
//!
//! It comes from `Deserialize`, so it is known before any call has returned a value. Each probe walks
//! down one path, notes what the type asks for there, and stops with an error.

use std::collections::BTreeMap;
use std::iter;

use serde::de::value::{Error as Stop, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error, IntoDeserializer, Visitor};
use serde_json::Value as Json;

/// The limit on an outline's paths, because a recursive type has infinitely many.
const MOST_PATHS: usize = 128;
/// The step from a list to its items.
const ITEM: &str = "[]";

/// For each path, such as `.lines[].sku`, what must be there: one of the constants below, after a `?`
/// if it may be `null`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Outline(pub(crate) BTreeMap<String, String>);

const ANY: &str = "anything";
const LIST: &str = "a list";
const STRUCT: &str = "a struct";
/// serde does not say which of such a struct's names are aliases, so no member is required.
const ALIASED: &str = "a struct with aliases";

#[derive(Clone, Copy)]
enum Step {
    Item,
    Member(&'static str),
    /// The member with this number. If there is none, the struct's list of names holds aliases.
    Position(usize),
}

#[derive(Default)]
struct Found {
    kind: &'static str,
    is_optional: bool,
    members: &'static [&'static str],
}

impl Outline {
    pub(crate) fn of<T: DeserializeOwned>() -> Self {
        let probe = |steps: &[Step], last: Option<Step>| {
            let (steps, mut found) = ([steps, last.as_slice()].concat(), Found::default());
            drop(T::deserialize(Probe { steps: &steps, found: &mut found }));
            found
        };
        let (mut paths, mut outline) = (vec![(String::new(), Vec::new())], BTreeMap::new());
        while let Some((path, steps)) = paths.get(outline.len()).cloned() {
            let Found { mut kind, is_optional, members } = probe(&steps, None);
            let below =
                |name: String, step| (format!("{path}{name}"), [&steps[..], &[step]].concat());
            if paths.len() + members.len() >= MOST_PATHS
                || kind.is_empty()
                || kind == STRUCT && members.iter().any(|it| it.contains(['.', '[']))
            {
                kind = ANY;
            } else if kind == LIST {
                paths.push(below(ITEM.into(), Step::Item));
            } else if let Some(last) = members.len().checked_sub(1) {
                paths.extend(
                    members.iter().map(|name| below(format!(".{name}"), Step::Member(name))),
                );
                kind = if probe(&steps, Some(Step::Position(last))).kind.is_empty() {
                    ALIASED
                } else {
                    kind
                };
            }
            if outline
                .insert(path, format!("{}{kind}", if is_optional { "?" } else { "" }))
                .is_some()
            {
                return Self::default();
            }
        }
        Self(outline)
    }

    /// Returns the reason if the outline shows that the type would reject `value`. The text
    /// completes a sentence that starts with "its value".
    pub(crate) fn misfit(&self, value: &Json) -> Option<String> {
        self.misfit_at("", value)
    }

    fn misfit_at(&self, path: &str, value: &Json) -> Option<String> {
        let expected = self.0.get(path)?;
        let kind = expected.trim_start_matches('?');
        let place = |path: &str| format!("`{}`", path.trim_start_matches('.').escape_debug());
        match (kind, value) {
            (_, Json::Null) if kind != expected => None,
            (ANY, _)
            | ("true or false", Json::Bool(_))
            | ("a number", Json::Number(_))
            | ("text", Json::String(_)) => None,
            (LIST, Json::Array(items)) => {
                items.iter().find_map(|item| self.misfit_at(&format!("{path}{ITEM}"), item))
            }
            (STRUCT | ALIASED, Json::Object(members)) => {
                let is_missing = |(below, expected): &(&String, &String)| {
                    let name = below.strip_prefix(path).and_then(|rest| rest.strip_prefix('.'));
                    name.is_some_and(|name| {
                        !name.contains(['.', '[']) && !members.contains_key(name)
                    }) && !expected.starts_with('?')
                };
                let wrong =
                    members.iter().find_map(|(name, member)| match format!("{path}.{name}") {
                        below if self.0.contains_key(&below) => self.misfit_at(&below, member),
                        below => Some(format!(
                            "has {}, which the function's result lacks",
                            place(&below)
                        )),
                    });
                let missing = self.0.iter().find(is_missing).filter(|_| kind == STRUCT);
                wrong.or(missing.map(|(below, _)| format!("lacks {}", place(below))))
            }
            _ if path.is_empty() => Some(format!("must be {kind}")),
            _ => Some(format!("must have {kind} at {}", place(path))),
        }
    }
}

struct Probe<'a> {
    steps: &'a [Step],
    found: &'a mut Found,
}

impl Probe<'_> {
    fn stop<T>(self, kind: &'static str) -> Result<T, Stop> {
        if self.steps.is_empty() {
            self.found.kind = kind;
        }
        Err(Stop::custom(""))
    }
}

impl IntoDeserializer<'_, Stop> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! kinds {
    ($($kind:expr => $($method:ident),*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Stop> {
            self.stop($kind)
        }
    )*)*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Stop;

    kinds! {
        ANY => deserialize_any;
        "" => deserialize_ignored_any;
        "true or false" => deserialize_bool;
        "a number" => deserialize_i8, deserialize_i16, deserialize_i32, deserialize_i64, deserialize_i128;
        "a number" => deserialize_u8, deserialize_u16, deserialize_u32, deserialize_u64, deserialize_u128;
        "a number" => deserialize_f32, deserialize_f64;
        "text" => deserialize_char, deserialize_str, deserialize_string;
    }

    serde::forward_to_deserialize_any!(bytes byte_buf unit unit_struct tuple tuple_struct map enum identifier);

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        self.found.is_optional = self.steps.is_empty();
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        let [Step::Item, steps @ ..] = self.steps else { return self.stop(LIST) };
        visitor.visit_seq(SeqDeserializer::new(iter::once(Probe { steps, ..self })))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        members: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Stop> {
        match self.steps {
            [Step::Member(name), steps @ ..] => visitor
                .visit_map(MapDeserializer::new(iter::once((*name, Probe { steps, ..self })))),
            [Step::Position(at), steps @ ..] => {
                visitor.visit_map(MapDeserializer::new(iter::once((*at, Probe { steps, ..self }))))
            }
            _ => {
                self.found.members = members;
                self.stop(STRUCT)
            }
        }
    }
}
