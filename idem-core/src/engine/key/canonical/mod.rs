//! Canonical JSON text: equal values give equal text, and different values different text.
//!
//! The members of an array or object are written as they come, each followed by a comma. Closing
//! it sorts them if need be, and turns the last comma into the bracket.

mod serializer;
mod split;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::{error, fmt, mem};

use serde::Serialize;

pub(crate) use self::split::Split;
pub use self::split::{Exemption, Use};
use super::recognize::Speaker;

/// How deep a value may nest. Each array, object, `Some` and newtype is a level.
const MAX_DEPTH: u8 = 128;

/// Why a value has no canonical text. No variant holds any part of the value.
#[derive(Debug)]
pub(crate) enum Unencodable {
    NotFinite,
    TooPrecise,
    TooDeep,
    Duplicate,
    RawJson,
    HiddenDecimal,
    HiddenSet,
    Unordered,
    BlindToSets,
    Custom,
}

impl fmt::Display for Unencodable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFinite => f.write_str("holds a NaN or an infinity"),
            Self::TooPrecise => f.write_str(
                "holds a number with more digits than a float keeps. Pass it as text instead",
            ),
            Self::TooDeep => write!(f, "nests deeper than {MAX_DEPTH} levels"),
            Self::Duplicate => f.write_str("has two entries with one name"),
            Self::RawJson => f.write_str("holds unparsed JSON. Parse it first"),
            Self::HiddenDecimal => f.write_str(
                "holds what looks like a decimal with trailing zeros, behind `serde(transparent)`, \
                 `serde(with)` or a custom `Serialize`, where 40.00 and 40.0 would be two keys. Key \
                 on the `Decimal` itself, or if it is text, on a `&str`",
            ),
            Self::HiddenSet => f.write_str(
                "holds a sequence in a flattened enum, where a set looks like a list and would give \
                 a new key each time. Key on the enum itself",
            ),
            Self::Unordered => f.write_str(
                "takes the items of an unordered collection through an adapter, so their order, and \
                 the key, would differ between retries. Key on the set or map itself, or sort the items",
            ),
            Self::BlindToSets => f.write_str(
                "holds a sequence, and this compiler's type names do not tell a set from a list",
            ),
            Self::Custom => f.write_str("was refused by its own `Serialize`"),
        }
    }
}

impl error::Error for Unencodable {}

impl serde::ser::Error for Unencodable {
    /// Drops the message, which may quote the value.
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Custom
    }
}

/// An array or object that is still open.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    /// Where its opening bracket is.
    pub(crate) start: usize,
    first_member: usize,
}

impl Mark {
    pub(crate) fn outermost(start: usize) -> Self {
        Self { start, first_member: 0 }
    }
}

/// Where a member lies in the text: `name:value,`, or `value,` with an empty name.
#[derive(Clone, Copy)]
pub(crate) struct Member {
    start: usize,
    value: usize,
    end: usize,
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub(crate) struct Encoder {
    out: Vec<u8>,
    /// The members of every open object and set, innermost last.
    members: Vec<Member>,
    depth: u8,
    speaker: Speaker,
    wrote_none: bool,
    /// Whether any string has needed an escape. Until then, names are sorted without unescaping.
    has_escapes: bool,
    /// Whether this is a key, which must be JSON that any language can recompute. Text that is only
    /// compared need not be.
    strict: bool,
    /// Whether any struct has been written.
    has_members: bool,
    /// While this is set, the members of structs are moved into it instead of being left in the text.
    split: Option<Box<Split>>,
}

impl Encoder {
    #[inline]
    pub(crate) fn for_key() -> Self {
        Self { strict: true, ..Self::for_comparison() }
    }

