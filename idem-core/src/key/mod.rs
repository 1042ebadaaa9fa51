//! Keys: what identifies an effect. `docs/keys.md` gives the format.

pub(crate) mod canonical;
pub(crate) mod number;
pub(crate) mod readable;
mod recognize;

use std::borrow::Cow;
use std::fmt;

use serde::Serialize;

use self::canonical::{Encoder, Mark};
use crate::error::{Error, ErrorKind};
use crate::hash::KeyHash;

/// What identifies an effect: its name and its fields. It is displayed as its hash, in hex.
///
/// These are the attribute's keys, so a closure and a function with the same name and fields are
/// one effect.
///
/// ```
/// let key = idem_core::Key::builder("charge")
///     .field("customer", "ana")
///     .field("amount", &40.0)
///     .build()?;
/// assert_eq!(key.text(), r#"["charge",{"amount":40,"customer":"ana"}]"#);
/// # Ok::<_, idem_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Key {
    hash: KeyHash,
    /// The effect's name, then the text.
    buffer: Vec<u8>,
    /// Where the text starts, and where its fields do.
    text: usize,
    fields: usize,
    redacted: Vec<String>,
}

impl Key {
    /// Starts a key for the effect called `effect`.
    #[inline]
    pub fn builder(effect: &str) -> KeyBuilder {
        let mut encoder = Encoder::for_key();
        encoder.raw(effect);
        encoder.raw("[");
        encoder.string(effect);
        encoder.raw(",");
        let fields = encoder.open(b'{').start;
        KeyBuilder { encoder, effect: effect.len(), fields, redacted: Vec::new(), fault: None }
    }

    /// The effect's name.
    #[must_use]
    pub fn effect(&self) -> &str {
        utf8(self.effect_bytes())
    }

    /// The canonical JSON text that is hashed. It holds every field's value, redacted or not.
    #[must_use]
    pub fn text(&self) -> &str {
        utf8(&self.buffer[self.text..])
    }

    /// The SHA-256 of the text.
    #[must_use]
    pub fn hash(&self) -> KeyHash {
        self.hash
    }

    pub(crate) fn effect_bytes(&self) -> &[u8] {
        &self.buffer[..self.text]
    }

    /// The fields as a record keeps them: a JSON object.
    pub(crate) fn readable(&self) -> Cow<'_, [u8]> {
        let fields = &self.buffer[self.fields..self.buffer.len() - 1];
        if fields.len() <= readable::LIMIT && self.redacted.is_empty() {
            return fields.into();
        }
        readable::abridge(readable::redact(utf8(fields), &self.redacted, self.hash))
            .into_bytes()
            .into()
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl Eq for Key {}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hash.fmt(f)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Key").field(&self.effect()).field(&self.hash).finish()
    }
}

/// Collects the fields of a [`Key`], in any order.
#[must_use]
pub struct KeyBuilder {
    encoder: Encoder,
    effect: usize,
    /// Where the fields start in the text.
    fields: usize,
    redacted: Vec<String>,
    fault: Option<Box<str>>,
}

impl KeyBuilder {
    /// Adds a field. One that is `None` is left out.
    #[inline]
    pub fn field<T: Serialize + ?Sized>(mut self, name: &str, value: &T) -> Self {
        if self.fault.is_none()
            && let Err(cause) = self.encoder.field(name, value)
        {
            self.fault = Some(format!("its field `{}` {cause}", name.escape_debug()).into());
        }
        self
    }

    /// Adds a field that is hashed, but not stored readably.
    pub fn redacted<T: Serialize + ?Sized>(mut self, name: &str, value: &T) -> Self {
        self.redacted.push(name.to_owned());
        self.field(name, value)
    }

    /// Finishes the key.
    ///
    /// # Errors
    ///
    /// [`BadKey`](ErrorKind::BadKey), if a field cannot be encoded faithfully, two share a name,
    /// or all are `None` or empty.
    #[inline]
    pub fn build(mut self) -> Result<Key, Error> {
        let fault = self.fault.take().map(String::from).or_else(|| self.close().err());
        let buffer = self.encoder.finish();
        if let Some(fault) = fault {
            let effect = utf8(&buffer[..self.effect]).escape_debug();
            return Err(Error::new(
                ErrorKind::BadKey,
                format!("effect `{effect}` has no usable key: {fault}"),
            ));
        }

        let hash = KeyHash::of(&[&buffer[self.effect..]]);
        Ok(Key { hash, buffer, text: self.effect, fields: self.fields, redacted: self.redacted })
    }

    fn close(&mut self) -> Result<(), String> {
        if self.effect == 0 {
            return Err("its name is empty".into());
        }
        let fields = Mark::outermost(self.fields);
        if self.encoder.all_empty(fields) {
            return Err("every field is `None` or empty, so all such calls would be one effect. \
                        Add a field that identifies it"
                .into());
        }
        self.encoder.close_object(fields).map_err(|cause| format!("it {cause}"))?;
        self.encoder.raw("]");
        Ok(())
    }
}

fn utf8(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).expect("only whole characters are written")
}
