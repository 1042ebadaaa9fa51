//! Whether a record under an earlier key is for the same effect as a call whose key has more fields.

use super::Checks;
use super::difference::{finest, is_within};

/// A field that today's key has, and an earlier one lacks.
#[derive(Debug)]
pub struct NewField {
    /// Its name.
    pub name: &'static str,
    /// The names under which a record may have compared its value.
    pub compared_as: &'static [&'static str],
}

impl Checks {
    /// Whether the `stored` hashes show another value for one of `fields`.
    pub(crate) fn differs_in(&self, fields: &[NewField], stored: &[u8]) -> bool {
        let theirs = finest(stored);
        let paths = || fields.iter().flat_map(|field| field.compared_as);
        self.differences(stored).iter().any(|name| {
            paths().any(|path| is_within(name, path))
                && theirs.iter().any(|entry| entry.name == name)
        })
    }

    /// The names of the `fields` that the `stored` hashes say nothing of.
    pub(crate) fn unvouched(&self, fields: &[NewField], stored: &[u8]) -> Vec<&'static str> {
        let (theirs, is_equal) = (finest(stored), self.differences(stored).is_empty());
        let has = |path: &&str| theirs.iter().any(|entry| is_within(entry.name, path));
        // The hash of a whole argument proves that one of its members is equal only if nothing
        // differs.
        let has_whole = |path: &&str| {
            theirs.iter().any(|entry| !entry.is_member && is_within(path, entry.name))
        };
        let is_vouched = |field: &&NewField| {
            field.compared_as.iter().any(|path| has(path) || is_equal && has_whole(path))
        };
        fields.iter().filter(|field| !is_vouched(field)).map(|field| field.name).collect()
    }
}
