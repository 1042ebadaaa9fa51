//! What an adapter for a client library implements.

#[cfg(doc)]
use super::Role;
use super::{Dialect, Rows, SqlError, Statement};

/// An open transaction of an async client library. It is implemented for the type of the argument
/// that `tx` names, such as `&mut sqlx::PgTransaction<'_>`.
///
/// `Via` is any type of the adapter's own, which lets a crate implement this for another crate's
/// transaction. The compiler infers it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a transaction that an `async fn` can write idem's record in",
    label = "`tx` names this argument",
    note = "each library needs idem-core's feature for it: `sqlx-0_9` or `sqlx-0_8` for sqlx's `&mut \
            Transaction`, `tokio-postgres-0_7` for its `&mut Transaction` and deadpool's, `sea-orm-2` for \
            `&DatabaseTransaction`, and `diesel-async-0_10` for `&mut AsyncPgConnection`",
    note = "rusqlite and Diesel need a sync function. For another library, implement \
            `idem_core::tx::Transaction`"
)]
#[allow(async_fn_in_trait, reason = "a call is `Send` exactly when the adapter's future is")]
pub trait Transaction<Via> {
    /// The database that the transaction is on.
    fn dialect(&self) -> Dialect;

    /// False if the connection is known to be outside any transaction.
    fn is_open(&mut self) -> bool;

    /// If the argument is a shared reference, the address that it points to. idem then refuses a call
    /// that would overlap another, because the failure of one would undo the success of the other.
    fn shared(&self) -> Option<usize> {
        None
    }

    /// Sends one statement. The future may be dropped at any await. A [`Role::Undo`] that has been
    /// polled must take effect all the same, and a [`Role::Keep`] must keep all the work or undo it all.
    ///
    /// # Errors
    ///
    /// The database's error, or the client's.
    async fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError>;

    /// For a library that pipelines, sends a [completion](super::Table::completion) and the
    /// [`Role::Keep`] behind it in one round trip. idem does not call [`abandon`](Self::abandon) if this
    /// is dropped. So the first poll must send both, and the adapter must undo the savepoint if the completion
    /// fails, even after a drop.
    ///
    /// The default returns `None` without awaiting, and idem then sends the two in turn.
    async fn send_both(
        &mut self,
        _completion: &Statement<'_>,
        _keep: &Statement<'_>,
    ) -> Option<Result<(), SqlError>> {
        None
    }

    /// idem calls this from `Drop`, when a call ends while its savepoint is open. The adapter must
    /// queue `undo` ahead of whatever the caller sends next, or else make the commit fail.
    fn abandon(&mut self, undo: &Statement<'_>);
}

/// [`Transaction`], for a blocking client library and a sync function.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a transaction that a sync function can write idem's record in",
    label = "`tx` names this argument",
    note = "each library needs idem-core's feature for it: `sqlite` for a reference to rusqlite's \
            `Transaction`, `Savepoint` or `Connection`, and `diesel-2` for `&mut PgConnection`",
    note = "sqlx, tokio-postgres, sea-orm and diesel-async need an `async fn`. For another library, \
            implement `idem_core::tx::BlockingTransaction`"
)]
pub trait BlockingTransaction<Via> {
    /// The database that the transaction is on.
    fn dialect(&self) -> Dialect;

    /// False if the connection is known to be outside any transaction.
    fn is_open(&mut self) -> bool;

    /// Sends one statement. It is also called from `Drop`, to undo a call that panicked.
    ///
    /// # Errors
    ///
    /// The database's error, or the client's.
    fn send(&mut self, statement: &Statement<'_>) -> Result<Rows, SqlError>;
}
