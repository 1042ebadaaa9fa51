//! A batch's writes, as a table that a statement can select from.
//!
//! Each column is one long literal, of which a row takes the part at its `position`. The server
//! parses and plans that as quickly for many writes as for one. Every value is a hex or decimal
//! literal, so no data can be taken for SQL.

use super::table::AT_ONCE;
use crate::KeyHash;
use crate::store::Write;

pub(super) struct Writes<'a>(pub(super) Vec<(&'a KeyHash, &'a Write)>);

impl Writes<'_> {
    /// The `FROM` clause that pairs each write's `position`, from 1, with its key's row in `table`,
    /// which it calls `met`.
    pub(super) fn stored_rows(&self, table: &str) -> String {
        format!(
            "JSON_TABLE('{}', '$[*]' COLUMNS (position FOR ORDINALITY)) AS op \
             STRAIGHT_JOIN `{table}` AS met FORCE INDEX (PRIMARY) ON key_hash = {}",
            serde_json::Value::from(vec![0; self.0.len()]),
            self.column(|key, _| *key.as_bytes()),
        )
    }

    /// The version that the write at `position` replaces.
    pub(super) fn expected_version(&self) -> String {
        self.column(|_, write| *write.expected.unwrap_or(write.version).as_bytes())
    }

    /// The statement that inserts the writes for which `condition` holds. Only MariaDB runs what is in
    /// a `/*M! .. */` comment.
    pub(super) fn insert(&self, table: &str, condition: &str) -> String {
        let (mut data, mut rows) = (Vec::new(), Vec::new());
        for (_, write) in &self.0 {
            let row = [data.len() as u64 + 1, write.data.len() as u64, write.unsettled.into()];
            rows.push(row.into_iter().chain(write.life).collect::<Vec<_>>());
            data.extend_from_slice(&write.data);
        }
        format!(
            "/*M! {AT_ONCE} */ INSERT INTO `{table}` (key_hash, version, written_at, expires_at, unsettled, data) \
             SELECT * FROM (SELECT {} AS new_key, {} AS new_version, @now AS now, @now + life AS new_expiry, \
             new_unsettled, SUBSTRING({}, start, size) AS new_data \
             FROM JSON_TABLE('{}', '$[*]' COLUMNS (position FOR ORDINALITY, start INT PATH '$[0]', \
             size INT PATH '$[1]', new_unsettled INT PATH '$[2]', life BIGINT PATH '$[3]')) AS op \
             WHERE {condition}) AS new",
            self.column(|key, _| *key.as_bytes()),
            self.column(|_, write| *write.version.as_bytes()),
            hex(&data),
            serde_json::Value::from(rows),
        )
    }

    /// A value of `N` bytes for the write at `position`.
    fn column<const N: usize>(&self, value: fn(&KeyHash, &Write) -> [u8; N]) -> String {
        let values: Vec<_> = self.0.iter().map(|(key, write)| value(key, write)).collect();
        format!("SUBSTRING({}, {N} * (position - 1) + 1, {N})", hex(values.as_flattened()))
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    format!("x'{}'", const_hex::encode(bytes))
}
