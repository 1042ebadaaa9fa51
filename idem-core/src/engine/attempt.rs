//! What a body knows about its own run.

use crate::KeyHash;

/// One run of an effect's body.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attempt {
    key: String,
    number: u32,
}

impl Attempt {
    pub(crate) fn new(key: KeyHash, generation: u64, number: u32) -> Self {
        let key = match generation {
            0 => key,
            generation => KeyHash::of(&[key.as_bytes(), &generation.to_be_bytes()]),
        };
        Self { key: key.to_string(), number }
    }

    /// An idempotency key to give a provider: 64 hex digits. It is the same for every attempt at
    /// one effect, and new once a `ttl` has run out.
    #[must_use]
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Which attempt this is, from 1. A failure that frees the key starts the count again.
    #[must_use]
    pub fn number(&self) -> u32 {
        self.number
    }
}
