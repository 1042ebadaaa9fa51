//! A connection to one Redis node, or to a cluster.

use std::sync::LazyLock;
use std::time::Duration;

use redis::cluster::{ClusterClient, ClusterConnection, cluster_pipe};
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr};
use redis::io::tcp::TcpSettings;
use redis::{
    Client, Cmd, Connection, ConnectionLike, ErrorKind, IntoConnectionInfo, RedisResult, Script,
    ServerErrorKind, Value, cmd, from_redis_value,
};
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(4);
const SCRIPT: &str = include_str!("apply.lua");

/// Lua's `unpack` takes at most 8,000 values, and a write passes it two.
const KEYS_PER_SCRIPT: usize = 2048;

/// A key, and the script's three arguments for it.
pub(super) struct Arguments<'a> {
    pub(super) key: Vec<u8>,
    pub(super) expected: &'a [u8],
    pub(super) life: Option<u64>,
    pub(super) body: Vec<u8>,
}

pub(super) enum Link {
    Node(Box<Connection>),
    Cluster(Box<ClusterConnection>),
}

impl Link {
    pub(super) fn connect(url: &Url, cluster: bool) -> RedisResult<Self> {
        if url.scheme() == "rediss" {
            // Where a build has two providers and none is chosen, rustls panics. One that the
            // application has chosen stays.
            #[allow(deprecated, reason = "it is the provider that sqlx uses, and needs no CMake")]
            drop(rustls::crypto::ring::default_provider().install_default());
        }
        // Each command of the handshake has a timeout of its own, so there must be few.
        let info = url.as_str().into_connection_info()?;
        let settings = info.redis_settings().clone().set_skip_set_lib_name();
        let info = info
            .set_redis_settings(settings)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        if cluster {
            let builder = ClusterClient::builder([info]).retries(3).max_retry_wait(200);
            let builder = builder
                .min_retry_wait(10)
                .connection_timeout(TIMEOUT / 2)
                .response_timeout(TIMEOUT);
            return Ok(Self::Cluster(Box::new(builder.build()?.get_connection()?)));
        }
        let connection = Client::open(info)?.get_connection_with_timeout(TIMEOUT / 2)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        Ok(Self::Node(Box::new(connection)))
    }

    pub(super) fn commands(&mut self) -> &mut dyn ConnectionLike {
        match self {
            Self::Node(connection) => &mut **connection,
            Self::Cluster(connection) => &mut **connection,
        }
    }

    /// Runs the script over every key, and returns the reply of each run.
    pub(super) fn evaluate(&mut self, all: &[Arguments<'_>]) -> RedisResult<Vec<Value>> {
        static HASH: LazyLock<String> = LazyLock::new(|| Script::new(SCRIPT).get_hash().into());
        match self {
            Self::Node(connection) => {
                let mut evaluate = |some| {
                    let reply = connection.req_command(&invocation("EVALSHA", &HASH, some))?;
                    match reply {
                        Value::ServerError(error)
                            if error.kind() == Some(ServerErrorKind::NoScript) =>
                        {
                            connection.req_command(&invocation("EVAL", SCRIPT, some))
                        }
                        reply => Ok(reply),
                    }
                };
                all.chunks(KEYS_PER_SCRIPT).map(&mut evaluate).collect()
            }
            // A script may touch only one slot, and a cluster's pipeline does not take EVALSHA.
            Self::Cluster(connection) => {
                let mut pipeline = cluster_pipe();
                for one in all.chunks(1) {
                    pipeline.add_command(invocation("EVAL", SCRIPT, one));
                }
                pipeline.query(connection)
            }
        }
    }

    /// A slot of each primary, in order. A single node counts as having slot 0.
    pub(super) fn primaries(&mut self) -> RedisResult<Vec<u16>> {
        if matches!(self, Self::Node(_)) {
            return Ok(vec![0]);
        }
        let nodes: String = from_redis_value(self.ask_primary(0, cmd("CLUSTER").arg("NODES"))?)?;
        // The ninth field of a line is the node's first range of slots, if it has any.
        let first_slot = |line: &str| line.split(' ').nth(8)?.split('-').next()?.parse().ok();
        let mut slots: Vec<u16> = nodes.lines().filter_map(first_slot).collect();
        if slots.is_empty() {
            return Err((ErrorKind::Client, "the cluster has no slots").into());
        }
        slots.sort_unstable();
        Ok(slots)
    }

    pub(super) fn ask_primary(&mut self, slot: u16, command: &Cmd) -> RedisResult<Value> {
        match self {
            Self::Node(connection) => command.query(&mut **connection),
            Self::Cluster(connection) => {
                let node = SingleNodeRoutingInfo::SpecificNode(Route::new(slot, SlotAddr::Master));
                connection.route_command(command, RoutingInfo::SingleNode(node))
            }
        }
    }
}

fn invocation(name: &str, script: &str, all: &[Arguments<'_>]) -> Cmd {
    let bytes: usize = all.iter().map(|one| one.key.len() + one.body.len() + 32).sum();
    let mut command = Cmd::with_capacity(3 + 4 * all.len(), script.len() + 16 + bytes);
    command.arg(name).arg(script).arg(all.len());
    for one in all {
        command.arg(&one.key);
    }
    for one in all {
        command.arg(one.expected);
        // Redis refuses a life of zero.
        match one.life {
            Some(life) => command.arg(life.max(1)),
            None => command.arg(""),
        };
        command.arg(&one.body);
    }
    command
}
