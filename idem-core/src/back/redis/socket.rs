//! A connection to one Redis server. The client library's own would take the process's TLS provider.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, Parser, RedisError, Value, cmd};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::settings::{Address, Login};
use crate::store::StoreError;

/// How long the server may be silent.
const TIMEOUT: Duration = Duration::from_secs(4);

trait Stream: Read + Write + Send {}
impl<S: Read + Write + Send> Stream for S {}

pub(super) struct Socket {
    stream: Box<dyn Stream>,
    parser: Parser,
}

impl Socket {
    pub(super) fn open(
        address: &Address,
        tls: Option<&Arc<ClientConfig>>,
        login: &Login,
    ) -> Result<Self, StoreError> {
        let open = || {
            let mut socket =
                Self { stream: connect(address, tls).map_err(lost_reply)?, parser: Parser::new() };
            let mut greeting = cmd(if login.password.is_some() { "AUTH" } else { "PING" });
            if let Some(password) = &login.password {
                greeting.arg(&login.user).arg(password);
            }
            socket.ask::<()>(&greeting).and(Ok(socket))
        };
        open().map_err(|error| StoreError::refused(format!("cannot connect to {address}: {error}")))
    }

    pub(super) fn send<'a>(
        &mut self,
        commands: impl IntoIterator<Item = &'a Cmd>,
    ) -> Result<(), StoreError> {
        let mut packed = Vec::new();
        for command in commands {
            command.write_packed_command(&mut packed);
        }
        self.stream.write_all(&packed).and_then(|()| self.stream.flush()).map_err(lost_reply)
    }

    /// The next reply, which may be the server's error.
    pub(super) fn receive(&mut self) -> Result<Value, StoreError> {
        self.parser.parse_value(&mut self.stream).map_err(lost_reply)
    }

    pub(super) fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, StoreError> {
        self.send([command])?;
        parse(self.receive()?)
    }
}

fn connect(
    Address(host, port): &Address,
    tls: Option<&Arc<ClientConfig>>,
) -> io::Result<Box<dyn Stream>> {
    let mut connected = Err(ErrorKind::NotFound.into());
    for address in (host.as_str(), *port).to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT / 2));
    }
    let tcp = connected?;
    tcp.set_nodelay(true)?;
    tcp.set_read_timeout(Some(TIMEOUT))?;
    tcp.set_write_timeout(Some(TIMEOUT))?;
    let Some(config) = tls else { return Ok(Box::new(tcp)) };
    let name = host.clone().try_into().map_err(io::Error::other)?;
    Ok(Box::new(StreamOwned::new(
        ClientConnection::new(config.clone(), name).map_err(io::Error::other)?,
        tcp,
    )))
}

/// A reply as a `T`. A reply of another shape is not quoted, because it may hold a row.
pub(super) fn parse<T: FromRedisValue>(reply: Value) -> Result<T, StoreError> {
    if let Value::ServerError(error) = reply {
        return Err(StoreError::refused(describe(&error.into())));
    }
    T::from_redis_value(reply).map_err(|_| unexpected())
}

pub(super) fn unexpected() -> StoreError {
    StoreError::unknown("Redis gave a reply of an unexpected shape")
}

fn lost_reply(error: impl Into<RedisError>) -> StoreError {
    StoreError::unknown(describe(&error.into()))
}

pub(super) fn describe(error: &RedisError) -> String {
    if error.is_timeout() {
        return "Redis did not answer in time".into();
    }
    // The reply to an unknown command quotes its arguments, which may be a password.
    let message = error.to_string();
    format!("Redis: {}", message.split(", with args").next().unwrap_or_default())
}
