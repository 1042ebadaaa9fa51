//! The script that applies a batch in one round trip, and the reading of its results.

use std::collections::{HashMap, HashSet};
use std::fmt::Write as _;

use super::table::{DURABLE, NOW};
use super::wire::{Fault, Results, Values, malformed};
use super::writes::{Writes, hex};
use crate::KeyHash;
use crate::back::sql::SCHEMA;
use crate::store::{Applied, Op, Reply, Row, StoreError};

/// Marks an update that was not made, and whose row has not been read yet.
pub(super) const UNREAD: Applied = Applied::Deferred(0);

const POSITIONS: &str = "IFNULL(GROUP_CONCAT(position), '')";

pub(super) struct Batch<'a> {
    ops: &'a [Op],
    inserts: Writes<'a>,
    updates: Writes<'a>,
}

impl<'a> Batch<'a> {
    pub(super) fn new(ops: &'a [Op]) -> Self {
        let writes = ops.iter().filter_map(|op| Some((&op.key, op.write.as_ref()?)));
        let (inserts, updates) = writes.partition(|(_, write)| write.expected.is_none());
        Self { ops, inserts: Writes(inserts), updates: Writes(updates) }
    }

    /// The keys to read. An update is nearly always made, so it is not worth a read first.
    fn reads(&self) -> impl Iterator<Item = &'a KeyHash> {
        self.ops.iter().filter(|op| !is_update(op)).map(|op| &op.key)
    }

    /// How many results the script has before its commit.
    pub(super) fn results(&self) -> usize {
        1 + usize::from(self.reads().next().is_some())
    }

    /// The script reads what is committed, and then makes those writes that need not wait. A row of
    /// over `allowance` bytes gives only its size.
    pub(super) fn script(&self, table: &str, is_durable: bool, allowance: usize) -> String {
        let durable = if is_durable { DURABLE } else { "1" };
        let mut script = format!(
            "SELECT {NOW}, (SELECT MAX(format) = {SCHEMA} FROM `{table}_meta`), {durable}, '', '' \
             INTO @now, @known, @durable, @taken, @free; "
        );
        let keys = self.reads().map(|key| hex(key.as_bytes())).collect::<Vec<_>>().join(",");
        if !keys.is_empty() {
            let _ = write!(
                script,
                "SELECT {} FROM `{table}` FORCE INDEX (PRIMARY) WHERE key_hash IN ({keys}); ",
                columns(allowance)
            );
        }
        let status = "SELECT @now, @known, @durable, @taken, @free";
        if self.inserts.0.is_empty() && self.updates.0.is_empty() {
            return script + status;
        }
        if self.inserts.0.is_empty() {
            script += "START TRANSACTION; ";
        } else {
            script += "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; START TRANSACTION; ";
            script += &self.insert(table);
        }
        if !self.updates.0.is_empty() {
            script += &self.update(table);
        }
        script + status + "; COMMIT"
    }

    /// An insert cannot skip a lock, so a dirty read finds the keys that open transactions have
    /// taken. `@taken` lists the positions of the inserts that are left out.
    fn insert(&self, table: &str) -> String {
        format!(
            "SELECT {POSITIONS} INTO @taken FROM {}; {}; ",
            self.inserts.stored_rows(table),
            self.inserts.insert(table, "@known AND @durable AND NOT FIND_IN_SET(position, @taken)"),
        )
    }

    /// `@free` lists the positions of the updates whose rows are as expected, and could be locked.
    /// Only MySQL runs what is in the `/*!80000 .. */` comment, and only MySQL needs it.
    fn update(&self, table: &str) -> String {
        format!(
            "SELECT {POSITIONS} INTO @free FROM {} \
             WHERE @known AND @durable AND version = {} FOR UPDATE /*!80000 OF met */ SKIP LOCKED; \
             {} ON DUPLICATE KEY UPDATE version = new_version, written_at = @now, \
             expires_at = new_expiry, unsettled = new_unsettled, data = new_data; ",
            self.updates.stored_rows(table),
            self.updates.expected_version(),
            self.updates.insert(table, "FIND_IN_SET(position, @free)"),
        )
    }

    /// One reply for each operation. A row over the allowance is [`Applied::Deferred`], and an update
    /// that was not made is [`UNREAD`].
    pub(super) fn replies(&self, mut results: Results) -> Result<Vec<Reply>, StoreError> {
        let unreadable = |fault: Fault| super::table::failure(&fault.into());
        let status = results.pop().and_then(|mut rows| rows.pop());
        let status = status.ok_or_else(|| unreadable(malformed()))?;
        let rows = results.pop().unwrap_or_default();
        let now = status.number(0).ok_or_else(|| unreadable(malformed()))?;
        if !status.is_true(1) {
            return Err(StoreError::lost("its meta table was emptied, or now has another format"));
        }
        if !status.is_true(2) {
            return Err(super::locate::not_durable());
        }
        let mut met =
            rows.iter().map(found).collect::<Result<HashMap<_, _>, _>>().map_err(unreadable)?;
        for (column, writes, is_made_if_listed) in
            [(3, &self.inserts, false), (4, &self.updates, true)]
        {
            let positions = status.text(column).ok_or_else(|| unreadable(malformed()))?;
            let listed: HashSet<usize> = positions.split(',').flat_map(str::parse).collect();
            let made =
                (1..).zip(&writes.0).filter(|(at, _)| listed.contains(at) == is_made_if_listed);
            met.extend(made.map(|(_, (key, _))| (**key, Applied::Written)));
        }
        let reply = |op: &Op| {
            let otherwise = if is_update(op) { UNREAD } else { Applied::Found(None) };
            Reply::new(now, met.remove(&op.key).unwrap_or(otherwise)).explaining(op)
        };
        Ok(self.ops.iter().map(reply).collect())
    }
}

fn is_update(op: &Op) -> bool {
    op.write.as_ref().is_some_and(|write| write.expected.is_some())
}

/// The columns to select, in the order that [`found`] reads them.
pub(super) fn columns(allowance: usize) -> String {
    format!(
        "key_hash, version, written_at, IF(LENGTH(data) <= {allowance}, data, NULL), LENGTH(data)"
    )
}

/// Reads [`columns`]. A row whose data was left out is [`Applied::Deferred`].
pub(super) fn found(values: &Values) -> Result<(KeyHash, Applied), Fault> {
    let read = || {
        let key = <[u8; 32]>::try_from(&values.bytes(0)?[..]).ok()?.into();
        let version = <[u8; 16]>::try_from(&values.bytes(1)?[..]).ok()?.into();
        let applied = match values.bytes(3) {
            Some(data) => Applied::Found(Some(Row::new(version, values.number(2)?, data.clone()))),
            None => Applied::Deferred(values.number(4)?),
        };
        Some((key, applied))
    };
    read().ok_or_else(malformed)
}
