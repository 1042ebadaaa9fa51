//! The types that serde's data model does not tell apart, recognised by their names.
//!
//! To serde a set is a list and a decimal is a string. Either, taken at its word, would give equal
//! values different keys.

use std::any::type_name;
use std::collections::{BTreeSet, BinaryHeap, HashSet, VecDeque, hash_map};
use std::iter::Cloned;
use std::sync::LazyLock;

pub(crate) const JSON_NUMBER: &str = "$serde_json::private::Number";
pub(crate) const RAW_JSON: &str = "$serde_json::private::RawValue";
/// The wrapper in which serde passes a member that has `serialize_with`.
pub(super) const SERIALIZE_WITH: &str = "__SerializeWith";

/// The type whose `Serialize` is talking to the encoder.
#[derive(Clone, Copy)]
pub(super) struct Speaker {
    pub(super) name: &'static str,
    pub(super) is_decimal: bool,
    needs_drop: bool,
}

impl Speaker {
    #[inline]
    pub(super) fn of<T: ?Sized>() -> Self {
        let name = type_name::<T>();
        Self { name, is_decimal: is_decimal(name), needs_drop: std::mem::needs_drop::<T>() }
    }

    /// Whether the type may be a wrapper that passes on a decimal's text, unseen by serde. Such a
    /// wrapper has nothing to drop, unlike a wrapper of a `String`.
    pub(super) fn may_hide_a_decimal(self) -> bool {
        let path = pointee(self.name).trim_end_matches('>');
        let is_text =
            ["str", type_name::<String>(), type_name::<serde_json::Value>()].contains(&path);
        self.is_buffered() || !is_text && !self.needs_drop
    }

    /// Whether it is serde's copy of a flattened enum's fields, which has lost their types.
    #[inline]
    pub(super) fn is_buffered(self) -> bool {
        self.name.ends_with("::Content") && pointee(self.name).starts_with("serde")
    }
}

/// Where the order of a sequence comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ordering {
    List,
    Set,
    /// The items come out of a hash table or a heap, through an iterator that hides it.
    Adapted,
}

/// The ordering of a sequence of this type. Returns `None` if names cannot tell: the compiler does
/// not promise their spelling, so it is tested once per process.
pub(super) fn ordering(name: &str) -> Option<Ordering> {
    static NAMES_TELL: LazyLock<bool> = LazyLock::new(|| {
        use Ordering::{Adapted, List, Set};
        let samples = [
            (type_name::<&HashSet<u8>>(), Set),
            (type_name::<&BTreeSet<u8>>(), Set),
            (type_name::<&BinaryHeap<u8>>(), Set),
            (type_name::<&Vec<HashSet<u8>>>(), List),
            (type_name::<&VecDeque<u8>>(), List),
            (type_name::<Cloned<hash_map::Keys<'_, u8, u8>>>(), Adapted),
        ];
        samples.into_iter().all(|(name, expected)| read_ordering(name) == expected)
    });
    NAMES_TELL.then(|| read_ordering(name))
}

fn read_ordering(name: &str) -> Ordering {
    let outermost = pointee(name).split('<').next().unwrap_or_default();
    let is_set = matches!(
        last_segment(outermost),
        "HashSet" | "BTreeSet" | "IndexSet" | "DashSet" | "BinaryHeap"
    );
    if is_set || outermost.ends_with("::set::Iter") {
        return Ordering::Set;
    }
    // `Flatten` names the collections that it goes through, and not their iterators.
    let flattens = || paths(name).any(|path| matches!(last_segment(path), "Flatten" | "FlatMap"));
    let is_adapted = holds_unordered(name)
        && (is_unordered_collection(outermost)
            || paths(name).any(is_unordered_iterator)
            || flattens());
    if is_adapted { Ordering::Adapted } else { Ordering::List }
}

/// Whether any part of this type is a hash table or a heap, or an iterator over one.
pub(super) fn holds_unordered(name: &str) -> bool {
    (name.contains("ash") || name.contains("eap"))
        && paths(name).any(|path| is_unordered_collection(path) || is_unordered_iterator(path))
}

fn is_unordered_collection(path: &str) -> bool {
    matches!(
        last_segment(path),
        "HashSet" | "HashMap" | "AHashSet" | "AHashMap" | "DashSet" | "DashMap" | "BinaryHeap"
    )
}

fn is_unordered_iterator(path: &str) -> bool {
    const MODULES: [&str; 5] =
        ["::hash::set::", "::hash::map::", "::binary_heap::", "hashbrown::", "dashmap::"];
    const ITERATORS: [&str; 7] =
        ["Iter", "Keys", "Values", "Drain", "Union", "Intersection", "Difference"];
    MODULES.iter().any(|module| path.contains(module))
        && ITERATORS.iter().any(|iterator| last_segment(path).contains(iterator))
}

fn paths(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !(c.is_alphanumeric() || "_:".contains(c)))
}

