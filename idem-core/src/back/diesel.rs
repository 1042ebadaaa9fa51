//! `tx` for Diesel 2 and diesel-async 0.10, on PostgreSQL.
//!
//! Diesel counts only the savepoints that it opens, so idem's own do not disturb it.

use diesel::connection::{LoadConnection, TransactionManager, TransactionManagerStatus};
use diesel::deserialize::{self, QueryableByName};
use diesel::pg::Pg;
use diesel::query_builder::{AstPass, Query, QueryFragment, QueryId};
use diesel::query_dsl::RunQueryDslSupport;
use diesel::result::{Error, QueryResult};
use diesel::row::{Field, NamedRow, Row};
use diesel::sql_types::{BigInt, Binary, Nullable, Untyped};

use crate::tx::{BlockingTransaction, Cell, Dialect, Param, Role, Rows, SqlError, Statement};

/// Marks this adapter's implementations.
#[derive(Debug)]
pub struct Diesel;

#[diagnostic::do_not_recommend]
impl<C: LoadConnection<Backend = Pg>> BlockingTransaction<Diesel> for &mut C {
    fn dialect(&self) -> Dialect {
        Dialect::POSTGRES
    }

    fn is_open(&mut self) -> bool {
        is_open(C::TransactionManager::transaction_manager_status_mut(self))
    }

    fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError> {
        let fields = match statement.role {
            Role::Query => diesel::RunQueryDsl::load(Cached(statement), *self),
            _ => self.batch_execute(statement.sql).map(|()| Vec::new()),
        };
        rows(statement, fields)
    }
}

/// The connection sends a request when its future is first polled, and answers requests in order. So
/// a statement takes effect whether or not anyone waits for it.
#[cfg(feature = "diesel-async-0_10")]
#[diagnostic::do_not_recommend]
impl crate::tx::Transaction<Diesel> for &mut diesel_async::AsyncPgConnection {
    fn dialect(&self) -> Dialect {
        Dialect::POSTGRES
    }

    fn is_open(&mut self) -> bool {
        use diesel_async::{AnsiTransactionManager, TransactionManager};
        is_open(AnsiTransactionManager::transaction_manager_status_mut(*self))
    }

    async fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError> {
        use diesel_async::{RunQueryDsl, SimpleAsyncConnection};
        let fields = match statement.role {
            Role::Query => RunQueryDsl::load(Cached(statement), *self).await,
            _ => (**self).batch_execute(statement.sql).await.map(|()| Vec::new()),
        };
        rows(statement, fields)
    }

    fn abandon(&mut self, undo: &Statement<'_>) {
        drop(futures_util::FutureExt::now_or_never(crate::tx::Transaction::send(self, undo)));
    }
}

fn is_open(status: &TransactionManagerStatus) -> bool {
    matches!(status.transaction_depth(), Ok(Some(_)))
}

/// A statement that Diesel keeps prepared. Diesel would prepare a `sql_query` afresh each time.
struct Cached<'a>(&'a Statement<'a>);

impl QueryFragment<Pg> for Cached<'_> {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        out.push_sql(self.0.sql);
        // The text has its placeholders already, so those that Diesel writes go in a comment.
        out.push_sql("\n-- ");
        self.0.params.iter().try_for_each(|param| match param {
            Param::Integer(number) => out.push_bind_param::<Nullable<BigInt>, _>(number),
            Param::Bytes(bytes) => out.push_bind_param::<Binary, [u8]>(bytes),
        })
    }
}

impl QueryId for Cached<'_> {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl Query for Cached<'_> {
    type SqlType = Untyped;
}

impl RunQueryDslSupport for Cached<'_> {}

/// A row's values, in PostgreSQL's binary format.
struct Fields(Vec<Option<Vec<u8>>>);

impl QueryableByName<Pg> for Fields {
    fn build<'a>(row: &impl NamedRow<'a, Pg>) -> deserialize::Result<Self> {
        let bytes = |index| Some(Row::get(row, index)?.value()?.as_bytes().to_vec());
        Ok(Self((0..row.field_count()).map(bytes).collect()))
    }
}

fn rows(statement: &Statement<'_>, fields: QueryResult<Vec<Fields>>) -> Result<Rows, SqlError> {
    let fields = fields.map_err(|error| match error {
        Error::DatabaseError(_, error) => {
            SqlError::new(error.sqlstate().map(|code| code.to_string()), error.message())
        }
        error => SqlError::new(None, error.to_string()),
    })?;
    let bytes = |row: &Fields, index: usize| Ok(row.0.get(index).cloned().flatten());
    let integer = |row: &Fields, index| {
        let integer = bytes(row, index)?.map(|bytes| bytes.try_into().map(i64::from_be_bytes));
        integer.transpose().map_err(|_| SqlError::new(None, "a column is not a `bigint`"))
    };
    Ok(Rows::new(Cell::read(&fields, statement.columns, integer, bytes)?, 0))
}
