//! Writes a key's text, one field at a time.

use std::fmt;

use serde::Serialize;

use super::canonical::{Encoder, Mark, Unencodable};
use super::readable::Abridgement;
use super::survey::Survey;
use super::{Key, utf8};
use crate::KeyHash;

/// How the fields will be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// The fields come in any order, and are sorted at the end.
    Any,
    /// The fields come sorted, with distinct identifiers as names. The attribute ensures that.
    Sorted,
}

/// A key that is being written.
pub struct Fields {
    encoder: Encoder,
    order: Order,
    /// Where the text starts, and where the object of its fields does.
    text: usize,
    object: usize,
    all_empty: bool,
    redacted: Vec<String>,
    fault: Option<Box<str>>,
    /// Collects the fields' forms, if the catalogue will check this key.
    pub(crate) survey: Option<Box<Survey>>,
}

impl Fields {
    /// The key of the effect called `effect`.
    #[inline]
    pub(crate) fn new(effect: &str, order: Order) -> Self {
        let mut encoder = Encoder::for_key();
        encoder.raw(effect);
        encoder.raw("[");
        encoder.string(effect);
        encoder.raw(",");
        let (text, object) = (effect.len(), encoder.open(b'{').start);
        Self {
            encoder,
            order,
            text,
            object,
            all_empty: true,
            redacted: Vec::new(),
            fault: None,
            survey: None,
        }
    }

    /// Adds a field, unless it is `None`.
    #[inline]
    pub fn field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> &mut Self {
        if self.fault.is_some() {
            return self;
        }
        let name_at = match self.order {
            Order::Any => self.encoder.name(name),
            Order::Sorted => self.encoder.identifier(name),
        };
        match self.encoder.member(name_at, value, true) {
            Ok(None) => {}
            Ok(Some(member)) => {
                self.all_empty = self.all_empty && self.encoder.is_empty(member);
                if self.order == Order::Any {
                    self.encoder.keep(member);
                }
            }
            Err(cause) => self.fail(name, &cause),
        }
        if let Some(survey) = self.survey.as_mut().filter(|_| self.fault.is_none()) {
            survey.field(name, value);
        }
        self
    }

    #[cold]
    fn fail(&mut self, name: &str, cause: &Unencodable) {
        self.fault = Some(format!("its field `{}` {cause}", name.escape_debug()).into());
    }

    /// Adds a field that is hashed, but not stored readably.
    pub fn redacted<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> &mut Self {
        self.redacted.push(name.to_owned());
        self.field(name, value)
    }

    /// Finishes the key, or says why there is none. This takes the buffer, so no field may be added
    /// afterwards.
    #[inline]
    pub(crate) fn build(&mut self) -> Result<Key, String> {
        self.close()?;
        let (buffer, text, fields) = (self.encoder.take(), self.text, self.object);
        let abridgement = Abridgement::if_needed(buffer.len() - 1 - fields, &mut self.redacted);
        Ok(Key { hash: KeyHash::of(&[&buffer[text..]]), buffer, text, fields, abridgement })
    }

    #[inline]
    fn close(&mut self) -> Result<(), String> {
        if self.fault.is_some() || self.text == 0 || self.all_empty {
            return Err(self.refusal(None));
        }
        let object = Mark::outermost(self.object);
        match self.order {
            Order::Any => {
                self.encoder.close_object(object).map_err(|cause| self.refusal(Some(cause)))?;
            }
            Order::Sorted => self.encoder.close(object, b'}'),
        }
        self.encoder.raw("]");
        Ok(())
    }

    #[cold]
    fn refusal(&mut self, cause: Option<Unencodable>) -> String {
        let fault = match (self.fault.take(), cause) {
            (Some(fault), _) => fault.into(),
            (_, Some(cause)) => format!("it {cause}"),
            _ if self.text == 0 => "its name is empty".into(),
            _ => "every field is `None` or empty, so all such calls would be one effect. Add a field \
                  that identifies it"
                .into(),
        };
        let buffer = self.encoder.take();
        let effect = utf8(&buffer[..self.text]).escape_debug();
        format!("effect `{effect}` has no usable key: {fault}")
    }
}

impl fmt::Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fields").finish_non_exhaustive()
    }
}
