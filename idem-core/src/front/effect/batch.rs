//! [`Batch`], for a consumer that is handed many events at once.

use std::cell::RefCell;
use std::fmt;
use std::ops::ControlFlow::{Break, Continue};
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::pin::pin;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{
    ByFailure, Describes, Effect, Judges, NoRecover, NoResume, Outcome, Recovers, RecoversAsync,
};
use crate::engine::call::bulk::{Answer, Bulk};
use crate::engine::call::codec::Codec;
use crate::engine::call::savepoint::Blocking;
use crate::engine::sync::block_on;
use crate::tx::{BlockingTransaction, Transaction};
use crate::{Attempt, Error};

/// Many events, each with its own [`Effect`] and its own result. The results are in the order of the
/// events, and the failure of one never touches another.
///
/// ```
/// use idem_core::{Batch, Effect, Error, Idem, Key};
///
/// let idem = Idem::open("memory:")?;
/// let effect = |to: &&str| Ok(Effect::new(Key::builder("welcome").field("to", to).build()?).store(&idem));
/// let mut sent = Vec::new();
/// let results = Batch::new(&["ana", "bo", "ana"], effect).run(|to, _attempt| {
///     sent.push(*to);
///     Ok::<_, Error>(sent.len())
/// });
/// let serials: Vec<_> = results.into_iter().map(|result| result.unwrap().value).collect();
/// assert_eq!((serials, sent), (vec![1, 2, 1], vec!["ana", "bo"]));
/// # Ok::<_, Error>(())
/// ```
#[must_use = "a batch does nothing until it is run"]
pub struct Batch<'a, I, J = ByFailure, R = NoRecover, K = NoResume> {
    events: &'a [I],
    effects: Vec<Result<Effect<J, R, K>, Error>>,
    concurrency: usize,
}

