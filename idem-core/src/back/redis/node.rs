//! One Redis server that holds records, and whether it can be trusted to remember them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redis::{InfoDict, Pipeline, Value, cmd};

use super::script;
use super::settings::{ACCEPT, Address, Settings, Topology};
use super::socket::{Socket, parse};
use crate::store::StoreError;

const DURABLE: [(&str, &str); 3] =
    [("appendonly", "yes"), ("appendfsync", "always"), ("no-appendfsync-on-rewrite", "no")];

pub(super) struct Node {
    pub(super) socket: Socket,
    /// How many keys the server had evicted when it was last asked, or `u64::MAX` before that.
    evicted: AtomicU64,
}

impl Node {
    /// Connects, and checks the server's settings. Every new connection checks them, since a
    /// restart may have changed its settings.
    pub(super) async fn open(address: &Address, settings: &Settings) -> Result<Self, StoreError> {
        let node = Self {
            socket: Socket::open(address, settings.tls.as_ref(), &settings.login().await?).await?,
            evicted: u64::MAX.into(),
        };
        if settings.database != 0 {
            node.socket.ask::<()>(cmd("SELECT").arg(settings.database)).await?;
        }
        node.send(Pipeline::new(), Some(0)).await?;
        let is_in_a_cluster = node.info("cluster").await?.get("cluster_enabled") == Some(1);
        match settings.topology {
            Topology::Node if is_in_a_cluster => {
                return Err(StoreError::refused(format!(
                    "{address} is a node of a Redis Cluster. Start the URL with `redis+cluster://`, or \
                     `rediss+cluster://`"
                )));
            }
            Topology::Sentinel(..)
                if node.info("replication").await?.get::<String>("role").as_deref()
                    != Some("master") =>
            {
                return Err(StoreError::busy(format!(
                    "the sentinels name {address}, which is not the primary"
                )));
            }
            _ => {}
        }
        if settings.durable {
            node.check_durability().await?;
        }
        node.load_script().await.and(Ok(node))
    }

    /// Loads the script by running it, which also checks that the server allows scripts and `TIME`.
    pub(super) async fn load_script(&self) -> Result<(), StoreError> {
        self.socket.ask(&script::load()).await.map_err(|error| {
            StoreError::refused(format!(
                "{error}. idem needs `EVAL`, `EVALSHA`, `TIME`, `MGET`, `MSET` and `SET`"
            ))
        })
    }

    /// Sends `commands`. `written` is how many bytes they write, or `None` for reads. With every
    /// write, the server is also asked whether it evicts keys, since that can be turned on at any
    /// time.
    pub(super) async fn send(
        &self,
        mut commands: Pipeline,
        written: Option<usize>,
    ) -> Result<Vec<Value>, StoreError> {
        let count = commands.len();
        if written.is_some() {
            commands.cmd("INFO").arg("memory").cmd("INFO").arg("stats");
        }
        let mut replies = self.socket.send(&commands, written.unwrap_or(0)).await?;
        if let Ok([memory, stats]) = <[_; 2]>::try_from(replies.split_off(count)) {
            let text = |reply| {
                parse::<String>(reply).map_err(|error| {
                    StoreError::unknown(format!(
                        "{error}. Allow `INFO`, which tells idem whether Redis evicts keys"
                    ))
                })
            };
            self.check_eviction(&text(memory)?, &text(stats)?)?;
        }
        Ok(replies)
    }

    /// Fails if the server has evicted keys, or may. `durable=false` does not waive this check,
    /// because eviction loses records in ordinary running.
    fn check_eviction(&self, memory: &str, stats: &str) -> Result<(), StoreError> {
        let evicted = field(stats, "\nevicted_keys:").and_then(|count| count.parse().ok());
        if evicted.is_some_and(|count| self.evicted.swap(count, Relaxed) < count) {
            return Err(StoreError::lost(
                "Redis has evicted keys. Set `maxmemory-policy noeviction`",
            ));
        }
        match (field(memory, "\nmaxmemory:"), field(memory, "\nmaxmemory_policy:")) {
            (Some("0"), _) | (_, None | Some("noeviction")) => Ok(()),
            // The batch's writes were made, so this is not a refusal.
            (_, Some(policy)) => Err(StoreError::unknown(format!(
                "Redis has `maxmemory-policy {}`, so it can evict records. Set `maxmemory-policy noeviction`",
                policy.escape_debug()
            ))),
        }
    }

    async fn info(&self, section: &str) -> Result<InfoDict, StoreError> {
        self.socket.ask(cmd("INFO").arg(section)).await
    }

    /// Refuses a server that a crash could make forget a key which it has acknowledged.
    async fn check_durability(&self) -> Result<(), StoreError> {
        for (name, needed) in DURABLE {
            let reply = self
                .socket
                .ask::<HashMap<String, String>>(cmd("CONFIG").arg("GET").arg(name))
                .await;
            let found = reply.map_err(|error| error.to_string());
            let fault = match found
                .and_then(|mut reply| reply.remove(name).ok_or_else(|| "it is hidden".into()))
            {
                Ok(found) if found == needed => continue,
                Ok(found) => format!(
                    "Redis has `{name} {}`, so it can forget keys. Set `{name} {needed}`",
                    found.escape_debug()
                ),
                Err(cause) => format!(
                    "cannot read Redis's `{name}` ({cause}), so it may forget keys. Allow `CONFIG GET`"
                ),
            };
            return Err(StoreError::refused(format!("{fault}, {ACCEPT}")));
        }
        Ok(())
    }
}

/// Finds one value in the text of `INFO`. Each write needs only three, so this is cheaper than
/// parsing an `InfoDict`.
fn field<'a>(info: &'a str, label: &str) -> Option<&'a str> {
    info.split_once(label)?.1.lines().next()
}
