//! Calls that finish even if their caller is dropped.
//!
//! The caller polls the call itself, and only a drop hands it to tokio. So a call that is awaited
//! to its end costs no task, and keeps its caller's task-locals and its panics.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use crate::engine::error::{Error, ErrorKind};
use crate::engine::idem::Idem;

/// Lets work finish on tokio after its caller is dropped. See [`Idem::detacher`].
#[derive(Debug)]
pub struct Detacher {
    runtime: Handle,
    tracker: TaskTracker,
}

impl Idem {
    /// Lets an effect outlive its caller, as the `detach` option does.
    /// [`flush_async`](Self::flush_async) waits for such work. Get this before reserving the key.
    ///
    /// # Errors
    ///
    /// [`Store`](ErrorKind::Store), outside a tokio runtime.
    pub fn detacher(&self) -> Result<Detacher, Error> {
        let runtime = Handle::try_current().map_err(|_| {
            Error::new(ErrorKind::Store, "a detached call must start inside a tokio runtime")
        })?;
        Ok(Detacher { runtime, tracker: self.0.detached.clone() })
    }
}

impl Detacher {
    /// Wraps `call`, so that it is spawned on tokio if it is dropped before it finishes.
    pub fn detach<F: Future + Send + 'static>(self, call: F) -> Detached<F> {
        self.wrap(call, |Self { runtime, tracker }, call| {
            tracker.spawn_on(async { drop(call.await) }, runtime);
        })
    }

    /// [`detach`](Self::detach), for a call that is not `Send`. It must be dropped where tokio's
    /// `spawn_local` works. A flush waits for it from the start, because a server on such a runtime
    /// may go on polling it after its client has gone.
    pub fn detach_local<F: Future + 'static>(self, call: F) -> impl Future<Output = F::Output> {
        let call = self.tracker.track_future(call);
        self.wrap(call, |_, call| drop(tokio::task::spawn_local(call)))
    }

    fn wrap<F: Future>(self, call: F, spawn: fn(&Self, Pin<Box<F>>)) -> Detached<F> {
        Detached { call: Some(Box::pin(call)), detacher: self, spawn }
    }
}

/// A call that is spawned if it is dropped unfinished.
#[derive(Debug)]
pub struct Detached<F: Future> {
    call: Option<Pin<Box<F>>>,
    detacher: Detacher,
    spawn: fn(&Detacher, Pin<Box<F>>),
}

impl<F: Future> Future for Detached<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // The call is taken out while it is polled, so that it is not spawned after a panic.
        let mut call = self.call.take().expect("polled after it finished");
        let poll = call.as_mut().poll(context);
        self.call = poll.is_pending().then_some(call);
        poll
    }
}

impl<F: Future> Drop for Detached<F> {
    fn drop(&mut self) {
        if let Some(call) = self.call.take() {
            (self.spawn)(&self.detacher, call);
        }
    }
}