impl<'a, I, J, R, K> Batch<'a, I, J, R, K> {
    /// Calls `effect` to make each event's [`Effect`]. If it fails, its error is that event's
    /// result.
    pub fn new(
        events: &'a [I],
        effect: impl FnMut(&'a I) -> Result<Effect<J, R, K>, Error>,
    ) -> Self {
        Self { events, effects: events.iter().map(effect).collect(), concurrency: 32 }
    }

    /// How many events hold their keys at once, outside a transaction. A crash leaves at most this
    /// many in doubt. The default is 32.
    pub fn concurrency(self, events: usize) -> Self {
        Self { concurrency: events.max(1), ..self }
    }

    /// Runs `body` once for each event that is new, one after another. Their writes to the store
    /// overlap.
    ///
    /// # Panics
    ///
    /// If a body panics, once the events that had started have ended.
    pub fn run<T, E>(
        self,
        body: impl FnMut(&'a I, Attempt) -> Result<T, E>,
    ) -> Vec<Result<Outcome<T>, E>>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        K: Describes<E>,
        J: Judges<E>,
        R: Recovers<T, E>,
    {
        let body = &RefCell::new(body);
        block_on(self.each(|event, effect| {
            effect.run_unblocked(move |attempt| body.borrow_mut()(event, attempt))
        }))
    }

    /// [`run`](Self::run), for an async body. The bodies run concurrently.
    ///
    /// # Panics
    ///
    /// As for `run`.
    pub async fn run_async<T, E, F>(
        self,
        body: impl Fn(&'a I, Attempt) -> F,
    ) -> Vec<Result<Outcome<T>, E>>
    where
        F: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        K: Describes<E>,
        J: Judges<E>,
        R: RecoversAsync<T, E>,
    {
        let body = &body;
        self.each(|event, effect| effect.run_async(move |attempt| body(event, attempt))).await
    }

    /// Awaits every call that it starts, because one that was dropped would be in doubt.
    async fn each<T, E: From<Error>, F: Future<Output = Result<T, E>>>(
        self,
        call: impl Fn(&'a I, Effect<J, R, K>) -> F,
    ) -> Vec<Result<T, E>> {
        let mut results: Vec<_> = self.events.iter().map(|_| None).collect();
        let mut waiting = self.effects.into_iter().enumerate();
        let (mut running, mut panic) = (FuturesUnordered::new(), None);
        loop {
            while running.len() < self.concurrency
                && panic.is_none()
                && let Some((index, effect)) = waiting.next()
            {
                match effect {
                    Ok(effect) => {
                        let call =
                            AssertUnwindSafe(call(&self.events[index], effect)).catch_unwind();
                        running.push(async move { (index, call.await) });
                    }
                    Err(error) => results[index] = Some(Err(error.into())),
                }
            }
            match running.next().await {
                Some((index, Ok(result))) => results[index] = Some(result),
                Some((_, Err(cause))) => panic = panic.or(Some(cause)),
                None => break,
            }
        }
        match panic {
            Some(cause) => resume_unwind(cause),
            None => results.into_iter().flatten().collect(),
        }
    }
}

/// The code of `run_in_async` and `run_in_locally`. It is a macro because no single bound covers
/// both a closure that boxes its future and an `async` closure.
macro_rules! run_in {
    ($batch:ident, $transaction:ident, $body:ident) => {{
        let plans = $batch.effects.into_iter().map(|effect| Ok(effect?.plan));
        let mut bulk = match Bulk::new($transaction, plans, Codec::new())? {
            Continue(bulk) => bulk,
            Break(answers) => return Ok(outcomes(answers)),
        };
        while let Some(new) = bulk.next().await? {
            let new: Vec<_> = new.into_iter().map(|index| &$batch.events[index]).collect();
            let (transaction, context) = bulk.lend();
            let result = context.enter(pin!(async { $body(transaction, &new).await })).await;
            bulk.end(result).await?;
        }
        Ok(outcomes(bulk.into_answers()))
    }};
}

impl<'a, I> Batch<'a, I> {
    /// Hands `body` the events that are new, and writes their records in `transaction`. The body
    /// returns one value for each, in order.
    ///
    /// If the body fails, its work is undone, and it is called again for each half of those events,
    /// until each failure belongs to one event. So the body must act only through the transaction.
    ///
    /// # Errors
    ///
    /// If the transaction or the store fails. Roll the transaction back.
    ///
    /// # Panics
    ///
    /// If the body does not return exactly one value for each event. Its work is undone.
    pub fn run_in<T, E, X, Via>(
        self,
        transaction: X,
        mut body: impl FnMut(&mut X, &[&'a I]) -> Result<Vec<T>, E>,
    ) -> Result<Vec<Result<Outcome<T>, E>>, Error>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        X: BlockingTransaction<Via>,
    {
        block_on(
            self.run_in_locally(Blocking(transaction), async |lent, new| body(&mut lent.0, new)),
        )
    }

    /// [`run_in`](Self::run_in), for an async transaction. `body` boxes its future, as in
    /// `|tx, new| Box::pin(async move { .. })`, which lets this call's future be `Send`.
    ///
    /// # Errors
    ///
    /// As for `run_in`.
    ///
    /// # Panics
    ///
    /// As for `run_in`.
    pub async fn run_in_async<T, E, X, Via>(
        self,
        transaction: X,
        mut body: impl for<'t> FnMut(&'t mut X, &'t [&'a I]) -> BoxFuture<'t, Result<Vec<T>, E>>,
    ) -> Result<Vec<Result<Outcome<T>, E>>, Error>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        X: Transaction<Via>,
    {
        run_in!(self, transaction, body)
    }

    /// `run_in_async`, for an `async` closure, whose future the compiler can never prove to be
    /// `Send`.
    pub(crate) async fn run_in_locally<T, E, X, Via>(
        self,
        transaction: X,
        mut body: impl AsyncFnMut(&mut X, &[&'a I]) -> Result<Vec<T>, E>,
    ) -> Result<Vec<Result<Outcome<T>, E>>, Error>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        X: Transaction<Via>,
    {
        run_in!(self, transaction, body)
    }
}

fn outcomes<T, E>(answers: Vec<Answer<T, E>>) -> Vec<Result<Outcome<T>, E>> {
    let outcome = |(value, replay)| Outcome { value, replay };
    answers.into_iter().map(|answer| answer.map(outcome)).collect()
}

impl<I, J, R, K> fmt::Debug for Batch<'_, I, J, R, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("events", &self.events.len()).finish_non_exhaustive()
    }
}
