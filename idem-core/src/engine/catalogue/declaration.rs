//! What the attribute knows of an effect before any call. The linker collects every one in the build.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use crate::engine::key::form::{Form, Kind};

/// One function under the attribute.
#[derive(Debug)]
pub struct Declaration {
    /// Its module's path.
    pub module: &'static str,
    /// Gives the type name of an item inside it, which spells out its `Self` type and its own name.
    pub inner_item: fn() -> &'static str,
    /// The names of its arguments.
    pub arguments: &'static [&'static str],
    /// Today's key, and then that of each `was`.
    pub keys: &'static [DeclaredKey],
    /// The `undoes` option.
    pub undoes: Option<&'static str>,
    /// The effect that `undoes` pairs this one with, which the first call looks up.
    pub opposite: OnceLock<Result<Option<&'static str>, String>>,
}

/// The names in one key.
#[derive(Debug)]
pub struct DeclaredKey {
    /// The effect's name.
    pub name: &'static str,
    /// The fields, as the attribute lists them.
    pub fields: &'static [DeclaredField],
}

/// One field of a key.
#[derive(Debug)]
pub struct DeclaredField {
    /// Its name.
    pub name: &'static str,
    /// The name of the argument, if the field is a whole argument and not a member or an
    /// expression.
    pub argument: Option<&'static str>,
    /// What the attribute can tell from the argument's type as it is written.
    pub hint: Hint,
    /// Whether it is in `redact`.
    pub is_redacted: bool,
}

/// What is known of a field's type without a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    /// Nothing is known.
    Unknown,
    /// It is an `Option`.
    Optional,
    /// It is an integer or a float.
    Number,
    /// It is a string.
    Text,
}

/// An entry in the build's list.
#[derive(Debug)]
pub struct Declared(pub &'static Declaration);

inventory::collect!(Declared);

impl Declaration {
    pub(crate) fn all() -> impl Iterator<Item = &'static Self> {
        inventory::iter::<Declared>.into_iter().map(|declared| declared.0)
    }

    /// The name of the effect that this one undoes or is undone by, or why they cannot be a pair.
    #[inline]
    pub(crate) fn opposite(&self) -> &Result<Option<&'static str>, String> {
        self.opposite.get_or_init(|| {
            let (key, name_of) = (&self.keys[0], |other: &Self| other.keys[0].name);
            let is_opposite = |other: &&Self| other.undoes == Some(key.name) || self.undoes == Some(name_of(other));
            let has_the_same_fields = |other: &&Self| {
                other.keys[0].names().collect::<BTreeSet<_>>() == key.names().collect()
            };
            let opposites: Vec<_> = Self::all().filter(is_opposite).filter(has_the_same_fields).collect();
            let names: BTreeSet<_> = opposites.iter().copied().map(name_of).collect();
            // Reopening today's key would leave the earlier one done.
            if !names.is_empty() && opposites.into_iter().chain([self]).any(|it| it.keys.len() > 1) {
                return Err("is paired by `undoes`, and neither effect of such a pair can have `was`".into());
            }
            match (self.undoes, &names.into_iter().collect::<Vec<_>>()[..]) {
                (None, []) => Ok(None),
                (undone, [name]) if *name != key.name && undone.is_none_or(|undone| undone == *name) => Ok(Some(*name)),
                (Some(undone), [] | [_]) => Err(format!(
                    "undoes `{undone}`, but this program has no other effect with that name and the same key fields"
                )),
                (_, names) => Err(format!("can be paired by `undoes` with only one of `{}`", names.join("`, `"))),
            }
        })
    }

    /// Its path, which starts with its crate.
    pub(super) fn function(&self) -> String {
        let (path, _) = (self.inner_item)().rsplit_once("::").unwrap_or_default();
        let path = path.replace("::{{closure}}", "");
        if path.starts_with(self.module) { path } else { format!("{}::{path}", self.module) }
    }

    pub(super) fn in_crate(name: &str) -> impl Iterator<Item = &'static Self> {
        Self::all().filter(move |declaration| crate_of(declaration.module) == name)
    }
}

impl DeclaredKey {
    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> + Clone {
        self.fields.iter().map(|field| field.name)
    }
}

impl Hint {
    /// Returns the form of a field called `name`, if the hint is enough to know it.
    pub(crate) fn form(self, name: &str) -> Option<Form> {
        let kind = match self {
            Self::Number => Kind::Number,
            Self::Text => Kind::Text,
            Self::Unknown | Self::Optional => return None,
        };
        Some(Form::untyped(name, kind))
    }
}

pub(super) fn crate_of(function: &str) -> &str {
    function.split("::").next().unwrap_or_default()
}
