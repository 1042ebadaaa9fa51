//! The store for MySQL and MariaDB: one script for each batch, pipelined over a few connections.

mod batch;
mod config;
mod connection;
mod greeting;
mod locate;
mod login;
mod table;
mod wire;
mod writes;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use self::batch::{Batch, UNREAD, columns, found};
use self::config::Settings;
use self::connection::{Failure, ROLLBACK_FIRST, Server};
pub use self::locate::schema;
use self::table::{
    ER_DUP_ENTRY, ER_LOCK_DEADLOCK, ER_LOCK_WAIT_TIMEOUT, ER_NET_PACKET_TOO_LARGE, NOW, Records,
};
use self::wire::{Results, Values, malformed};
use self::writes::hex;
use super::open::{Options, block_on};
use super::pool::{CONNECTIONS, PIPELINE, Pool, TIMEOUT};
use super::sql::{self, Bisection, PAGE_BYTES, PAGE_ROWS, SCHEMA, SMALL_ROW};
use crate::store::{Applied, AsyncStore, Limits, Op, Page, REPLY_BYTES, Reply, Scan, StoreError};
use crate::tx::Table;

/// The positions of a batch's writes must fit in the connection's `group_concat_max_len`.
const BATCH_SIZE: usize = 256;

/// The room in a script for all but its value: a record's other parts, and the SQL.
const OVERHEAD: usize = 64 << 10;

/// An allowance so large that every row is read whole.
const WHOLE: usize = u32::MAX as usize;

type Replies = Vec<Result<Reply, StoreError>>;

pub(super) struct MySql {
    pool: Pool<Server>,
    table: String,
    is_durable: bool,
    /// The size of the longest script that the server takes.
    packet: usize,
    records: Arc<Records>,
}

pub(super) fn open(rest: &str, options: &Options) -> Result<MySql, StoreError> {
    let settings = Settings::parse(rest, options.password.clone())?;
    let located = block_on(async {
        let mut wire = connection::connect(&settings, None).await?;
        let located = locate::locate(&mut wire, &settings, options.create.unwrap_or(true));
        let located = timeout(TIMEOUT, located).await;
        let located = located.map_err(|_| StoreError::refused("MySQL did not answer in time"))?;
        wire.quit().await;
        Ok(located?)
    })?;
    let (table, is_durable) = (settings.table.clone(), settings.is_durable);
    let records = Arc::new(Records::new(&table, is_durable, &located));
    Ok(MySql {
        pool: Pool::new(Server::new(settings)?),
        table,
        is_durable,
        packet: located.packet,
        records,
    })
}

impl MySql {
    /// `bytes` is about how much the script may return.
    async fn run(&self, script: &str, bytes: usize) -> Result<Results, Failure> {
        self.pool
            .run(script.len() + bytes, |connection| async move { connection.run(script).await })
            .await
    }

    /// Applies `ops` in one round trip. `bytes` is how much their rows are known to hold.
    async fn send(
        &self,
        ops: &[Op],
        allowance: usize,
        bytes: usize,
    ) -> Result<Vec<Reply>, Failure> {
        let batch = Batch::new(ops);
        let script = batch.script(&self.table, self.is_durable, allowance);
        if ROLLBACK_FIRST.len() + script.len() >= self.packet {
            let error = StoreError::refused("the record is over MySQL's `max_allowed_packet`");
            return Err(Failure { number: Some(ER_NET_PACKET_TOO_LARGE), ..error.into() });
        }
        let results = self.run(&script, bytes).await.map_err(|failure| {
            let is_at_commit = failure.results == batch.results();
            if is_at_commit { StoreError::unknown(failure.error).into() } else { failure }
        })?;
        let replies = batch.replies(results)?;
        replies.first().inspect(|reply| self.records.observe_clock(reply.now));
        Ok(replies)
    }

    /// Applies `ops` in one transaction. Each row gets an equal share of the reply, and another
    /// round trip reads as many of the larger ones as there is room for.
    async fn transact(&self, ops: &[Op]) -> Result<Vec<Reply>, Failure> {
        let share = SMALL_ROW.max(REPLY_BYTES / ops.len());
        let mut replies = self.send(ops, share, 0).await?;
        let unread: Vec<_> = (0..ops.len()).filter(|at| replies[*at].applied == UNREAD).collect();
        let read = async |which: Vec<usize>, replies: &mut [Reply], allowance, bytes| {
            if !which.is_empty() {
                let reads: Vec<_> = which.iter().map(|at| Op::read(ops[*at].key)).collect();
                // The other writes are committed, so a failure is no longer a refusal of the whole
                // batch.
                let rows = self.send(&reads, allowance, bytes).await;
                let rows = rows.map_err(|failure| StoreError::unknown(failure.error))?;
                for (at, row) in which.into_iter().zip(rows) {
                    replies[at] = row.explaining(&ops[at]);
                }
            }
            Ok::<_, StoreError>(())
        };
        read(unread, &mut replies, share, 0).await?;
        let (mut large, mut bytes) = (Vec::new(), 0);
        for (at, reply) in replies.iter().enumerate() {
            if let (Applied::Deferred(size), true) = (&reply.applied, bytes < REPLY_BYTES) {
                large.push(at);
                bytes += size;
            }
        }
        read(large, &mut replies, WHOLE, bytes).await?;
        Ok(replies)
    }

