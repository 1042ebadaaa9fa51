//! The table of format 1, with one plain statement for each step. A write takes its advisory lock.

use std::ops::Range;
use std::thread;

use sqlx::{Acquire, AssertSqlSafe, PgTransaction};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, NoTls, Statement};

use super::durable::{Found, Rows, Write, completion, reservation};
use crate::workload::{leak, new_name, server};

const WRITES: &str = "unnest($1::bytea[], $2::bytea[], $3::bytea[], $4::bigint[], $5::bytea[])
                          WITH ORDINALITY AS op (key, expected, version, expires_at, data, position)";
const LOCK: &str = "pg_try_advisory_xact_lock(position)";

pub struct Table {
    runtime: &'static Runtime,
    client: Client,
    /// The statements that read, reserve and complete.
    statements: [Statement; 3],
}

/// The name of a new table, and the SQL that creates it.
pub fn table() -> (String, String) {
    let table = new_name();
    let create = idem_core::store::postgres_schema(&table).unwrap();
    (table, create)
}

/// The statement that stores [`WRITES`] over the versions that they expect, where `condition` holds.
fn complete(table: &str, condition: &str) -> String {
    format!(
        "UPDATE {table} AS met SET version = op.version, expires_at = op.expires_at, unsettled = false, data = op.data
         FROM {WRITES} WHERE met.key = op.key AND met.version = op.expected AND {condition}"
    )
}

type Columns<'a> =
    (Vec<&'a [u8]>, Vec<Option<&'a [u8]>>, Vec<&'a [u8]>, Vec<Option<i64>>, Vec<&'a [u8]>);

/// The parameters of [`WRITES`].
fn columns(writes: &[Write]) -> Columns<'_> {
    let rows = writes.iter().map(|Write { key, expected, version, expires_at, data }| {
        (&key[..], expected.as_ref().map(|it| &it[..]), &version[..], *expires_at, &data[..])
    });
    rows.collect()
}

pub fn open() -> Table {
    let (table, create) = table();
    let met = format!("(SELECT data FROM {table} WHERE key = op.key)");
    let read = format!("SELECT {met} FROM unnest($1::bytea[]) AS op (key)");
    let reserve = format!(
        "WITH op AS (SELECT *, {met} AS met FROM {WRITES}),
         new AS (INSERT INTO {table} SELECT key, version, 0, expires_at, true, data FROM op
                 WHERE CASE WHEN met IS NULL THEN {LOCK} END ON CONFLICT DO NOTHING)
         SELECT met FROM op"
    );
    let runtime = leak(Builder::new_current_thread().enable_all().build().unwrap());
    let connect = async move {
        let (client, connection) =
            tokio_postgres::connect(&server("POSTGRES"), NoTls).await.unwrap();
        tokio::spawn(connection);
        let settings =
            "SET enable_seqscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan";
        client.batch_execute(&format!("{create} {settings}")).await.unwrap();
        let complete = complete(&table, LOCK);
        let prepared = tokio::try_join!(
            client.prepare(&read),
            client.prepare(&reserve),
            client.prepare(&complete)
        );
        Table { runtime, statements: prepared.unwrap().into(), client }
    };
    thread::spawn(|| runtime.block_on(connect)).join().unwrap()
}

impl Table {
    fn write(&self, statement: &Statement, writes: &[Write]) -> Found {
        let (keys, expected, versions, expiries, data) = columns(writes);
        let rows = self.runtime.block_on(
            self.client.query(statement, &[&keys, &expected, &versions, &expiries, &data]),
        );
        rows.unwrap().iter().map(|row| row.get(0)).collect()
    }
}

impl Rows for Table {
    fn read(&mut self, keys: &[&[u8]]) -> Found {
        let rows = self.runtime.block_on(self.client.query(&self.statements[0], &[&keys]));
        rows.unwrap().iter().map(|row| row.get(0)).collect()
    }

    fn reserve(&mut self, writes: &[Write]) -> Found {
        self.write(&self.statements[1], writes)
    }

    fn complete(&mut self, writes: &[Write]) {
        self.write(&self.statements[2], writes);
    }
}

/// Reserves and completes many keys with two statements, in a transaction that sqlx has nested.
pub async fn in_transaction(transaction: &mut PgTransaction<'_>, table: &str, amounts: Range<u64>) {
    let reserve = format!(
        "INSERT INTO {table} SELECT key, version, 0, expires_at, true, data FROM {WRITES}
         ON CONFLICT DO NOTHING RETURNING key"
    );
    let reservations: Vec<_> = amounts.clone().map(reservation).collect();
    let results: Vec<_> =
        amounts.zip(&reservations).map(|(amount, held)| completion(amount, held).1).collect();
    let mut nested = transaction.begin().await.unwrap();
    for (sql, writes) in [(reserve, reservations), (complete(table, "true"), results)] {
        let (keys, expected, versions, expiries, data) = columns(&writes);
        let query = sqlx::query(AssertSqlSafe(sql)).bind(keys).bind(expected).bind(versions);
        query.bind(expiries).bind(data).fetch_all(&mut *nested).await.unwrap();
    }
    nested.commit().await.unwrap();
}
