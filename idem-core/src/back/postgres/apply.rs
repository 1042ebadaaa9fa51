//! The parameters and the answer of `apply.sql`.

use std::fmt::{Display, Write as _};

use crate::store::{Applied, Op, Reply, Row};
use crate::tx::Column::{Bytes, Integer};
use crate::tx::{Cell, Column, Param};

pub(super) const COLUMNS: &[Column; 6] = &[Integer, Bytes, Integer, Bytes, Integer, Integer];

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
