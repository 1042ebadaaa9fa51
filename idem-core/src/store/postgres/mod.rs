//! The PostgreSQL store: one connection, and one statement for each batch.

mod session;
mod table;

use std::time::Duration;
use std::{panic, thread};

use sqlx::postgres::{PgConnectOptions, PgDatabaseError, PgSeverity};
use sqlx::{ConnectOptions, PgConnection};
use tokio::runtime::{self, Runtime};
use url::Url;

use self::session::Session;
pub use self::table::schema;
pub(crate) use self::table::{Table, explain};
use super::{Op, Opened, Page, Reply, Scan, Site, Store, StoreError, Verdict, sql};

const TIMEOUT: Duration = Duration::from_secs(4);

const PARAMETERS: [&str; 13] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
    "statement-cache-capacity",
];

pub(super) fn open(mut url: Url, create: bool) -> Result<Opened, StoreError> {
    let (table, others): (Vec<_>, Vec<_>) =
        url.query_pairs().into_owned().partition(|(name, _)| name == "table");
    // sqlx would log an unknown parameter with its value, which may be a password.
    if !others.iter().all(|(name, _)| PARAMETERS.contains(&&**name) || name.starts_with("options["))
    {
        let known = PARAMETERS.join("`, `");
        return Err(StoreError::refused(format!(
            "a PostgreSQL URL takes only the parameters `table`, `{known}`"
        )));
    }
    url.query_pairs_mut().clear().extend_pairs(others);
    let options = PgConnectOptions::from_url(&url).map_err(failure)?;
    connect(options, table.last().map_or("idem_records", |(_, table)| table), create)
}

pub(crate) fn connect(
    options: PgConnectOptions,
    table: &str,
    create: bool,
) -> Result<Opened, StoreError> {
    let name = options.get_application_name().unwrap_or("idem").to_owned();
    // PgBouncer refuses a client that sends `extra_float_digits`.
    let options =
        options.application_name(&name).extra_float_digits(None).disable_statement_logging();
    let open = || {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let runtime = Some(runtime.map_err(StoreError::refused)?);
        let mut client = Client { session: None, runtime, options };
        let table = client.run(async |session| {
            Table::find(&mut session.connection, table, create, session.direct).await
        })?;
        let site = Site::Postgres(table.clone());
        Ok(Opened { store: Box::new(Postgres { client, table }), site })
    };
    // The caller may be inside a runtime, where another cannot be blocked on.
    thread::scope(|scope| scope.spawn(open).join())
        .unwrap_or_else(|cause| panic::resume_unwind(cause))
}

struct Client {
    session: Option<Session>,
    /// Missing only while it is being dropped.
    runtime: Option<Runtime>,
    options: PgConnectOptions,
}

impl Client {
    /// Connects if need be, and runs `work` within the time limit. A connection whose state is
    /// unknown is dropped.
    fn run<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Session) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let runtime = self.runtime.as_ref().expect("the client is not being dropped");
        runtime.block_on(async {
            let deadline = tokio::time::Instant::now() + TIMEOUT;
            let mut session = if let Some(session) = self.session.take() {
                session
            } else {
                let unreachable = |cause: &dyn std::fmt::Display| {
                    let (host, port) = (self.options.get_host(), self.options.get_port());
                    StoreError::refused(format!(
                        "cannot connect to PostgreSQL at {host}:{port}: {cause}"
                    ))
                };
                let session =
                    tokio::time::timeout_at(deadline, Session::connect(&self.options)).await;
                session
                    .map_err(|_| unreachable(&"it did not answer"))?
                    .map_err(|error| unreachable(&error))?
            };
            let result = tokio::time::timeout_at(deadline, work(&mut session)).await;
            let result =
                result.map_err(|_| StoreError::unknown("PostgreSQL did not answer in time"))?;
            if !result.as_ref().is_err_and(|error| error.verdict() == Verdict::Unknown) {
                self.session = Some(session);
            }
            result
        })
    }
}

impl Drop for Client {
    /// An ordinary drop would wait for a stuck name lookup.
    fn drop(&mut self) {
        self.session = None;
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

struct Postgres {
    client: Client,
    table: Table,
}

impl Postgres {
    fn commit<T>(
        &mut self,
        statement: impl AsyncFnOnce(&Table, &mut PgConnection) -> sqlx::Result<T>,
    ) -> Result<T, StoreError> {
        let table = &mut self.table;
        self.client.run(async |session| {
            table.direct = session.direct;
            session
                .commit(async |connection| statement(table, connection).await)
                .await
                .map_err(failure)
        })
    }

    fn transact(&mut self, ops: &[&Op]) -> Result<Vec<Reply>, StoreError> {
        let replies = self.commit(async |table, connection| table.apply(connection, ops).await)?;
        let unmade = ops.iter().zip(&replies).filter(|(_, reply)| reply.is_none());
        let reads: Vec<_> = unmade.map(|(op, _)| Op { key: op.key, write: None }).collect();
        let mut rows = Vec::new().into_iter();
        if !reads.is_empty() {
            // The others are committed, so a failure now is no longer a refusal of the whole batch.
            let reads: Vec<_> = reads.iter().collect();
            rows = self.transact(&reads).map_err(StoreError::unknown)?.into_iter();
        }
        let answer =
            |(op, reply): (&&Op, Option<_>)| reply.or_else(|| Some(explain(op, rows.next()?)));
        Ok(ops.iter().zip(replies).filter_map(answer).collect())
    }
}

impl Store for Postgres {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        Ok(self.transact(&[op])?.remove(0))
    }

    fn apply_batch(&mut self, ops: &[Op]) -> Vec<Result<Reply, StoreError>> {
        // A server that is down must fail the batch once, not once for every half of it.
        if self.client.session.is_none()
            && let Err(error) = self.client.run(async |_| Ok(()))
        {
            return vec![Err(error); ops.len()];
        }
        sql::isolate_refusals(&ops.iter().collect::<Vec<_>>(), &mut |ops| self.transact(ops))
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        let bounds = sql::bounds(scan)?;
        self.commit(async |table, connection| table.scan(connection, scan, bounds).await)
    }

    fn purge(&mut self, limit: usize) -> Result<usize, StoreError> {
        self.commit(async |table, connection| table.purge(connection, limit).await)
    }
}

/// Keeps only the message: the server's detail can quote a row.
#[expect(clippy::needless_pass_by_value, reason = "it is passed to `map_err`")]
pub(crate) fn failure(error: sqlx::Error) -> StoreError {
    let Some(error) =
        error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>())
    else {
        return StoreError::unknown(format!("PostgreSQL: {error}"));
    };
    let message = format!("PostgreSQL: {}", error.message());
    match error.code() {
        // A serialization failure, a deadlock, a lock timeout.
        "40001" | "40P01" | "55P03" => StoreError::busy(message),
        // The server is now a standby. Giving up the connection finds the new primary.
        "25006" => StoreError::unknown(message),
        // A fatal error, or a pooler's report of a lost connection, can follow a commit.
        code if code.starts_with("08") || error.severity() != PgSeverity::Error => {
            StoreError::unknown(message)
        }
        _ => StoreError::refused(message),
    }
}
