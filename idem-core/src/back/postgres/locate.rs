//! Finds or creates the table of records, and refuses one that could not keep them.

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};

use super::{Failure, describe};
use crate::back::sql;
use crate::store::StoreError;

/// The schema of the table that a name resolves to, and whether the tables survive a crash.
const LOCATE: &str = "SELECT relnamespace::regnamespace::text,
        relpersistence = 'p' AND NOT EXISTS (SELECT FROM pg_class WHERE oid = to_regclass($2) AND relpersistence <> 'p')
    FROM pg_class WHERE oid = to_regclass($1)";

/// A schema outside the search path that has a table of this name.
const ELSEWHERE: &str = "SELECT relnamespace::regnamespace::text FROM pg_class
    WHERE relname = $1 AND relkind = 'r' AND relpersistence <> 't' AND NOT pg_table_is_visible(oid)
      AND relnamespace::regnamespace::name IS DISTINCT FROM current_schema()";

/// The SQL that creates the table `table` (`name` or `schema.name`), for teams that run their own
/// migrations. The role that idem connects as then needs `SELECT`, `INSERT`, `UPDATE` and `DELETE`
/// on it, and `SELECT` on `{table}_meta`.
///
/// # Errors
///
/// If the name is not made of lower-case letters, digits and `_`, or is over 52 bytes long.
pub fn schema(table: &str) -> Result<String, StoreError> {
    let (schema, name) = split(table)?;
    Ok(include_str!("schema.sql").replace("{schema}", &schema).replace("{name}", name))
}

/// The quoted schema with its dot, if there is one, and the bare name. This check is what makes
/// the name safe to put in SQL.
fn split(table: &str) -> Result<(String, &str), StoreError> {
    let is_plain = sql::is_plain_name;
    match table.split_once('.') {
        None if is_plain(table) => Ok((String::new(), table)),
        Some((schema, name)) if is_plain(schema) && is_plain(name) => {
            Ok((format!("\"{schema}\"."), name))
        }
        _ => Err(StoreError::refused(
            "the table must be `name` or `schema.name`, each of 1 to 52 lower-case letters, \
             digits and `_`",
        )),
    }
}

/// A table with its schema spelled out, so that a caller's `search_path` cannot redirect idem.
pub(super) struct Located {
    pub(super) table: String,
    pub(super) meta: String,
    /// A condition on the meta table that holds in no other database, not even a copy of this one.
    pub(super) is_here: String,
}

pub(super) async fn locate(client: &Client, table: &str, create: bool) -> Result<Located, Failure> {
    let (qualifier, name) = split(table)?;
    let names = [format!("{qualifier}\"{name}_meta\""), format!("{qualifier}\"{name}\"")];
    let find = async || {
        client.query_typed_opt(LOCATE, &[(&names[0], Type::TEXT), (&names[1], Type::TEXT)]).await
    };
    let mut found = find().await?;
    if found.is_none() && qualifier.is_empty() {
        refuse_a_second_table(client, name).await?;
    }
    if found.is_none() && create {
        // Of several processes that create it at once, the losers fail, and then find it.
        let created = client.batch_execute(&schema(table)?).await;
        found = find().await?;
        match created {
            Ok(()) => tracing::warn!(target: "idem", table, "created a new, empty store"),
            Err(error) if found.is_none() => return Err(cannot_create(table, &error).into()),
            Err(_) => {}
        }
    }
    let found = found.ok_or_else(|| {
        StoreError::refused(format!("the database has no idem table called `{table}`"))
    })?;

    let schema: String = found.try_get(0)?;
    let (table, meta) = (format!("{schema}.\"{name}\""), format!("{schema}.\"{name}_meta\""));
    if !found.try_get(1)? {
        return Err(StoreError::refused(format!(
            "{table} or its meta table is UNLOGGED or temporary, so a crash or a failover empties it. Run \
             `ALTER TABLE {table} SET LOGGED`, and the same for {meta}"
        ))
        .into());
    }
    let identity = "encode(convert_to(id::text || current_database(), 'UTF8'), 'hex')";
    let row =
        client.query_typed_opt(&format!("SELECT format, {identity} FROM {meta}"), &[]).await?;
    let row = row.ok_or_else(|| {
        StoreError::refused(format!("{meta} is empty, so the store may have been truncated"))
    })?;
    sql::check_schema(row.try_get(0)?)?;
    Ok(Located { is_here: format!("{identity} = '{}'", row.try_get::<_, String>(1)?), table, meta })
}

async fn refuse_a_second_table(client: &Client, name: &str) -> Result<(), Failure> {
    let others = client.query_typed(ELSEWHERE, &[(&format!("{name}_meta"), Type::TEXT)]).await?;
    let Some(other) = others.first() else { return Ok(()) };
    let other = other.try_get::<_, &str>(0)?.escape_debug();
    Err(StoreError::refused(format!(
        "`{name}` is not on the search path, but `{other}.{name}` exists, and a second table would let its \
         effects run again. Add `?table={other}.{name}` to the URL. For a separate store, name its schema there"
    ))
    .into())
}

fn cannot_create(table: &str, error: &Error) -> StoreError {
    StoreError::refused(format!(
        "cannot create the table `{table}`: {}. Run the SQL from `store::postgres_schema` as a role that can",
        describe(error).message
    ))
}
