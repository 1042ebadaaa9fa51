//! Sends each command to the server that has its key: the only one, Sentinel's primary, or a node of
//! a cluster.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use futures_util::future::try_join_all;
use redis::{Cmd, Pipeline, Value, cmd};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::eviction::Evictions;
use super::node::{Node, Writes};
use super::settings::{Address, Login, Settings, Topology};
use super::socket::{Socket, TIMEOUT, parse, silent, unexpected};
use crate::store::StoreError;

/// How often a command may be redirected or sent again, before its error is returned.
const REDIRECTS: usize = 4;

const SLOTS: u16 = 16384;

pub(super) struct Router {
    /// The primary for each run of slots, by the run's first slot. Outside a cluster, one server
    /// has every slot.
    primaries: RwLock<BTreeMap<u16, Address>>,
    nodes: Mutex<BTreeMap<Address, Arc<Node>>>,
    evictions: Arc<Evictions>,
}

/// Where a command goes next.
struct Hop {
    index: usize,
    to: Address,
    /// Whether the command's slot is migrating to that node, which then needs `ASKING` first.
    is_asking: bool,
}

impl Router {
    /// Tries each of the URL's hosts in turn.
    pub(super) async fn open(
        settings: &Settings,
        evictions: &Arc<Evictions>,
    ) -> Result<Self, StoreError> {
        let mut failure = unexpected();
        for host in &settings.hosts {
            match Self::through(host, settings, evictions.clone()).await {
                Ok(router) => return Ok(router),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn through(
        host: &Address,
        settings: &Settings,
        evictions: Arc<Evictions>,
    ) -> Result<Self, StoreError> {
        let first = match &settings.topology {
            Topology::Sentinel(name, login) => ask_sentinel(host, name, login, settings).await?,
            _ => host.clone(),
        };
        let router = Self {
            primaries: RwLock::new([(0, first)].into()),
            nodes: Mutex::default(),
            evictions,
        };
        if let Topology::Cluster = settings.topology {
            router.read_slots(host, settings).await?;
        }
        router.node(&router.primary(0), settings).await?;
        Ok(router)
    }

    async fn read_slots(&self, host: &Address, settings: &Settings) -> Result<(), StoreError> {
        let runs: Vec<Vec<Value>> =
            self.node(host, settings).await?.socket.ask(cmd("CLUSTER").arg("SLOTS")).await?;
        let mut primaries = BTreeMap::new();
        for run in runs {
            let [first, _, Value::Array(primary), ..] = &run[..] else { return Err(unexpected()) };
            let [name, port, ..] = &primary[..] else { return Err(unexpected()) };
            let name: Option<String> = parse(name.clone())?;
            primaries.insert(
                parse(first.clone())?,
                address(name.as_deref().unwrap_or(""), parse(port.clone())?, host),
            );
        }
        if !primaries.contains_key(&0) {
            return Err(StoreError::refused("the Redis Cluster has slots that no node serves"));
        }
        *self.primaries.write().unwrap_or_else(PoisonError::into_inner) = primaries;
        Ok(())
    }

    fn primary(&self, slot: u16) -> Address {
        let primaries = self.primaries.read().unwrap_or_else(PoisonError::into_inner);
        primaries.range(..=slot).next_back().expect("slot 0 has a primary").1.clone()
    }

    async fn node(&self, address: &Address, settings: &Settings) -> Result<Arc<Node>, StoreError> {
        let mut nodes = timeout(TIMEOUT, self.nodes.lock()).await.map_err(|_| silent())?;
        if let Some(node) = nodes.get(address) {
            return Ok(node.clone());
        }
        let node = Arc::new(Node::open(address, settings, self.evictions.clone()).await?);
        Ok(nodes.entry(address.clone()).or_insert(node).clone())
    }

    /// Returns the first slot after `slot` whose primary has no earlier slot. A scan uses this to
    /// visit each primary once.
    pub(super) fn next_primary(&self, slot: u16) -> Option<u16> {
        let primaries = self.primaries.read().unwrap_or_else(PoisonError::into_inner);
        let is_new =
            |first: &u16, primary| !primaries.range(..first).any(|(_, earlier)| earlier == primary);
        primaries
            .range(slot + 1..)
            .find(|(first, primary)| is_new(first, *primary))
            .map(|(first, _)| *first)
    }

    /// Sends each command to the primary of its slot, in one round trip unless some are redirected.
    pub(super) async fn call(
        &self,
        commands: &[(u16, Cmd)],
        writes: Writes,
        settings: &Settings,
    ) -> Result<Vec<Value>, StoreError> {
        let first_hop = |(index, (slot, _)): (usize, &(u16, Cmd))| Hop {
            index,
            to: self.primary(*slot),
            is_asking: false,
        };
        let mut hops: Vec<_> = commands.iter().enumerate().map(first_hop).collect();
        let mut replies = vec![Value::Nil; commands.len()];
        for _ in 0..=REDIRECTS {
            hops.sort_by(|a, b| a.to.cmp(&b.to));
            let mut sent = Vec::new();
            for group in hops.chunk_by(|a, b| a.to == b.to) {
                sent.push(self.send(group, commands, writes, settings));
            }
            for (hop, reply) in hops.iter().zip(try_join_all(sent).await?.into_iter().flatten()) {
                replies[hop.index] = reply;
            }
            hops = self.redirect(hops, &replies, settings).await?;
            if hops.is_empty() {
                break;
            }
        }
        Ok(replies)
    }

    /// Sends the commands of `hops`, which all go to one node.
    async fn send(
        &self,
        hops: &[Hop],
        commands: &[(u16, Cmd)],
        writes: Writes,
        settings: &Settings,
    ) -> Result<Vec<Value>, StoreError> {
        let mut pipeline = Pipeline::new();
        for hop in hops {
            if hop.is_asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(commands[hop.index].1.clone());
        }
        let mut replies =
            self.node(&hops[0].to, settings).await?.send(pipeline, writes).await?.into_iter();
        hops.iter().map(|hop| replies.nth(hop.is_asking.into()).ok_or_else(unexpected)).collect()
    }

    /// The next hop of each command that did not run.
    async fn redirect(
        &self,
        hops: Vec<Hop>,
        replies: &[Value],
        settings: &Settings,
    ) -> Result<Vec<Hop>, StoreError> {
        let (mut next, mut moved_from, mut loaded) = (Vec::new(), None, None);
        for hop in hops {
            let Value::ServerError(error) = &replies[hop.index] else { continue };
            let target =
                error.details().and_then(|details| details.split(' ').nth(1)?.rsplit_once(':'));
            let target =
                target.and_then(|(name, port)| Some(address(name, port.parse().ok()?, &hop.to)));
            match (error.code(), target) {
                (code @ ("MOVED" | "ASK"), Some(to)) => {
                    moved_from = moved_from.or((code == "MOVED").then_some(hop.to));
                    next.push(Hop { index: hop.index, to, is_asking: code == "ASK" });
                }
                ("NOSCRIPT", _) => {
                    if loaded.replace(hop.to.clone()).as_ref() != Some(&hop.to) {
                        self.node(&hop.to, settings).await?.load_script().await?;
                    }
                    next.push(hop);
                }
                _ => {}
            }
        }
        if let Some(node) = moved_from {
            self.read_slots(&node, settings).await?;
        }
        Ok(next)
    }
}

/// The address of a node that `teller` reported. A node with no host name is on `teller`'s host.
fn address(name: &str, port: u16, teller: &Address) -> Address {
    Address(if matches!(name, "" | "?") { teller.0.clone() } else { name.into() }, port)
}

async fn ask_sentinel(
    sentinel: &Address,
    name: &str,
    login: &Login,
    settings: &Settings,
) -> Result<Address, StoreError> {
    let socket = Socket::open(sentinel, settings.tls.as_ref(), login).await?;
    let primary: Option<(String, u16)> =
        socket.ask(cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name)).await?;
    primary.map(|(host, port)| Address(host, port)).ok_or_else(|| {
        StoreError::refused(format!(
            "the sentinel at {sentinel} knows no primary called `{}`",
            name.escape_debug()
        ))
    })
}

/// A key's slot in a cluster. If the key has a non-empty `{tag}`, only the tag is hashed.
pub(super) fn slot(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % SLOTS
}
