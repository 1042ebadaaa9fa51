//! The table of records: finding or creating it, and the statements on it.

use std::sync::Arc;

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, PgConnection, Row as _};

use super::failure;
use crate::hash::KeyHash;
use crate::store::sql::{self, PAGE_BYTES, PAGE_ROWS};
use crate::store::{Op, Outcome, Page, Reply, Row, Scan, StoreError, Write};

const NOW: &str = "floor(date_part('epoch', statement_timestamp()) * 1000)::bigint";

/// Raises `synchronous_commit` for this transaction, and never lowers it.
const DURABLE: &str = "(SELECT set_config('synchronous_commit', 'on', true) \
    WHERE current_setting('synchronous_commit') IN ('off', 'local'))";

/// The SQL that creates the table `table` (`name` or `schema.name`), for teams that run their own
/// migrations. The role that idem connects as then needs `SELECT`, `INSERT`, `UPDATE` and `DELETE`
/// on it, and `SELECT` on `{table}_meta`.
///
/// # Errors
///
/// If the name is not made of lower-case letters, digits and `_`, or is over 52 bytes long.
pub fn schema(table: &str) -> Result<String, StoreError> {
    let (schema, name) = split(table)?;
    Ok(include_str!("schema.sql").replace("{schema}", &schema).replace("{name}", name))
}

/// The quoted schema with its dot, if there is one, and the bare name. This check is what makes
/// the name safe to put in SQL.
fn split(table: &str) -> Result<(String, &str), StoreError> {
    let is_plain = |part: &str| {
        (1..=52).contains(&part.len())
            && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
    };
    match table.split_once('.') {
        None if is_plain(table) => Ok((String::new(), table)),
        Some((schema, name)) if is_plain(schema) && is_plain(name) => {
            Ok((format!("\"{schema}\"."), name))
        }
        _ => Err(StoreError::refused(
            "the table must be `name` or `schema.name`, each of 1 to 52 lower-case letters, \
             digits and `_`",
        )),
    }
}

#[derive(Clone)]
pub(crate) struct Table {
    apply: Arc<str>,
    /// Returns nothing on any other database, even a copy of this one on the same server.
    apply_if_here: Arc<str>,
    insert_one: Arc<str>,
    update_one: Arc<str>,
    scan: Arc<str>,
    scan_unsettled: Arc<str>,
    purge: Arc<str>,
    /// Keeps the advisory locks of two tables apart.
    lock_salt: u64,
    /// Whether statements may be prepared by name, which a pooler may not support.
    pub(super) direct: bool,
}

