//! What a Redis URL asks for, and whether the server can be trusted to remember keys.

use std::collections::HashMap;

use redis::{ConnectionLike, RedisResult, cmd};
use url::Url;

use crate::store::StoreError;

const ACCEPT: &str = "or add `?durable=false` to the URL to accept that an effect can run twice";

pub(super) struct Settings {
    /// Without idem's own parameters, and without `+cluster`.
    pub(super) url: Url,
    pub(super) cluster: bool,
    pub(super) durable: bool,
    pub(super) prefix: String,
}

impl Settings {
    pub(super) fn parse(given: &Url) -> Result<Self, StoreError> {
        let mut url = given.clone();
        let scheme = given.scheme().strip_suffix("+cluster");
        if let Some(scheme) = scheme {
            url.set_scheme(scheme).expect("neither scheme is special");
        }
        url.set_query(None);
        let mut settings =
            Self { url, cluster: scheme.is_some(), durable: true, prefix: "idem:".into() };
        for (name, value) in given.query_pairs() {
            match (&*name, &*value) {
                ("prefix", _) => settings.prefix = value.into_owned(),
                ("durable", "true" | "false") => settings.durable = value == "true",
                _ => {
                    return Err(StoreError::refused(
                        "a Redis URL takes only the parameters `prefix=..` and `durable=false`",
                    ));
                }
            }
        }
        if settings.cluster && settings.durable {
            return Err(StoreError::refused(format!(
                "a Redis Cluster can forget keys in any failover. Use one node, {ACCEPT}"
            )));
        }
        Ok(settings)
    }

    /// The host and port, which are safe to show.
    pub(super) fn address(&self) -> String {
        format!("{}:{}", self.url.host_str().unwrap_or_default(), self.url.port().unwrap_or(6379))
    }
}

/// Refuses a server that can forget a key which it has acknowledged.
pub(super) fn check_durability(connection: &mut dyn ConnectionLike) -> Result<(), StoreError> {
    let mut read = |name: &str| {
        let reply: RedisResult<HashMap<String, String>> =
            cmd("CONFIG").arg("GET").arg(name).query(connection);
        let value = reply.map_err(|error| error.to_string());
        value.and_then(|mut reply| reply.remove(name).ok_or_else(|| "it is hidden".into())).map_err(
            |cause| {
                StoreError::refused(format!(
                    "cannot read Redis's `{name}` ({cause}), so it may forget keys. Allow \
                 `CONFIG GET`, {ACCEPT}"
                ))
            },
        )
    };
    let mut needed =
        vec![("appendonly", "yes"), ("appendfsync", "always"), ("no-appendfsync-on-rewrite", "no")];
    if read("maxmemory")? != "0" {
        needed.push(("maxmemory-policy", "noeviction"));
    }
    for (name, needed) in needed {
        let found = read(name)?;
        if found != needed {
            return Err(StoreError::refused(format!(
                "Redis has `{name} {}`, so it can forget keys. Set `{name} {needed}`, {ACCEPT}",
                found.escape_debug()
            )));
        }
    }
    Ok(())
}
