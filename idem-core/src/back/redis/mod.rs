//! The Redis and Valkey store: one string for each record, and one script for each batch.
//! The batches are pipelined over one connection to each server.

mod eviction;
mod node;
mod router;
mod script;
mod settings;
mod socket;

use std::sync::Arc;

use redis::{Cmd, FromRedisValue, Value, cmd};
use tokio::sync::Mutex;
use tokio::time::timeout;

use self::eviction::Evictions;
use self::node::Writes;
use self::router::{Router, slot};
use self::settings::{Settings, Topology};
use self::socket::{TIMEOUT, parse, silent};
use super::open::{Options, block_on};
use crate::KeyHash;
use crate::store::{Applied, AsyncStore, Limits, Op, Page, Reply, Scan, StoreError, Verdict};

/// The version of the layout, kept under `{prefix}format`.
const FORMAT: &str = "1";

/// How many keys one `SCAN` looks at.
const SCAN_COUNT: usize = 256;

/// Lua's `unpack` takes at most 8,000 values, and a write passes it two.
const KEYS_PER_SCRIPT: usize = 2048;

const BATCHES_IN_FLIGHT: usize = 16;

pub(super) struct Redis {
    settings: Settings,
    evictions: Arc<Evictions>,
    /// The open connections, if any. The lock is held while they are being opened.
    router: Mutex<Option<Arc<Router>>>,
}

pub(super) fn open(scheme: &str, rest: &str, options: &Options) -> Result<Redis, StoreError> {
    let settings = Settings::parse(scheme, rest, options.password.clone())?;
    let store = Redis { settings, evictions: Arc::default(), router: Mutex::default() };
    let marker = store.marker();
    block_on(async {
        let router = Router::open(&store.settings, &store.evictions).await?;
        if options.create.unwrap_or(true)
            && !store.has_marker(&router).await?
            && store
                .ask(&router, slot(&marker), cmd("SETNX").arg(&marker).arg(FORMAT).take())
                .await?
        {
            tracing::warn!(target: "idem", marker, "created a new, empty store");
        }
        let missing =
            || format!("Redis has no key `{}`, so it holds no idem store", marker.escape_debug());
        store.has_marker(&router).await?.then_some(()).ok_or_else(|| StoreError::refused(missing()))
    })?;
    Ok(store)
}

impl Redis {
    fn marker(&self) -> String {
        format!("{}format", self.settings.prefix)
    }

    async fn has_marker(&self, router: &Router) -> Result<bool, StoreError> {
        let marker = self.marker();
        let found: Option<String> =
            self.ask(router, slot(&marker), cmd("GET").arg(marker).take()).await?;
        match found.as_deref() {
            None => Ok(false),
            Some(FORMAT) => Ok(true),
            Some(other) => Err(StoreError::refused(format!(
                "the store has format {}, and this idem knows only format {FORMAT}. Upgrade idem",
                other.escape_debug()
            ))),
        }
    }

    /// Connects if need be. Nothing has been written if this fails.
    async fn router(&self) -> Result<Arc<Router>, StoreError> {
        let connect = async {
            let mut held = timeout(TIMEOUT, self.router.lock()).await.map_err(|_| silent())?;
            if let Some(router) = &*held {
                return Ok(router.clone());
            }
            let router = Router::open(&self.settings, &self.evictions).await?;
            if !self.has_marker(&router).await? {
                return Err(StoreError::lost("Redis has come back without its data"));
            }
            Ok(held.insert(Arc::new(router)).clone())
        };
        connect.await.map_err(|error| match error.verdict() {
            Verdict::Unknown => StoreError::refused(error),
            _ => error,
        })
    }

    /// Has the next call connect afresh. A server that failed may have become a replica, and its name
    /// may now lead to the primary.
    fn retire(&self, router: &Arc<Router>) {
        // If the lock is taken, its holder is usually connecting already, so this does not wait.
        if let Ok(mut held) = self.router.try_lock() {
            held.take_if(|held| Arc::ptr_eq(held, router));
        }
    }

