//! [`Effect`], for effects that are named at run time, and the types that record its options.

mod batch;
mod options;
mod transaction;

use std::ops::ControlFlow::Break;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::batch::Batch;
pub use self::options::{
    ByFailure, Describes, DoubtIf, Judges, NoRecover, NoResume, Recovers, RecoversAsync, Resume,
};
use crate::engine::call::carry::Keep;
use crate::engine::call::codec::Codec;
use crate::engine::call::plan::Plan;
use crate::engine::call::run::Run;
use crate::engine::sync::block_on;
use crate::{Attempt, Error, Idem, Key, OnError, Record, Reservation, Reserved};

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
pub struct Effect<J = ByFailure, R = NoRecover, K = NoResume> {
    plan: Plan,
    judge: J,
    recover: R,
    resume: K,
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
        Self::of(Plan::new(Ok(key)))
    }

    pub(crate) fn of(plan: Plan) -> Self {
        Self { plan, judge: ByFailure, recover: NoRecover, resume: NoResume }
    }

    /// Reserves the key, for a caller who does the effect itself and then says how it ended. Every
    /// other way of running an effect outside a transaction is built on this.
    ///
    /// ```
    /// use idem_core::{Effect, Idem, Key, Reserved};
    ///
    /// async fn send(idem: &Idem, to: &str) -> Result<String, idem_core::Error> {
    ///     let key = Key::builder("send_email").field("to", to).build()?;
    ///     match Effect::new(key).store(idem).reserve().await? {
    ///         Reserved::Replay(replay) => replay.value(),
    ///         Reserved::Held(reservation) => {
    ///             let id = format!("message {}", reservation.attempt().key());
    ///             reservation.complete(&id).await;
    ///             Ok(id)
    ///         }
    ///     }
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// Any reason why the effect can neither run nor replay.
    pub async fn reserve(self) -> Result<Reserved, Error> {
        Reservation::reserve(self.plan.start()?).await
    }

    /// [`reserve`](Self::reserve), for sync code.
    ///
    /// # Errors
    ///
    /// As for `reserve`.
    pub fn reserve_blocking(self) -> Result<Reserved, Error> {
        block_on(self.reserve())
    }
}

impl<J, R, K> Effect<J, R, K> {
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

    /// [`check`](Self::check), for bytes that are compared just as they are, such as a request's body.
    pub fn check_bytes(mut self, name: &str, bytes: &[u8]) -> Self {
        self.plan.check_bytes(name, bytes);
        self
    }

    /// [`check_bytes`](Self::check_bytes), for content that can be encoded in several ways, such as
    /// JSON. `meaning` is a normalised form of `bytes`, and is compared in their place. With
    /// `None`, the bytes are compared. A call that has a meaning differs from one that has none.
    pub fn check_meaning(mut self, name: &str, bytes: &[u8], meaning: Option<&[u8]>) -> Self {
        self.plan.check_meaning(name, bytes, meaning);
        self
    }

