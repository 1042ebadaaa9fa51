//! The shape of records that were imported before their effect's first call.
//!
//! At that time the store does not know the function's keys, so it cannot check the imported ones. It
//! keeps their shape instead, and checks the first call against that. A misspelled field, or `"2"` for
//! 2, is then refused, where it would have let the effect run again.

use super::declaration::{DeclaredField, DeclaredKey, Hint};
use super::shape::Shape;
use crate::engine::key::form::{Form, Kind};
use crate::engine::key::survey::Survey;

/// What an imported shape has in place of a function's path. No path has a space.
const NO_FUNCTION: &str = "idem import";

impl Shape {
    /// The shape of a key that has these fields, each with its JSON text.
    pub(crate) fn imported<'a>(
        effect: &str,
        fields: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let (names, forms): (Vec<_>, Vec<_>) = fields
            .map(|(name, json)| {
                (name.to_owned(), scalar(json).map(|kind| Form::untyped(name, kind)))
            })
            .unzip();
        Self {
            forms: forms.into_iter().flatten().collect(),
            ..Self::new(effect, NO_FUNCTION, names)
        }
    }

    pub(crate) fn is_imported(&self) -> bool {
        self.function == NO_FUNCTION
    }

    /// Whether this is an imported shape whose every form the calls with the shape `own` have been checked
    /// against. `own` then stands for its records. An optional field shows its form only once it is `Some`.
    pub(super) fn is_an_import_checked_by(&self, own: &Self) -> bool {
        let is_seen = |form: &Form| own.forms.iter().any(|seen| seen.path == form.path);
        self.is_imported() && self.name == own.name && self.forms.iter().all(is_seen)
    }

    /// Whether the two differ at most in their ids.
    pub(crate) fn describes_the_same_keys(&self, other: &Self) -> bool {
        (&self.name, &self.fields, &self.forms) == (&other.name, &other.fields, &other.forms)
    }

    /// Whether calls with `key` could have written the keys of this imported shape.
    pub(super) fn could_come_from(
        &self,
        key: &DeclaredKey,
        survey: &Survey,
        shapes: &[Self],
    ) -> bool {
        let is_required = |field: &&DeclaredField| {
            let is_seen = survey.forms.iter().any(|form| form.path == field.name);
            is_seen
                && field.hint != Hint::Optional
                && !survey.optional.iter().any(|it| it == field.name)
        };
        // A type of the program's own may be an untagged enum. The import shows that if it has both forms.
        let varies = |own: &Form| {
            let siblings = shapes.iter().filter(|it| it.is_imported() && it.name == self.name);
            let is_imported_too = siblings.flat_map(|it| &it.forms).any(|form| form.is_like(own));
            is_imported_too && own.ty.contains("::") && !own.ty.starts_with("alloc::")
        };
        // An enum's variant is imported as text, and its form is not `Text`, so only scalars are compared.
        let rules_out = |own: &Form, imported: &Form| {
            own.path == imported.path
                && own.kind != imported.kind
                && matches!(own.kind, Kind::Bool | Kind::Number | Kind::Text)
                && !varies(own)
        };
        self.fields.iter().all(|field| key.names().any(|name| name == field))
            && key.fields.iter().filter(is_required).all(|field| self.has_field(field.name))
            && !survey.forms.iter().any(|own| self.forms.iter().any(|form| rules_out(own, form)))
    }
}

fn scalar(json: &str) -> Option<Kind> {
    match json.bytes().next()? {
        b'"' => Some(Kind::Text),
        b't' | b'f' => Some(Kind::Bool),
        b'-' | b'0'..=b'9' => Some(Kind::Number),
        _ => None,
    }
}
