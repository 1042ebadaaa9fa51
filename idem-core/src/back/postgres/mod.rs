//! The PostgreSQL store: one statement for each batch, pipelined over a few connections.

mod apply;
mod config;
mod connection;
mod locate;
mod table;

use std::sync::Arc;

use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use self::config::Settings;
use self::connection::{Connection, Params};
pub use self::locate::schema;
use self::table::Records;
use super::open::{Options, block_on};
use super::pool::{CONNECTIONS, PIPELINE, Pool, TIMEOUT};
use super::sql::{self, Bisection, PAGE_BYTES, PAGE_ROWS};
use super::tokio_postgres::{bind, cells, describe};
use crate::store::{Applied, AsyncStore, Limits, Op, Page, Reply, Scan, StoreError, Verdict};
use crate::tx::{PartialReplies, Table};

/// Batches are limited, because each write holds an advisory lock, and the server has room for
/// about 6,400 in all.
const BATCH_SIZE: usize = 256;

pub(super) struct Postgres {
    pool: Pool<Settings>,
    records: Arc<Records>,
    is_direct: bool,
}

pub(super) fn open(rest: &str, options: &Options) -> Result<Postgres, StoreError> {
    let settings = Settings::parse(rest, options.password.clone())?;
    let inspect = async {
        let connection = Connection::open(&settings).await?;
        let located =
            locate::locate(&connection.client, &settings.table, options.create.unwrap_or(true));
        let located = timeout(TIMEOUT, located).await;
        let located =
            located.map_err(|_| StoreError::refused("PostgreSQL did not answer in time"))?;
        Ok::<_, StoreError>((located.map_err(|failure| failure.error)?, connection.is_direct))
    };
    let (located, is_direct) = block_on(inspect)?;
    Ok(Postgres { pool: Pool::new(settings), records: Arc::new(Records::new(&located)), is_direct })
}

impl Postgres {
    /// `bytes` is about how much the statement sends.
    async fn commit(
        &self,
        sql: &Arc<str>,
        params: &Params<'_>,
        bytes: usize,
    ) -> Result<Vec<Row>, Failure> {
        self.pool.run(bytes, |connection| async move { connection.commit(sql, params).await }).await
    }

    async fn send(&self, ops: &[Op]) -> Result<Vec<Option<Reply>>, Failure> {
        let params = apply::params(ops, |op| op.write.is_some().then(|| self.records.lock(op)));
        let bytes = ops.iter().flat_map(|op| &op.write).map(|write| write.data.len()).sum();
        let rows = self.commit(self.records.apply.for_ops(ops), &bind(&params), bytes).await?;
        if rows.len() != ops.len() {
            return Err(
                StoreError::lost("its meta table was emptied, or now has another format").into()
            );
        }
        Ok(apply::replies(cells(&rows, apply::COLUMNS)?))
    }

    async fn transact(&self, ops: &[Op]) -> Result<Vec<Reply>, Failure> {
        let replies = PartialReplies::new(ops, self.send(ops).await?);
        let (reads, mut rows) = (replies.reads(), Vec::new());
        if !reads.is_empty() {
            // The other writes are committed, so a failure is no longer a refusal of the whole
            // batch.
            rows = self.send(&reads).await.map_err(|failure| StoreError::unknown(failure.error))?;
        }
        Ok(replies
            .complete(rows)
            .ok_or_else(|| StoreError::unknown("PostgreSQL did not answer a read"))?)
    }
}

impl AsyncStore for Postgres {
    async fn apply(&self, ops: &[Op]) -> Vec<Result<Reply, StoreError>> {
        let mut parts = Bisection::new(ops.len());
        while let Some(part) = parts.next_part() {
            match self.transact(&ops[part.clone()]).await {
                Ok(replies) => parts.answer(replies),
                // One key is locked. The reply needs no time, because nothing was read or written.
                Err(Failure { error, may_be_one_row: true })
                    if part.len() == 1 && error.verdict() == Verdict::Busy =>
                {
                    parts.answer(vec![Reply::new(0, Applied::Locked)]);
                }
                Err(Failure { error, may_be_one_row: true }) => parts.split(part, error),
                Err(Failure { error, .. }) => parts.abandon(&part, &error),
            }
        }
        parts.replies
    }

    async fn scan(&self, scan: &Scan) -> Result<Page, StoreError> {
        let (first, last) = sql::bounds(scan)?;
        let (last, rows, bytes) =
            (last.as_bytes().as_slice(), i64::from(PAGE_ROWS), i64::from(PAGE_BYTES));
        let params = [
            (&first as _, Type::BYTEA),
            (&last as _, Type::BYTEA),
            (&rows as _, Type::INT8),
            (&bytes as _, Type::INT8),
        ];
        let sql = if scan.unsettled { &self.records.scan_unsettled } else { &self.records.scan };
        let read = async {
            let (mut now, mut rows) = (0, Vec::new());
            for columns in self.commit(sql, &params, 0).await? {
                now = columns.try_get::<_, i64>(0)?.cast_unsigned();
                let key = <[u8; 32]>::try_from(columns.try_get::<_, &[u8]>(4)?).ok();
                let row = apply::row(columns.try_get(1)?, columns.try_get(2)?, columns.try_get(3)?);
                rows.extend(key.map(|key| (key.into(), row)));
            }
            Ok::<_, Failure>(sql::page(now, rows))
        };
        read.await.map_err(|failure| failure.error)
    }

    async fn purge(&self, limit: usize) -> Result<usize, StoreError> {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        let purged = self.commit(&self.records.purge, &[(&limit, Type::INT8)], 0).await;
        purged.map(|rows| rows.len()).map_err(|failure| failure.error)
    }

    fn limits(&self) -> Limits {
        let depth = if self.is_direct { PIPELINE } else { 1 };
        Limits::default().with_batch_size(BATCH_SIZE).with_batches_in_flight(CONNECTIONS * depth)
    }

    fn table(&self) -> Option<Arc<dyn Table>> {
        Some(self.records.clone())
    }
}

/// Why a statement failed.
struct Failure {
    error: StoreError,
    /// Whether the rest of the batch might succeed without one of its operations.
    may_be_one_row: bool,
}

impl AsRef<StoreError> for Failure {
    fn as_ref(&self) -> &StoreError {
        &self.error
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self { error, may_be_one_row: false }
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        // A timeout on one row's lock has a context that names the row. One on the table has none.
        let is_one_lock = error.as_db_error().is_some_and(|error| {
            *error.code() == SqlState::LOCK_NOT_AVAILABLE && error.where_().is_some()
        });
        let error = describe(&error);
        // Bad data, a constraint, a lack of room, a limit, or a trigger's exception.
        let is_about_rows =
            |code: &str| ["22", "23", "53", "54", "P0"].iter().any(|class| code.starts_with(class));
        Self {
            error: table::failure(&error),
            may_be_one_row: is_one_lock || error.code.as_deref().is_some_and(is_about_rows),
        }
    }
}
