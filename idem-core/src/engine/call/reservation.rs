//! A reserved key. Dropping it records a doubt, or withdraws it if the body never started.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::{fmt, mem, thread};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::Codec;
use super::context::CallContext;
use crate::KeyHash;
use crate::engine::attempt::Attempt;
use crate::engine::driver::{Answer, JobId, Pending};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::protocol::{Call, Ending, Grant, Refusal, Step};
use crate::engine::record::Record;
use crate::engine::record::format::Stage;
use crate::engine::sync::block_on;
use crate::engine::value::{Encoding, Value};
use crate::store::{LocalStore, StoreError};

/// What [`Effect::reserve`](crate::Effect::reserve) found.
#[derive(Debug)]
#[must_use = "dropping a reservation leaves its effect in doubt"]
pub enum Reserved {
    /// The effect is done already.
    Replay(Replay),
    /// The key is now the caller's, who must do the effect and say how it ended.
    Held(Reservation),
}

/// An effect that is done.
pub struct Replay {
    context: CallContext,
    record: Record,
}

impl Replay {
    /// The first value.
    ///
    /// # Errors
    ///
    /// [`Unreadable`](crate::ErrorKind::Unreadable), if it was not stored, or is not a whole `T`.
    pub fn value<T: Serialize + DeserializeOwned>(&self) -> Result<T, Error> {
        Codec::new().replay(&self.record, &self.context)
    }

    /// The effect's record.
    #[must_use]
    pub fn record(&self) -> &Record {
        &self.record
    }
}

/// The right to do an effect once. The lease is renewed for as long as this value lives.
///
/// Dropping it without [`complete`](Self::complete) or [`release`](Self::release) leaves the effect
/// in doubt, as a panic or a cancelled future does in a function under the attribute.
#[must_use = "dropping a reservation leaves its effect in doubt"]
pub struct Reservation {
    pub(crate) context: CallContext,
    pub(crate) grant: Grant,
    /// The key that the grant is for, and from which the provider's key comes.
    pub(super) known_as: KeyHash,
    /// Whether the body has started. Until then, a drop withdraws the reservation and leaves no
    /// doubt.
    pub(crate) may_have_acted: bool,
    route: Route,
    /// The reservations of the call's `was` keys, which stop an earlier build running the effect
    /// too.
    pub(super) earlier: Vec<Self>,
    /// The endings of those reservations, on their way to the store.
    pub(super) ending: Vec<Pending>,
    /// Reopens the opposite effect. It is polled only once this one has completed.
    pub(super) reopening: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
    /// An ending is on its way to the store, and the call must not return before it is there.
    must_flush: bool,
}

/// Who holds the `Call` that makes this reservation's writes.
enum Route {
    /// The caller holds it, and applies its operations to a local store.
    Local(Box<Call>),
    Driver(JobId),
    Ended,
}

impl Reservation {
    /// The attempt that holds the key.
    #[must_use]
    pub fn attempt(&self) -> Attempt {
        Attempt::new(self.known_as, self.grant.generation, self.grant.token, self.grant.number)
    }

    /// Awaits the effect's own work inside its span. If that work calls for the same key, it then
    /// fails at once instead of waiting for itself.
    pub async fn enter<F: Future>(&self, work: F) -> F::Output {
        self.context.enter(pin!(work)).await
    }

    /// Stores `value`, for every retry to replay.
    pub fn complete<T: Serialize + DeserializeOwned>(self, value: &T) -> Concluding {
        let value = Codec::new().encode(value, &self.context);
        self.finish(Ending::Done(Stage::Completed, value))
    }

    /// Marks the effect done, although its value is over [`Idem::max_value_size`](crate::Idem::max_value_size).
    /// Retries get [`Unreadable`](crate::ErrorKind::Unreadable).
    pub fn complete_oversized(self) -> Concluding {
        self.finish(Ending::Done(Stage::Completed, Value::missing(Encoding::TooLarge)))
    }

    /// Frees the key, because nothing was done. If an earlier attempt left the effect in doubt, the
    /// effect returns to being in doubt.
    pub fn release(self) -> Concluding {
        self.finish(Ending::Released)
    }

