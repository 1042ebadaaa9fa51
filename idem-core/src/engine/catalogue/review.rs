//! Compares a call's keys with the stored shapes, and adds what is new. It does no I/O.
//!
//! The shapes are listed oldest first. A shape is added only if its build also looks up the keys of
//! every earlier shape of that effect. So a build is checked only against the shapes before its
//! own, which is why an old build keeps working beside a new one.

use super::declaration::{Declaration, DeclaredField, DeclaredKey, Hint, crate_of};
use super::shape::Shape;
use crate::engine::key::form::Form;
use crate::engine::key::survey::{MAX_FORMS, Survey};
use crate::engine::value::Outline;

/// What one call shows of its function's keys.
pub(crate) struct Sighting {
    pub(crate) declaration: &'static Declaration,
    /// The type name of a closure in the function. It is empty where there is no call.
    pub(crate) closure: &'static str,
    /// One survey for each of the declaration's keys. The survey is empty for a `was` that does not
    /// cover the call.
    pub(crate) surveys: Vec<Survey>,
    pub(crate) result: fn() -> Outline,
}

impl Sighting {
    /// What is known of a function that has not been called.
    pub(super) fn of(declaration: &'static Declaration) -> Self {
        let survey = |key: &DeclaredKey| {
            let mut survey = Survey::default();
            survey.forms.extend(key.fields.iter().filter_map(|field| field.hint.form(field.name)));
            survey
        };
        Self {
            declaration,
            closure: "",
            surveys: declaration.keys.iter().map(survey).collect(),
            result: Outline::default,
        }
    }
}

pub(super) struct Review<'a> {
    sighting: &'a Sighting,
    function: String,
    /// Every function of its crate in this build, with its path.
    declared: Vec<(String, &'static Declaration)>,
    /// For each key, the forms that this process has written already.
    known: &'a [Vec<Form>],
}

impl<'a> Review<'a> {
    pub(super) fn new(sighting: &'a Sighting, known: &'a [Vec<Form>]) -> Self {
        let declared = Declaration::in_crate(crate_of(sighting.declaration.module));
        let declared = declared.map(|declaration| (declaration.function(), declaration)).collect();
        Self { sighting, function: sighting.declaration.function(), declared, known }
    }

