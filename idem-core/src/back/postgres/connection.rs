//! One connection, either straight to the server or through a pooler.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Config, Error, NoTls, Row, Socket, Statement};

use super::config::Settings;
use super::{Failure, describe};
use crate::back::pool::Connector;
use crate::store::StoreError;

/// The settings of a direct connection. Every statement is a lookup by key, so a plan made while
/// the table was small must not scan it. A wait for a lock on the whole table must fail before the
/// client gives up on the connection.
const SETTINGS: &str =
    "SET enable_seqscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET lock_timeout = '3s'";

/// Asks whether the connection goes straight to the server. The client sends these two settings
/// when it connects, so their source is `client`, unless a pooler has applied them with `SET`.
const IS_DIRECT: &str = "SELECT bool_and(source = 'client') FROM pg_settings
    WHERE name IN ('client_encoding', 'application_name')";

pub(super) type Params<'a> = [(&'a (dyn ToSql + Sync), Type)];

pub(super) struct Connection {
    pub(super) client: Client,
    /// Whether it may prepare statements by name and pipeline them, which a pooler may not support.
    pub(super) is_direct: bool,
    prepared: Mutex<HashMap<Arc<str>, Statement>>,
    /// Counts the commits that were told to stop waiting for their synchronous standby. The server
    /// reports each as a success, with a warning.
    unreplicated: Arc<AtomicU64>,
    task: JoinHandle<()>,
}

impl Connection {
    pub(super) async fn open(settings: &Settings) -> Result<Self, StoreError> {
        let connect = async {
            let mut config = settings.config.clone();
            if let Some(password) = &settings.password {
                config.password(password.fetch().await?);
            }
            let connection = match settings.tls.clone() {
                Some(tls) => Self::connect(&config, tls, settings.is_pooled).await,
                None => Self::connect(&config, NoTls, settings.is_pooled).await,
            };
            connection.map_err(|error| describe(&error).message)
        };
        let connected = timeout(settings.patience, connect).await;
        connected.unwrap_or_else(|_| Err("it did not answer".into())).map_err(|cause: String| {
            StoreError::refused(format!(
                "cannot connect to PostgreSQL at {}: {cause}",
                settings.address
            ))
        })
    }

    async fn connect<T>(config: &Config, tls: T, is_pooled: bool) -> Result<Self, Error>
    where
        T: MakeTlsConnect<Socket, Stream: Send + 'static>,
    {
        let (client, socket) = config.connect(tls).await?;
        let unreplicated = Arc::<AtomicU64>::default();
        let task = tokio::spawn(listen(socket, unreplicated.clone()));
        let mut connection =
            Self { client, is_direct: false, prepared: Mutex::default(), unreplicated, task };
        if !is_pooled && connection.client.query_typed_one(IS_DIRECT, &[]).await?.try_get(0)? {
            connection.client.batch_execute(SETTINGS).await?;
            connection.is_direct = true;
        }
        Ok(connection)
    }

    /// Runs one statement and commits it, in one round trip.
    pub(super) async fn commit(
        &self,
        sql: &Arc<str>,
        params: &Params<'_>,
    ) -> Result<Vec<Row>, Failure> {
        let before = self.unreplicated.load(SeqCst);
        let prepared = self.prepared().get(sql).cloned();
        let rows = match prepared {
            Some(statement) => {
                let values: Vec<_> = params.iter().map(|(value, _)| *value).collect();
                self.client.query(&statement, &values).await?
            }
            // The statement is sent unnamed, and is prepared for next time in the same round trip.
            None => {
                try_join(self.client.query_typed(sql, params), self.prepare(sql, params).map(Ok))
                    .await?
                    .0
            }
        };
        if self.unreplicated.load(SeqCst) != before {
            return Err(StoreError::unknown(
                "PostgreSQL committed without its synchronous standby",
            )
            .into());
        }
        Ok(rows)
    }

    /// Prepares `sql` for later use. A failure is ignored: the statement is then sent unnamed
    /// again, which reports the error.
    async fn prepare(&self, sql: &Arc<str>, params: &Params<'_>) {
        let types: Vec<_> = params.iter().map(|(_, ty)| ty.clone()).collect();
        if self.is_direct
            && let Ok(statement) = self.client.prepare_typed(sql, &types).await
        {
            self.prepared().insert(sql.clone(), statement);
        }
    }

    fn prepared(&self) -> MutexGuard<'_, HashMap<Arc<str>, Statement>> {
        self.prepared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Cancels what the server is still doing, and hangs up. A backend that is waiting for a standby
    /// never notices a closed socket, and would stay for as long as the standby is away.
    async fn close(&self, settings: &Settings) {
        let cancel_all = async {
            let token = self.client.cancel_token();
            // Each cancellation ends one statement of those that are pipelined.
            while timeout(Duration::from_millis(50), self.client.check_connection()).await.is_err()
            {
                drop(match settings.tls.clone() {
                    Some(tls) => token.cancel_query(tls).await,
                    None => token.cancel_query(NoTls).await,
                });
            }
        };
        drop(timeout(Duration::from_secs(2), cancel_all).await);
        self.task.abort();
    }
}

impl Connector for Settings {
    const NAME: &str = "PostgreSQL";

    type Connection = Connection;

    async fn open(&self, _: usize) -> Result<Connection, StoreError> {
        Connection::open(self).await
    }

    fn is_closed(connection: &Connection) -> bool {
        connection.client.is_closed()
    }

    fn pipelines(connection: &Connection) -> bool {
        connection.is_direct
    }

    async fn close(&self, connection: &Connection) {
        connection.close(self).await;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn listen<S, T>(mut socket: tokio_postgres::Connection<S, T>, unreplicated: Arc<AtomicU64>)
where
    S: AsyncRead + AsyncWrite + Unpin,
    T: AsyncRead + AsyncWrite + Unpin,
{
    while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
        // The warning is known by its routine's name, because its text may be translated.
        if matches!(message, AsyncMessage::Notice(notice) if notice.routine() == Some("SyncRepWaitForLSN"))
        {
            unreplicated.fetch_add(1, SeqCst);
        }
    }
}
