//! A connection to one Redis node, or to a cluster.

use std::io::Write;
use std::sync::LazyLock;
use std::time::Duration;

use redis::cluster::{ClusterClient, ClusterConnection, cluster_pipe};
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr};
use redis::io::tcp::TcpSettings;
use redis::{
    Client, Cmd, Connection, ConnectionLike, ErrorKind, IntoConnectionInfo, RedisResult,
    RedisWrite, Script, ServerErrorKind, Value, cmd, from_redis_value, pipe,
};
use url::Url;

use crate::store::Op;

const TIMEOUT: Duration = Duration::from_secs(4);
const SCRIPT: &str = include_str!("apply.lua");

/// Lua's `unpack` takes at most 8,000 values, and a write passes it two.
const KEYS_PER_SCRIPT: usize = 2048;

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

    /// For each run of `ops`, what the script replies: an answer for each key, then the time.
    pub(super) fn apply(&mut self, prefix: &str, ops: &[Op]) -> RedisResult<Vec<Value>> {
        match self {
            Self::Node(connection) => {
                let apply = |some: &[Op]| {
                    if some.iter().all(|op| op.write.is_none()) {
                        read(connection, prefix, some)
                    } else {
                        evaluate(connection, prefix, some)
                    }
                };
                ops.chunks(KEYS_PER_SCRIPT).map(apply).collect()
            }
            // A script may touch only one slot, and a cluster's pipeline does not take EVALSHA.
            Self::Cluster(connection) => {
                let mut pipeline = cluster_pipe();
                for one in ops.chunks(1) {
                    pipeline.add_command(invocation("EVAL", SCRIPT, prefix, one));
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

/// Answers as the script would, without passing every row through Lua.
fn read(connection: &mut Connection, prefix: &str, ops: &[Op]) -> RedisResult<Value> {
    let mut get = Cmd::with_capacity(1 + ops.len(), 4 + ops.len() * (prefix.len() + 64));
    add_keys(get.arg("MGET"), prefix, ops);
    connection.send_packed_command(&pipe().cmd("TIME").add_command(get).get_packed_pipeline())?;
    // A pipeline's own `query` would sit out the timeout once for each reply.
    let (seconds, micros): (i64, i64) =
        from_redis_value(connection.recv_response()?.extract_error()?)?;
    let mut rows: Vec<Value> = from_redis_value(connection.recv_response()?.extract_error()?)?;
    rows.push(Value::Int(seconds * 1000 + micros / 1000));
    Ok(Value::Array(rows))
}

fn evaluate(connection: &mut Connection, prefix: &str, ops: &[Op]) -> RedisResult<Value> {
    static HASH: LazyLock<String> = LazyLock::new(|| Script::new(SCRIPT).get_hash().into());
    match connection.req_command(&invocation("EVALSHA", &HASH, prefix, ops))? {
        Value::ServerError(error) if error.kind() == Some(ServerErrorKind::NoScript) => {
            connection.req_command(&invocation("EVAL", SCRIPT, prefix, ops))
        }
        reply => Ok(reply),
    }
}

fn invocation(name: &str, script: &str, prefix: &str, ops: &[Op]) -> Cmd {
    let data: usize = ops.iter().flat_map(|op| &op.write).map(|write| write.data.len()).sum();
    let size = script.len() + 16 + data + ops.len() * (prefix.len() + 128);
    let mut command = Cmd::with_capacity(3 + 4 * ops.len(), size);
    add_keys(command.arg(name).arg(script).arg(ops.len()), prefix, ops);
    for op in ops {
        let Some(write) = &op.write else {
            command.arg(&["", "", ""]);
            continue;
        };
        command.write_arg(write.expected.as_ref().map_or(b"", |version| version.as_bytes()));
        // Redis refuses a life of zero.
        match write.life {
            Some(life) => command.arg(life.max(1)),
            None => command.arg(""),
        };
        add_joined(&mut command, [write.version.as_bytes(), &write.data]);
    }
    command
}

fn add_keys(command: &mut Cmd, prefix: &str, ops: &[Op]) {
    let mut hex = const_hex::Buffer::<32>::new();
    for op in ops {
        add_joined(command, [prefix.as_bytes(), hex.format(op.key.as_bytes()).as_bytes()]);
    }
}

/// Adds the parts as one argument.
fn add_joined(command: &mut Cmd, parts: [&[u8]; 2]) {
    let mut argument = command.writer_for_next_arg();
    for part in parts {
        argument.write_all(part).expect("a command takes any write");
    }
}