    pub(super) fn key(&self, key: usize) -> &'static DeclaredKey {
        &self.sighting.declaration.keys[key]
    }

    pub(super) fn forms(&self, key: usize) -> &'a [Form] {
        &self.sighting.surveys[key].forms
    }

    fn keys(&self) -> std::ops::Range<usize> {
        0..self.sighting.surveys.len()
    }

    fn keys_named(&self, shape: &Shape) -> impl Iterator<Item = usize> {
        self.keys().filter(|key| self.key(*key).name == shape.name)
    }

    /// Returns the position of a shape whose records this build would fail to find.
    pub(super) fn conflict(&self, shapes: &[Shape]) -> Option<usize> {
        let own = shapes.iter().position(|shape| self.fits(0, shape)).unwrap_or(shapes.len());
        shapes[..own].iter().position(|shape| {
            if shape.is_imported() {
                let finds =
                    |key| shape.could_come_from(self.key(key), &self.sighting.surveys[key], shapes);
                return self.keys_named(shape).next().is_some()
                    && !self.keys_named(shape).any(finds);
            }
            (self.keys().any(|key| self.is_same_effect(key, shape)) || self.may_be_renamed(shape))
                && !self.keys().any(|key| self.fits(key, shape))
        })
    }

    /// Whether `key` is written as the keys of `shape` are.
    fn fits(&self, key: usize, shape: &Shape) -> bool {
        let (declared, survey) = (self.key(key), &self.sighting.surveys[key]);
        let mut added = declared.fields.iter().filter(|field| !shape.has_field(field.name));
        // An old build may lack the fields that were added later. A build that adds a field must
        // have them all.
        let needed = if added.clone().next().is_some() { usize::MAX } else { shape.founding };
        let was_always_none = |field: &DeclaredField| {
            (field.hint == Hint::Optional || survey.optional.iter().any(|name| name == field.name))
                && field.argument.is_some_and(|new| shape.arguments.iter().all(|old| old != new))
        };
        self.is_same_effect(key, shape)
            && shape
                .fields
                .iter()
                .take(needed)
                .all(|field| declared.names().any(|name| name == field))
            && added.all(was_always_none)
            && self.replacement(key, shape).is_none()
    }

    /// A form of `shape`, and the one that `key` has in its place.
    pub(super) fn replacement(&self, key: usize, shape: &'a Shape) -> Option<(&'a Form, &'a Form)> {
        let forms = self.forms(key);
        let own: Vec<_> = self.known.get(key).into_iter().flatten().chain(forms).cloned().collect();
        forms.iter().find_map(|form| Some((shape.replaced_by(form, &own)?, form)))
    }

    fn is_same_effect(&self, key: usize, shape: &Shape) -> bool {
        shape.name == self.key(key).name && self.owners(shape).contains(&&self.function)
    }

    /// The functions of this build that `shape` belongs to: the one that first had it, or else any
    /// that the effect may have moved to.
    fn owners(&self, shape: &Shape) -> Vec<&String> {
        let has_the_name = |declaration: &Declaration| {
            crate_of(declaration.module) == shape.crate_name()
                && declaration.keys.iter().any(|key| key.name == shape.name)
        };
        let named =
            self.declared.iter().filter(|(_, it)| has_the_name(it)).map(|(function, _)| function);
        let (own, others): (Vec<_>, Vec<_>) =
            named.partition(|function| **function == shape.function);
        if own.is_empty() {
            others.into_iter().filter(|it| !shape.beside.contains(it)).collect()
        } else {
            own
        }
    }

    /// Whether this effect may be `shape` under a new name: no function in the crate owns `shape`
    /// any more, this one has its fields or its path, and no build has declared both.
    fn may_be_renamed(&self, shape: &Shape) -> bool {
        shape.crate_name() == crate_of(&self.function)
            && (shape.has_fields(self.key(0).names()) || shape.function == self.function)
            && !shape.beside.contains(&self.function)
            && self.owners(shape).is_empty()
    }

    /// Adds the call's shapes and forms to `shapes`. The call must have no conflict with them.
    pub(super) fn register(&self, shapes: &mut Vec<Shape>) {
        // The `was` keys are registered first, because their builds came first.
        for key in self.keys().rev() {
            let at = shapes.iter().position(|shape| self.fits(key, shape)).unwrap_or_else(|| {
                let own =
                    shapes.iter().position(|shape| self.fits(0, shape)).unwrap_or(shapes.len());
                shapes.insert(own, self.new_shape(key));
                own
            });
            let (shape, survey) = (&mut shapes[at], &self.sighting.surveys[key]);
            shape.result = (self.sighting.result)();
            survey.forms.iter().for_each(|form| learn(&mut shape.forms, form));
            for argument in self.sighting.declaration.arguments.iter().map(ToString::to_string) {
                shape.arguments.extend((!shape.arguments.contains(&argument)).then_some(argument));
            }
            for field in self.key(key).fields {
                let name = field.name.to_owned();
                let is_added = !shape.has_field(&name);
                if (is_added || survey.optional.contains(&name)) && !shape.optional.contains(&name)
                {
                    shape.optional.push(name.clone());
                }
                if field.is_redacted && !shape.redacted.contains(&name) {
                    shape.redacted.push(name.clone());
                }
                shape.fields.extend(is_added.then_some(name));
            }
        }
        for key in self.keys() {
            if let Some(own) = shapes.iter().find(|shape| self.fits(key, shape)).cloned() {
                shapes.retain(|shape| !shape.is_an_import_checked_by(&own));
            }
        }
        for shape in shapes {
            let owners = self.owners(shape);
            let looks_alike = |declaration: &Declaration| {
                declaration
                    .keys
                    .iter()
                    .any(|key| key.name == shape.name || shape.has_fields(key.names()))
            };
            let is_new =
                |function: &String| !owners.contains(&function) && !shape.beside.contains(function);
            let beside = self
                .declared
                .iter()
                .filter(|(function, it)| !owners.is_empty() && looks_alike(it) && is_new(function));
            let beside: Vec<_> = beside.map(|(function, _)| function.clone()).collect();
            shape.beside.extend(beside);
        }
    }

    fn new_shape(&self, key: usize) -> Shape {
        let declared = self.key(key);
        Shape::new(declared.name, &self.function, declared.names().map(Into::into).collect())
    }
}

fn learn(forms: &mut Vec<Form>, form: &Form) {
    match forms.iter().position(|old| old.is_like(form)) {
        Some(at) => forms[at].update(form),
        None if forms.len() < MAX_FORMS => forms.push(form.clone()),
        None => {}
    }
}
