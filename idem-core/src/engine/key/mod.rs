//! Keys: what identifies an effect. `docs/keys.md` gives the format.

pub(crate) mod canonical;
pub(crate) mod fields;
pub(crate) mod form;
pub(crate) mod number;
pub(crate) mod readable;
pub(crate) mod recognize;
pub(crate) mod survey;

use std::fmt;
use std::hash::{Hash, Hasher};

use self::readable::Abridgement;
use crate::KeyHash;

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
    /// `None` where the fields are kept just as the text has them.
    abridgement: Option<Box<Abridgement>>,
}

impl Key {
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

    /// The hash of the key with the same fields, for the effect called `effect`.
    pub(crate) fn hash_as(&self, effect: &str) -> KeyHash {
        let name = serde_json::Value::from(effect).to_string();
        KeyHash::of(&[b"[", name.as_bytes(), b",", &self.buffer[self.fields..]])
    }

    /// `text`, without the values of the redacted fields.
    pub(crate) fn without_secrets(&self, text: String) -> String {
        let Some(abridgement) = &self.abridgement else { return text };
        abridgement.hide(utf8(&self.buffer[self.fields..self.buffer.len() - 1]), text)
    }

    /// The fields as a record keeps them: a JSON object.
    #[inline]
    pub(crate) fn readable(&self) -> &[u8] {
        let fields = &self.buffer[self.fields..self.buffer.len() - 1];
        self.abridgement.as_ref().map_or(fields, |abridgement| abridgement.of(fields, self.hash))
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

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

fn utf8(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).expect("only whole characters are written")
}
