//! The Redis and Valkey store: one string for each record, and one script for each batch.

mod node;
mod router;
mod script;
mod settings;
mod socket;

use redis::{Cmd, FromRedisValue, Value, cmd};

use self::router::{Router, slot};
use self::settings::{Settings, Topology};
use self::socket::parse;
use super::open::Options;
use crate::KeyHash;
use crate::store::{Applied, Op, Page, Reply, Scan, Store, StoreError, Verdict};

/// The version of the layout, kept under `{prefix}format`.
const FORMAT: &str = "1";

/// How many keys one `SCAN` looks at.
const SCAN_COUNT: usize = 256;

/// Lua's `unpack` takes at most 8,000 values, and a write passes it two.
const KEYS_PER_SCRIPT: usize = 2048;

pub(super) struct Redis {
    settings: Settings,
    router: Option<Router>,
}

pub(super) fn open(scheme: &str, rest: &str, options: &Options) -> Result<Redis, StoreError> {
    let settings = Settings::parse(scheme, rest, options.password.clone())?;
    let mut store = Redis { router: Some(Router::open(&settings)?), settings };
    let marker = store.marker();
    if options.create.unwrap_or(true)
        && !store.has_marker()?
        && store.ask(slot(&marker), cmd("SETNX").arg(&marker).arg(FORMAT).take())?
    {
        tracing::warn!(target: "idem", marker, "created a new, empty store");
    }
    if !store.has_marker()? {
        let marker = marker.escape_debug();
        return Err(StoreError::refused(format!(
            "Redis has no key `{marker}`, so it holds no idem store"
        )));
    }
    Ok(store)
}

impl Redis {
    fn marker(&self) -> String {
        format!("{}format", self.settings.prefix)
    }

    fn has_marker(&mut self) -> Result<bool, StoreError> {
        let marker = self.marker();
        match self.ask::<Option<String>>(slot(&marker), cmd("GET").arg(marker).take())?.as_deref() {
            None => Ok(false),
            Some(FORMAT) => Ok(true),
            Some(other) => Err(StoreError::refused(format!(
                "the store has format {}, and this idem knows only format {FORMAT}. Upgrade idem",
                other.escape_debug()
            ))),
        }
    }

    /// Connects if need be, and sends the commands. After a failure the next call connects afresh.
    fn call(&mut self, commands: &[(u16, Cmd)], writes: bool) -> Result<Vec<Value>, StoreError> {
        if self.router.is_none() {
            self.reconnect().map_err(|error| match error.verdict() {
                Verdict::Unknown => StoreError::refused(error),
                _ => error,
            })?;
        }
        let mut router = self.router.take().expect("it has just connected");
        // Some of the commands may have run, whatever went wrong after them.
        let replies = router.call(commands, writes, &self.settings).map_err(|error| match error
            .verdict()
        {
            Verdict::Lost => error,
            _ => StoreError::unknown(error),
        })?;
        self.router = Some(router);
        Ok(replies)
    }

    fn reconnect(&mut self) -> Result<(), StoreError> {
        self.router = Some(Router::open(&self.settings)?);
        let missing = || StoreError::lost("Redis has come back without its data");
        let checked =
            self.has_marker().and_then(|has_marker| has_marker.then_some(()).ok_or_else(missing));
        checked.inspect_err(|_| self.router = None)
    }

    fn ask<T: FromRedisValue>(&mut self, slot: u16, command: Cmd) -> Result<T, StoreError> {
        parse(self.call(&[(slot, command)], false)?.remove(0))
    }

    /// The keys that one `SCAN` finds, and the cursor after it: a slot, then Redis's own cursor.
    fn scan_keys(&mut self, scan: &Scan) -> Result<(Vec<KeyHash>, Option<Vec<u8>>), StoreError> {
        let position = scan.cursor.as_deref().and_then(|bytes| rmp_serde::from_slice(bytes).ok());
        let (slot, cursor): (u16, u64) = position.unwrap_or_default();
        let literal = self.settings.prefix.chars().chain(scan.prefix.chars());
        let pattern: String = literal.flat_map(|c| ['\\', c]).chain(['*']).collect();

        let command =
            cmd("SCAN").arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(SCAN_COUNT).take();
        let (cursor, names): (u64, Vec<Vec<u8>>) = self.ask(slot, command)?;
        let next = match cursor {
            0 => self
                .router
                .as_ref()
                .and_then(|router| router.next_primary(slot))
                .map(|next| (next, 0)),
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

impl Store for Redis {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        self.apply_batch(std::slice::from_ref(op)).remove(0)
    }

    fn apply_batch(&mut self, ops: &[Op]) -> Vec<Result<Reply, StoreError>> {
        // In a cluster, a script may touch only one slot.
        let (prefix, is_cluster) =
            (&self.settings.prefix, matches!(self.settings.topology, Topology::Cluster));
        let runs = || ops.chunks(if is_cluster { 1 } else { KEYS_PER_SCRIPT });
        let slot =
            |run: &[Op]| if is_cluster { slot(&format!("{prefix}{}", run[0].key)) } else { 0 };
        let commands: Vec<_> =
            runs().map(|run| (slot(run), script::invocation(prefix, run))).collect();
        let replies: Vec<_> = match self.call(&commands, ops.iter().any(|op| op.write.is_some())) {
            Ok(values) => values
                .into_iter()
                .zip(runs())
                .flat_map(|(value, run)| script::replies(value, run.len()))
                .collect(),
            Err(error) => vec![Err(error); ops.len()],
        };
        if replies.iter().any(Result::is_err) {
            // The node may have become a replica, and its name may now lead to the primary.
            self.router = None;
        }
        replies
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        let (keys, next) = self.scan_keys(scan)?;
        let mut reads: Vec<_> = keys.into_iter().map(Op::read).collect();
        let mut page = Page::new(0, Vec::new(), next);
        while !reads.is_empty() {
            let replies = self.apply_batch(&reads);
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
    fn purge(&mut self, _: usize) -> Result<usize, StoreError> {
        Ok(0)
    }
}
