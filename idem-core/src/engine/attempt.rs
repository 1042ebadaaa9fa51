//! What a body knows about its own run.

use crate::KeyHash;

/// The bits of a token that an attempt copies from the in-doubt attempt before it. All the attempts
/// at one doubt therefore share them, without storing anything more. [`Attempt::fresh_key`] is derived
/// from them.
pub(crate) const ROUND: u64 = 0xffff_ff00_0000_0000;

/// One run of an effect's body. It offers two idempotency keys to send to a provider,
/// [`key`](Self::key) and [`fresh_key`](Self::fresh_key).
///
/// Both stay the same while the effect is in doubt, and are new once a `ttl` has run out or the effect
/// has been reopened. After an attempt that failed and did nothing, only `fresh_key` changes.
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

    /// Returns 64 hex digits that are the same for every attempt at one effect, even after one that
    /// did nothing.
    #[must_use]
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Returns 64 hex digits that change after an attempt that did nothing. Use this key with a
    /// provider that answers a repeated key with its earlier decline, as Stripe does.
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

/// Formats the first 32 digits as a version 8 UUID, the version whose bits an application may
/// choose.
fn uuid(hex: &str) -> String {
    format!("{}-{}-8{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..32])
}
