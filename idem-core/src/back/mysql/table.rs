//! MySQL's statements on one key, for a caller's own transaction, and what its errors mean.
//!
//! Under `REPEATABLE READ` a plain read sees an old snapshot, so every read here takes a lock. A
//! lock on a missing row would cover the gap around it, so a reservation inserts before it reads.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::locate::Located;
use crate::back::sql::{self, ROW, SCHEMA};
use crate::store::{self, Op, Reply, StoreError, Verdict};
use crate::tx::{Dialect, Param, Rows, SqlError, Statement, Table};

/// The server's time in milliseconds. It uses UTC, because in a local zone an hour can come twice.
pub(super) const NOW: &str =
    "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) DIV 1000)";

/// Whether a commit is on disk before it is acknowledged. Recovery rolls back one that the binary
/// log lacks. Only MariaDB has the value 3, which flushes more often than 1.
pub(super) const DURABLE: &str =
    "(@@innodb_flush_log_at_trx_commit IN (1, 3) AND (NOT @@log_bin OR @@sync_binlog = 1))";

/// A prefix that makes MariaDB fail a statement which would wait for a row. It is not set for the
/// session, because a `SKIP LOCKED` that skips a row would then make the commit fail.
pub(super) const AT_ONCE: &str = "SET STATEMENT innodb_lock_wait_timeout = 0 FOR";

const ER_NO_DB_ERROR: u16 = 1046;
pub(super) const ER_DUP_ENTRY: u16 = 1062;
pub(super) const ER_NO_SUCH_TABLE: u16 = 1146;
pub(super) const ER_NET_PACKET_TOO_LARGE: u16 = 1153;
pub(super) const ER_LOCK_WAIT_TIMEOUT: u16 = 1205;
pub(super) const ER_LOCK_DEADLOCK: u16 = 1213;
const ER_CHECKREAD: u16 = 1020;
const ER_SP_DOES_NOT_EXIST: u16 = 1305;
const ER_DATA_OUT_OF_RANGE: u16 = 1690;

/// A statement cannot raise an error of its own, so a read overflows one of these to say why it
/// refuses. The server's message quotes the expression.
const NO_TRANSACTION: &str = "9223372036854775807";
const NOT_DURABLE: &str = "9223372036854775806";

pub(super) struct Records {
    /// The read of one key. It returns nothing in another database.
    read: String,
    /// The two writes. They change nothing wherever the read would return nothing, or fail.
    insert: String,
    update: String,
    rolls_back_on_timeout: bool,
    /// How far the server's clock was last seen to be ahead of this machine's. A write cannot
    /// return the time that it stored.
    skew: AtomicI64,
}

impl Records {
    pub(super) fn new(table: &str, is_durable: bool, located: &Located) -> Self {
        let here = format!("format = {SCHEMA} AND {}", located.is_here);
        let durable = if is_durable { DURABLE } else { "TRUE" };
        // MySQL has no `@@in_transaction`, so there only `Transaction::is_open` can tell.
        let is_open = if located.is_mariadb { "@@in_transaction" } else { "TRUE" };
        // If the server fails at once on a locked row, a duplicate can poll for the call's own
        // `wait`.
        let can_poll = located.is_mariadb && !located.rolls_back_on_timeout;
        let at_once = if can_poll { AT_ONCE } else { "" };
        let records = Self {
            read: format!(
                "SELECT IF({is_open}, 0, {NO_TRANSACTION} + format) \
                 + IF({durable}, 0, {NOT_DURABLE} + 2 * format) + {NOW}, version, written_at, data \
                 FROM `{table}_meta` LEFT JOIN `{table}` ON key_hash = ? WHERE {here} \
                 LOCK IN SHARE MODE"
            ),
            insert: format!(
                "{at_once} INSERT IGNORE INTO `{table}` \
                 (version, written_at, expires_at, unsettled, data, key_hash) \
                 SELECT ?, {NOW}, {NOW} + ?, ?, ?, ? FROM `{table}_meta` \
                 WHERE {here} AND {is_open} AND {durable}"
            ),
            update: format!(
                "UPDATE `{table}` SET version = ?, written_at = {NOW}, expires_at = {NOW} + ?, \
                 unsettled = ?, data = ? WHERE key_hash = ? AND version = ? AND {is_open} \
                 AND {durable} AND EXISTS (SELECT 1 FROM `{table}_meta` WHERE {here})"
            ),
            rolls_back_on_timeout: located.rolls_back_on_timeout,
            skew: AtomicI64::new(0),
        };
        records.observe_clock(located.now);
        records
    }

