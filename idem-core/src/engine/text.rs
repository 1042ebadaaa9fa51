//! Shortening text.

/// As many whole characters from the start of `text` as fit in `bytes`.
pub(crate) fn start_of(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}
