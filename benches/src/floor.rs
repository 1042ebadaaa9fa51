//! The least that idem's design costs: its formats, and for a durable store a thread that batches.
//!
//! These sides have no fence, clock, lease, comparison or canonical form, so they are not peers.

use std::future::ready;
use std::path::Path;
use std::sync::Mutex;
use std::thread;

use hashbrown::HashMap;
use sha2::{Digest, Sha256};
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, Row, raw_sql};
use tokio::runtime;
use tokio_postgres::NoTls;

use crate::batcher::Batcher;
use crate::harness::{Call, new_keys};
use crate::workload::{REASON, Receipt, customer, leak, receipt, server};

type Key = [u8; 32];

fn key(amount: u64) -> Key {
    #[derive(serde::Serialize)]
    struct Fields {
        amount: u64,
        customer: &'static str,
        reason: &'static str,
    }
    let fields = Fields { amount, customer: customer(amount), reason: REASON };
    Sha256::digest(serde_json::to_vec(&("charge", fields)).unwrap()).into()
}

fn run(amount: u64) -> (Receipt, Vec<u8>) {
    let (receipt, mut bytes) = (receipt(customer(amount), amount), Vec::with_capacity(256));
    rmp_serde::encode::write_named(&mut bytes, &receipt).unwrap();
    (receipt, bytes)
}

/// A sharded map. It does not even reserve.
#[derive(Default)]
pub struct Map([Mutex<HashMap<Key, Vec<u8>>>; 32]);

impl Map {
    pub fn call(&self, amount: u64) -> Receipt {
        let key = key(amount);
        let mut shard = self.0[usize::from(key[0] % 32)].lock().unwrap();
        if let Some(bytes) = shard.get(&key) {
            return rmp_serde::from_slice(bytes).unwrap();
        }
        let (receipt, bytes) = run(amount);
        shard.insert(key, bytes);
        receipt
    }
}

pub fn memory() -> impl Call {
    let map = leak(Map::default());
    move |amount| async move { map.call(amount) }
}

/// A key to reserve, or with a result to complete. The answer is a stored result, if there is one.
type Durable = Batcher<(Key, Option<Vec<u8>>), Option<Vec<u8>>>;

fn durable(store: &'static Durable) -> impl Call {
    move |amount| call(amount, |request| store.ask(request))
}

async fn call<F: Future<Output = Option<Vec<u8>>>>(
    amount: u64,
    ask: impl Fn((Key, Option<Vec<u8>>)) -> F,
) -> Receipt {
    let key = key(amount);
    if let Some(bytes) = ask((key, None)).await {
        return rmp_serde::from_slice(&bytes).unwrap();
    }
    let (receipt, bytes) = run(amount);
    ask((key, Some(bytes))).await;
    receipt
}

/// The table of format 1, with its random keys and its index of doubts, and nothing else of idem's.
struct Table(rusqlite::Connection);

impl Table {
    fn open(file: &Path) -> Self {
        let connection = rusqlite::Connection::open(file).unwrap();
        let set_up = concat!(
            "PRAGMA journal_mode = WAL;",
            include_str!("../../idem-core/src/back/sqlite/connection.sql"),
            include_str!("../../idem-core/src/back/sqlite/schema.sql"),
        );
        connection.execute_batch(set_up).unwrap();
        Self(connection)
    }

    fn apply(&self, (key, result): &(Key, Option<Vec<u8>>)) -> Option<Vec<u8>> {
        let statement = |sql| self.0.prepare_cached(sql).unwrap();
        if let Some(result) = result {
            let complete = "UPDATE idem_records SET unsettled = 0, data = ?2 WHERE key = +?1";
            statement(complete).execute((key, result)).unwrap();
            return None;
        }
        let read = "SELECT data FROM idem_records WHERE key = +?1";
        let found = statement(read).query_row([key], |row| row.get(0)).ok();
        if found.is_none() {
            statement("INSERT INTO idem_records VALUES (?1, x'', 0, NULL, 1, x'')")
                .execute([key])
                .unwrap();
        }
        found
    }
}

pub fn sqlite(file: &Path) -> impl Call + use<> {
    let table = Table::open(file);
    let store = Durable::spawn(move |requests| {
        let if_many = |sql| {
            (requests.len() > 1).then(|| table.0.prepare_cached(sql).unwrap().execute([]).unwrap())
        };
        if_many("BEGIN");
        let answers = requests.iter().map(|request| table.apply(request)).collect();
        if_many("COMMIT");
        answers
    });
    durable(store)
}

/// The same table with no thread, as a sync caller can use it.
pub fn sqlite_inline(file: &Path) -> impl Call + use<> {
    let table = leak(Mutex::new(Table::open(file)));
    move |amount| call(amount, |request| ready(table.lock().unwrap().apply(&request)))
}

/// No script, and at most three commands for a whole batch. Its reservation is right only where
/// every key of a batch is free or none is, as in this benchmark.
pub fn redis() -> impl Call {
    let mut connection =
        kit_redis::Client::open(server("REDIS")).unwrap().get_connection().unwrap();
    let store = Durable::spawn(move |requests| {
        in_two_halves(requests, |free, done| {
            let mut pipeline = kit_redis::pipe();
            if !free.is_empty() {
                pipeline.cmd("MGET").arg(free).cmd("MSETNX");
                free.iter().fold(&mut pipeline, |pipeline, key| pipeline.arg(key).arg("")).ignore();
            }
            if !done.is_empty() {
                pipeline.mset(done).ignore();
            }
            pipeline.query::<Vec<_>>(&mut connection).unwrap().pop().unwrap_or_default()
        })
    });
    durable(store)
}

