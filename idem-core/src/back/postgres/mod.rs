//! The PostgreSQL store: one statement for each batch, pipelined over a few connections.

mod config;
mod connection;
mod locate;
mod pool;
mod table;

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;
use std::{iter, panic, thread};

use tokio::runtime;
use tokio::time::timeout;
use tokio_postgres::error::Severity;
use tokio_postgres::types::Type;

use self::config::Settings;
use self::connection::Connection;
pub use self::locate::schema;
use self::pool::{CONNECTIONS, Pool};
use self::table::Records;
use super::open::Options;
use super::sql::{self, Bisection, PAGE_BYTES, PAGE_ROWS};
use crate::store::{Applied, AsyncStore, Limits, Op, Page, Reply, Row, Scan, StoreError, Write};
use crate::tx::{SqlError, Table};

const TIMEOUT: Duration = Duration::from_secs(4);

/// Each write holds an advisory lock, and the server has room for about 6,400 in all.
const BATCH_SIZE: usize = 256;

/// How many statements one connection has in flight.
const PIPELINE: usize = 4;

pub(super) struct Postgres {
    pool: Pool,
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
    let run = || {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(StoreError::refused)?;
        let inspected = runtime.block_on(inspect);
        // An ordinary drop would wait for a stuck name lookup.
        runtime.shutdown_background();
        inspected
    };
    // The caller may be inside a runtime, where another cannot be blocked on.
    let inspected = thread::scope(|scope| scope.spawn(run).join());
    let (located, is_direct) = inspected.unwrap_or_else(|cause| panic::resume_unwind(cause))?;
    Ok(Postgres { pool: Pool::new(settings), records: Arc::new(Records::new(&located)), is_direct })
}

impl Postgres {
    /// One reply for each operation, or `None` for a write that was not made, over a row that the
    /// statement did not see.
    async fn send(&self, ops: &[Op]) -> Result<Vec<Option<Reply>>, Failure> {
        fn column<'a, T>(ops: &'a [Op], get: impl Fn(&'a Write) -> Option<T>) -> Vec<Option<T>> {
            ops.iter().map(|op| op.write.as_ref().and_then(&get)).collect()
        }
        let keys: Vec<_> = ops.iter().map(|op| op.key.as_bytes().as_slice()).collect();
        let locks: Vec<_> = ops.iter().map(|op| self.records.lock(op)).collect();
        let expected = column(ops, |write| Some(write.expected.as_ref()?.as_bytes().as_slice()));
        let versions = column(ops, |write| Some(write.version.as_bytes().as_slice()));
        let unsettled = column(ops, |write| Some(write.unsettled));
        let lives = column(ops, |write| write.life.map(u64::cast_signed));
        let data = column(ops, |write| Some(&write.data[..]));
        let params = [
            (&keys as _, Type::BYTEA_ARRAY),
            (&locks as _, Type::INT8_ARRAY),
            (&expected as _, Type::BYTEA_ARRAY),
            (&versions as _, Type::BYTEA_ARRAY),
            (&unsettled as _, Type::BOOL_ARRAY),
            (&lives as _, Type::INT8_ARRAY),
            (&data as _, Type::BYTEA_ARRAY),
        ];
        let bytes = data.iter().flatten().map(|data| data.len()).sum();
        let rows = self.pool.commit(&self.records.apply, &params, bytes).await?;
        if rows.len() != ops.len() {
            return Err(
                StoreError::lost("its meta table was emptied, or now has another format").into()
            );
        }
        Ok(rows.iter().map(reply).collect::<Result<_, _>>()?)
    }

