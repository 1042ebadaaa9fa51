//! What a body knows about its own run.

use crate::KeyHash;
use crate::engine::protocol::ROUND;

/// One run of an effect's body. It has two idempotency keys to give a provider, each in two forms.
///
/// Both stay the same while the effect is in doubt, and are new once a `ttl` has run out or the effect
/// has been reopened. They differ after an attempt that did nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attempt {
    key: String,
    round: u64,
    number: u32,
}

impl Attempt {
    pub(crate) fn new(key: KeyHash, generation: u64, token: u64, number: u32) -> Self {
        let key = match generation {
            0 => key,
            generation => KeyHash::of(&[key.as_bytes(), &generation.to_be_bytes()]),
        };
        Self { key: key.to_string(), round: token & ROUND, number }
    }

    /// 64 hex digits that are the same for every attempt at one effect, even after one that did nothing.
    #[must_use]
    pub fn key(&self) -> &str {
        &self.key
    }

    /// 64 hex digits that are new after an attempt that did nothing. It is for a provider that replays a
    /// decline to the same key, as Stripe does.
    #[must_use]
    pub fn fresh_key(&self) -> String {
        KeyHash::of(&[self.key.as_bytes(), &self.round.to_be_bytes()]).to_string()
    }

    /// [`key`](Self::key), as a UUID of 36 characters.
    #[must_use]
    pub fn uuid(&self) -> String {
        uuid(&self.key)
    }

    /// [`fresh_key`](Self::fresh_key), as a UUID of 36 characters.
    #[must_use]
    pub fn fresh_uuid(&self) -> String {
        uuid(&self.fresh_key())
    }

    /// Which attempt this is, from 1. A failure that frees the key starts the count again.
    #[must_use]
    pub fn number(&self) -> u32 {
        self.number
    }
}

/// Version 8 is the one for UUIDs with contents of their own.
fn uuid(hex: &str) -> String {
    format!("{}-{}-8{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..32])
}