    /// Leaves the effect in doubt, because it failed in a way that may have acted.
    pub fn doubt(self) -> Concluding {
        self.finish(Ending::Doubt(Stage::Failed))
    }

    fn finish(mut self, ending: Ending) -> Concluding {
        Concluding { pending: self.conclude(ending), reservation: self }
    }
}

impl Reservation {
    /// A reservation that has not been asked for yet.
    #[inline]
    pub(crate) fn new(context: CallContext) -> Self {
        let grant = Grant { number: 0, generation: 0, token: 0, doubt: None };
        Self {
            known_as: context.request.key.hash(),
            context,
            grant,
            may_have_acted: false,
            route: Route::Ended,
            earlier: Vec::new(),
            ending: Vec::new(),
            reopening: None,
            must_flush: false,
        }
    }

    pub(crate) async fn reserve(context: CallContext) -> Result<Reserved, Error> {
        let mut reservation = Self::new(context);
        Ok(if let Some(record) = reservation.acquire().await? {
            Reserved::Replay(Replay { context: reservation.context.clone(), record })
        } else {
            reservation.may_have_acted = true;
            Reserved::Held(reservation)
        })
    }

    /// Reserves the key, or returns the record to replay.
    pub(crate) async fn acquire(&mut self) -> Result<Option<Record>, Error> {
        let is_plain = self.context.sighting.is_none()
            && self.context.earlier.is_empty()
            && self.context.opposite.is_none();
        let acquired = if is_plain {
            self.acquire_own_key().await.map_err(|error| self.context.refused(error))
        } else {
            Box::pin(self.acquire_every_key()).await
        };
        if let Some(doubt) = &self.grant.doubt {
            self.context.idem.0.doubts.met(&doubt.record);
            self.context.report_doubt(doubt.record.attempts(), doubt.record.head().stage);
        }
        if let Ok(None) = acquired
            && let Err(late) = self.context.heed_deadline()
        {
            let pending = self.end(Ending::Withdrawn);
            self.confirm(pending).await;
            return Err(self.context.refused(late));
        }
        acquired
    }

    pub(super) async fn acquire_own_key(&mut self) -> Result<Option<Record>, Error> {
        self.context.heed_deadline()?;
        let answer = self.ask().await;
        if let Ok(Answer::Granted(grant)) = answer {
            self.grant = grant;
            return Ok(None);
        }
        self.route = Route::Ended;
        match answer {
            Ok(Answer::Replay(record)) => Ok(Some(record)),
            Ok(Answer::Refused(error)) => {
                // The driver may still be withdrawing a reservation that got no reply.
                let idem = &self.context.idem.0;
                if idem.waits_for_writes && error.kind() == ErrorKind::Store {
                    drop(idem.driver.flush().await);
                }
                Err(error)
            }
            Ok(_) => unreachable!("a reservation is granted, replayed or refused"),
            Err(error) => Err(Refusal::Store(error).into_error(&self.context.request, None)),
        }
    }

    async fn ask(&mut self) -> Result<Answer, StoreError> {
        let (mut call, idem) = (self.context.call(), &self.context.idem.0);
        if let Some(store) = &idem.local {
            call.read_first();
            match run_locally(&mut call, &**store)? {
                Step::Granted(grant) => {
                    self.route = Route::Local(Box::new(call));
                    return Ok(Answer::Granted(grant));
                }
                Step::Replay(record) => return Ok(Answer::Replay(record)),
                Step::Refused(error) => return Ok(Answer::Refused(error)),
                // The call must wait, so it goes to the driver, which has the timer.
                _ => {}
            }
        }
        let submitted =
            idem.driver.submit(Box::new(call), self.context.patience(), self.context.is_sync)?;
        self.route = Route::Driver(submitted.id);
        submitted.answer().await
    }

