//! The attribute's engine, for closures and futures.

mod options;

use std::ops::ControlFlow::Break;
use std::pin::pin;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::options::{ByFailure, Judges, NoRecover, Recovers, RecoversAsync};
use crate::attempt::Attempt;
use crate::engine::plan::Plan;
use crate::engine::run::Run;
use crate::engine::types::{Codec, Judge, Keep};
use crate::error::Error;
use crate::failure::OnError;
use crate::idem::Idem;
use crate::key::Key;
use crate::record::Record;
use crate::sync::block_on;

/// An effect that is named at run time, such as an agent's tool call.
///
/// It has the options of [`#[idempotent]`](macro@crate::idempotent), and the same keys. It cannot
/// see the closure's arguments, so it compares only what is passed to [`check`](Self::check).
///
/// ```
/// use idem_core::{Effect, Idem, Key, OnError};
///
/// let idem = Idem::open("memory:")?;
/// let send = || {
///     let key = Key::builder("send_email").field("to", "ana@example.com").build()?;
///     Effect::new(key)
///         .store(&idem)
///         .on_error(OnError::Doubt)
///         .run(|_attempt| std::io::Result::Ok("message-1".to_owned()))
/// };
/// assert!(!send()?.replayed());
/// assert!(send()?.replayed());
/// # Ok::<_, std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "an effect does nothing until it is run"]
pub struct Effect<J = ByFailure, R = NoRecover> {
    plan: Plan,
    judge: J,
    recover: R,
}

/// The value of an [`Effect`], and where it came from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome<T> {
    /// What the body or `recover` returned, now or the first time.
    pub value: T,
    /// The record that was replayed, if one was.
    pub replay: Option<Record>,
}

impl<T> Outcome<T> {
    /// Whether the value came from the store.
    pub fn replayed(&self) -> bool {
        self.replay.is_some()
    }
}

impl Effect {
    /// The effect that `key` identifies, with the default options.
    pub fn new(key: Key) -> Self {
        Self { plan: Plan::new(Ok(key)), judge: ByFailure, recover: NoRecover }
    }
}

impl<J, R> Effect<J, R> {
    /// Uses this store, instead of the thread's or the installed one.
    pub fn store(mut self, idem: &Idem) -> Self {
        self.plan.store(idem);
        self
    }

    /// Refuses a call with the same key whose `name` has another value.
    pub fn check<T: Serialize + ?Sized>(mut self, name: &str, value: &T) -> Self {
        self.plan.check(name, Some(value), &[]);
        self
    }

    /// Lets the effect run again this long after it completes.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.plan.ttl(Some(ttl));
        self
    }

    /// Replays for good, like `ttl = "forever"`.
    pub fn forever(mut self) -> Self {
        self.plan.ttl(None);
        self
    }

    /// How long to wait for a running duplicate. The default is 10 s.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.plan.wait(wait);
        self
    }

    /// Runs an in-doubt effect again, at most this long after its first attempt.
    pub fn rerun_within(mut self, window: Duration) -> Self {
        self.plan.rerun_within(window);
        self
    }

    /// Says what every failure means, in place of [`Failure`](crate::Failure).
    pub fn on_error(self, on_error: OnError) -> Effect<OnError, R> {
        Effect { plan: self.plan, judge: on_error, recover: self.recover }
    }

    /// Says which failures may have acted, in place of [`Failure`](crate::Failure).
    pub fn doubt_if<E>(self, may_have_happened: fn(&E) -> bool) -> Effect<fn(&E) -> bool, R> {
        Effect { plan: self.plan, judge: may_have_happened, recover: self.recover }
    }

    /// Asks whether an in-doubt effect happened. It gives a `Result<Option<T>, E>`, or for
    /// [`run_async`](Self::run_async) a future of one.
    pub fn recover<F: FnOnce(Attempt) -> O, O>(mut self, ask: F) -> Effect<J, F> {
        self.plan.recovers();
        Effect { plan: self.plan, judge: self.judge, recover: ask }
    }

    /// Runs `body` once, or replays its value.
    ///
    /// # Errors
    ///
    /// The body's error, or an [`Error`] converted into one.
    pub fn run<T, E>(self, body: impl FnOnce(Attempt) -> Result<T, E>) -> Result<Outcome<T>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        J: Judges<E>,
        R: Recovers<T, E>,
    {
        let run = Run::new(self.plan, Codec::new(), E::from)?;
        let recover = async |attempt| self.recover.ask(attempt);
        block_on(finish(run, self.judge.judge(), recover, async |attempt| body(attempt)))
    }

    /// [`run`](Self::run), for a future. It works on any executor.
    ///
    /// # Errors
    ///
    /// As for `run`.
    pub async fn run_async<T, E, F>(self, body: impl FnOnce(Attempt) -> F) -> Result<Outcome<T>, E>
    where
        F: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        J: Judges<E>,
        R: RecoversAsync<T, E>,
    {
        let run = Run::new(self.plan, Codec::new(), E::from)?;
        finish(run, self.judge.judge(), |attempt| self.recover.ask(attempt), body).await
    }

    /// [`run_async`](Self::run_async), but once started it finishes on tokio even if it is dropped.
    ///
    /// # Errors
    ///
    /// As for `run`.
    #[cfg(feature = "tokio")]
    pub async fn run_detached<T, E, F>(
        self,
        body: impl FnOnce(Attempt) -> F + Send + 'static,
    ) -> Result<Outcome<T>, E>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: Serialize + DeserializeOwned + Send + 'static,
        E: From<Error> + Send + 'static,
        J: Judges<E>,
        R: RecoversAsync<T, E, Answer: Send + 'static> + Send + 'static,
    {
        let run = Run::new(self.plan, Codec::new(), E::from)?;
        let (detacher, recover) = (run.detacher()?, self.recover);
        detacher
            .detach(finish(run, self.judge.judge(), move |attempt| recover.ask(attempt), body))
            .await
    }
}

