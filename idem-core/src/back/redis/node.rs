//! One Redis server that holds records, and whether it can be trusted to remember them.

use std::collections::HashMap;

use redis::{Cmd, InfoDict, Value, cmd};

use super::script;
use super::settings::{ACCEPT, Address, Settings, Topology};
use super::socket::{Socket, parse};
use crate::store::StoreError;

const DURABLE: [(&str, &str); 3] =
    [("appendonly", "yes"), ("appendfsync", "always"), ("no-appendfsync-on-rewrite", "no")];

pub(super) struct Node {
    pub(super) socket: Socket,
    /// How many keys the server had evicted when it was last asked.
    evicted: Option<u64>,
}

impl Node {
    /// Checks the server every time, since a restart may have changed its settings.
    pub(super) fn open(address: &Address, settings: &Settings) -> Result<Self, StoreError> {
        let mut node = Self {
            socket: Socket::open(address, settings.tls.as_ref(), &settings.login()?)?,
            evicted: None,
        };
        if settings.database != 0 {
            node.socket.ask::<()>(cmd("SELECT").arg(settings.database))?;
        }
        node.send(&[], true)?;
        node.receive(0, true)?;
        let is_in_a_cluster = node.info("cluster")?.get("cluster_enabled") == Some(1);
        match settings.topology {
            Topology::Node if is_in_a_cluster => {
                return Err(StoreError::refused(format!(
                    "{address} is a node of a Redis Cluster. Start the URL with `redis+cluster://`, or \
                     `rediss+cluster://`"
                )));
            }
            Topology::Sentinel(..)
                if node.info("replication")?.get::<String>("role").as_deref() != Some("master") =>
            {
                return Err(StoreError::busy(format!(
                    "the sentinels name {address}, which is not the primary"
                )));
            }
            _ => {}
        }
        if settings.durable {
            node.check_durability()?;
        }
        node.load_script().and(Ok(node))
    }

    /// Also shows that the server lets idem run a script, and read the clock in it.
    pub(super) fn load_script(&mut self) -> Result<(), StoreError> {
        self.socket.ask(&script::load()).map_err(|error| {
            StoreError::refused(format!(
                "{error}. idem needs `EVAL`, `EVALSHA`, `TIME`, `MGET`, `MSET` and `SET`"
            ))
        })
    }

    /// With `writes`, the server is also asked whether it evicts keys, since that can be turned on at
    /// any time.
    pub(super) fn send(&mut self, commands: &[&Cmd], writes: bool) -> Result<(), StoreError> {
        let questions =
            writes.then(|| ["memory", "stats"].map(|section| cmd("INFO").arg(section).take()));
        self.socket.send(commands.iter().copied().chain(questions.iter().flatten()))
    }

    pub(super) fn receive(&mut self, count: usize, writes: bool) -> Result<Vec<Value>, StoreError> {
        let replies = (0..count).map(|_| self.socket.receive()).collect::<Result<_, _>>()?;
        if writes {
            let (memory, stats) = (self.socket.receive()?, self.socket.receive()?);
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

    /// `durable=false` does not waive this, because eviction loses records in ordinary running.
    fn check_eviction(&mut self, memory: &str, stats: &str) -> Result<(), StoreError> {
        let evicted = field(stats, "\nevicted_keys:").and_then(|count| count.parse().ok());
        if std::mem::replace(&mut self.evicted, evicted)
            .is_some_and(|before| evicted > Some(before))
        {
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

    fn info(&mut self, section: &str) -> Result<InfoDict, StoreError> {
        self.socket.ask(cmd("INFO").arg(section))
    }

    /// Refuses a server that a crash could make forget a key which it has acknowledged.
    fn check_durability(&mut self) -> Result<(), StoreError> {
        for (name, needed) in DURABLE {
            let reply =
                self.socket.ask::<HashMap<String, String>>(cmd("CONFIG").arg("GET").arg(name));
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

/// One line's value. Every write reads three, which is too few to build an `InfoDict` for.
fn field<'a>(info: &'a str, label: &str) -> Option<&'a str> {
    info.split_once(label)?.1.lines().next()
}
