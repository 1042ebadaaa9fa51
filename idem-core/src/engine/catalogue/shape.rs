//! Shapes, and the one row that stores them all. `docs/formats.md` gives its layout.

use std::collections::BTreeMap;

use super::declaration::crate_of;
use crate::engine::key::form::{Form, Kind, Member, Presence};
use crate::engine::key::readable;
use crate::engine::protocol::token;
use crate::engine::record::format::Stage;
use crate::engine::record::{Record, State};
use crate::engine::value::Outline;
use crate::store::StoreError;

/// What decides the keys of one effect: its name, its key's fields, and how their values are written.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) function: String,
    /// Every argument that its builds have had.
    pub(super) arguments: Vec<String>,
    pub(super) fields: Vec<String>,
    /// How many of `fields` the shape began with. Any others are optional, and came later.
    pub(super) founding: usize,
    pub(crate) optional: Vec<String>,
    pub(crate) redacted: Vec<String>,
    /// The similar functions that a build declared together with this shape's function. They are
    /// other effects, and are never taken for a rename of it.
    pub(super) beside: Vec<String>,
    pub(crate) forms: Vec<Form>,
    /// The outline of the result's type, from the build that most recently registered the shape.
    pub(crate) result: Outline,
}

impl Shape {
    /// A shape with a new id, and with no forms yet.
    pub(super) fn new(effect: &str, function: &str, fields: Vec<String>) -> Self {
        Self {
            id: format!("{:08x}", token() >> 32),
            name: effect.into(),
            function: function.into(),
            arguments: Vec::new(),
            founding: fields.len(),
            fields,
            redacted: Vec::new(),
            optional: Vec::new(),
            beside: Vec::new(),
            forms: Vec::new(),
            result: Outline::default(),
        }
    }

    /// The shape's id, as eight hex digits. [`Idem::retire`](crate::Idem::retire) takes it.
    #[must_use]
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The effect's name.
    #[must_use]
    pub fn effect(&self) -> &str {
        &self.name
    }

    /// The path of the function that first had this shape. It is `idem import` for records that were
    /// imported before their effect's first call.
    #[must_use]
    pub fn function(&self) -> &str {
        &self.function
    }

    /// The names of the key's fields.
    #[must_use]
    pub fn fields(&self) -> &[String] {
        &self.fields
    }

    /// How the parts of the key were written in the calls so far, as in `order.id: a number`.
    #[must_use]
    pub fn forms(&self) -> Vec<String> {
        self.forms.iter().map(Form::to_string).collect()
    }

    pub(super) fn crate_name(&self) -> &str {
        crate_of(&self.function)
    }

    pub(super) fn has_fields(&self, names: impl Iterator<Item = &'static str> + Clone) -> bool {
        let mut founding = self.fields.iter().take(self.founding);
        founding.all(|field| names.clone().any(|name| name == field)) && { names }
            .all(|name| self.has_field(name))
    }

    pub(crate) fn has_field(&self, name: &str) -> bool {
        self.fields.iter().any(|field| field == name)
    }

    /// Whether `record` still decides calls, and may have been written with this shape.
    pub(crate) fn may_own(&self, record: &Record) -> bool {
        record.effect() == self.name
            && record.head().stage != Stage::Released
            && record.state() != State::Free
            && readable::split(record.fields()).keys().all(|name| self.has_field(name))
    }

    /// Returns the stored form that `form` replaces, if there is one. `own` lists the forms that
    /// this process has written. Its types still produce those, so they do not count as replaced.
    pub(crate) fn replaced_by(&self, form: &Form, own: &[Form]) -> Option<&Form> {
        let here = || self.forms.iter().filter(|old| old.path == form.path);
        // If conflicting forms are both stored, the type can write either, so a new form is no
        // change.
        let varies = !matches!(form.kind, Kind::Variant(..))
            && here().any(|a| here().any(|b| a.replaces(b) && b.replaces(a)));
        if varies || here().any(|old| old.is_like(form)) {
            return None;
        }
        // If one executable wrote both forms, a deploy cannot be what made them differ.
        let is_current = |old: &Form| {
            old.build != 0 && old.build == form.build || own.iter().any(|own| own.is_like(old))
        };
        here().find(|old| form.replaces(old) && !is_current(old))
    }
}