    async fn transact(&self, ops: &[Op]) -> Result<Vec<Reply>, Failure> {
        let replies = self.send(ops).await?;
        let unmade = ops.iter().zip(&replies).filter(|(_, reply)| reply.is_none());
        let reads: Vec<_> = unmade.map(|(op, _)| Op::read(op.key)).collect();
        let mut rows = Vec::new();
        if !reads.is_empty() {
            // The others are committed, so a failure now is no longer a refusal of the whole batch.
            rows = self.send(&reads).await.map_err(|failure| StoreError::unknown(failure.error))?;
        }
        let mut rows = rows.into_iter().flatten();
        let answer =
            |(op, reply): (&Op, Option<_>)| reply.or_else(|| Some(rows.next()?.explaining(op)));
        Ok(ops.iter().zip(replies).filter_map(answer).collect())
    }
}

impl AsyncStore for Postgres {
    async fn apply(&self, ops: &[Op]) -> Vec<Result<Reply, StoreError>> {
        let mut parts = Bisection::new(ops.len());
        while let Some(part) = parts.next_part() {
            match self.transact(&ops[part.clone()]).await {
                Ok(replies) => parts.answer(replies),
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
            for columns in self.pool.commit(sql, &params, 0).await? {
                now = columns.try_get::<_, i64>(0)?.cast_unsigned();
                let key = <[u8; 32]>::try_from(columns.try_get::<_, &[u8]>(4)?).ok();
                rows.extend(key.map(Into::into).zip(row(&columns)?));
            }
            Ok::<_, Failure>(sql::page(now, rows))
        };
        read.await.map_err(|failure| failure.error)
    }

    async fn purge(&self, limit: usize) -> Result<usize, StoreError> {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        let purged = self.pool.commit(&self.records.purge, &[(&limit, Type::INT8)], 0).await;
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

/// Reads a row of `apply.sql`.
fn reply(columns: &tokio_postgres::Row) -> Result<Option<Reply>, tokio_postgres::Error> {
    let size: Option<i32> = columns.try_get(4)?;
    let applied = match (columns.try_get(5)?, columns.try_get(6)?) {
        (None, _) => match (row(columns)?, size) {
            (None, Some(size)) => Applied::Deferred(size.unsigned_abs() as usize),
            (row, _) => Applied::Found(row),
        },
        (Some(false), _) => Applied::Locked,
        (Some(true), true) => Applied::Written,
        (Some(true), false) => return Ok(None),
    };
    Ok(Some(Reply::new(columns.try_get::<_, i64>(0)?.cast_unsigned(), applied)))
}

/// Reads the version, the time and the data, which follow the store's time.
fn row(columns: &tokio_postgres::Row) -> Result<Option<Row>, tokio_postgres::Error> {
    let Some(data) = columns.try_get::<_, Option<Vec<u8>>>(3)? else { return Ok(None) };
    // A version of another length is someone else's row, and matches no write.
    let version: [u8; 16] = columns.try_get::<_, &[u8]>(1)?.try_into().unwrap_or_default();
    Ok(Some(Row::new(version.into(), columns.try_get::<_, i64>(2)?.cast_unsigned(), data)))
}

/// Why a statement failed.
struct Failure {
    error: StoreError,
    /// Whether the rest of the batch might succeed without one of its operations.
    may_be_one_row: bool,
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self { error, may_be_one_row: false }
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let error = describe(&error);
        // Bad data, a constraint, a lack of room, a limit, or a trigger's exception.
        let is_about_rows =
            |code: &str| ["22", "23", "53", "54", "P0"].iter().any(|class| code.starts_with(class));
        Self {
            error: table::failure(&error),
            may_be_one_row: error.code.as_deref().is_some_and(is_about_rows),
        }
    }
}

/// Keeps only the server's message, because its detail can quote a row. A fatal error gets no code,
/// because it can follow a commit.
fn describe(error: &tokio_postgres::Error) -> SqlError {
    if let Some(error) = error.as_db_error() {
        let is_definite = error.parsed_severity() == Some(Severity::Error);
        return SqlError::new(is_definite.then(|| error.code().code().into()), error.message());
    }
    let causes = iter::successors(error.source(), |&cause| cause.source());
    SqlError::new(
        None,
        causes.fold(error.to_string(), |message, cause| format!("{message}: {cause}")),
    )
}
