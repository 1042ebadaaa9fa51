//! Comparison: the hashes that tell a retry from a different call with the same key.

pub(crate) mod origin;
pub(crate) mod probe;

use std::collections::BTreeMap;

use serde::Serialize;

use crate::hash::KeyHash;
use crate::key::canonical::{Encoder, Unencodable};

const DIGEST: usize = 16;

/// Named hashes, as a record keeps them: for each, a MessagePack string and then 16 bytes.
#[derive(Default)]
pub(crate) struct Checks(Vec<u8>);

impl Checks {
    pub(crate) fn add<T: Serialize + ?Sized>(
        &mut self,
        key: KeyHash,
        name: &str,
        value: &T,
    ) -> Result<(), Unencodable> {
        let mut encoder = Encoder::for_comparison();
        encoder.value(value)?;
        self.add_bytes(key, name, &encoder.take());
        Ok(())
    }

    /// The key is a salt, so that equal values in two records do not look alike.
    pub(crate) fn add_bytes(&mut self, key: KeyHash, name: &str, bytes: &[u8]) {
        self.0.reserve(64);
        rmp::encode::write_str(&mut self.0, name).expect("a Vec takes any write");
        self.0.extend_from_slice(&KeyHash::of(&[&key.as_bytes()[..8], bytes]).as_bytes()[..DIGEST]);
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The names that both sides have, with different hashes.
    pub(crate) fn differences(&self, stored: &[u8]) -> Vec<String> {
        if self.0.is_empty() || self.0 == stored {
            return Vec::new();
        }
        let stored: BTreeMap<_, _> = entries(stored).collect();
        entries(&self.0)
            .filter(|(name, digest)| stored.get(name).is_some_and(|other| other != digest))
            .map(|(name, _)| name.to_owned())
            .collect()
    }
}

fn entries(mut bytes: &[u8]) -> impl Iterator<Item = (&str, &[u8])> {
    std::iter::from_fn(move || {
        let (name, rest) = rmp::decode::read_str_from_slice(bytes).ok()?;
        let digest;
        (digest, bytes) = rest.split_at_checked(DIGEST)?;
        Some((name, digest))
    })
}
