//! idem beside its peers. `benches/run` starts the servers, and `idem-core/docs/performance.md` has the method.

mod bulk;
mod dynamodb;
mod floor;
mod growth;
mod harness;
mod http;
mod link;
mod network;
mod peers;
mod proxy;
mod reconcile;
mod sql;
mod transactions;
mod width;
mod workload;

use std::env;
use std::sync::Arc;

use crate::floor::durable::{inline, threaded};
use crate::harness::{Side, compare};
use crate::workload::{fresh, idem_on, server, sync_on};

fn main() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let section = env::args().nth(1).expect("name a section");
    match section.as_str() {
        "link" => return link::serve(),
        "tool" => return proxy::serve(),
        "proxy" => return proxy::report(),
        "network" => return runtime.block_on(network::report()),
        "tx" => return runtime.block_on(transactions::report()),
        _ => {}
    }
    // Spawned, so that every side's callers and background tasks share the same workers.
    runtime.block_on(runtime.spawn(run(section))).unwrap();
}

async fn run(section: String) {
    match section.as_str() {
        "memory" => {
            let floor = |map: Arc<floor::memory::Map>, key| async move { map.call(key) };
            let sides = [
                peers::idem_memory(),
                peers::kit_memory(),
                peers::idempotent_memory(),
                peers::cached(),
                peers::in_memory("floor", floor::memory::Map::default, floor),
            ];
            compare("memory", &sides, [12_800, 12_800]).await;
        }
        "redis" | "redis-volatile" => {
            let (mut title, mut url) = ("Redis", fresh("REDIS"));
            if section == "redis-volatile" {
                let mut server = kit_redis::Client::open(server("REDIS")).unwrap();
                kit_redis::cmd("CONFIG")
                    .arg(&["SET", "appendonly", "no"])
                    .exec(&mut server)
                    .unwrap();
                (title, url) = ("Redis with no append-only file", url + "&durable=false");
            }
            let sides = [
                Side::lasting("idem", idem_on(&url)),
                Side::lasting("idempotency-kit", peers::kit_redis(&server("REDIS")).await),
                peers::idempotent_redis().await,
                Side::lasting("floor", threaded(floor::redis::open())),
            ];
            compare(title, &sides, [300, 6_400]).await;
        }
        "mysql" => {
            let sides = [
                Side::lasting("idem", idem_on(&fresh("MYSQL"))),
                Side::lasting("sqlx", sql::mysql(&server("MYSQL"), false).await),
                Side::lasting("floor", threaded(floor::mysql::open())),
            ];
            compare("MySQL", &sides, [300, 3_200]).await;
        }
        "dynamodb" => {
            let sides = [
                Side::lasting("idem", idem_on(&fresh("DYNAMODB"))),
                Side::lasting("SDK", dynamodb::by_hand(&fresh("DYNAMODB"), false).await),
                Side::lasting("floor", dynamodb::by_hand(&fresh("DYNAMODB"), true).await),
            ];
            compare("DynamoDB's emulator", &sides, [100, 320]).await;
        }
        "postgres" => {
            let sides = [
                Side::lasting("idem", idem_on(&fresh("POSTGRES"))),
                Side::lasting("sqlx", sql::sqlx(&server("POSTGRES"), false).await),
                sql::tokio_postgres().await,
                Side::lasting("floor", threaded(floor::postgres::open())),
            ];
            compare("PostgreSQL", &sides, [300, 3_200]).await;
        }
        "sqlite" => {
            let dir = tempfile::tempdir().unwrap();
            let url = format!("sqlite://{}/idem.db", dir.path().display());
            let sides = [
                Side::lasting("idem", idem_on(&url)),
                Side::lasting("idem, sync", sync_on(&url.replace("idem.db", "sync.db"))),
                sql::rusqlite(dir.path()),
                Side::lasting("floor", threaded(floor::sqlite::open(&dir.path().join("floor.db")))),
                Side::lasting(
                    "floor, sync",
                    inline(floor::sqlite::open(&dir.path().join("inline.db"))),
                ),
            ];
            compare("SQLite", &sides, [1_000, 3_200]).await;
        }
        "http" => {
            compare("HTTP", &[http::idem(), http::idempotent(), http::bare()], [12_800, 12_800])
                .await
        }
        "bodies" => http::bodies().await,
        "bulk" => bulk::report().await,
        "growth" => growth::report().await,
        "reconcile" => reconcile::report().await,
        "width" => width::report().await,
        other => growth::footprint(other).await,
    }
}
