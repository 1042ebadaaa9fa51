//! One connection, either straight to the server or through a pooler.

use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

use super::table::fetch;

/// Every statement is a lookup by key, so a plan made while the table was small must not scan it,
/// and a lock on the whole table must fail before the client gives up on the connection.
const SETTINGS: [&str; 4] = [
    "enable_seqscan = off",
    "jit = off",
    "plan_cache_mode = force_generic_plan",
    "lock_timeout = '3s'",
];

/// sqlx sends these when it connects. Only a server that heard them from us has them from its
/// client: a pooler applies them with `SET`.
const IS_DIRECT: &str = "SELECT bool_and(source = 'client') FROM pg_settings
    WHERE name IN ('DateStyle', 'TimeZone', 'client_encoding', 'application_name')";

pub(super) struct Session {
    pub(super) connection: PgConnection,
    pub(super) direct: bool,
}

impl Session {
    pub(super) async fn connect(options: &PgConnectOptions) -> sqlx::Result<Self> {
        let mut connection = PgConnection::connect_with(options).await?;
        let row = fetch(&mut connection, IS_DIRECT).await?.ok_or(sqlx::Error::RowNotFound)?;
        let direct = row.try_get(0)?;
        if direct {
            fetch(&mut connection, &set("SESSION")).await?;
        }
        Ok(Self { connection, direct })
    }

    /// Runs one statement and commits it. sqlx prepares and executes in two round trips, and only a
    /// transaction makes a pooler send both to one server.
    pub(super) async fn commit<T>(
        &mut self,
        statement: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<T>,
    ) -> sqlx::Result<T> {
        if self.direct {
            return statement(&mut self.connection).await;
        }
        let begin = AssertSqlSafe(format!("BEGIN; {}", set("LOCAL")));
        let mut transaction = self.connection.begin_with(begin).await?;
        match statement(&mut transaction).await {
            Ok(value) => transaction.commit().await.and(Ok(value)),
            Err(error) => transaction.rollback().await.and(Err(error)),
        }
    }
}

fn set(scope: &str) -> String {
    SETTINGS.map(|setting| format!("SET {scope} {setting}")).join("; ")
}
