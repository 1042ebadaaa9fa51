//! One Redis server that holds records, and whether it can be trusted to remember them.

use std::collections::HashMap;
use std::sync::Arc;

use redis::{InfoDict, Pipeline, Value, cmd};

use super::eviction::Evictions;
use super::script;
use super::settings::{ACCEPT, Address, Settings, Topology};
use super::socket::{Socket, parse};
use crate::store::{Op, StoreError};

const DURABLE: [(&str, &str); 3] =
    [("appendonly", "yes"), ("appendfsync", "always"), ("no-appendfsync-on-rewrite", "no")];

pub(super) struct Node {
    pub(super) socket: Socket,
    address: Address,
    evictions: Arc<Evictions>,
}

/// What a run of commands may write.
#[derive(Clone, Copy, Default)]
pub(super) struct Writes {
    bytes: usize,
    /// Whether any write takes a missing row to mean that its key is free.
    has_insert: bool,
}

impl Writes {
    pub(super) fn of(ops: &[Op]) -> Self {
        Self {
            bytes: ops.iter().flat_map(|op| &op.write).map(|write| write.data.len()).sum(),
            has_insert: ops.iter().any(|op| op.write_over(None).is_some()),
        }
    }
}

impl Node {
    /// Connects, and checks the server's settings. Every new connection checks them, since a
    /// restart may have changed its settings.
    pub(super) async fn open(
        address: &Address,
        settings: &Settings,
        evictions: Arc<Evictions>,
    ) -> Result<Self, StoreError> {
        let node = Self {
            socket: Socket::open(address, settings.tls.as_ref(), &settings.login().await?).await?,
            address: address.clone(),
            evictions,
        };
        if settings.database != 0 {
            node.socket.ask::<()>(cmd("SELECT").arg(settings.database)).await?;
        }
        node.send(Pipeline::new(), Writes { bytes: 0, has_insert: true }).await?;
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

    /// Sends `commands`. With every insert, the server is also asked whether it evicts keys, because
    /// that can be turned on at any time, and an evicted key looks free.
    pub(super) async fn send(
        &self,
        mut commands: Pipeline,
        writes: Writes,
    ) -> Result<Vec<Value>, StoreError> {
        let count = commands.len();
        if writes.has_insert {
            commands.cmd("INFO").arg("memory").cmd("INFO").arg("stats");
        }
        let mut replies = self.socket.send(&commands, writes.bytes).await?;
        if let Ok([memory, stats]) = <[_; 2]>::try_from(replies.split_off(count)) {
            let text = |reply| {
                parse::<String>(reply).map_err(|error| {
                    StoreError::unknown(format!(
                        "{error}. Allow `INFO`, which tells idem whether Redis evicts keys"
                    ))
                })
            };
            self.evictions.check(&self.address, &text(memory)?, &text(stats)?)?;
        }
        Ok(replies)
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