/// A statement for a batch's reservations and one for its results, on a table with the index of doubts.
pub fn postgres() -> impl Call {
    let table = format!("floor{}", new_keys(1).start);
    let create = format!(
        "CREATE TABLE {table} (key bytea PRIMARY KEY, result bytea);
         CREATE INDEX ON {table} (key) WHERE result IS NULL; SET enable_seqscan = off"
    );
    let reserve = format!(
        "WITH op AS (SELECT key, (SELECT result FROM {table} WHERE key = op.key) FROM unnest($1::bytea[]) AS op (key)),
         new AS (INSERT INTO {table} SELECT * FROM op WHERE result IS NULL) SELECT result FROM op"
    );
    let complete = format!(
        "UPDATE {table} SET result = op.result FROM unnest($1::bytea[], $2::bytea[]) AS op (key, result)
         WHERE {table}.key = op.key"
    );
    let runtime = leak(runtime::Builder::new_current_thread().enable_all().build().unwrap());
    let connect = async move {
        let (client, connection) =
            tokio_postgres::connect(&server("POSTGRES"), NoTls).await.unwrap();
        tokio::spawn(connection);
        client.batch_execute(&create).await.unwrap();
        (tokio::try_join!(client.prepare(&reserve), client.prepare(&complete)).unwrap(), client)
    };
    let ((reserve, complete), client) = thread::spawn(|| runtime.block_on(connect)).join().unwrap();
    let store = Durable::spawn(move |requests| {
        in_two_halves(requests, |free, done| {
            if !done.is_empty() {
                let (keys, results): (Vec<_>, Vec<_>) = done.iter().copied().unzip();
                runtime.block_on(client.execute(&complete, &[&keys, &results])).unwrap();
            }
            let rows = (!free.is_empty())
                .then(|| runtime.block_on(client.query(&reserve, &[&free])).unwrap());
            rows.iter().flatten().map(|row| row.get(0)).collect()
        })
    });
    durable(store)
}

/// One script for a batch, on the table of format 1. It waits for any lock, and takes a key that it
/// found free to be its own.
pub fn mysql() -> impl Call {
    let table = format!("floor{}", new_keys(1).start);
    let create =
        include_str!("../../idem-core/src/back/mysql/schema.sql").replace("{name}", &table);
    let runtime = leak(runtime::Builder::new_current_thread().enable_all().build().unwrap());
    let connect = async move {
        let mut connection = MySqlConnection::connect(&server("MYSQL")).await.unwrap();
        raw_sql(AssertSqlSafe(create)).execute(&mut connection).await.unwrap();
        connection
    };
    let mut connection = thread::spawn(|| runtime.block_on(connect)).join().unwrap();
    let hex = |bytes: &[u8]| format!("x'{}'", const_hex::encode(bytes));
    let store = Durable::spawn(move |requests| {
        in_two_halves(requests, |free, done| {
            let row =
                |key, data| format!("({}, '', 0, NULL, {}, {})", hex(key), data == b"", hex(data));
            let rows: Vec<_> = free
                .iter()
                .map(|key| row(key, b"".as_slice()))
                .chain(done.iter().map(|(key, data)| row(key, data)))
                .collect();
            let keys: Vec<_> = free.iter().map(|key| hex(key)).chain(["NULL".into()]).collect();
            let script = format!(
                "SELECT key_hash, data FROM {table} WHERE key_hash IN ({});
                 INSERT INTO {table} VALUES {} ON DUPLICATE KEY UPDATE
                 data = IF(unsettled, VALUES(data), data), unsettled = unsettled AND VALUES(unsettled)",
                keys.join(","),
                rows.join(",")
            );
            let found = runtime
                .block_on(raw_sql(AssertSqlSafe(script)).fetch_all(&mut connection))
                .unwrap();
            let mut found: HashMap<Vec<u8>, _> =
                found.iter().map(|row| (row.get(0), row.get(1))).collect();
            free.iter().map(|key| found.remove(*key)).collect()
        })
    });
    durable(store)
}

/// `apply` is given the keys to reserve and the results to store, and answers the former.
fn in_two_halves(
    requests: Vec<(Key, Option<Vec<u8>>)>,
    apply: impl FnOnce(&[&[u8]], &[(&[u8], &[u8])]) -> Vec<Option<Vec<u8>>>,
) -> Vec<Option<Vec<u8>>> {
    let free: Vec<_> =
        requests.iter().filter(|(_, result)| result.is_none()).map(|(key, _)| &key[..]).collect();
    let done: Vec<_> =
        requests.iter().filter_map(|(key, result)| Some((&key[..], result.as_deref()?))).collect();
    let mut found = apply(&free, &done).into_iter();
    requests
        .iter()
        .map(|(_, result)| if result.is_none() { found.next().unwrap() } else { None })
        .collect()
}