impl Table {
    pub(super) async fn find(
        connection: &mut PgConnection,
        table: &str,
        create: bool,
        direct: bool,
    ) -> Result<Self, StoreError> {
        let (qualifier, name) = split(table)?;
        let locate = format!(
            "SELECT relnamespace::regnamespace::text FROM pg_class \
             WHERE oid = to_regclass('{qualifier}\"{name}_meta\"')"
        );
        let mut found = fetch(connection, &locate).await.map_err(failure)?;
        if found.is_none() && create {
            // Of several processes that create it at once, the losers fail, and then find it.
            let created = fetch(connection, &schema(table)?).await;
            found = fetch(connection, &locate).await.map_err(failure)?;
            match created {
                Ok(_) => tracing::warn!(target: "idem", table, "created a new, empty store"),
                Err(error) if found.is_none() => {
                    return Err(StoreError::refused(format!(
                        "cannot create the table `{table}`: {}. Run the SQL from \
                         `store::postgres_schema` as a role that can",
                        failure(error)
                    )));
                }
                Err(_) => {}
            }
        }
        let found = found.ok_or_else(|| {
            StoreError::refused(format!("the database has no idem table called `{table}`"))
        })?;

        // From here on the schema is spelled out, so a caller's `search_path` cannot redirect us.
        let schema: String = found.try_get(0).map_err(failure)?;
        let (table, meta) = (format!("{schema}.\"{name}\""), format!("{schema}.\"{name}_meta\""));
        let identity = "md5(id || current_database())";
        let row = fetch(connection, &format!("SELECT format, {identity} FROM {meta}")).await;
        let row =
            row.map_err(failure)?.ok_or_else(|| StoreError::refused(format!("{meta} is empty")))?;
        sql::check_schema(row.try_get(0).map_err(failure)?)?;
        let ours: String = row.try_get(1).map_err(failure)?;

        let fill = |template: &str, guard: &str| -> Arc<str> {
            template
                .replace("{now}", NOW)
                .replace("{durable}", DURABLE)
                .replace("{guard}", guard)
                .replace("{table}", &table)
                .into()
        };
        let here = format!("(SELECT {identity} FROM {meta}) = '{ours}'");
        Ok(Self {
            apply: fill(include_str!("apply.sql"), "true"),
            apply_if_here: fill(include_str!("apply.sql"), &here),
            insert_one: fill(include_str!("insert_one.sql"), "true"),
            update_one: fill(include_str!("update_one.sql"), "true"),
            scan: fill(include_str!("scan.sql"), "true"),
            scan_unsettled: fill(include_str!("scan.sql"), "unsettled"),
            purge: fill(include_str!("purge.sql"), "true"),
            lock_salt: KeyHash::of(&[table.as_bytes()]).tail(),
            direct,
        })
    }

    /// One reply for each operation, or `None` for a write that was not made, over a row that the
    /// statement did not see. [`explain`] answers those.
    pub(super) async fn apply(
        &self,
        connection: &mut PgConnection,
        ops: &[&Op],
    ) -> sqlx::Result<Vec<Option<Reply>>> {
        if let [op] = ops
            && let Some(reply) = self.write_one(connection, op).await?
        {
            return Ok(vec![Some(reply)]);
        }
        self.run(&self.apply, connection, ops).await
    }

    /// [`apply`](Self::apply) on a caller's connection. It is empty if that is to another database.
    pub(crate) async fn apply_if_here(
        &self,
        connection: &mut PgConnection,
        op: &Op,
    ) -> sqlx::Result<Vec<Option<Reply>>> {
        self.run(&self.apply_if_here, connection, &[op]).await
    }

    /// The cheap way to answer a lone write. With `None` nothing was written, and it takes the other.
    pub(crate) async fn write_one(
        &self,
        connection: &mut PgConnection,
        op: &Op,
    ) -> sqlx::Result<Option<Reply>> {
        let Some(write) = &op.write else { return Ok(None) };
        let statement = if write.expected.is_some() { &self.update_one } else { &self.insert_one };
        let mut query = sqlx::query(AssertSqlSafe(statement.clone()))
            .persistent(self.direct)
            .bind(op.key.as_bytes())
            .bind(self.lock(op))
            .bind(write.version.as_bytes())
            .bind(write.unsettled)
            .bind(write.life.map(u64::cast_signed))
            .bind(&write.data);
        if let Some(expected) = &write.expected {
            query = query.bind(expected.as_bytes());
        }
        // Reading to the end is what waits for the commit.
        let Some(columns) = query.fetch_all(connection).await?.pop() else { return Ok(None) };
        let outcome = row(&columns, 1)?.map_or(Outcome::Written, |met| Outcome::Found(Some(met)));
        Ok(Some(Reply { now: columns.try_get::<i64, _>(0)?.cast_unsigned(), outcome }))
    }

    fn lock(&self, op: &Op) -> i64 {
        (op.key.tail() ^ self.lock_salt).cast_signed()
    }

