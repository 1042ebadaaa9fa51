//! `tx` for sqlx. This file has what its versions share.
//!
//! Only sqlx can queue a rollback without awaiting, and only of a savepoint that it counts as one of
//! its own levels. So the adapters send sqlx's savepoint in place of idem's.
//!
//! sqlx's nested transaction would not do. Dropped while it begins, it rolls back the transaction
//! around it too. Dropped while it commits, it rolls back to an older savepoint of the same name.

#[cfg(feature = "sqlx-0_8")]
mod v0_8;
#[cfg(feature = "sqlx-0_9")]
pub(super) mod v0_9;

use std::mem::DropGuard;

use futures_util::FutureExt;

/// A connection, and sqlx's count of the savepoints on it.
trait Levels {
    type Error;

    /// The count of levels: 1 inside a transaction, and 1 more for each savepoint.
    fn depth(&self) -> usize;

    /// Queues a rollback to the newest savepoint, and stops counting it.
    fn start_rollback(&mut self);

    fn script(&mut self, sql: String) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

/// Queues a rollback when the guard is dropped.
fn roll_back<C: Levels>(connection: &mut C) -> DropGuard<&mut C, impl FnOnce(&mut C)> {
    DropGuard::new(connection, C::start_rollback)
}

fn newest(connection: &impl Levels) -> String {
    format!("SAVEPOINT _sqlx_savepoint_{}", connection.depth().saturating_sub(1))
}

/// Ends the newest savepoint. Wherever this is dropped, the work is all kept or all undone, and
/// nothing earlier is touched. If sqlx ever names its savepoints otherwise, this fails.
async fn end<C: Levels>(connection: &mut C, keep: bool) -> Result<(), C::Error> {
    const KEPT: &str = "SAVEPOINT idem_kept";
    let savepoint = newest(connection);
    let mut guard = roll_back(connection);
    if keep {
        // This moves the savepoint past the work, so that the rollback has nothing to undo. The
        // connection is idle, so one poll sends it, and the rollback then shares its round trip. Releasing
        // `KEPT` confirms that it ran.
        let script = guard.script(format!("RELEASE {savepoint}; {KEPT}; {savepoint}"));
        script.now_or_never().transpose()?;
    }
    drop(guard);
    connection.script(format!("RELEASE {}", if keep { KEPT } else { &savepoint })).await
}
