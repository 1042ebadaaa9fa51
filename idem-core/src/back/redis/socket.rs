//! A pipelined connection to one Redis server. idem opens the stream itself, because the client library
//! would take the process's TLS provider.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisConnectionInfo, RedisError, Value,
    cmd,
};
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::settings::{Address, Login};
use crate::store::StoreError;

/// How long the server may take to answer. Each megabyte that is sent adds a second.
pub(super) const TIMEOUT: Duration = Duration::from_secs(4);

pub(super) struct Socket {
    connection: MultiplexedConnection,
    _task: AbortOnDropHandle<()>,
}

impl Socket {
    pub(super) async fn open(
        address: &Address,
        tls: Option<&Arc<ClientConfig>>,
        login: &Login,
    ) -> Result<Self, StoreError> {
        let open = async {
            let connected = timeout(TIMEOUT / 2, Self::connect(address, tls)).await;
            let socket = connected.map_err(|_| silent())?.map_err(lost_reply)?;
            let mut greeting = cmd(if login.password.is_some() { "AUTH" } else { "PING" });
            if let Some(password) = &login.password {
                greeting.arg(&login.user).arg(password);
            }
            socket.ask::<()>(&greeting).await.and(Ok(socket))
        };
        open.await
            .map_err(|error| StoreError::refused(format!("cannot connect to {address}: {error}")))
    }

    async fn connect(
        Address(host, port): &Address,
        tls: Option<&Arc<ClientConfig>>,
    ) -> Result<Self, RedisError> {
        let tcp = TcpStream::connect((host.as_str(), *port)).await?;
        tcp.set_nodelay(true)?;
        let Some(config) = tls else { return Self::over(tcp).await };
        let name = host.clone().try_into().map_err(io::Error::other)?;
        Self::over(TlsConnector::from(config.clone()).connect(name, tcp).await?).await
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Self, RedisError> {
        let silent = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (connection, task) =
            MultiplexedConnection::new_with_config(&silent, stream, config).await?;
        Ok(Self { connection, _task: AbortOnDropHandle::new(tokio::spawn(task)) })
    }

    /// Returns the reply to each command, which may be the server's error. `bytes` is the commands'
    /// rough size, which extends the timeout.
    pub(super) async fn send(
        &self,
        commands: &Pipeline,
        bytes: usize,
    ) -> Result<Vec<Value>, StoreError> {
        let mut connection = self.connection.clone();
        let replies = connection.send_packed_commands(commands, 0, commands.len());
        let replies = timeout(TIMEOUT + Duration::from_micros(bytes as u64), replies).await;
        let replies = replies.map_err(|_| silent())?.map_err(lost_reply)?;
        if replies.len() == commands.len() { Ok(replies) } else { Err(unexpected()) }
    }

    pub(super) async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, StoreError> {
        let mut commands = Pipeline::new();
        commands.add_command(command.clone());
        parse(self.send(&commands, 0).await?.remove(0))
    }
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

pub(super) fn silent() -> StoreError {
    StoreError::unknown("Redis did not answer in time")
}

fn lost_reply(error: impl Into<RedisError>) -> StoreError {
    StoreError::unknown(describe(&error.into()))
}

pub(super) fn describe(error: &RedisError) -> String {
    // The reply to an unknown command quotes its arguments, which may be a password.
    let message = error.to_string();
    format!("Redis: {}", message.split(", with args").next().unwrap_or_default())
}
