//! idem beside its peers. `benches/run` starts the servers, and `idem-core/docs/performance.md` has the method.

mod batcher;
mod floor;
mod growth;
mod harness;
mod http;
mod peers;
mod reconcile;
mod sql;
mod width;
mod workload;

use std::env;
use std::sync::Arc;

use crate::harness::{Side, compare};
use crate::workload::{fresh, idem_on};

fn main() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let section = env::args().nth(1).expect("name a section");
    // Spawned, so that every side's callers and background tasks share the same workers.
    runtime.block_on(runtime.spawn(run(section))).unwrap();
}

async fn run(section: String) {
    match section.as_str() {
        "memory" => {
            let floor = |map: Arc<floor::Map>, key| async move { map.call(key) };
            let sides = [
                peers::idem_memory(),
                peers::kit_memory(),
                peers::idempotent_memory(),
                peers::cached(),
                peers::in_memory("floor", floor::Map::default, floor),
            ];
            compare("memory", &sides, [12_800, 12_800]).await;
        }
        "redis" => {
            let sides = [
                Side::lasting("idem", idem_on(&fresh("REDIS"))),
                peers::kit_redis().await,
                peers::idempotent_redis().await,
                Side::lasting("floor", floor::redis()),
            ];
            compare("Redis", &sides, [500, 12_800]).await;
        }
        "postgres" => {
            let sides = [
                Side::lasting("idem", idem_on(&fresh("POSTGRES"))),
                sql::sqlx().await,
                sql::tokio_postgres().await,
                Side::lasting("floor", floor::postgres()),
            ];
            compare("PostgreSQL", &sides, [500, 6_400]).await;
        }
        "sqlite" => {
            let dir = tempfile::tempdir().unwrap();
            let url = format!("sqlite://{}/idem.db", dir.path().display());
            let sides = [
                Side::lasting("idem", idem_on(&url)),
                sql::rusqlite(dir.path()),
                Side::lasting("floor", floor::sqlite(&dir.path().join("floor.db"))),
            ];
            compare("SQLite", &sides, [1_000, 6_400]).await;
        }
        "http" => {
            compare("HTTP", &[http::idem(), http::idempotent(), http::bare()], [12_800, 12_800])
                .await
        }
        "growth" => growth::report().await,
        "reconcile" => reconcile::report().await,
        "width" => width::report().await,
        other => growth::footprint(other).await,
    }
}