impl Effect {
    /// Runs `body` with the record written in `transaction`, like `tx` with rusqlite.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    #[cfg(feature = "sqlite")]
    pub fn run_in_sqlite<T, E>(
        self,
        transaction: &rusqlite::Connection,
        body: impl FnOnce() -> Result<T, E>,
    ) -> Result<Outcome<T>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        let mut call = crate::tx::Enlisted::new(self.plan, Codec::new(), E::from)?;
        let value = call.in_sqlite(transaction, |_| body())?;
        Ok(Outcome { value, replay: call.replayed })
    }

    /// Runs `body` with the record written in `transaction`, like `tx` with sqlx. `body` must be
    /// written as an `async` closure.
    ///
    /// ```
    /// # use idem_core::{Effect, Key};
    /// # async fn credit(tx: &mut sqlx::PgTransaction<'_>, event: &str, cents: i64) -> anyhow::Result<()> {
    /// let key = Key::builder("credit").field("event", event).build()?;
    /// let effect = Effect::new(key).check("cents", &cents).forever();
    /// let credited = effect.run_in_postgres(tx, async |connection| {
    ///     let query = sqlx::query("UPDATE account SET cents = cents + $1").bind(cents);
    ///     anyhow::Ok(query.execute(connection).await?.rows_affected())
    /// });
    /// assert_eq!(credited.await?.value, 1);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    #[cfg(feature = "postgres")]
    pub async fn run_in_postgres<T, E>(
        self,
        transaction: &mut sqlx::PgConnection,
        body: impl AsyncFnOnce(&mut sqlx::PgConnection) -> Result<T, E>,
    ) -> Result<Outcome<T>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        let mut call = crate::tx::Enlisted::new(self.plan, Codec::new(), E::from)?;
        let savepoint = match call.begin_postgres(transaction).await {
            std::ops::ControlFlow::Continue(savepoint) => savepoint,
            Break(result) => return result.map(|value| Outcome { value, replay: call.replayed }),
        };
        let result = call.body(pin!(body(savepoint.transaction))).await;
        Ok(Outcome { value: call.end_postgres(Keep, savepoint, result).await?, replay: None })
    }
}

async fn finish<T, E, Ask, Body>(
    mut run: Run<T, E>,
    judge: Judge<E>,
    recover: impl FnOnce(Attempt) -> Ask,
    body: impl FnOnce(Attempt) -> Body,
) -> Result<Outcome<T>, E>
where
    Ask: Future<Output = Result<Option<T>, E>>,
    Body: Future<Output = Result<T, E>>,
{
    let mut replay = None;
    if let Break(result) = run.reserve_with(|record| replay = Some(record)).await {
        return result.map(|value| Outcome { value, replay });
    }
    // Each closure is called inside its future, so that what it does before its first await counts.
    let attempt = run.attempt();
    let asker = attempt.clone();
    if let Break(result) = run.recover(Keep, pin!(async { recover(asker).await })).await {
        return result.map(|value| Outcome { value, replay });
    }
    let value = run.body(Keep, judge, pin!(async { body(attempt).await })).await?;
    Ok(Outcome { value, replay })
}