    /// Lets the effect run again this long after it completes.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.plan.ttl(Some(ttl));
        self
    }

    /// Replays the result for ever, like `ttl = "forever"`.
    pub fn forever(mut self) -> Self {
        self.plan.ttl(None);
        self
    }

    /// How long to wait for a running duplicate. The default is 10 s.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.plan.wait(wait);
        self
    }

    /// The last moment at which the body may start. The call stops waiting then, and fails with
    /// nothing done. A body that has started is never interrupted.
    pub fn deadline(mut self, deadline: SystemTime) -> Self {
        self.plan.deadline(deadline);
        self
    }

    /// Runs an in-doubt effect again, at most this long after its first attempt.
    pub fn rerun_within(mut self, window: Duration) -> Self {
        self.plan.rerun_within(window);
        self
    }

    /// Says that this effect and the one called `effect`, which has the same key fields, undo each
    /// other. Each then reopens the other's key when it completes. Both must say so.
    pub fn alternates_with(mut self, effect: &str) -> Self {
        self.plan.alternate_with(effect);
        self
    }

    /// Says what every failure means, in place of [`Failure`](crate::Failure).
    pub fn on_error(self, on_error: OnError) -> Effect<OnError, R, K> {
        Effect { plan: self.plan, judge: on_error, recover: self.recover, resume: self.resume }
    }

    /// Says which failures may have acted, in place of [`Failure`](crate::Failure).
    pub fn doubt_if<E, F: FnOnce(&E) -> bool>(
        self,
        may_have_happened: F,
    ) -> Effect<DoubtIf<F>, R, K> {
        Effect {
            plan: self.plan,
            judge: DoubtIf(may_have_happened),
            recover: self.recover,
            resume: self.resume,
        }
    }

    /// Sets the lookup that finds out whether an in-doubt effect happened. `ask` returns
    /// `Ok(Some(value))` if it did, and `Ok(None)` if it did not. For
    /// [`run_async`](Self::run_async), `ask` returns a future of that.
    pub fn recover<F: FnOnce(Attempt) -> O, O>(mut self, ask: F) -> Effect<J, F, K> {
        self.plan.recovers();
        Effect { plan: self.plan, judge: self.judge, recover: ask, resume: self.resume }
    }

    /// Keeps `arguments`, and the text of the last error, until the effect is settled. A
    /// [`Reconciler`](crate::Reconciler)'s handler gets them, to make this call again.
    pub fn resume(mut self, arguments: &impl Serialize) -> Effect<J, R, Resume> {
        self.plan.resume(&[], arguments);
        Effect { plan: self.plan, judge: self.judge, recover: self.recover, resume: Resume }
    }

    /// Runs the body at most this often while the effect is in doubt.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.plan.max_attempts(attempts);
        self
    }

    /// Runs `body` once, or replays its value.
    ///
    /// # Errors
    ///
    /// The body's error, or an [`Error`] converted into one.
    pub fn run<T, E>(mut self, body: impl FnOnce(Attempt) -> Result<T, E>) -> Result<Outcome<T>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        K: Describes<E>,
        J: Judges<E>,
        R: Recovers<T, E>,
    {
        self.plan.blocks();
        block_on(self.run_unblocked(body))
    }

    /// [`run`](Self::run), as a future that awaits the store.
    async fn run_unblocked<T, E>(
        self,
        body: impl FnOnce(Attempt) -> Result<T, E>,
    ) -> Result<Outcome<T>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        K: Describes<E>,
        J: Judges<E>,
        R: Recovers<T, E>,
    {
        let run = start::<T, E, K>(self.plan)?;
        let recover = async |attempt| self.recover.ask(attempt);
        finish(run, self.judge, recover, async |attempt| body(attempt)).await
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
        K: Describes<E>,
        J: Judges<E>,
        R: RecoversAsync<T, E>,
    {
        let run = start::<T, E, K>(self.plan)?;
        finish(run, self.judge, |attempt| self.recover.ask(attempt), body).await
    }

    /// [`run_async`](Self::run_async), but once the call has started, it finishes on tokio even if
    /// this future is dropped.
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
        K: Describes<E>,
        J: Judges<E> + Send + 'static,
        R: RecoversAsync<T, E, Answer: Send + 'static> + Send + 'static,
    {
        let run = start::<T, E, K>(self.plan)?;
        let (detacher, recover) = (run.detacher()?, self.recover);
        detacher.detach(finish(run, self.judge, move |attempt| recover.ask(attempt), body)).await
    }
}

fn start<T: Serialize + DeserializeOwned, E: From<Error>, K: Describes<E>>(
    plan: Plan,
) -> Result<Run<T, E>, E> {
    let mut run = Run::new(plan, Codec::new(), E::from)?;
    run.describe_errors(K::DESCRIBE);
    Ok(run)
}

async fn finish<T, E, Ask, Body>(
    mut run: Run<T, E>,
    judge: impl Judges<E>,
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
    // Each closure is called inside its future, so that any work it does before returning a future
    // is guarded too.
    let attempt = run.attempt();
    let asker = attempt.clone();
    if let Break(result) = run.recover(Keep, pin!(async { recover(asker).await })).await {
        return result.map(|value| Outcome { value, replay });
    }
    let value = run
        .body(Keep, |error| judge.may_have_happened(error), pin!(async { body(attempt).await }))
        .await?;
    Ok(Outcome { value, replay })
}