    #[inline]
    pub(crate) fn for_comparison() -> Self {
        let out = Vec::with_capacity(128);
        Self {
            out,
            members: Vec::new(),
            depth: 0,
            speaker: Speaker::of::<()>(),
            wrote_none: false,
            has_escapes: false,
            strict: false,
            has_members: false,
            split: None,
        }
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Vec<u8> {
        mem::take(&mut self.out)
    }

    pub(crate) fn has_members(&self) -> bool {
        self.has_members
    }

    #[inline]
    pub(crate) fn raw(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    #[inline(always)]
    #[expect(clippy::inline_always, reason = "it lets a literal name be tested at compile time")]
    pub(crate) fn string(&mut self, text: &str) {
        if text.bytes().fold(false, |escapes, byte| escapes | matches!(byte, ..b' ' | b'"' | b'\\'))
        {
            self.has_escapes = true;
            return serde_json::to_writer(&mut self.out, text).expect("a Vec takes any text");
        }
        self.quote(text);
    }

    #[inline]
    fn quote(&mut self, text: &str) {
        self.out.push(b'"');
        self.raw(text);
        self.out.push(b'"');
    }

    #[inline]
    pub(crate) fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Unencodable> {
        if self.depth > MAX_DEPTH {
            return Err(Unencodable::TooDeep);
        }
        self.depth += 1;
        self.speaker = Speaker::of::<T>();
        self.wrote_none = false;
        let written = value.serialize(&mut *self);
        self.depth -= 1;
        written
    }

    #[inline]
    pub(crate) fn open(&mut self, bracket: u8) -> Mark {
        let mark = Mark { start: self.out.len(), first_member: self.members.len() };
        self.out.push(bracket);
        mark
    }

    /// Writes a member's name, and says where it starts.
    #[inline]
    pub(crate) fn name(&mut self, name: &str) -> usize {
        let start = self.out.len();
        self.string(name);
        start
    }

    /// Like `name`, for a name that has nothing to escape.
    #[inline]
    pub(crate) fn identifier(&mut self, name: &str) -> usize {
        let start = self.out.len();
        self.quote(name);
        start
    }

    /// Finishes the member whose name was written at `start`, unless it is a `None` to omit.
    #[inline]
    pub(crate) fn member<T: Serialize + ?Sized>(
        &mut self,
        start: usize,
        value: &T,
        omit_none: bool,
    ) -> Result<Option<Member>, Unencodable> {
        self.out.push(b':');
        let at = self.out.len();
        self.value(value)?;
        if omit_none && self.wrote_none && &self.out[at..] == b"null" {
            self.out.truncate(start);
            return Ok(None);
        }
        Ok(Some(self.end_member(start, at)))
    }

    #[inline]
    fn end_member(&mut self, start: usize, value: usize) -> Member {
        self.out.push(b',');
        Member { start, value, end: self.out.len() }
    }

    /// Has the member sorted when its object or set is closed.
    #[inline]
    pub(crate) fn keep(&mut self, member: Member) {
        self.members.push(member);
    }

    #[inline]
    pub(crate) fn is_empty(&self, member: Member) -> bool {
        matches!(&self.out[member.value..member.end - 1], b"null" | b"\"\"" | b"[]" | b"{}")
    }

    /// Closes an object, sorted by name. A map with a key that is not text cannot be an object
    /// without making `1` and `"1"` one key, so it becomes a set of `[key,value]` pairs.
    pub(crate) fn close_object(&mut self, mark: Mark) -> Result<(), Unencodable> {
        let (out, members) = (&self.out, &mut self.members[mark.first_member..]);
        let name = |member: &Member| &out[member.start..member.value - 1];
        let textual = members.iter().all(|member| out[member.start] == b'"');
        let in_order = if !textual {
            sort(members, |a, b| name(a).cmp(name(b)))?
        } else if self.has_escapes {
            sort(members, |a, b| compare_unescaped(name(a), name(b)))?
        } else {
            let text = |member: &Member| &out[member.start + 1..member.value - 2];
            sort(members, |a, b| text(a).cmp(text(b)))?
        };
        if !textual {
            self.out[mark.start] = b'[';
            self.rewrite(mark, |out, member| {
                out.push(b'[');
                out.extend_from_within(member.start..member.value - 1);
                out.push(b',');
                out.extend_from_within(member.value..member.end - 1);
                out.extend_from_slice(b"],");
            });
        } else if !in_order {
            self.rewrite(mark, copy);
        }
        self.close(mark, if textual { b'}' } else { b']' });
        Ok(())
    }

    fn close_set(&mut self, mark: Mark) {
        let out = &self.out;
        self.members[mark.first_member..].sort_unstable_by_key(|m| &out[m.start..m.end]);
        self.rewrite(mark, copy);
        self.close(mark, b']');
    }

    /// Replaces the text of the members with what `write` appends for each, in their new order.
    fn rewrite(&mut self, mark: Mark, write: impl Fn(&mut Vec<u8>, Member)) {
        let old = mark.start + 1..self.out.len();
        for member in &self.members[mark.first_member..] {
            write(&mut self.out, *member);
        }
        self.out.drain(old);
    }

    #[inline]
    pub(crate) fn close(&mut self, mark: Mark, bracket: u8) {
        self.members.truncate(mark.first_member);
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }
}

/// Sorts `members`, and returns whether they were in order already. Fails if two have one name.
fn sort(
    members: &mut [Member],
    order: impl Fn(&Member, &Member) -> Ordering,
) -> Result<bool, Unencodable> {
    let is_strictly_sorted = |members: &[Member]| members.is_sorted_by(|a, b| order(a, b).is_lt());
    if is_strictly_sorted(members) {
        return Ok(true);
    }
    members.sort_unstable_by(&order);
    if is_strictly_sorted(members) { Ok(false) } else { Err(Unencodable::Duplicate) }
}

fn copy(out: &mut Vec<u8>, member: Member) {
    out.extend_from_within(member.start..member.end);
}

/// Orders two JSON strings by the bytes that they stand for.
fn compare_unescaped(a: &[u8], b: &[u8]) -> Ordering {
    let (plain_a, plain_b) = (&a[1..a.len() - 1], &b[1..b.len() - 1]);
    for (x, y) in plain_a.iter().zip(plain_b) {
        if *x == b'\\' || *y == b'\\' {
            let unescape = |json| serde_json::from_slice::<String>(json).ok();
            return unescape(a).cmp(&unescape(b));
        }
        if x != y {
            return x.cmp(y);
        }
    }
    a.len().cmp(&b.len())
}