pub(super) fn last_segment(path: &str) -> &str {
    path.rsplit(':').find(|segment| !segment.is_empty()).unwrap_or_default()
}

#[inline]
fn is_decimal(name: &str) -> bool {
    // The first test is made at compile time, and rules out nearly every type.
    matches!(name.as_bytes(), [.., b'l' | b'>'])
        && name.trim_end_matches('>').ends_with("Decimal")
        && ["rust_decimal::", "bigdecimal::"].iter().any(|root| pointee(name).starts_with(root))
}

/// Strips the pointers and cells whose `Serialize` hands straight over to what they hold.
#[inline]
pub(super) fn pointee(mut name: &str) -> &str {
    loop {
        name = name.trim_start_matches('&').trim_prefix("mut ");
        if name.starts_with('[') {
            return "";
        }
        // This test is made at compile time, and spares most types the search below.
        if !name.ends_with('>') {
            return name;
        }
        let Some((path, inner)) = name.split_once('<') else { return name };
        let wrapper = path.rsplit(':').next().unwrap_or_default();
        if !matches!(wrapper, "Box" | "Arc" | "Rc" | "Cow" | "Cell" | "RefCell" | "Reverse") {
            return name;
        }
        name = inner.trim_start_matches("'_, ");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_of_other_crates_are_recognised() {
        for name in [
            "&hashbrown::set::HashSet<u8>",
            "&indexmap::set::IndexSet<u8>",
            "alloc::sync::Arc<dashmap::set::DashSet<u8>>",
            "std::collections::hash::set::Iter<'_, u8>",
        ] {
            assert_eq!(ordering(name), Some(Ordering::Set), "{name}");
        }
        for name in ["&[std::collections::HashSet<u8>]", "app::ResultSet", "core::slice::Iter<u8>"]
        {
            assert_eq!(ordering(name), Some(Ordering::List), "{name}");
        }
    }

    #[test]
    fn adapters_over_the_tables_of_other_crates_are_recognised() {
        for name in [
            "core::iter::Map<hashbrown::map::Values<'_, u8, u8>, app::f::{{closure}}>",
            "core::iter::Map<dashmap::iter::Iter<'_, u8, u8>, app::f::{{closure}}>",
            "&hashbrown::map::HashMap<u8, u8>",
        ] {
            assert_eq!(ordering(name), Some(Ordering::Adapted), "{name}");
        }
    }

    #[test]
    fn only_the_known_decimals_are_numbers() {
        assert!(is_decimal("&mut bigdecimal::BigDecimal"));
        assert!(is_decimal("alloc::borrow::Cow<'_, rust_decimal::decimal::Decimal>"));
        assert!(!is_decimal("app::Decimal"));
        assert!(!is_decimal("app::Id<rust_decimal::decimal::Decimal>"));
        assert!(!is_decimal("rust_decimal::decimal::RoundingStrategy"));
    }
}
