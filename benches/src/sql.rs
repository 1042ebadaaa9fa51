//! What a team would write by hand: insert the key, then update it or read it.

use std::path::Path;
use std::sync::Mutex;

use tokio::sync::Mutex as AsyncMutex;

use crate::harness::{Call, Side};
use crate::workload::{REASON, Receipt, customer, leak, receipt, server};

pub const CREATE: &str = "CREATE TABLE IF NOT EXISTS by_hand (key text PRIMARY KEY, result bytea)";
pub const INSERT: &str = "INSERT INTO by_hand VALUES ($1, NULL) ON CONFLICT DO NOTHING";
pub const UPDATE: &str = "UPDATE by_hand SET result = $1 WHERE key = $2";
const SELECT: &str = "SELECT result FROM by_hand WHERE key = $1";

pub fn key(amount: u64) -> String {
    format!("charge:{}:{amount}:{REASON}", customer(amount))
}

pub fn run(amount: u64) -> (Receipt, Vec<u8>) {
    let receipt = receipt(customer(amount), amount);
    let bytes = serde_json::to_vec(&receipt).unwrap();
    (receipt, bytes)
}

macro_rules! with_a_pool {
    ($name:ident, $database:ty, $create:expr, $insert:expr, $update:expr, $select:expr) => {
        /// Unless `is_tuned`, the pool has its defaults, and pings each connection before it lends it.
        pub async fn $name(url: &str, is_tuned: bool) -> impl Call + use<> {
            let options =
                sqlx::pool::PoolOptions::<$database>::new().test_before_acquire(!is_tuned);
            let pool = leak(
                options.max_connections(if is_tuned { 32 } else { 10 }).connect(url).await.unwrap(),
            );
            sqlx::query($create).execute(pool).await.unwrap();
            move |amount| async move {
                let key = key(amount);
                if sqlx::query($insert).bind(&key).execute(pool).await.unwrap().rows_affected() == 0
                {
                    let bytes: Vec<u8> =
                        sqlx::query_scalar($select).bind(&key).fetch_one(pool).await.unwrap();
                    return serde_json::from_slice(&bytes).unwrap();
                }
                let (receipt, bytes) = run(amount);
                sqlx::query($update).bind(bytes).bind(&key).execute(pool).await.unwrap();
                receipt
            }
        }
    };
}
with_a_pool!(sqlx, sqlx::Postgres, CREATE, INSERT, UPDATE, SELECT);
with_a_pool!(
    mysql,
    sqlx::MySql,
    "CREATE TABLE IF NOT EXISTS by_hand (id varbinary(255) PRIMARY KEY, result blob)",
    "INSERT IGNORE INTO by_hand VALUES (?, NULL)",
    "UPDATE by_hand SET result = ? WHERE id = ?",
    "SELECT result FROM by_hand WHERE id = ?"
);

/// A connection for each caller, with its statements prepared.
pub async fn tokio_postgres() -> Side {
    let mut clients = Vec::new();
    for _ in 0..64 {
        let (client, connection) =
            tokio_postgres::connect(&server("POSTGRES"), tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        let statements = tokio::try_join!(
            client.prepare(INSERT),
            client.prepare(UPDATE),
            client.prepare(SELECT)
        );
        clients.push((client, statements.unwrap()));
    }
    // The most recently used is taken first, as in a pool, so a lone caller keeps one connection.
    let idle = leak(AsyncMutex::new(clients));
    let call = move |amount| async move {
        let lent = idle.lock().await.pop().unwrap();
        let ((client, (insert, update, select)), key) = (&lent, key(amount));
        let receipt = if client.execute(insert, &[&key]).await.unwrap() == 0 {
            serde_json::from_slice(client.query_one(select, &[&key]).await.unwrap().get(0)).unwrap()
        } else {
            let (receipt, bytes) = run(amount);
            client.execute(update, &[&bytes, &key]).await.unwrap();
            receipt
        };
        idle.lock().await.push(lent);
        receipt
    };
    Side::lasting("tokio-postgres", call)
}

/// The SQLite baseline's table.
struct ByHand(rusqlite::Connection);

impl ByHand {
    fn open(file: &Path) -> Self {
        let connection = rusqlite::Connection::open(file).unwrap();
        connection
            .execute_batch(&format!(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {CREATE}"
            ))
            .unwrap();
        Self(connection)
    }

    /// The stored result, or `None` if the key is now the caller's.
    fn reserve(&self, key: &str) -> Option<Vec<u8>> {
        let is_taken = self.statement(INSERT).execute([key]).unwrap() == 0;
        is_taken.then(|| self.statement(SELECT).query_row([key], |row| row.get(0)).unwrap())
    }

    fn complete(&self, key: &str, result: &[u8]) {
        self.statement(UPDATE).execute((result, key)).unwrap();
    }

    fn statement(&self, sql: &str) -> rusqlite::CachedStatement<'_> {
        self.0.prepare_cached(sql).unwrap()
    }
}

pub fn rusqlite(dir: &Path) -> Side {
    let table = leak(Mutex::new(ByHand::open(&dir.join("by_hand.db"))));
    let call = move |amount| async move {
        let key = key(amount);
        if let Some(bytes) = table.lock().unwrap().reserve(&key) {
            return serde_json::from_slice(&bytes).unwrap();
        }
        let (receipt, bytes) = run(amount);
        table.lock().unwrap().complete(&key, &bytes);
        receipt
    };
    Side::lasting("rusqlite", call)
}
