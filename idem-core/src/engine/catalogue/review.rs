//! Compares a call's keys with the stored shapes, and adds what is new. It does no I/O.
//!
//! The shapes are in the order of their arrival, and a shape gets in only if its build also takes the
//! key of every earlier one. So a build answers only to the shapes before its own, which is why an
//! old build keeps working beside a new one.

use super::declaration::{Declaration, DeclaredKey, Hint, crate_of};
use super::shape::Shape;
use crate::engine::compare::origin::reduce;
use crate::engine::key::form::Form;
use crate::engine::key::survey::{MAX_FORMS, Survey};
use crate::engine::protocol::token;

/// What one call shows of its function's keys.
pub(crate) struct Sighting {
    pub(crate) declaration: &'static Declaration,
    /// The type name of a closure in the function. It is empty where there is no call.
    pub(crate) closure: &'static str,
    /// One for each of the declaration's keys. That of a `was` which does not cover the call is empty.
    pub(crate) surveys: Vec<Survey>,
}

impl Sighting {
    /// What is known of a function that has not been called.
    pub(super) fn of(declaration: &'static Declaration) -> Self {
        let survey = |key: &DeclaredKey| {
            let mut survey = Survey::default();
            survey.forms.extend(key.fields.iter().filter_map(|field| field.hint.form(field.name)));
            survey
        };
        Self { declaration, closure: "", surveys: declaration.keys.iter().map(survey).collect() }
    }
}

pub(super) struct Review<'a> {
    sighting: &'a Sighting,
    instance: String,
    /// For each key, the forms that this process has written already.
    known: &'a [Vec<Form>],
}

impl<'a> Review<'a> {
    pub(super) fn new(sighting: &'a Sighting, known: &'a [Vec<Form>]) -> Self {
        Self { sighting, instance: reduce(sighting.closure), known }
    }

    pub(super) fn key(&self, key: usize) -> &'static DeclaredKey {
        &self.sighting.declaration.keys[key]
    }

    fn keys(&self) -> std::ops::Range<usize> {
        0..self.sighting.surveys.len()
    }

    fn function(&self) -> &'static str {
        self.sighting.declaration.function
    }

    /// The position of a shape whose keys this build would miss.
    pub(super) fn conflict(&self, shapes: &[Shape]) -> Option<usize> {
        let own = shapes.iter().position(|shape| self.fits(0, shape)).unwrap_or(shapes.len());
        shapes[..own].iter().position(|shape| {
            (self.keys().any(|key| self.is_same_effect(key, shape)) || self.may_be_renamed(shape))
                && !self.keys().any(|key| self.fits(key, shape))
        })
    }

    /// Whether `key` is written as the keys of `shape` are.
    fn fits(&self, key: usize, shape: &Shape) -> bool {
        let (declared, survey) = (self.key(key), &self.sighting.surveys[key]);
        let mut added = declared.fields.iter().filter(|field| !shape.has_field(field.name));
        // A build that lacks a later field is an old one, unless it has another in its place.
        let needed = if added.clone().next().is_some() { usize::MAX } else { shape.founding };
        self.is_same_effect(key, shape)
            && shape
                .fields
                .iter()
                .take(needed)
                .all(|field| declared.names().any(|name| name == field))
            && added.all(|it| {
                it.hint == Hint::Optional || survey.optional.iter().any(|name| name == it.name)
            })
            && self.replacement(key, shape).is_none()
    }

    /// A form of `shape`, and the one that `key` has in its place.
    pub(super) fn replacement(&self, key: usize, shape: &'a Shape) -> Option<(&'a Form, &'a Form)> {
        let forms = &self.sighting.surveys[key].forms;
        let own: Vec<_> = self.known.get(key).into_iter().flatten().chain(forms).cloned().collect();
        forms.iter().find_map(|form| Some((shape.replaced_by(form, &own)?, form)))
    }

    /// Whether `shape` has the name of `key`, and belongs to no other function of this build.
    fn is_same_effect(&self, key: usize, shape: &Shape) -> bool {
        if shape.name != self.key(key).name || shape.crate_name() != crate_of(self.function()) {
            return false;
        }
        let is_this_function = shape.function == self.function();
        if is_this_function && shape.instance == self.instance {
            return true;
        }
        let is_uncalled =
            |other| self.instance.is_empty() && std::ptr::eq(other, self.sighting.declaration);
        !Declaration::all().any(|other| {
            other.function == shape.function
                && !is_uncalled(other)
                && other
                    .keys
                    .iter()
                    .any(|key| key.name == shape.name && shape.has_fields(key.names()))
        })
    }

    /// Whether `shape` has left the crate, and this effect looks like it and is new to it.
    fn may_be_renamed(&self, shape: &Shape) -> bool {
        let (key, home) = (self.key(0), crate_of(self.function()));
        shape.crate_name() == home
            && (shape.has_fields(key.names()) || shape.function == self.function())
            && !shape.beside.iter().any(|name| name == key.name)
            && !Declaration::in_crate(home).flat_map(|it| it.keys).any(|it| it.name == shape.name)
    }

    /// Adds what the call shows. There must be no conflict.
    pub(super) fn register(&self, shapes: &mut Vec<Shape>) {
        // Earlier keys go first, as their builds did.
        for key in self.keys().rev() {
            let at = shapes.iter().position(|shape| self.fits(key, shape)).unwrap_or_else(|| {
                let own =
                    shapes.iter().position(|shape| self.fits(0, shape)).unwrap_or(shapes.len());
                shapes.insert(own, self.new_shape(key));
                own
            });
            let (shape, survey) = (&mut shapes[at], &self.sighting.surveys[key]);
            survey.forms.iter().for_each(|form| learn(&mut shape.forms, form));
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
        let home = crate_of(self.function());
        for shape in shapes.iter_mut().filter(|shape| shape.crate_name() == home) {
            let todays = || Declaration::in_crate(home).map(|it| (it.function, &it.keys[0]));
            if todays().any(|(_, key)| key.name == shape.name) {
                let alike = todays().filter(|(function, key)| {
                    key.name != shape.name
                        && (shape.has_fields(key.names()) || shape.function == *function)
                });
                shape.beside.extend(alike.map(|(_, key)| key.name.to_owned()).collect::<Vec<_>>());
                shape.beside.sort_unstable();
                shape.beside.dedup();
            }
        }
    }

    fn new_shape(&self, key: usize) -> Shape {
        let declared = self.key(key);
        Shape {
            id: format!("{:08x}", token() >> 32),
            name: declared.name.into(),
            function: self.function().into(),
            instance: self.instance.clone(),
            fields: declared.names().map(Into::into).collect(),
            redacted: Vec::new(),
            founding: declared.fields.len(),
            optional: Vec::new(),
            beside: Vec::new(),
            forms: Vec::new(),
        }
    }
}

fn learn(forms: &mut Vec<Form>, form: &Form) {
    match forms.iter().position(|old| old.is_like(form)) {
        Some(at) => forms[at].update(form),
        None if forms.len() < MAX_FORMS => forms.push(form.clone()),
        None => {}
    }
}
