//! The table of format 1, with one script for each step. It makes the reads that a fence needs, and
//! ignores their answers.

use std::thread;

use hashbrown::HashMap;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, Row, raw_sql};
use tokio::runtime::{Builder, Runtime};

use super::durable::{Found, Rows, Write};
use crate::workload::{leak, new_name, server};

pub struct Table {
    runtime: &'static Runtime,
    connection: MySqlConnection,
    name: String,
}

pub fn open() -> Table {
    let name = new_name();
    let runtime = leak(Builder::new_current_thread().enable_all().build().unwrap());
    let connect = async move {
        let mut connection = MySqlConnection::connect(&server("MYSQL")).await.unwrap();
        let create = idem_core::store::mysql_schema(&name).unwrap();
        raw_sql(AssertSqlSafe(create)).execute(&mut connection).await.unwrap();
        Table { runtime, connection, name }
    };
    thread::spawn(|| runtime.block_on(connect)).join().unwrap()
}

fn hex(bytes: &[u8]) -> String {
    format!("x'{}'", const_hex::encode(bytes))
}

fn keys(writes: &[Write]) -> Vec<&[u8]> {
    writes.iter().map(|write| &write.key[..]).collect()
}

impl Table {
    fn select(&self, columns: &str, keys: &[&[u8]]) -> String {
        let keys: Vec<_> = keys.iter().map(|key| hex(key)).collect();
        format!(
            "SELECT {columns} FROM {} FORCE INDEX (PRIMARY) WHERE key_hash IN ({})",
            self.name,
            keys.join(",")
        )
    }

    fn values(&self, writes: &[Write]) -> String {
        let row = |Write { key, expected, version, expires_at, data }: &Write| {
            let expires_at = expires_at.map_or("NULL".into(), |at| at.to_string());
            format!(
                "({},{},0,{expires_at},{},{})",
                hex(key),
                hex(version),
                expected.is_none(),
                hex(data)
            )
        };
        format!(
            "INTO {} VALUES {}",
            self.name,
            writes.iter().map(row).collect::<Vec<_>>().join(",")
        )
    }

    /// Runs a script, and pairs the rows that it selects with `keys`.
    fn run(&mut self, script: String, keys: &[&[u8]]) -> Found {
        let rows =
            self.runtime.block_on(raw_sql(AssertSqlSafe(script)).fetch_all(&mut self.connection));
        let mut found: HashMap<Vec<u8>, _> =
            rows.unwrap().iter().map(|row| (row.get(0), row.get(1))).collect();
        keys.iter().map(|key| found.remove(*key)).collect()
    }
}

impl Rows for Table {
    fn read(&mut self, keys: &[&[u8]]) -> Found {
        self.run(self.select("key_hash, data", keys), keys)
    }

    fn reserve(&mut self, writes: &[Write]) -> Found {
        let keys = keys(writes);
        self.run(
            format!(
                "{}; INSERT IGNORE {}",
                self.select("key_hash, data", &keys),
                self.values(writes)
            ),
            &keys,
        )
    }

    fn complete(&mut self, writes: &[Write]) {
        let script = format!(
            "START TRANSACTION; {} FOR UPDATE SKIP LOCKED;
             INSERT {} ON DUPLICATE KEY UPDATE version = VALUES(version), expires_at = VALUES(expires_at),
             unsettled = VALUES(unsettled), data = VALUES(data); COMMIT",
            self.select("MAX(version) INTO @version", &keys(writes)),
            self.values(writes),
        );
        self.run(script, &[]);
    }
}
