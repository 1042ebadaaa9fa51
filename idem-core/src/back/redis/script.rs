//! Calls `apply.lua`, and reads its reply.

use std::io::Write;
use std::sync::LazyLock;

use redis::{Cmd, RedisWrite, Script, Value, cmd};

use super::socket::{describe, unexpected};
use crate::store::{Applied, Op, REPLY_BYTES, Reply, Row, StoreError};

const SCRIPT: &str = include_str!("apply.lua");

/// Runs the script on no keys, after which the server knows it by its hash.
pub(super) fn load() -> Cmd {
    cmd("EVAL").arg(SCRIPT).arg(0).take()
}

pub(super) fn invocation(prefix: &str, ops: &[Op]) -> Cmd {
    static HASH: LazyLock<String> = LazyLock::new(|| Script::new(SCRIPT).get_hash().into());
    let data: usize = ops.iter().flat_map(|op| &op.write).map(|write| write.data.len()).sum();
    let mut command =
        Cmd::with_capacity(4 + 4 * ops.len(), 64 + data + ops.len() * (prefix.len() + 128));
    command.arg("EVALSHA").arg(&*HASH).arg(ops.len());
    let mut hex = const_hex::Buffer::<32>::new();
    for op in ops {
        add_joined(&mut command, [prefix.as_bytes(), hex.format(op.key.as_bytes()).as_bytes()]);
    }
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
    command.arg(REPLY_BYTES);
    command
}

/// Adds the parts as one argument.
fn add_joined(command: &mut Cmd, parts: [&[u8]; 2]) {
    let mut argument = command.writer_for_next_arg();
    for part in parts {
        argument.write_all(part).expect("a command takes any write");
    }
}

/// The replies to the `count` operations of one invocation.
pub(super) fn replies(reply: Value, count: usize) -> Vec<Result<Reply, StoreError>> {
    let error = match reply {
        Value::Array(mut values) => match values.pop() {
            Some(Value::Int(now)) if values.len() == count => {
                let reply = |value| Ok(Reply::new(now.cast_unsigned(), applied(value)?));
                return values.into_iter().map(reply).collect();
            }
            _ => unexpected(),
        },
        Value::ServerError(error) => {
            let is_passing =
                matches!(error.code(), "ASK" | "MOVED" | "TRYAGAIN" | "CLUSTERDOWN" | "LOADING");
            // A script does not roll back, so any other error may follow some of its writes.
            (if is_passing { StoreError::busy } else { StoreError::unknown })(describe(
                &error.into(),
            ))
        }
        _ => unexpected(),
    };
    vec![Err(error); count]
}

fn applied(value: Value) -> Result<Applied, StoreError> {
    match value {
        Value::Int(1) => Ok(Applied::Written),
        Value::Int(size) => Ok(Applied::Deferred(size.try_into().map_err(|_| unexpected())?)),
        Value::Nil => Ok(Applied::Found(None)),
        Value::ServerError(error) => Err(StoreError::refused(describe(&error.into()))),
        Value::BulkString(bytes) => {
            row(bytes).map(|row| Applied::Found(Some(row))).ok_or_else(|| {
                StoreError::refused("Redis holds something else under one of idem's keys")
            })
        }
        _ => Err(unexpected()),
    }
}

fn row(mut bytes: Vec<u8>) -> Option<Row> {
    let (time, rest) = bytes.split_at_checked(13)?;
    let written_at = str::from_utf8(time).ok()?.parse().ok()?;
    let version = (*rest.first_chunk::<16>()?).into();
    bytes.drain(..13 + 16);
    Some(Row::new(version, written_at, bytes))
}
