//! What a Redis URL asks for.

use std::fmt;
use std::sync::Arc;

use rustls::ClientConfig;

use crate::back::open::Password;
use crate::back::tls::Tls;
use crate::back::url::{ServerUrl, bad_parameter};
use crate::store::StoreError;

pub(super) const ACCEPT: &str =
    "or add `?durable=false` to the URL to accept that an effect can run twice";

const PARAMETERS: &str = "`prefix`, `durable=false`, `sslrootcert`, `sslcert` and `sslkey`, and for Sentinel \
    `sentinel_username` and `sentinel_password`";

/// A host and a port, which are safe to show.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address(pub(super) String, pub(super) u16);

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0.escape_debug(), self.1)
    }
}

#[derive(Clone, Default)]
pub(super) struct Login {
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
}

pub(super) enum Topology {
    Node,
    Cluster,
    /// The hosts are sentinels, which know the primary by this name.
    Sentinel(String, Login),
}

pub(super) struct Settings {
    pub(super) topology: Topology,
    pub(super) hosts: Vec<Address>,
    pub(super) tls: Option<Arc<ClientConfig>>,
    login: Login,
    password: Option<Password>,
    pub(super) database: u32,
    pub(super) durable: bool,
    pub(super) prefix: String,
}

impl Settings {
    pub(super) fn parse(
        scheme: &str,
        rest: &str,
        password: Option<Password>,
    ) -> Result<Self, StoreError> {
        let url = ServerUrl::parse(rest)?;
        let (base, kind) = scheme.split_once('+').unwrap_or((scheme, ""));
        let is_secure = matches!(base, "rediss" | "valkeys");
        let (mut tls, mut sentinel, mut durable, mut prefix) =
            (Tls::default(), Login::default(), true, "idem:".to_owned());
        for (name, value) in url.parameters {
            match (&*name, &*value) {
                ("prefix", _) => prefix = value,
                ("durable", "true" | "false") => durable = value == "true",
                ("sslrootcert", _) if is_secure => tls.roots = Some(value),
                ("sslcert", _) if is_secure => tls.certificate = Some(value),
                ("sslkey", _) if is_secure => tls.key = Some(value),
                ("sentinel_username", _) if kind == "sentinel" => sentinel.user = Some(value),
                ("sentinel_password", _) if kind == "sentinel" => sentinel.password = Some(value),
                _ => return Err(bad_parameter(&name, PARAMETERS)),
            }
        }
        let (name, database) = url.path.split_once('/').unwrap_or((&url.path, ""));
        let (topology, port, database) = match kind {
            "sentinel" if name.is_empty() => {
                return Err(StoreError::refused(
                    "a Sentinel URL ends in the primary's name: `redis+sentinel://host/name`",
                ));
            }
            "sentinel" => (Topology::Sentinel(name.into(), sentinel), 26379, database),
            "cluster" => (Topology::Cluster, 6379, name),
            _ => (Topology::Node, 6379, name),
        };
        if !kind.is_empty() && durable {
            return Err(StoreError::refused(format!(
                "Redis replicates asynchronously, so with a cluster or Sentinel it can forget keys in any \
                 failover. Use one node, {ACCEPT}"
            )));
        }
        if url.hosts.is_empty() || kind.is_empty() && url.hosts.len() > 1 {
            return Err(StoreError::refused(
                "a Redis URL names one host, or with `+cluster` or `+sentinel` several",
            ));
        }
        let database = if database.is_empty() { Ok(0) } else { database.parse() };
        Ok(Self {
            topology,
            hosts: url
                .hosts
                .into_iter()
                .map(|(host, given)| Address(host, given.unwrap_or(port)))
                .collect(),
            tls: is_secure.then(|| tls.config().map(Arc::new)).transpose()?,
            login: Login { user: url.user, password: url.password },
            password,
            database: database
                .map_err(|_| StoreError::refused("the database in a Redis URL must be a number"))?,
            durable,
            prefix,
        })
    }

    /// The credentials for a new connection. A password from the program's callback is fetched
    /// anew.
    pub(super) async fn login(&self) -> Result<Login, StoreError> {
        let fresh = match &self.password {
            Some(password) => Some(password.fetch().await.map_err(StoreError::refused)?),
            None => None,
        };
        Ok(Login {
            user: self.login.user.clone(),
            password: fresh.or_else(|| self.login.password.clone()),
        })
    }
}
