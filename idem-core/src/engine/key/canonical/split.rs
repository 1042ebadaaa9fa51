//! Writes a value as one text for each member of its structs, so that they can be compared apart.
//!
//! ```text
//! Order { id: 7, lines: vec![Line { sku: "a" }, Line { sku: "b" }] }
//!
//! order            {}
//! order.id         7
//! order.lines      [{},{}]
//! order.lines.sku  0,"a"  1,"b"
//! ```
//!
//! The number of columns depends on the type, and not on how long its lists are.

use std::any::type_name;
use std::collections::HashMap;
use std::ops::Range;
use std::{mem, ptr};

use serde::{Serialize, Serializer};

use super::{Encoder, Unencodable};
use crate::engine::key::{form, recognize};

/// The limit on columns, because a recursive type has infinitely many paths. Past it, a member
/// stays in its parent's text.
const MAX_COLUMNS: usize = 256;

/// What the attribute says about one part of an argument. If several apply, the first listed wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// It is in `skip`, and is not compared.
    Skipped,
    /// A key field of the same name is computed from it. A plain value is then not compared, and a
    /// list is compared in any order.
    Normalized,
    /// A key field of another name is computed from it. Text is then compared without regard to
    /// case or outer spaces.
    Read,
}

/// A part of an argument that is not compared as it stands.
#[derive(Clone, Copy, Debug)]
pub struct Exemption {
    pub(crate) path: &'static str,
    /// The part's address and size, which identify it even if serde renames it.
    place: (usize, usize),
    usage: Use,
}

impl Exemption {
    /// `part` points to the value at `path`. It is a raw pointer, because a member of a packed
    /// struct cannot be borrowed.
    pub fn new<T>(usage: Use, path: &'static str, part: *const T) -> Self {
        Self { path, place: (part.addr(), size_of::<T>()), usage }
    }

    fn covers<T: ?Sized>(&self, path: &str, value: &T) -> bool {
        let ((start, size), (at, length)) = (self.place, place(value));
        // The members of a flattened struct arrive without the struct.
        let is_inside = length > 0 && start <= at && at + length <= start + size;
        self.place == (at, length)
            || self.usage == Use::Skipped && is_inside
            || stands_in::<T>() && letters(self.path).eq(letters(path))
    }
}

/// What is written for a member that `skip_serializing_if` leaves out.
pub(super) struct Omitted;

impl Serialize for Omitted {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_unit()
    }
}

/// Whether a `T` takes the place of a member, which can then be known only by its name.
fn stands_in<T: ?Sized>() -> bool {
    type_name::<T>() == type_name::<Omitted>()
        || type_name::<T>().contains(recognize::SERIALIZE_WITH)
}

/// The letters of a path, without the case and the separators that `rename_all` can change.
fn letters(path: &str) -> impl Iterator<Item = u8> {
    path.split('.').flat_map(|name| form::letters(name).chain(*b"."))
}

fn place<T: ?Sized>(value: &T) -> (usize, usize) {
    (ptr::from_ref(value).addr(), size_of_val(value))
}

/// Every value that one member has.
#[derive(Default)]
pub(crate) struct Column {
    pub(crate) path: String,
    /// Whether any of the values was a `Some`.
    pub(crate) holds_a_some: bool,
    /// Whether it is a member of a struct with `flatten`, where its name may be an enum's variant.
    pub(crate) is_flattened: bool,
    bytes: Vec<u8>,
    cells: Vec<Range<usize>>,
}

impl Column {
    /// The cells in one order, whichever order a map gave them in.
    pub(crate) fn text(&self) -> Vec<u8> {
        let mut cells: Vec<_> = self.cells.iter().map(|cell| &self.bytes[cell.clone()]).collect();
        cells.sort_unstable();
        cells.join(&b'\n')
    }
}

#[derive(Default)]
pub(crate) struct Split {
    exemptions: Vec<Exemption>,
    /// The names from the argument down to the current member.
    path: String,
    /// The list positions and map keys on the way there.
    pub(super) position: Vec<u8>,
    columns: Vec<Column>,
    /// The column that was written last.
    latest: usize,
    by_path: HashMap<String, usize>,
    /// The paths that an exemption left out.
    pub(crate) exempted: Vec<String>,
    pub(super) next_is_set: bool,
    pub(super) wrote_some: bool,
}

