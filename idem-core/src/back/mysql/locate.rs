//! Finds or creates the table of records, and refuses a server that could not keep them.

use super::config::Settings;
use super::connection::Failure;
use super::table::{DURABLE, ER_NO_SUCH_TABLE, NOW};
use super::wire::{Fault, Values, Wire, malformed};
use super::writes::hex;
use crate::back::sql;
use crate::store::StoreError;
use crate::tx::SqlError;

/// The SQL that creates the table `table`, for teams that run their own migrations. The user that
/// idem connects as then needs `SELECT`, `INSERT`, `UPDATE` and `DELETE` on it, and `SELECT` on
/// `{table}_meta`.
///
/// # Errors
///
/// If the name is not made of lower-case letters, digits and `_`, or is over 52 bytes long.
pub fn schema(table: &str) -> Result<String, StoreError> {
    if !sql::is_plain_name(table) {
        return Err(StoreError::refused(
            "the table's name must be 1 to 52 lower-case letters, digits and `_`",
        ));
    }
    Ok(include_str!("schema.sql").replace("{name}", table))
}

/// What was learnt of the server and the table.
pub(super) struct Located {
    pub(super) is_mariadb: bool,
    /// Whether a wait for a lock that times out ends the whole transaction.
    pub(super) rolls_back_on_timeout: bool,
    /// The size of the longest script that the server takes.
    pub(super) packet: usize,
    pub(super) now: u64,
    /// A condition on the meta table that holds in no other database.
    pub(super) is_here: String,
}

pub(super) async fn locate(
    wire: &mut Wire,
    settings: &Settings,
    create: bool,
) -> Result<Located, Failure> {
    let (table, schema) = (&settings.table, schema(&settings.table)?);
    let server = format!(
        "SELECT VERSION(), {DURABLE}, @@innodb_rollback_on_timeout, @@max_allowed_packet, {NOW}, \
         CAST(DATABASE() AS BINARY)"
    );
    let server = wire.query_one(&server).await?;
    let is_mariadb = check_version(server.text(0).unwrap_or_default())?;
    if settings.is_durable && !server.is_true(1) {
        return Err(not_durable().into());
    }

    let mut meta = read_meta(wire, table).await;
    if create && !matches!(meta, Ok(Some(_)) | Err(Fault::Broken(_))) {
        // DDL is not atomic here, so each statement may be repeated, by any number of processes.
        let created = wire.query(schema.trim_end()).await;
        meta = read_meta(wire, table).await;
        match created {
            Ok(_) => tracing::warn!(target: "idem", table, "created a new, empty store"),
            Err(fault) if !matches!(meta, Ok(Some(_))) => {
                return Err(cannot_create(table, fault).into());
            }
            Err(_) => {}
        }
    }
    let meta = meta?.ok_or_else(|| {
        StoreError::refused(format!("the database has no idem table called `{table}`"))
    })?;
    sql::check_schema(meta.number(0).ok_or_else(malformed)?)?;
    check_engine(wire, table).await?;

    let (id, database) = meta.bytes(1).zip(server.bytes(5)).ok_or_else(malformed)?;
    Ok(Located {
        is_mariadb,
        rolls_back_on_timeout: server.is_true(2),
        packet: server.number(3).ok_or_else(malformed)?,
        now: server.number(4).ok_or_else(malformed)?,
        is_here: format!("id = {} AND CAST(DATABASE() AS BINARY) = {}", hex(id), hex(database)),
    })
}

/// Refuses a server that is too old for `SKIP LOCKED` and `JSON_TABLE`. Returns whether the server is
/// MariaDB.
fn check_version(version: &str) -> Result<bool, StoreError> {
    let is_mariadb = version.contains("MariaDB");
    let numbers: Vec<u32> = version.split('.').map_while(|part| part.parse().ok()).collect();
    if numbers[..] >= if is_mariadb { [10, 6] } else { [8, 0] }[..] {
        return Ok(is_mariadb);
    }
    Err(StoreError::refused(format!(
        "idem needs MySQL 8 or MariaDB 10.6, or later, and the server is {}",
        version.escape_debug()
    )))
}

async fn read_meta(wire: &mut Wire, table: &str) -> Result<Option<Values>, Fault> {
    match wire.query(&format!("SELECT format, id FROM `{table}_meta` ORDER BY format")).await {
        Err(Fault::Server(ER_NO_SUCH_TABLE, _)) => Ok(None),
        rows => Ok(rows?.pop()),
    }
}

async fn check_engine(wire: &mut Wire, table: &str) -> Result<(), Failure> {
    let engines = format!(
        "SELECT engine FROM information_schema.tables \
         WHERE table_schema = DATABASE() AND table_name = '{table}'"
    );
    let cause = match wire.query(&engines).await?.pop() {
        Some(engine) if engine.text(0) == Some("InnoDB") => return Ok(()),
        Some(_) => format!(
            "`{table}` is not an InnoDB table, so a crash can lose its rows. Run \
             `ALTER TABLE {table} ENGINE = InnoDB`"
        ),
        None => format!(
            "`{table}_meta` is there without `{table}`, so the store may have been dropped, or \
             this user has no rights to it"
        ),
    };
    Err(StoreError::refused(cause).into())
}

pub(super) fn not_durable() -> StoreError {
    StoreError::refused(
        "MySQL can lose a commit in a crash, and its effect could then run again. Set \
         `innodb_flush_log_at_trx_commit = 1`, and `sync_binlog = 1` if the binary log is on. To \
         accept the risk instead, add `durable=false` to the URL",
    )
}

fn cannot_create(table: &str, fault: Fault) -> StoreError {
    StoreError::refused(format!(
        "cannot create the table `{table}`: {}. Run the SQL from `store::mysql_schema` as a user who can",
        SqlError::from(fault).message
    ))
}
