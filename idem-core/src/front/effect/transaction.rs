//! An [`Effect`] whose record is written in the caller's transaction.

use std::ops::ControlFlow::{Break, Continue};
use std::pin::pin;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Effect, Outcome};
use crate::Error;
use crate::engine::call::carry::Keep;
use crate::engine::call::codec::Codec;
use crate::engine::call::transaction::TxCall;
use crate::tx::{BlockingTransaction, Transaction};

impl Effect {
    /// Runs `body` with the record written in `transaction`, like `tx` on a sync function. `body` is
    /// lent the transaction.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub fn run_in<T, E, X, Via>(
        self,
        transaction: X,
        body: impl FnOnce(&mut X) -> Result<T, E>,
    ) -> Result<Outcome<T>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        X: BlockingTransaction<Via>,
    {
        let mut call = TxCall::new(self.plan, Codec::new(), E::from)?;
        let value = call.run_blocking(transaction, body)?;
        Ok(Outcome { value, replay: call.replayed })
    }

    /// [`run_in`](Self::run_in), for an async transaction. `body` boxes its future, which lets this
    /// call's future be `Send`.
    ///
    /// ```
    /// # use idem_core::{Effect, Key};
    /// # #[cfg(feature = "sqlx-0_9")]
    /// # async fn credit(tx: &mut sqlx::PgTransaction<'_>, event: &str, cents: i64) -> anyhow::Result<()> {
    /// let key = Key::builder("credit").field("event", event).build()?;
    /// let effect = Effect::new(key).check("cents", &cents).forever();
    /// let credited = effect.run_in_async(tx, |tx| Box::pin(async move {
    ///     let query = sqlx::query("UPDATE account SET cents = cents + $1").bind(cents);
    ///     anyhow::Ok(query.execute(tx.as_mut()).await?.rows_affected())
    /// }));
    /// assert_eq!(credited.await?.value, 1);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub async fn run_in_async<T, E, X, Via>(
        self,
        transaction: X,
        body: impl FnOnce(&mut X) -> BoxFuture<'_, Result<T, E>>,
    ) -> Result<Outcome<T>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        X: Transaction<Via>,
    {
        let mut call = TxCall::new(self.plan, Codec::new(), E::from)?;
        let mut savepoint = match call.begin(transaction).await {
            Continue(savepoint) => savepoint,
            Break(result) => return result.map(|value| Outcome { value, replay: call.replayed }),
        };
        let result = call.body(pin!(async { body(&mut savepoint.transaction).await })).await;
        Ok(Outcome { value: call.end(Keep, savepoint, result).await?, replay: None })
    }
}
