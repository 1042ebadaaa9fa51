//! The variants, the parameters and the answer of `apply.sql`.

use std::fmt::{Display, Write as _};
use std::sync::Arc;

use crate::store::{Applied, Op, Reply, Row};
use crate::tx::Column::{Bytes, Integer};
use crate::tx::{Cell, Column, Param};

pub(super) const COLUMNS: &[Column; 6] = &[Integer, Bytes, Integer, Bytes, Integer, Integer];

/// `apply.sql`, in a variant for each mix of operations. The server spends time on a part of the
/// statement even if no row goes through it, above all where it must plan the statement each time.
pub(super) struct Variants([Arc<str>; 8]);

const READS: usize = 1;
const INSERTS: usize = 2;
const UPDATES: usize = 4;

impl Variants {
    /// `fill` fills in the placeholders that all the variants share.
    pub(super) fn new(fill: impl Fn(&str) -> Arc<str>) -> Self {
        Self(std::array::from_fn(|mix| {
            let part =
                |kind, sql| if mix & kind == 0 { "SELECT NULL::bytea WHERE false" } else { sql };
            fill(
                &include_str!("apply.sql")
                    .replace("{reads}", if mix & READS == 0 { "false" } else { "true" })
                    .replace("{insert}", part(INSERTS, include_str!("insert.sql")))
                    .replace("{update}", part(UPDATES, include_str!("update.sql"))),
            )
        }))
    }

    pub(super) fn for_ops(&self, ops: &[Op]) -> &Arc<str> {
        let needs = |op: &Op| match op.write.as_ref().map(|write| write.expected) {
            None => READS,
            Some(None) => READS | INSERTS,
            Some(Some(_)) => UPDATES,
        };
        &self.0[ops.iter().fold(0, |mix, op| mix | needs(op))]
    }
}

/// Packs `ops`. `lock` gives the advisory lock that a write takes, if it takes one.
pub(super) fn params(ops: &[Op], lock: impl Fn(&Op) -> Option<i64>) -> Vec<Param<'static>> {
    let writes = || ops.iter().map(|op| op.write.as_ref());
    let data: usize = writes().flatten().map(|write| write.data.len()).sum();
    let mut packed = Vec::with_capacity(65 * ops.len() + data);
    let starts = array(ops.iter().map(|op| {
        let start = packed.len();
        packed.extend(op.key.as_bytes());
        packed.push(op.write.as_ref().map_or(0, |write| {
            u8::from(write.unsettled) | u8::from(write.expected.is_some()) << 1
        }));
        if let Some(write) = &op.write {
            packed.extend(write.expected.unwrap_or(write.version).as_bytes());
            packed.extend(write.version.as_bytes());
            packed.extend_from_slice(&write.data);
        }
        Some(start)
    }));
    vec![
        Param::Bytes(packed.into()),
        starts,
        array(writes().map(|write| Some(write?.data.len()))),
        array(ops.iter().map(lock)),
        array(writes().map(|write| write?.life)),
    ]
}

fn array(numbers: impl Iterator<Item = Option<impl Display>>) -> Param<'static> {
    let mut text = String::from("{");
    for number in numbers {
        match number {
            Some(number) => write!(text, "{number},").expect("a string takes any text"),
            None => text.push_str("NULL,"),
        }
    }
    text.replace_range(text.len().max(2) - 1.., "}");
    Param::Bytes(text.into_bytes().into())
}

/// One reply for each operation, or `None` for a write that was not made, over a row that the
/// statement did not see.
pub(super) fn replies(mut cells: Vec<Cell>) -> Vec<Option<Reply>> {
    cells.chunks_mut(COLUMNS.len()).map(reply).collect()
}

fn reply(cells: &mut [Cell]) -> Option<Reply> {
    use Cell::{Bytes, Integer};
    let [Integer(now), Bytes(version), Integer(at), Bytes(data), Integer(size), Integer(write)] =
        cells
    else {
        return None;
    };
    let applied = match (write, data.take(), size) {
        (None, Some(data), _) => Applied::Found(Some(row(version.as_ref()?, (*at)?, data))),
        (None, None, Some(size)) => Applied::Deferred((*size).try_into().ok()?),
        (None, None, None) => Applied::Found(None),
        (Some(0), ..) => Applied::Locked,
        (Some(2), ..) => Applied::Written,
        (Some(_), ..) => return None,
    };
    Some(Reply::new((*now)?.cast_unsigned(), applied))
}

pub(super) fn row(version: &[u8], written_at: i64, data: Vec<u8>) -> Row {
    // A version of another length is someone else's row, and matches no write.
    let version: [u8; 16] = version.try_into().unwrap_or_default();
    Row::new(version.into(), written_at.cast_unsigned(), data)
}