impl Split {
    pub(crate) fn of<T: Serialize + ?Sized>(
        name: &str,
        value: &T,
        exemptions: &[Exemption],
    ) -> Result<Self, Unencodable> {
        let mut encoder = Encoder::for_comparison();
        encoder.split = Some(Box::new(Self { exemptions: exemptions.into(), ..Self::default() }));
        encoder.split_off(name, value)?;
        Ok(mem::take(encoder.splitter()))
    }

    /// The columns, in the order that their members are declared in.
    pub(crate) fn columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !column.cells.is_empty())
    }

    pub(super) fn is_exempt<T: ?Sized>(&self, value: &T) -> bool {
        self.exemptions.iter().any(|exemption| exemption.place == place(value))
    }

    fn usage<T: ?Sized>(&self, value: &T) -> Option<Use> {
        let covering = self.exemptions.iter().filter(|it| it.covers(&self.path, value));
        covering.map(|exemption| exemption.usage).min()
    }

    /// The column of the current path, unless there is no room for another.
    fn column(&mut self) -> Option<usize> {
        // The items of a list have their members in the same order, so this guess is usually right.
        let guess = Some(self.latest + 1)
            .filter(|at| self.columns.get(*at).is_some_and(|it| it.path == self.path));
        let (known, next) =
            (guess.or_else(|| self.by_path.get(&self.path).copied()), self.columns.len());
        let column = known.or_else(|| {
            (next < MAX_COLUMNS).then(|| {
                self.by_path.insert(self.path.clone(), next);
                self.columns.push(Column { path: self.path.clone(), ..Column::default() });
                next
            })
        });
        column.inspect(|column| self.latest = *column)
    }

    fn add(&mut self, column: usize, text: &[u8], usage: Option<Use>) {
        let folded;
        let text = match (usage, text) {
            (Some(Use::Normalized), [first, ..]) if !b"[{".contains(first) => {
                return self.exempted.push(self.path.clone());
            }
            (Some(Use::Read), [b'"', ..]) => {
                let text: String = serde_json::from_slice(text).unwrap_or_default();
                folded = serde_json::Value::from(text.trim().to_lowercase()).to_string();
                folded.as_bytes()
            }
            _ => text,
        };
        let column = &mut self.columns[column];
        let start = column.bytes.len();
        column.bytes.extend_from_slice(&self.position);
        column.bytes.extend_from_slice(text);
        column.cells.push(start..column.bytes.len());
        column.holds_a_some |= self.wrote_some;
    }
}

impl Encoder {
    fn splitter(&mut self) -> &mut Split {
        self.split.as_mut().expect("only a splitting encoder calls this")
    }

    /// Moves a member into its column. Returns false if the caller must write it after all.
    pub(super) fn split_off<T: Serialize + ?Sized>(
        &mut self,
        name: &str,
        value: &T,
    ) -> Result<bool, Unencodable> {
        let split = self.splitter();
        let parent = split.path.len();
        split.path.extend([if parent == 0 { "" } else { "." }, name]);
        let usage = split.usage(value);
        let mut is_moved = true;
        if usage == Some(Use::Skipped) {
            split.exempted.push(split.path.clone());
        } else if let Some(column) = split.column() {
            (split.next_is_set, split.wrote_some) = (usage == Some(Use::Normalized), false);
            let start = self.out.len();
            self.value(value)?;
            let split = self.split.as_mut().expect("it was there above");
            split.add(column, &self.out[start..], usage);
            self.out.truncate(start);
        } else {
            is_moved = false;
        }
        let split = self.splitter();
        (split.next_is_set, split.wrote_some) = (false, false);
        split.path.truncate(parent);
        Ok(is_moved)
    }

    /// Marks the member that was just split off as belonging to a struct with `flatten`.
    pub(super) fn note_flattened(&mut self, name: &str) {
        let split = self.splitter();
        if let Some(column) = split.by_path.get(&format!("{}.{name}", split.path)) {
            split.columns[*column].is_flattened = true;
        }
    }

    /// Runs `write` with `position` noted as where in a list or a map its values are.
    pub(super) fn at_position<R>(
        &mut self,
        position: &[u8],
        write: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let outer = self.splitter().position.len();
        self.splitter().position.extend(position.iter().chain(b","));
        let written = write(self);
        self.splitter().position.truncate(outer);
        written
    }

    /// Runs `write` with nothing split off, for a value that has no position: an item of a set, or
    /// the key of a map.
    #[inline]
    pub(super) fn whole<R>(&mut self, write: impl FnOnce(&mut Self) -> R) -> R {
        let split = self.split.take();
        let written = write(self);
        self.split = split;
        written
    }
}
