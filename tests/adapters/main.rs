//! `tx` with each client library, on each database that it serves.

mod batches;
mod diesel;
mod postgres;
mod sea_orm;
mod sqlx;

use idem_core::testing::{Session, check_adapter, check_adapter_outside_a_transaction};
use support::{File, server, unique};
use tokio::runtime::{Builder, Runtime};

/// A new, empty database.
struct Database {
    url: String,
    _file: Option<File>,
}

impl Database {
    /// `kind` is `SQLITE`, or the name of a server.
    fn new(kind: &str) -> Self {
        if kind == "SQLITE" {
            let file = File::new();
            return Self { url: file.url.clone(), _file: Some(file) };
        }
        let (server, name) = (server(kind), unique());
        let create = async {
            let connection = ::sea_orm::Database::connect(&server).await?;
            ::sea_orm::ConnectionTrait::execute_unprepared(
                &connection,
                &format!("CREATE DATABASE {name}"),
            )
            .await?;
            connection.close().await
        };
        std::thread::scope(|scope| {
            scope.spawn(|| runtime().block_on(create).unwrap()).join().unwrap();
        });
        Self { url: format!("{}/{name}", server.rsplit_once('/').unwrap().0), _file: None }
    }
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Runs the suite. `client` begins a transaction only if it is given `true`.
fn check(kind: &str, client: impl Fn(Session, bool) -> bool + Sync) {
    check_typed(kind, |session| client(session, true));
    check_adapter_outside_a_transaction(&Database::new(kind).url, |session| client(session, false));
}

/// Runs the suite for a type that is always inside a transaction.
fn check_typed(kind: &str, client: impl Fn(Session) -> bool + Sync) {
    check_adapter(&Database::new(kind).url, &Database::new(kind).url, client);
}

fn sendable<F: Future + Send>(future: F) -> F {
    future
}

#[test]
fn rusqlite_passes_the_suite() {
    check("SQLITE", |session, begins| {
        let mut connection =
            rusqlite::Connection::open(session.url().trim_start_matches("sqlite://")).unwrap();
        if !begins {
            return session.run_blocking(&connection);
        }
        let tx = connection.transaction().unwrap();
        session.run_blocking(&tx) && tx.commit().is_ok()
    });
}
