//! What `resume` keeps in the value section of an unsettled record. `docs/formats.md` gives the
//! layout.

use serde::ser::{Serialize, Serializer};

use crate::KeyHash;
use crate::engine::text::start_of;
use crate::engine::time::Millis;
use crate::engine::value::{self, Encoding, Value};

/// The most bytes of an error's text that are kept.
const MAX_ERROR: usize = 1024;

#[derive(Clone, Default)]
pub(crate) struct Kept {
    /// How often a reconciler has tried to settle the doubt, and when it last did.
    pub(crate) tries: u32,
    pub(crate) tried_at: Millis,
    pub(crate) arguments: Option<Arguments>,
    pub(crate) enclosing: Option<KeyHash>,
    error: String,
}

/// A call's data arguments.
#[derive(Clone)]
pub(crate) struct Arguments {
    /// The arguments' names. It is empty unless `value` is a tuple with one item for each name.
    pub(crate) names: Vec<String>,
    pub(crate) value: Value,
}

type Stored<'a> = (u32, Millis, Vec<String>, u8, &'a [u8], &'a [u8], String);

impl Kept {
    pub(crate) fn decode(bytes: &[u8]) -> Self {
        let Ok((tries, tried_at, names, encoding, bytes, enclosing, error)) =
            rmp_serde::from_slice::<Stored<'_>>(bytes)
        else {
            return Self::default();
        };
        let encoding =
            Encoding::ALL.get(usize::from(encoding)).filter(|it| **it != Encoding::Absent);
        let arguments = encoding
            .map(|&encoding| Arguments { names, value: Value { encoding, bytes: bytes.into() } });
        let enclosing = <[u8; 32]>::try_from(enclosing).ok().map(KeyHash::from);
        Self { tries, tried_at, arguments, enclosing, error }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let (names, encoding, bytes) =
            self.arguments.as_ref().map_or((&[][..], 0, &[][..]), |it| {
                (&it.names, it.value.encoding as u8, &it.value.bytes)
            });
        let enclosing = Binary(self.enclosing.as_ref().map_or(&[], |key| key.as_bytes()));
        let stored =
            (self.tries, self.tried_at, names, encoding, Binary(bytes), enclosing, &self.error);
        rmp_serde::to_vec(&stored).expect("a Vec takes any tuple")
    }

    pub(crate) fn error(&self) -> Option<&str> {
        Some(&*self.error).filter(|text| !text.is_empty())
    }

    pub(crate) fn set_error(&mut self, text: &str) {
        self.error = start_of(text, MAX_ERROR).into();
    }

    /// Counts one try by a reconciler.
    pub(crate) fn count_try(&mut self, now: Millis) {
        (self.tries, self.tried_at) = (self.tries.saturating_add(1), now);
    }
}

impl Arguments {
    /// Returns the arguments as JSON text, which is an object if they have names.
    pub(crate) fn to_json(&self) -> Option<String> {
        let json = value::to_json(self.value.encoding, &self.value.bytes).ok()?;
        if self.names.is_empty() {
            return Some(json);
        }
        let items: Vec<&serde_json::value::RawValue> = serde_json::from_str(&json).ok()?;
        let member =
            |(name, item): (&String, _)| format!("{}:{item}", serde_json::Value::from(&**name));
        Some(format!(
            "{{{}}}",
            self.names.iter().zip(items).map(member).collect::<Vec<_>>().join(",")
        ))
    }
}

struct Binary<'a>(&'a [u8]);

impl Serialize for Binary<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}