    pub(super) fn observe_clock(&self, now: u64) {
        self.skew.store(now.wrapping_sub(store::now()).cast_signed(), Relaxed);
    }
}

impl Table for Records {
    fn dialect(&self) -> Dialect {
        Dialect::MYSQL
    }

    fn statement<'a>(&'a self, ops: &'a [Op]) -> Statement<'a> {
        let op = &ops[0];
        let key = Param::bytes(op.key.as_bytes());
        let Some(write) = &op.write else { return Statement::query(&self.read, vec![key], ROW) };
        let mut params = vec![
            Param::bytes(write.version.as_bytes()),
            Param::Integer(write.life.map(u64::cast_signed)),
            Param::Integer(Some(write.unsettled.into())),
            Param::bytes(&write.data),
            key,
        ];
        params.extend(write.expected.iter().map(|version| Param::bytes(version.as_bytes())));
        let sql = if write.expected.is_some() { &self.update } else { &self.insert };
        Statement::query(sql, params, &[])
    }

    /// An update always changes the version, so the rows found and the rows changed are the same.
    fn replies(&self, statement: &Statement<'_>, rows: Rows) -> Vec<Option<Reply>> {
        if !statement.columns.is_empty() {
            return vec![sql::found(rows.cells)];
        }
        let now = store::now().wrapping_add_signed(self.skew.load(Relaxed));
        vec![(rows.changed == 1).then(|| Reply::written(now))]
    }

    /// Opens a savepoint, and fails outside a transaction. There MySQL accepts a savepoint and
    /// forgets it at once, so it is the release that fails.
    fn savepoint(&self, name: &str) -> String {
        format!("SAVEPOINT {name}; RELEASE SAVEPOINT {name}; SAVEPOINT {name}")
    }

    fn failure(&self, error: SqlError) -> Option<StoreError> {
        let ended = || {
            StoreError::refused(
                "the connection has no open transaction, so no success was recorded. Begin one \
                 first. MySQL ends one by itself at a deadlock, and at any DDL",
            )
        };
        Some(match number(&error) {
            Some(ER_NO_SUCH_TABLE | ER_NO_DB_ERROR) => return None,
            Some(ER_SP_DOES_NOT_EXIST) => ended(),
            Some(ER_DATA_OUT_OF_RANGE) if error.message.contains(NO_TRANSACTION) => ended(),
            Some(ER_DATA_OUT_OF_RANGE) if error.message.contains(NOT_DURABLE) => {
                super::locate::not_durable()
            }
            Some(ER_LOCK_WAIT_TIMEOUT) if !self.rolls_back_on_timeout => {
                StoreError::busy("a transaction that has not committed holds the key")
            }
            // The server has rolled the transaction back, so a second try would commit alone.
            _ => match failure(&error) {
                error if error.verdict() == Verdict::Busy => StoreError::refused(format!(
                    "{error}. Roll back, and retry the whole transaction"
                )),
                error => error,
            },
        })
    }
}

fn number(error: &SqlError) -> Option<u16> {
    error.code.as_ref()?.parse().ok()
}

/// What an error means on the store's own connections.
pub(super) fn failure(error: &SqlError) -> StoreError {
    let message = format!("MySQL: {}", error.message);
    match number(error) {
        Some(ER_LOCK_WAIT_TIMEOUT | ER_LOCK_DEADLOCK | ER_CHECKREAD) => StoreError::busy(message),
        // A shutdown, a failure of the network or of a commit, a kill, and a proxy's report of a lost
        // connection can each follow a commit. 1290, 1792 and 1836 say that the server is now a
        // replica, and giving up the connection finds the new primary.
        None
        | Some(1053 | 1152..=1161 | 1180 | 1290 | 1317 | 1792 | 1836 | 1927 | 2000..=2999 | 4031) => {
            StoreError::unknown(message)
        }
        Some(_) => StoreError::refused(message),
    }
}