    /// Starts storing `ending`. It is stored whether or not the result is passed to
    /// [`confirm`](Self::confirm).
    #[inline]
    pub(crate) fn end(&mut self, ending: Ending) -> Option<Pending> {
        for mut earlier in self.earlier.drain(..) {
            self.ending.extend(earlier.end(ending.clone()));
            self.must_flush |= mem::take(&mut earlier.must_flush);
        }
        self.end_own_key(ending)
    }

    #[inline]
    pub(super) fn end_own_key(&mut self, ending: Ending) -> Option<Pending> {
        self.reopening.take_if(|_| !matches!(ending, Ending::Done(..)));
        let idem = &self.context.idem.0;
        match (mem::replace(&mut self.route, Route::Ended), &idem.local) {
            (Route::Driver(id), _) => {
                self.must_flush = idem.waits_for_writes;
                return Some(idem.driver.end(id, ending, self.context.is_sync));
            }
            (Route::Local(mut call), Some(store)) => {
                call.end(ending);
                // The row exists, so the store cannot be too full for it.
                drop(run_locally(&mut call, &**store));
                idem.driver.wake(self.context.request.key.hash());
            }
            _ => {}
        }
        None
    }

    /// [`end`](Self::end), reported as the call's outcome.
    #[inline]
    pub(crate) fn conclude(&mut self, ending: Ending) -> Option<Pending> {
        self.context.report_ending(&ending, self.grant.number);
        self.end(ending)
    }

    pub(crate) async fn confirm(&mut self, mut pending: Option<Pending>) {
        std::future::poll_fn(|context| self.poll_confirmed(&mut pending, context)).await;
    }

    /// Is ready once each ending is stored, or has failed. A failure is only logged: the caller
    /// still gets the body's result, and the driver retries the write.
    fn poll_confirmed(
        &mut self,
        pending: &mut Option<Pending>,
        context: &mut Context<'_>,
    ) -> Poll<()> {
        loop {
            if let Some(pending) = pending
                && let Err(error) = ready!(Pin::new(pending).poll(context))
            {
                self.context.report_deferred(&error);
                if mem::take(&mut self.must_flush) {
                    self.ending.push(self.context.idem.0.driver.flush());
                }
            }
            *pending = self.ending.pop();
            if pending.is_none() {
                break;
            }
        }
        self.must_flush = false;
        if let Some(reopening) = &mut self.reopening {
            ready!(reopening.as_mut().poll(context));
            self.reopening = None;
        }
        Poll::Ready(())
    }
}

/// Takes the call as far as it can go without waiting.
fn run_locally(call: &mut Call, store: &dyn LocalStore) -> Result<Step, StoreError> {
    loop {
        let op = call.op();
        let reply = store.apply(&op);
        match call.observe(op, reply)? {
            Step::Again => {}
            step => return Ok(step),
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if !matches!(self.route, Route::Ended) {
            self.conclude(match self.may_have_acted {
                false => Ending::Withdrawn,
                true if thread::panicking() => Ending::Doubt(Stage::Panicked),
                true => Ending::Doubt(Stage::Dropped),
            });
        }
        // The call could not await its ending: it panicked, was dropped, or has an error that is not
        // `Send`.
        if self.must_flush
            && let Err(error) = block_on(self.context.idem.0.driver.flush())
        {
            self.context.report_deferred(&error);
        }
    }
}

/// An ending on its way to the store. It is stored even if this is dropped.
///
/// As a future, it is ready once the ending is durable, or the store has failed. The write is then
/// retried in the background, and [`Idem::flush`](crate::Idem::flush) waits for it.
#[must_use = "await this before telling anyone how the effect ended"]
pub struct Concluding {
    reservation: Reservation,
    pending: Option<Pending>,
}

impl Concluding {
    /// Blocks until the future would be ready.
    pub fn wait(self) {
        block_on(self);
    }
}

impl Future for Concluding {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Self { reservation, pending } = self.get_mut();
        reservation.poll_confirmed(pending, context)
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Replay").field(&self.record).finish()
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reservation").field(&self.context.request.key).finish()
    }
}

impl fmt::Debug for Concluding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Concluding").field(&self.reservation.context.request.key).finish()
    }
}
