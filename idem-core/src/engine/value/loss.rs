//! Notices a member that a deploy renamed, whose stored value would otherwise be replayed as its
//! default.
//!
//! The value that was read is written again, and the two are compared by the paths of their members.
//! That sees through `flatten`, `alias` and every kind of enum, as a list of field names would not.

use std::collections::BTreeMap;

use super::tree::Tree;
use super::{Encoding, Value};
use crate::engine::key::number;
use crate::engine::key::recognize::RAW_JSON;

/// For each path to a member, the JSON text of every value at it, apart from nulls and empty ones.
type Leaves = BTreeMap<String, Vec<String>>;

/// Fails if reading dropped a stored member and also gave another member its default. Either alone
/// is an ordinary removal or addition.
#[cold]
pub(super) fn check(encoding: Encoding, stored: &[u8], again: &Value) -> Result<(), String> {
    if are_alike(stored, &again.bytes) {
        return Ok(());
    }
    let (old, old_notes) = Tree::parse(encoding, stored)?;
    let (new, new_notes) = Tree::parse(again.encoding, &again.bytes)?;
    let (old, new) = (leaves(&old), leaves(&new));
    let mut gained: Vec<_> = new.iter().filter(|(path, _)| !reaches(&old, path)).collect();
    let mut lost = old.iter().filter(|(path, values)| !values.is_empty() && !reaches(&new, path));
    // A value that arrived under another name was read through an alias.
    let lost = lost.find(|(_, values)| {
        let alias = gained.iter().position(|(_, arrived)| arrived == values);
        alias.map(|at| gained.remove(at)).is_none()
    });
    let omitted = new_notes.omitted.difference(&old_notes.omitted);
    match lost.zip(gained.iter().map(|(path, _)| *path).chain(omitted).next()) {
        None => Ok(()),
        Some(((lost, _), gained)) => {
            let old_name = lost.rsplit('.').next().unwrap_or_default().escape_debug();
            let (lost, gained) = (lost.escape_debug(), gained.escape_debug());
            Err(format!(
                "it has a member `{lost}` that the type lacks, and lacks the type's `{gained}`. If \
                 that is a rename, add `#[serde(alias = \"{old_name}\")]`. If not, keep the old \
                 member until its records have expired"
            ))
        }
    }
}

/// Whether two encodings have the same bytes in any order, as two encodings of one hash map do.
#[inline]
pub(crate) fn are_alike(a: &[u8], b: &[u8]) -> bool {
    a == b || a.len() == b.len() && histogram(a) == histogram(b)
}

fn histogram(bytes: &[u8]) -> [usize; 256] {
    let mut counts = [0; 256];
    for byte in bytes {
        counts[usize::from(*byte)] += 1;
    }
    counts
}

/// Whether there is a value at `path` or below it.
fn reaches(leaves: &Leaves, path: &str) -> bool {
    let below = format!("{path}.");
    leaves.contains_key(path)
        || path.is_empty()
        || leaves.range(below.clone()..).next().is_some_and(|(next, _)| next.starts_with(&below))
}

fn leaves(tree: &Tree) -> Leaves {
    let mut leaves = Leaves::new();
    collect(tree, "", &mut leaves);
    for values in leaves.values_mut() {
        values.sort_unstable();
    }
    leaves
}

fn collect(tree: &Tree, path: &str, leaves: &mut Leaves) {
    match tree {
        Tree::List(items) if !items.is_empty() => {
            for item in items {
                collect(item, path, leaves);
            }
        }
        Tree::Map(members) if !members.is_empty() && tree.private(RAW_JSON).is_none() => {
            for (key, value) in members {
                let dot = if path.is_empty() { "" } else { "." };
                collect(value, &format!("{path}{dot}{}", key.to_name()), leaves);
            }
        }
        _ => {
            let text = tree.to_string();
            let is_empty = matches!(&*text, "null" | "[]" | "{}");
            let value = (!is_empty).then(|| number::plain(&text).unwrap_or(text));
            leaves.entry(path.to_owned()).or_default().extend(value);
        }
    }
}
