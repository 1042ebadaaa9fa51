//! The types that serde's data model does not tell apart, recognised by their names.
//!
//! To serde a set is a list and a decimal is a string. Either, taken at its word, would give equal
//! values different keys.

use std::any::type_name;
use std::collections::{BTreeSet, BinaryHeap, HashSet, VecDeque};
use std::sync::LazyLock;

pub(super) const JSON_NUMBER: &str = "$serde_json::private::Number";
pub(super) const RAW_JSON: &str = "$serde_json::private::RawValue";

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

    /// Whether its text could be a decimal's, passed on by a wrapper that serde does not show. Such
    /// a wrapper has nothing to drop, unlike one of a `String`.
    pub(super) fn may_hide_a_decimal(self) -> bool {
        let path = pointee(self.name).trim_end_matches('>');
        let is_text =
            ["str", type_name::<String>(), type_name::<serde_json::Value>()].contains(&path);
        self.is_buffered() || !is_text && !self.needs_drop
    }

    /// Whether it is serde's copy of a flattened enum's fields, which has lost their types.
    pub(super) fn is_buffered(self) -> bool {
        self.name.ends_with("::Content") && pointee(self.name).starts_with("serde")
    }
}

/// Whether a sequence of this type has no order of its own. `None` if names cannot tell: the
/// compiler does not promise their spelling, so it is tested once per process.
pub(super) fn is_set(name: &str) -> Option<bool> {
    static NAMES_TELL: LazyLock<bool> = LazyLock::new(|| {
        let names = [
            type_name::<&HashSet<u8>>(),
            type_name::<&BTreeSet<u8>>(),
            type_name::<&BinaryHeap<u8>>(),
            type_name::<&Vec<HashSet<u8>>>(),
            type_name::<&VecDeque<u8>>(),
        ];
        names.map(names_a_set) == [true, true, true, false, false]
    });
    NAMES_TELL.then(|| names_a_set(name))
}

fn names_a_set(name: &str) -> bool {
    let path = pointee(name).split('<').next().unwrap_or_default();
    let mut segments = path.rsplit(':').filter(|segment| !segment.is_empty());
    matches!(
        (segments.next(), segments.next()),
        (Some("HashSet" | "BTreeSet" | "IndexSet" | "DashSet" | "BinaryHeap"), _)
            | (Some("Iter"), Some("set"))
    )
}

#[inline]
fn is_decimal(name: &str) -> bool {
    // The first test is made at compile time, and clears nearly every type.
    matches!(name.as_bytes(), [.., b'l' | b'>'])
        && name.trim_end_matches('>').ends_with("Decimal")
        && ["rust_decimal::", "bigdecimal::"].iter().any(|root| pointee(name).starts_with(root))
}

/// Strips the pointers and cells whose `Serialize` hands straight over to what they hold.
fn pointee(mut name: &str) -> &str {
    loop {
        name = name.trim_start_matches('&').trim_start_matches("mut ");
        if name.starts_with('[') {
            return "";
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
            assert_eq!(is_set(name), Some(true), "{name}");
        }
        for name in ["&[std::collections::HashSet<u8>]", "app::ResultSet", "core::slice::Iter<u8>"]
        {
            assert_eq!(is_set(name), Some(false), "{name}");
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