type Texts = Vec<String>;
type StoredForm = (String, String, Option<usize>, u64, u8, Vec<(String, usize)>);
type Stored = (
    String,
    String,
    String,
    Texts,
    Texts,
    usize,
    Texts,
    Texts,
    Texts,
    Vec<StoredForm>,
    BTreeMap<String, String>,
);

/// The kinds that have no parts, in the order of their stored numbers. Four more follow.
const SIMPLE: [Kind; 7] =
    [Kind::Bool, Kind::Number, Kind::Text, Kind::List, Kind::Set, Kind::Map, Kind::Nothing];
const PRESENCES: [Presence; 3] = [Presence::Always, Presence::Present, Presence::Absent];

pub(super) fn encode(shapes: &[Shape]) -> Vec<u8> {
    let store = |shape: Shape| -> Stored {
        let Shape {
            id,
            name,
            function,
            arguments,
            fields,
            founding,
            optional,
            redacted,
            beside,
            forms,
            result,
        } = shape;
        let forms = forms.into_iter().map(encode_form).collect();
        (
            id, name, function, arguments, fields, founding, optional, redacted, beside, forms,
            result.0,
        )
    };
    let stored: Vec<_> = shapes.iter().cloned().map(store).collect();
    rmp_serde::to_vec(&stored).expect("a Vec takes any tuple")
}

fn encode_form(form: Form) -> StoredForm {
    let (kind, parts) = match form.kind {
        Kind::Variant(name, Some(index)) => (7, vec![(name.into(), index)]),
        Kind::Variant(name, None) => (8, vec![(name.into(), 0)]),
        Kind::Struct { members, has_slack } => {
            let parts = members.into_iter().map(|it| (it.name.into(), it.presence as usize));
            (9 + u8::from(has_slack), parts.collect())
        }
        simple => {
            ((0..).zip(SIMPLE).find(|(_, it)| *it == simple).map_or(0, |it| it.0), Vec::new())
        }
    };
    (form.path, form.ty.into(), form.size, form.build, kind, parts)
}

pub(super) fn decode(bytes: &[u8]) -> Result<Vec<Shape>, StoreError> {
    let load = |(
        id,
        name,
        function,
        arguments,
        fields,
        founding,
        optional,
        redacted,
        beside,
        forms,
        result,
    ): Stored| {
        let forms = forms.into_iter().map(decode_form).collect::<Option<_>>()?;
        Some(Shape {
            id,
            name,
            function,
            arguments,
            fields,
            founding,
            optional,
            redacted,
            beside,
            forms,
            result: Outline(result),
        })
    };
    let stored: Option<Vec<Stored>> = rmp_serde::from_slice(bytes).ok();
    stored.and_then(|stored| stored.into_iter().map(load).collect()).ok_or_else(|| {
        StoreError::refused("the store's catalogue is corrupt, or was written by a newer idem")
    })
}

fn decode_form((path, ty, size, build, kind, mut parts): StoredForm) -> Option<Form> {
    let member = |(name, presence): (String, usize)| {
        Some(Member { name: name.into(), presence: *PRESENCES.get(presence)? })
    };
    let kind = match kind {
        7 | 8 => {
            parts.pop().map(|(name, at)| Kind::Variant(name.into(), (kind == 7).then_some(at)))?
        }
        9 | 10 => {
            let members = parts.into_iter().map(member).collect::<Option<_>>()?;
            Kind::Struct { members, has_slack: kind == 10 }
        }
        _ => SIMPLE.get(usize::from(kind))?.clone(),
    };
    Some(Form { path, kind, ty: ty.into(), size, build })
}
