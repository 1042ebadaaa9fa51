//! What the attribute knows of an effect before any call. The linker collects every one in the build.

use crate::engine::key::form::{Form, Kind};

/// One function under the attribute.
#[derive(Debug)]
pub struct Declaration {
    /// Its module's path and its own name.
    pub function: &'static str,
    /// Today's key, and then that of each `was`.
    pub keys: &'static [DeclaredKey],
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
    /// What the spelling of its argument's type tells.
    pub hint: Hint,
    /// Whether it is in `redact`.
    pub is_redacted: bool,
}

/// What is known of a field's type without a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    /// Nothing.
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

    pub(super) fn in_crate(name: &str) -> impl Iterator<Item = &'static Self> {
        Self::all().filter(move |declaration| crate_of(declaration.function) == name)
    }
}

impl DeclaredKey {
    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> + Clone {
        self.fields.iter().map(|field| field.name)
    }
}

impl Hint {
    /// The form of a field called `name`, if this tells it.
    pub(crate) fn form(self, name: &str) -> Option<Form> {
        let kind = match self {
            Self::Number => Kind::Number,
            Self::Text => Kind::Text,
            Self::Unknown | Self::Optional => return None,
        };
        Some(Form { path: name.into(), kind, ty: "".into(), size: None })
    }
}

pub(super) fn crate_of(function: &str) -> &str {
    function.split("::").next().unwrap_or_default()
}
