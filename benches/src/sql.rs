//! What a team would write by hand: insert the key, then update it or read it.

use std::path::Path;
use std::sync::Mutex;

use tokio::sync::Mutex as AsyncMutex;

use crate::harness::Side;
use crate::workload::{REASON, Receipt, customer, leak, receipt, server};

const CREATE: &str = "CREATE TABLE IF NOT EXISTS by_hand (key text PRIMARY KEY, result bytea)";
const INSERT: &str = "INSERT INTO by_hand VALUES ($1, NULL) ON CONFLICT DO NOTHING";
const UPDATE: &str = "UPDATE by_hand SET result = $1 WHERE key = $2";
const SELECT: &str = "SELECT result FROM by_hand WHERE key = $1";

fn key(amount: u64) -> String {
    format!("charge:{}:{amount}:{REASON}", customer(amount))
}

fn run(amount: u64) -> (Receipt, Vec<u8>) {
    let receipt = receipt(customer(amount), amount);
    let bytes = serde_json::to_vec(&receipt).unwrap();
    (receipt, bytes)
}

pub async fn sqlx() -> Side {
    let pool = leak(sqlx::PgPool::connect(&server("POSTGRES")).await.unwrap());
    sqlx::query(CREATE).execute(pool).await.unwrap();
    let call = move |amount| async move {
        let key = key(amount);
        if sqlx::query(INSERT).bind(&key).execute(pool).await.unwrap().rows_affected() == 0 {
            let bytes: Vec<u8> =
                sqlx::query_scalar(SELECT).bind(&key).fetch_one(pool).await.unwrap();
            return serde_json::from_slice(&bytes).unwrap();
        }
        let (receipt, bytes) = run(amount);
        sqlx::query(UPDATE).bind(bytes).bind(&key).execute(pool).await.unwrap();
        receipt
    };
    Side::new("sqlx", move || call)
}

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
    Side::new("tokio-postgres", move || call)
}

pub fn rusqlite(dir: &Path) -> Side {
    let connection = rusqlite::Connection::open(dir.join("by_hand.db")).unwrap();
    connection
        .execute_batch(&format!("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {CREATE}"))
        .unwrap();
    let connection = leak(Mutex::new(connection));
    let call = move |amount| async move {
        let (key, lock) = (key(amount), || connection.lock().unwrap());
        if lock().prepare_cached(INSERT).unwrap().execute([&key]).unwrap() == 0 {
            let bytes: Vec<u8> =
                lock().prepare_cached(SELECT).unwrap().query_row([&key], |row| row.get(0)).unwrap();
            return serde_json::from_slice(&bytes).unwrap();
        }
        let (receipt, bytes) = run(amount);
        lock().prepare_cached(UPDATE).unwrap().execute((bytes, &key)).unwrap();
        receipt
    };
    Side::new("rusqlite", move || call)
}