    /// Applies `ops` with a read in place of each write that may have met a lock. That is a lone
    /// write, or else any insert, since updates skip the rows that are locked.
    async fn sidestep(&self, ops: &[Op], cause: &StoreError) -> Result<Replies, Failure> {
        let is_suspect = |op: &Op| ops.len() == 1 || op.write_over(None).is_some();
        let rest = ops.iter().map(|op| if is_suspect(op) { Op::read(op.key) } else { op.clone() });
        let replies = self.transact(&rest.collect::<Vec<_>>()).await?;
        let is_alone = ops.iter().filter(|op| is_suspect(op)).count() == 1;
        let answer = |(op, reply): (&Op, Reply)| match reply.explaining(op) {
            Reply { applied: Applied::Locked, .. } if is_suspect(op) && !is_alone => {
                Err(StoreError::busy(cause.clone()))
            }
            reply => Ok(reply),
        };
        Ok(ops.iter().zip(replies).map(answer).collect())
    }

    /// The rows of a script's last result.
    async fn query(&self, script: &str, bytes: usize) -> Result<Vec<Values>, Failure> {
        Ok(self.run(script, bytes).await?.pop().ok_or_else(malformed)?)
    }

    async fn page(&self, scan: &Scan) -> Result<Page, Failure> {
        let (first, last) = sql::bounds(scan)?;
        // A cursor is a key and one more byte.
        let (above, first) =
            if first.len() > 32 { (">", &first[..32]) } else { (">=", &first[..]) };
        let (index, filter) =
            if scan.unsettled { ("unsettled", "unsettled = 1 AND") } else { ("PRIMARY", "") };
        let select = |allowance, limit| {
            format!(
                "SELECT {}, {NOW} FROM `{}` FORCE INDEX ({index}) WHERE {filter} \
                 key_hash {above} {} AND key_hash <= {} ORDER BY key_hash LIMIT {limit}",
                columns(allowance),
                self.table,
                hex(first),
                hex(last.as_bytes()),
            )
        };
        let mut page = self.query(&select(SMALL_ROW, PAGE_ROWS.into()), 0).await?;
        let mut bytes = 0;
        page.retain(|values| {
            let has_room = bytes < PAGE_BYTES as usize;
            bytes += values.number(4).filter(|_| has_room).unwrap_or(0);
            has_room
        });
        if page.iter().any(|values| values.bytes(3).is_none()) {
            page = self.query(&select(WHOLE, page.len()), bytes).await?;
        }
        let (mut now, mut rows) = (0, Vec::new());
        for values in &page {
            let (key, Applied::Found(Some(row))) = found(values)? else {
                return Err(malformed().into());
            };
            // The statement reads its clock before it takes its snapshot, so a row can be newer.
            now = now.max(row.written_at).max(values.number(5).ok_or_else(malformed)?);
            rows.push((key, row));
        }
        Ok(sql::page(now, rows))
    }
}

impl AsyncStore for MySql {
    async fn apply(&self, ops: &[Op]) -> Replies {
        let mut parts = Bisection::new(ops.len());
        while let Some(part) = parts.next_part() {
            let (ops, start) = (&ops[part.clone()], Instant::now());
            let Failure { error, number, .. } = match self.transact(ops).await {
                Ok(replies) => {
                    parts.answer(replies);
                    continue;
                }
                Err(failure) => failure,
            };
            // MySQL waits a second for a lock, which is too long to spend again on each half.
            let has_waited = start.elapsed() >= Duration::from_secs(1);
            match number {
                Some(ER_DUP_ENTRY | ER_LOCK_WAIT_TIMEOUT | ER_LOCK_DEADLOCK)
                    if ops.len() == 1 || has_waited =>
                {
                    match self.sidestep(ops, &error).await {
                        Ok(replies) => parts.replies.extend(replies),
                        Err(failure) => parts.abandon(&part, &failure.error),
                    }
                }
                // The numbers are a full table, data that is too long, a trigger's signal, and the
                // two servers' failed checks.
                Some(
                    ER_DUP_ENTRY
                    | ER_LOCK_WAIT_TIMEOUT
                    | ER_LOCK_DEADLOCK
                    | ER_NET_PACKET_TOO_LARGE
                    | 1114
                    | 1406
                    | 1644
                    | 3819
                    | 4025,
                ) => parts.split(part, error),
                _ => parts.abandon(&part, &error),
            }
        }
        parts.replies
    }

    async fn scan(&self, scan: &Scan) -> Result<Page, StoreError> {
        Ok(self.page(scan).await?)
    }

    /// `FOR UPDATE` tests each row as it is now, so a key that was reserved afresh survives.
    async fn purge(&self, limit: usize) -> Result<usize, StoreError> {
        let table = &self.table;
        let script = format!(
            "SELECT IF(MAX(format) = {SCHEMA}, {NOW}, NULL) INTO @now FROM `{table}_meta`; \
             DELETE stored_row FROM (SELECT key_hash FROM `{table}` FORCE INDEX (expiry) \
             WHERE expires_at <= @now ORDER BY expires_at LIMIT {limit} FOR UPDATE SKIP LOCKED) AS due \
             STRAIGHT_JOIN `{table}` AS stored_row FORCE INDEX (PRIMARY) \
             ON stored_row.key_hash = due.key_hash; \
             SELECT ROW_COUNT()"
        );
        let count = self.query(&script, 0).await?.pop().and_then(|count| count.number(0));
        count.ok_or_else(|| Failure::from(malformed()).error)
    }

    /// A value is sent in hex, which doubles it.
    fn limits(&self) -> Limits {
        let limits = Limits::default();
        let value_size = limits.value_size.min(self.packet.saturating_sub(OVERHEAD) / 2);
        limits
            .with_batch_size(BATCH_SIZE)
            .with_batches_in_flight(CONNECTIONS * PIPELINE)
            .with_value_size(value_size)
    }

    fn table(&self) -> Option<Arc<dyn Table>> {
        Some(self.records.clone())
    }
}
