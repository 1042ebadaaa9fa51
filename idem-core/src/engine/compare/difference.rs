//! Names what differs between a call and the one that a record was written by.
//!
//! A deploy may add, remove or rename arguments and members, so a name that only one side has is
//! not a difference by itself.

use std::collections::{BTreeMap, BTreeSet};

use super::{Checks, DIGEST, MEMBER, Structs};

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) name: &'a str,
    pub(super) is_member: bool,
    digest: &'a [u8],
}

impl Entry<'_> {
    fn is_stamp(&self) -> bool {
        self.is_member && self.name.is_empty()
    }
}

impl Checks {
    /// The arguments and members in which this call differs from the `stored` hashes.
    #[inline]
    pub(crate) fn differences(&self, stored: &[u8]) -> Vec<String> {
        // The empty case goes first, because `memcmp` is slow on an empty vector's dangling pointer.
        if stored.is_empty() || self.stored == stored {
            return Vec::new();
        }
        self.compare(stored).into_iter().map(|entry| entry.name.to_owned()).collect()
    }

    fn compare<'a>(&'a self, stored: &'a [u8]) -> Vec<Entry<'a>> {
        let none = Structs::default();
        let Structs { exempted, present, flattened, .. } = self.structs.as_deref().unwrap_or(&none);
        let mut ours =
            if stamps(stored).next().is_some() { finest(&self.stored) } else { self.wholes() };
        let mut theirs = finest(stored);
        let exempted = || exempted.iter().map(String::as_str).chain(self.skipped.iter().copied());
        for side in [&mut ours, &mut theirs] {
            side.retain(|entry| !exempted().any(|path| is_within(entry.name, path)));
        }

        let digests = |side: &[Entry<'a>]| -> BTreeMap<_, _> {
            side.iter().map(|entry| (entry.name, entry.digest)).collect()
        };
        let (our_digests, their_digests) = (digests(&ours), digests(&theirs));
        let (mut changed, mut new): (Vec<_>, Vec<_>) =
            ours.into_iter().partition(|entry| their_digests.contains_key(entry.name));
        changed.retain(|entry| their_digests[entry.name] != entry.digest);
        let mut gone = theirs;
        gone.retain(|entry| !our_digests.contains_key(entry.name));

        // Equal stamps mean the same type and the same build. A member that only one call has then
        // shows another variant of an untagged enum, and not a deploy.
        if changed.is_empty() && stamps(stored).eq(stamps(&self.stored)) {
            changed.extend(new.iter().chain(&gone).filter(|entry| entry.is_member));
        }
        if !changed.is_empty() {
            return changed;
        }
        let unexplained = remove_renamed(&mut new, &gone, flattened);
        // A new `Option` member counts as `None` in the earlier call, so a `Some` in it is a
        // difference.
        new.retain(|entry| unexplained > 0 || present.iter().any(|path| path == entry.name));
        new
    }

    /// One hash for each argument.
    fn wholes(&self) -> Vec<Entry<'_>> {
        let unstored = self.structs.iter().flat_map(|structs| entries(&structs.wholes));
        entries(&self.stored).filter(|entry| !entry.is_member).chain(unstored).collect()
    }
}

/// Removes from `new` each entry that has the value of one in `gone`, keeping to their order so that
/// two swapped values are not taken for two renames. Returns how many of `gone` are left over.
fn remove_renamed(new: &mut Vec<Entry<'_>>, gone: &[Entry<'_>], flattened: &[String]) -> usize {
    let (before, mut rest) = (new.len(), gone);
    new.retain(|entry| {
        let may_be_renamed = !flattened.iter().any(|path| path == entry.name);
        let at = rest.iter().position(|old| may_be_renamed && old.digest == entry.digest);
        rest = &rest[at.map_or(0, |at| at + 1)..];
        at.is_none()
    });
    gone.len() - (before - new.len())
}

pub(super) fn is_within(name: &str, path: &str) -> bool {
    name.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The hashes of each argument's members where it has them, and otherwise its whole hash.
pub(super) fn finest(bytes: &[u8]) -> Vec<Entry<'_>> {
    let split: BTreeSet<_> =
        entries(bytes).filter(|entry| entry.is_member).map(|entry| entry.name).collect();
    let is_finest = |entry: &Entry<'_>| entry.is_member || !split.contains(entry.name);
    entries(bytes).filter(|entry| !entry.is_stamp() && is_finest(entry)).collect()
}

fn stamps(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    entries(bytes).filter(Entry::is_stamp).map(|entry| entry.digest)
}

fn entries(mut bytes: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || {
        let (name, rest) = rmp::decode::read_str_from_slice(bytes).ok()?;
        let digest;
        (digest, bytes) = rest.split_at_checked(DIGEST)?;
        let member = name.strip_prefix(MEMBER);
        Some(Entry { name: member.unwrap_or(name), is_member: member.is_some(), digest })
    })
}
