//! Sends each command to the server that has its key: the only one, Sentinel's primary, or a node of
//! a cluster.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use redis::{Cmd, Value, cmd};

use super::node::Node;
use super::settings::{Address, Login, Settings, Topology};
use super::socket::{Socket, parse, unexpected};
use crate::store::StoreError;

/// How often a command may be sent on, or sent again, before its error stands.
const REDIRECTS: usize = 4;

const SLOTS: u16 = 16384;

pub(super) struct Router {
    /// The primary for each run of slots, by the run's first slot. One server has them all.
    primaries: BTreeMap<u16, Address>,
    nodes: BTreeMap<Address, Node>,
}

/// Where a command goes next.
struct Hop {
    index: usize,
    to: Address,
    /// Its slot is on its way there, and the node takes it only after `ASKING`.
    is_asking: bool,
}

impl Router {
    /// Tries each of the URL's hosts in turn.
    pub(super) fn open(settings: &Settings) -> Result<Self, StoreError> {
        let mut router = Err(unexpected());
        for host in &settings.hosts {
            router = router.or_else(|_| Self::through(host, settings));
        }
        router
    }

    fn through(host: &Address, settings: &Settings) -> Result<Self, StoreError> {
        let mut router = Self { primaries: BTreeMap::new(), nodes: BTreeMap::new() };
        match &settings.topology {
            Topology::Node => drop(router.primaries.insert(0, host.clone())),
            Topology::Sentinel(name, login) => {
                drop(router.primaries.insert(0, ask_sentinel(host, name, login, settings)?));
            }
            Topology::Cluster => router.read_slots(host, settings)?,
        }
        router.node(&router.primary(0), settings)?;
        Ok(router)
    }

    fn read_slots(&mut self, host: &Address, settings: &Settings) -> Result<(), StoreError> {
        let runs: Vec<Vec<Value>> =
            self.node(host, settings)?.socket.ask(cmd("CLUSTER").arg("SLOTS"))?;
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
        self.primaries = primaries;
        Ok(())
    }

    fn primary(&self, slot: u16) -> Address {
        self.primaries.range(..=slot).next_back().expect("slot 0 has a primary").1.clone()
    }

    fn node(&mut self, address: &Address, settings: &Settings) -> Result<&mut Node, StoreError> {
        Ok(match self.nodes.entry(address.clone()) {
            Entry::Occupied(node) => node.into_mut(),
            Entry::Vacant(place) => place.insert(Node::open(address, settings)?),
        })
    }

    /// The first slot of the primary that follows that of `slot`, for visiting each once.
    pub(super) fn next_primary(&self, slot: u16) -> Option<u16> {
        let is_new = |first: &u16, primary| {
            !self.primaries.range(..first).any(|(_, earlier)| earlier == primary)
        };
        self.primaries
            .range(slot + 1..)
            .find(|(first, primary)| is_new(first, *primary))
            .map(|(first, _)| *first)
    }

    /// Sends each command to the primary of its slot, in one round trip unless some are redirected.
    /// After an error the router must be dropped, since replies may be unread.
    pub(super) fn call(
        &mut self,
        commands: &[(u16, Cmd)],
        writes: bool,
        settings: &Settings,
    ) -> Result<Vec<Value>, StoreError> {
        let first_hop = |(index, (slot, _)): (usize, &(u16, Cmd))| Hop {
            index,
            to: self.primary(*slot),
            is_asking: false,
        };
        let mut hops: Vec<_> = commands.iter().enumerate().map(first_hop).collect();
        let (mut replies, asking) = (vec![Value::Nil; commands.len()], cmd("ASKING"));
        for _ in 0..=REDIRECTS {
            hops.sort_by(|a, b| a.to.cmp(&b.to));
            let groups: Vec<_> = hops.chunk_by(|a, b| a.to == b.to).collect();
            let pipeline = |group: &[Hop]| -> Vec<_> {
                let with_prelude = |hop: &Hop| {
                    hop.is_asking.then_some(&asking).into_iter().chain([&commands[hop.index].1])
                };
                group.iter().flat_map(with_prelude).collect()
            };
            for group in &groups {
                self.node(&group[0].to, settings)?.send(&pipeline(group), writes)?;
            }
            for group in &groups {
                let mut received = self
                    .node(&group[0].to, settings)?
                    .receive(pipeline(group).len(), writes)?
                    .into_iter();
                for hop in *group {
                    replies[hop.index] =
                        received.nth(hop.is_asking.into()).ok_or_else(unexpected)?;
                }
            }
            hops = self.redirect(hops, &replies, settings)?;
            if hops.is_empty() {
                break;
            }
        }
        Ok(replies)
    }

    /// The next hop of each command that did not run.
    fn redirect(
        &mut self,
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
                        self.node(&hop.to, settings)?.load_script()?;
                    }
                    next.push(hop);
                }
                _ => {}
            }
        }
        moved_from.map(|node| self.read_slots(&node, settings)).transpose().and(Ok(next))
    }
}

/// A node with no name of its own is on the host that told of it.
fn address(name: &str, port: u16, teller: &Address) -> Address {
    Address(if matches!(name, "" | "?") { teller.0.clone() } else { name.into() }, port)
}

fn ask_sentinel(
    sentinel: &Address,
    name: &str,
    login: &Login,
    settings: &Settings,
) -> Result<Address, StoreError> {
    let mut socket = Socket::open(sentinel, settings.tls.as_ref(), login)?;
    let primary: Option<(String, u16)> =
        socket.ask(cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name))?;
    primary.map(|(host, port)| Address(host, port)).ok_or_else(|| {
        StoreError::refused(format!(
            "the sentinel at {sentinel} knows no primary called `{}`",
            name.escape_debug()
        ))
    })
}

/// A key's slot in a cluster. Only what is inside its first braces counts, if anything is.
pub(super) fn slot(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % SLOTS
}
