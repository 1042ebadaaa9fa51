//! The Redis and Valkey store: one string for each record, and one script for each batch.

mod link;
mod settings;

use redis::{RedisError, RedisResult, Value, cmd, from_redis_value};
use url::Url;

use self::link::Link;
use self::settings::Settings;
use super::{Op, Opened, Outcome, Page, Reply, Row, Scan, Site, Store, StoreError};
use crate::hash::KeyHash;

/// The version of the layout, kept under `{prefix}format`.
const FORMAT: &str = "1";

/// How many keys one `SCAN` looks at.
const SCAN_COUNT: usize = 256;

pub(super) fn open(url: &Url, create: bool) -> Result<Opened, StoreError> {
    let mut store = Redis { settings: Settings::parse(url)?, link: None };
    store.link = Some(store.connect(create)?);
    Ok(Opened { store: Box::new(store), site: Site::Elsewhere })
}

struct Redis {
    settings: Settings,
    link: Option<Link>,
}

impl Redis {
    /// Connects if need be, and runs `work`. After a failure the next call connects afresh.
    fn with_link<T>(
        &mut self,
        work: impl FnOnce(&mut Link) -> RedisResult<T>,
    ) -> Result<T, StoreError> {
        let mut link = self.link.take().map_or_else(|| self.connect(!self.settings.durable), Ok)?;
        let value = work(&mut link).map_err(|error| StoreError::unknown(describe(&error)))?;
        self.link = Some(link);
        Ok(value)
    }

    /// Checks the server every time, since a restart may have changed its settings or lost its data.
    fn connect(&self, create: bool) -> Result<Link, StoreError> {
        let connected = Link::connect(&self.settings.url, self.settings.cluster)
            .and_then(|mut link| cmd("PING").exec(link.commands()).and(Ok(link)));
        let mut link = connected.map_err(|error| {
            let address = self.settings.address();
            StoreError::refused(format!("cannot connect to {address}: {}", describe(&error)))
        })?;
        if self.settings.durable {
            settings::check_durability(link.commands())?;
        }
        let marker = format!("{}format", self.settings.prefix);
        let format = read_marker(&mut link, &marker, create)
            .map_err(|error| StoreError::refused(describe(&error)))?;
        match format.as_deref() {
            Some(FORMAT) => Ok(link),
            Some(other) => Err(StoreError::refused(format!(
                "the store has format {}, and this idem knows only format {FORMAT}. Upgrade idem",
                other.escape_debug()
            ))),
            None => Err(StoreError::refused(format!(
                "Redis has no key `{}`, so it holds no idem store, or has lost it",
                marker.escape_debug()
            ))),
        }
    }

    /// The keys that one `SCAN` finds, and the cursor after it: a slot, then Redis's own cursor.
    fn scan_keys(&mut self, scan: &Scan) -> Result<(Vec<KeyHash>, Option<Vec<u8>>), StoreError> {
        let position = scan.cursor.as_deref().and_then(|bytes| rmp_serde::from_slice(bytes).ok());
        let (slot, cursor): (u16, u64) = position.unwrap_or_default();
        let prefix = self.settings.prefix.clone();
        let literal = prefix.chars().chain(scan.prefix.chars());
        let pattern: String = literal.flat_map(|c| ['\\', c]).chain(['*']).collect();

        self.with_link(|link| {
            let mut command = cmd("SCAN");
            command.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(SCAN_COUNT);
            let (cursor, names): (u64, Vec<Vec<u8>>) =
                from_redis_value(link.ask_primary(slot, &command)?)?;
            let next = match cursor {
                0 => link.primaries()?.into_iter().find(|next| *next > slot).map(|next| (next, 0)),
                _ => Some((slot, cursor)),
            };
            let key =
                |name: &Vec<u8>| KeyHash::from_hex(str::from_utf8(name.get(prefix.len()..)?).ok()?);
            let mut keys: Vec<_> = names.iter().filter_map(key).collect();
            keys.sort_unstable();
            keys.dedup();
            Ok((keys, next.and_then(|next| rmp_serde::to_vec(&next).ok())))
        })
    }
}

impl Store for Redis {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        self.apply_batch(std::slice::from_ref(op)).remove(0)
    }

    fn apply_batch(&mut self, ops: &[Op]) -> Vec<Result<Reply, StoreError>> {
        let prefix = self.settings.prefix.clone();
        let replies = self.with_link(|link| {
            let mut replies = Vec::with_capacity(ops.len());
            for run in link.apply(&prefix, ops)? {
                let Value::Array(mut values) = run else {
                    return Err(run.extract_error().err().unwrap_or_else(unexpected));
                };
                let now = from_redis_value(values.pop().ok_or_else(unexpected)?)?;
                replies.extend(
                    values.into_iter().map(|value| Ok(Reply { now, outcome: outcome(value)? })),
                );
            }
            Ok(replies)
        });
        let replies = replies.unwrap_or_else(|error| vec![Err(error); ops.len()]);
        if replies.iter().any(Result::is_err) {
            // The node may have become a replica, and its name may now lead to the primary.
            self.link = None;
        }
        replies
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        let (keys, next) = self.scan_keys(scan)?;
        let reads: Vec<_> = keys.iter().map(|&key| Op { key, write: None }).collect();
        let mut page = Page { now: 0, rows: Vec::new(), next };
        if reads.is_empty() {
            return Ok(page);
        }
        for (key, reply) in keys.into_iter().zip(self.apply_batch(&reads)) {
            if let Reply { now, outcome: Outcome::Found(Some(row)) } = reply? {
                page.now = now;
                page.rows.push((key, row));
            }
        }
        Ok(page)
    }

    /// Redis removes expired keys itself.
    fn purge(&mut self, _: usize) -> Result<usize, StoreError> {
        Ok(0)
    }
}

fn read_marker(link: &mut Link, marker: &str, create: bool) -> RedisResult<Option<String>> {
    let read = |link: &mut Link| cmd("GET").arg(marker).query::<Option<String>>(link.commands());
    if create
        && read(link)?.is_none()
        && cmd("SETNX").arg(marker).arg(FORMAT).query(link.commands())?
    {
        tracing::warn!(target: "idem", marker, "created a new, empty store");
    }
    read(link)
}

fn outcome(value: Value) -> Result<Outcome, StoreError> {
    match value {
        Value::Int(1) => Ok(Outcome::Written),
        Value::Nil => Ok(Outcome::Found(None)),
        Value::ServerError(error) => Err(StoreError::refused(describe(&error.into()))),
        Value::BulkString(bytes) => {
            row(bytes).map(|row| Outcome::Found(Some(row))).ok_or_else(|| {
                StoreError::refused("Redis holds something else under one of idem's keys")
            })
        }
        _ => Err(StoreError::unknown(describe(&unexpected()))),
    }
}

fn row(mut bytes: Vec<u8>) -> Option<Row> {
    let (time, rest) = bytes.split_at_checked(13)?;
    let written_at = str::from_utf8(time).ok()?.parse().ok()?;
    let version = (*rest.first_chunk::<16>()?).into();
    bytes.drain(..13 + 16);
    Some(Row { version, written_at, data: bytes })
}

fn unexpected() -> RedisError {
    (redis::ErrorKind::UnexpectedReturnType, "the script's reply has an unexpected shape").into()
}

fn describe(error: &RedisError) -> String {
    if error.is_timeout() {
        return "Redis did not answer in time".into();
    }
    // The reply to an unknown command quotes its arguments, which may be a password.
    let message = error.to_string();
    format!("Redis: {}", message.split(", with args").next().unwrap_or_default())
}
