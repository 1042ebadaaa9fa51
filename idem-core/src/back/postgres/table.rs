//! PostgreSQL's statements on the table of records.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::apply::{self, Variants};
use super::locate::Located;
use crate::back::sql::{SCHEMA, SMALL_ROW};
use crate::store::{Op, REPLY_BYTES, Reply, StoreError, Verdict};
use crate::tx::{Dialect, Rows, SqlError, Statement, Table};

const NOW: &str = "floor(date_part('epoch', statement_timestamp()) * 1000)::bigint";

/// Raises `synchronous_commit` for this transaction, and never lowers it.
const DURABLE: &str = "(SELECT set_config('synchronous_commit', 'on', true) \
    WHERE current_setting('synchronous_commit') IN ('off', 'local', 'remote_write'))";

/// Makes sure that idem hears the warning of a commit that did not wait for its standby.
const WARNED: &str = "(SELECT set_config('client_min_messages', 'warning', true) \
    WHERE current_setting('client_min_messages') = 'error')";

/// Limits how long the store's own statement waits for a row. It can meet a locked row because a
/// caller's statement that writes several keys takes no advisory locks: the server has room for
/// only a few thousand.
const IMPATIENT: &str = "(SELECT set_config('lock_timeout', '50ms', true))";
const OVERWRITE: &str = "ON CONFLICT (key) DO UPDATE SET version = excluded.version, \
                         written_at = excluded.written_at, expires_at = excluded.expires_at, \
                         unsettled = excluded.unsettled, data = excluded.data";
/// What the server's message quotes when `complete.sql` does not find a row.
const GONE: &str = "idem lacks the reservation of result";

pub(super) struct Records {
    /// The statement for the store's own connections. It returns nothing if the format has changed.
    pub(super) apply: Variants,
    pub(super) scan: Arc<str>,
    pub(super) scan_unsettled: Arc<str>,
    pub(super) purge: Arc<str>,
    /// The statement for a caller's connection. It returns nothing on another database.
    apply_here: Variants,
    complete: Arc<str>,
    /// Keeps the advisory locks of two tables apart.
    lock_salt: i64,
}

impl Records {
    pub(super) fn new(Located { table, meta, is_here }: &Located) -> Self {
        let fill = |template: &str, guard: &str| -> Arc<str> {
            template
                .replace("{asked}", include_str!("asked.sql"))
                .replace("{overwrite}", OVERWRITE)
                .replace("{gone}", GONE)
                .replace("{now}", NOW)
                .replace("{guard}", guard)
                .replace("{table}", table)
                .into()
        };
        let apply = |durable: &str, patience: &str, guard: &str| {
            Variants::new(|template| {
                let template = template
                    .replace("{small_row}", &SMALL_ROW.to_string())
                    .replace("{reply_bytes}", &REPLY_BYTES.to_string())
                    .replace("{durable}", durable)
                    .replace("{patience}", patience);
                fill(&template, guard)
            })
        };
        let known = format!("(SELECT format = {SCHEMA} FROM {meta})");
        let here = format!("(SELECT format = {SCHEMA} AND {is_here} FROM {meta})");
        Self {
            apply: apply(&format!("{DURABLE}, {WARNED}"), IMPATIENT, &known),
            apply_here: apply(&format!("CASE WHEN locked THEN {DURABLE} END"), "NULL", &here),
            complete: fill(&include_str!("complete.sql").replace("{durable}", DURABLE), ""),
            scan: fill(include_str!("scan.sql"), "true"),
            scan_unsettled: fill(include_str!("scan.sql"), "unsettled"),
            purge: fill(include_str!("purge.sql"), &known),
            lock_salt: tail(&Sha256::digest(table).into()),
        }
    }

    /// The advisory lock that a write to this key holds until it commits.
    pub(super) fn lock(&self, op: &Op) -> i64 {
        tail(op.key.as_bytes()) ^ self.lock_salt
    }
}

fn tail(hash: &[u8; 32]) -> i64 {
    i64::from_be_bytes(hash.as_chunks().0[3])
}

impl Table for Records {
    fn dialect(&self) -> Dialect {
        Dialect::POSTGRES
    }

    fn capacity(&self) -> usize {
        4096
    }

    fn statement<'a>(&'a self, ops: &'a [Op]) -> Statement<'a> {
        // Only a lone reservation takes an advisory lock. A result needs none, because the
        // transaction has locked its row already.
        let reserves = |op: &Op| op.write.as_ref().is_some_and(|write| write.unsettled);
        let is_lone = ops.iter().filter(|op| op.write.is_some()).count() == 1;
        let params = apply::params(ops, |op| (is_lone && reserves(op)).then(|| self.lock(op)));
        Statement::query(self.apply_here.for_ops(ops), params, apply::COLUMNS)
    }

    fn replies(&self, _: &Statement<'_>, rows: Rows) -> Vec<Option<Reply>> {
        apply::replies(rows.cells)
    }

    fn completion<'a>(&'a self, ops: &'a [Op]) -> Option<Statement<'a>> {
        Some(Statement::query(&self.complete, apply::params(ops, |_| None), &[]))
    }

    /// Any error aborts the savepoint, so none is worth trying again inside it.
    fn failure(&self, error: SqlError) -> Option<StoreError> {
        // The codes are for no such table, and no such schema.
        if matches!(error.code.as_deref(), Some("42P01" | "3F000")) || error.message.contains(GONE)
        {
            return None;
        }
        Some(match failure(&error) {
            error if error.verdict() == Verdict::Busy => {
                StoreError::refused(format!("{error}. Roll back, and retry the whole transaction"))
            }
            error => error,
        })
    }
}

/// What an error means on the store's own connections.
pub(super) fn failure(error: &SqlError) -> StoreError {
    let message = format!("PostgreSQL: {}", error.message);
    match error.code.as_deref() {
        // A serialization failure, a deadlock, a lock timeout, a cancellation.
        Some("40001" | "40P01" | "55P03" | "57014") => StoreError::busy(message),
        // The server is now a standby. Giving up the connection finds the new primary.
        None | Some("25006") => StoreError::unknown(message),
        // A shutdown, or a pooler's report of a lost connection, can follow a commit.
        Some(code) if code.starts_with("08") || code.starts_with("57P") => {
            StoreError::unknown(message)
        }
        Some(_) => StoreError::refused(message),
    }
}