    async fn run(
        &self,
        statement: &Arc<str>,
        connection: &mut PgConnection,
        ops: &[&Op],
    ) -> sqlx::Result<Vec<Option<Reply>>> {
        fn column<'a, T>(ops: &[&'a Op], get: impl Fn(&'a Write) -> Option<T>) -> Vec<Option<T>> {
            ops.iter().map(|op| op.write.as_ref().and_then(&get)).collect()
        }
        let keys: Vec<_> = ops.iter().map(|op| op.key.as_bytes().as_slice()).collect();
        let locks: Vec<_> = ops.iter().map(|op| self.lock(op)).collect();
        let query = sqlx::query(AssertSqlSafe(statement.clone()))
            .persistent(self.direct)
            .bind(keys)
            .bind(locks)
            .bind(column(ops, |write| Some(write.expected.as_ref()?.as_bytes().as_slice())))
            .bind(column(ops, |write| Some(write.version.as_bytes().as_slice())))
            .bind(column(ops, |write| Some(write.unsettled)))
            .bind(column(ops, |write| write.life.map(u64::cast_signed)))
            .bind(column(ops, |write| Some(write.data.as_slice())));
        query.fetch_all(connection).await?.iter().map(reply).collect()
    }

    pub(super) async fn scan(
        &self,
        connection: &mut PgConnection,
        scan: &Scan,
        (first, last): (Vec<u8>, KeyHash),
    ) -> sqlx::Result<Page> {
        let statement = if scan.unsettled { &self.scan_unsettled } else { &self.scan };
        let query = sqlx::query(AssertSqlSafe(statement.clone()))
            .persistent(self.direct)
            .bind(first)
            .bind(last.as_bytes())
            .bind(i64::from(PAGE_ROWS))
            .bind(i64::from(PAGE_BYTES));
        let (mut now, mut rows) = (0, Vec::new());
        for columns in query.fetch_all(connection).await? {
            now = columns.try_get::<i64, _>(0)?.cast_unsigned();
            let key = columns.try_get::<[u8; 32], _>(1)?.into();
            rows.extend(row(&columns, 2)?.map(|row| (key, row)));
        }
        Ok(sql::page(now, rows))
    }

    pub(super) async fn purge(
        &self,
        connection: &mut PgConnection,
        limit: usize,
    ) -> sqlx::Result<usize> {
        let query = sqlx::query(AssertSqlSafe(self.purge.clone()))
            .persistent(self.direct)
            .bind(i64::try_from(limit).unwrap_or(i64::MAX));
        Ok(query.execute(connection).await?.rows_affected().try_into().unwrap_or(usize::MAX))
    }
}

/// Runs SQL as one simple query, which needs no prepared statement and is its own transaction.
pub(super) async fn fetch(connection: &mut PgConnection, sql: &str) -> sqlx::Result<Option<PgRow>> {
    Ok(sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(connection).await?.pop())
}

/// The answer to a write that was not made, given a later read of its key. If that shows the very
/// version that it expected, something is in the way, and the caller should pause.
pub(crate) fn explain(op: &Op, read: Reply) -> Reply {
    match &read.outcome {
        Outcome::Found(row) if op.write_over(row.as_ref().map(|row| row.version)).is_some() => {
            Reply { outcome: Outcome::Locked, ..read }
        }
        _ => read,
    }
}

fn reply(columns: &PgRow) -> sqlx::Result<Option<Reply>> {
    let outcome = match (columns.try_get(1)?, columns.try_get(2)?) {
        (None, _) => Outcome::Found(row(columns, 3)?),
        (Some(false), _) => Outcome::Locked,
        (Some(true), true) => Outcome::Written,
        (Some(true), false) => return Ok(None),
    };
    Ok(Some(Reply { now: columns.try_get::<i64, _>(0)?.cast_unsigned(), outcome }))
}

/// Reads the version, the time and the data, from column `first` on.
fn row(columns: &PgRow, first: usize) -> sqlx::Result<Option<Row>> {
    let Some(version) = columns.try_get::<Option<[u8; 16]>, _>(first)? else { return Ok(None) };
    let written_at = columns.try_get::<i64, _>(first + 1)?.cast_unsigned();
    Ok(Some(Row { version: version.into(), written_at, data: columns.try_get(first + 2)? }))
}
