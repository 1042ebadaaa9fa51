//! The table of format 1, with no check of its files.

use std::path::Path;

use rusqlite::{CachedStatement, Connection};

use super::durable::{Found, Rows, Write};

pub struct Table(Connection);

pub fn open(file: &Path) -> Table {
    let connection = Connection::open(file).unwrap();
    let set_up = concat!(
        "PRAGMA journal_mode = WAL;",
        include_str!("../../../idem-core/src/back/sqlite/connection.sql"),
        include_str!("../../../idem-core/src/back/sqlite/schema.sql"),
    );
    connection.execute_batch(set_up).unwrap();
    Table(connection)
}

impl Table {
    fn statement(&self, sql: &str) -> CachedStatement<'_> {
        self.0.prepare_cached(sql).unwrap()
    }

    /// Makes one transaction of `each` of the items.
    fn transact<T, R>(&self, items: &[T], each: impl FnMut(&T) -> R) -> Vec<R> {
        let if_many = |sql| (items.len() > 1).then(|| self.statement(sql).execute([]).unwrap());
        if_many("BEGIN");
        let results = items.iter().map(each).collect();
        if_many("COMMIT");
        results
    }
}

const READ: &str = "SELECT data FROM idem_records WHERE key = +?1";

impl Rows for Table {
    fn read(&mut self, keys: &[&[u8]]) -> Found {
        let mut read = self.statement(READ);
        self.transact(keys, |key| read.query_row([key], |row| row.get(0)).ok())
    }

    fn reserve(&mut self, writes: &[Write]) -> Found {
        let mut read = self.statement(READ);
        let mut insert = self.statement("INSERT INTO idem_records VALUES (?1, ?2, 0, ?3, 1, ?4)");
        self.transact(writes, |Write { key, version, expires_at, data, .. }| {
            let found = read.query_row([key], |row| row.get(0)).ok();
            if found.is_none() {
                insert.execute((key, version, expires_at, data)).unwrap();
            }
            found
        })
    }

    fn complete(&mut self, writes: &[Write]) {
        let mut update = self.statement(
            "UPDATE idem_records SET version = ?3, expires_at = ?4, unsettled = 0, data = ?5
             WHERE key = +?1 AND version = +?2",
        );
        self.transact(writes, |Write { key, expected, version, expires_at, data }| {
            assert_eq!(update.execute((key, expected, version, expires_at, data)), Ok(1));
        });
    }
}