    async fn call(
        &self,
        router: &Router,
        commands: &[(u16, Cmd)],
        writes: Writes,
    ) -> Result<Vec<Value>, StoreError> {
        // Some of the commands may have run, whatever went wrong after them.
        router.call(commands, writes, &self.settings).await.map_err(|error| match error.verdict() {
            Verdict::Lost => error,
            _ => StoreError::unknown(error),
        })
    }

    async fn ask<T: FromRedisValue>(
        &self,
        router: &Router,
        slot: u16,
        command: Cmd,
    ) -> Result<T, StoreError> {
        parse(self.call(router, &[(slot, command)], Writes::default()).await?.remove(0))
    }

    /// The keys that one `SCAN` finds, and the cursor after it: a slot, then Redis's own cursor.
    async fn scan_keys(&self, scan: &Scan) -> Result<(Vec<KeyHash>, Option<Vec<u8>>), StoreError> {
        let position = scan.cursor.as_deref().and_then(|bytes| rmp_serde::from_slice(bytes).ok());
        let (slot, cursor): (u16, u64) = position.unwrap_or_default();
        let literal = self.settings.prefix.chars().chain(scan.prefix.chars());
        let pattern: String = literal.flat_map(|c| ['\\', c]).chain(['*']).collect();

        let command =
            cmd("SCAN").arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(SCAN_COUNT).take();
        let router = self.router().await?;
        let found = self.ask(&router, slot, command).await.inspect_err(|_| self.retire(&router));
        let (cursor, names): (u64, Vec<Vec<u8>>) = found?;
        let next = match cursor {
            0 => router.next_primary(slot).map(|next| (next, 0)),
            _ => Some((slot, cursor)),
        };
        let key = |name: &Vec<u8>| {
            KeyHash::from_hex(str::from_utf8(name.get(self.settings.prefix.len()..)?).ok()?)
        };
        let mut keys: Vec<_> = names.iter().filter_map(key).collect();
        keys.sort_unstable();
        keys.dedup();
        Ok((keys, next.and_then(|next| rmp_serde::to_vec(&next).ok())))
    }
}

impl AsyncStore for Redis {
    async fn apply(&self, ops: &[Op]) -> Vec<Result<Reply, StoreError>> {
        let router = match self.router().await {
            Ok(router) => router,
            Err(error) => return vec![Err(error); ops.len()],
        };
        // In a cluster, a script may touch only one slot.
        let (prefix, is_cluster) =
            (&self.settings.prefix, matches!(self.settings.topology, Topology::Cluster));
        let runs = || ops.chunks(if is_cluster { 1 } else { KEYS_PER_SCRIPT });
        let slot =
            |run: &[Op]| if is_cluster { slot(&format!("{prefix}{}", run[0].key)) } else { 0 };
        let commands: Vec<_> =
            runs().map(|run| (slot(run), script::invocation(prefix, run))).collect();
        let replies: Vec<_> = match self.call(&router, &commands, Writes::of(ops)).await {
            Ok(values) => values
                .into_iter()
                .zip(runs())
                .flat_map(|(value, run)| script::replies(value, run.len()))
                .collect(),
            Err(error) => vec![Err(error); ops.len()],
        };
        if replies.iter().any(Result::is_err) {
            self.retire(&router);
        }
        replies
    }

    async fn scan(&self, scan: &Scan) -> Result<Page, StoreError> {
        let (keys, next) = self.scan_keys(scan).await?;
        let mut reads: Vec<_> = keys.into_iter().map(Op::read).collect();
        let mut page = Page::new(0, Vec::new(), next);
        while !reads.is_empty() {
            let replies = self.apply(&reads).await;
            for (read, reply) in std::mem::take(&mut reads).into_iter().zip(replies) {
                let reply = reply?;
                page.now = page.now.max(reply.now);
                match reply.applied {
                    Applied::Found(Some(row)) => page.rows.push((read.key, row)),
                    Applied::Deferred(_) => reads.push(read),
                    _ => {}
                }
            }
        }
        Ok(page)
    }

    /// Redis removes expired keys itself.
    async fn purge(&self, _: usize) -> Result<usize, StoreError> {
        Ok(0)
    }

    fn limits(&self) -> Limits {
        Limits::default().with_batches_in_flight(BATCHES_IN_FLIGHT)
    }
}
