//! What stays with the caller for a whole call: the store, the request and the span.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::mem::DropGuard;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::thread;
use std::time::SystemTime;

use tracing::Span;

use crate::KeyHash;
use crate::engine::catalogue::Sighting;
use crate::engine::doubts::Doubt;
use crate::engine::error::Error;
use crate::engine::idem::Idem;
use crate::engine::protocol::{Call, Ending, Refusal, Request};
use crate::engine::record::format::Stage;
use crate::engine::record::history::EventKind;
use crate::engine::telemetry;
use crate::engine::time::Millis;

thread_local! {
    /// The effects whose bodies are on this thread's stack, each with its store's address.
    static RUNNING: RefCell<Vec<(usize, KeyHash)>> = const { RefCell::new(Vec::new()) };
    /// While a reconciler's handler is running, the key that it was given.
    static RESUMING: Cell<Option<KeyHash>> = const { Cell::new(None) };
}

/// Runs a reconciler's handler, which may then call only the effect with `key`. Otherwise arguments
/// that a deploy has reordered could make a new effect.
pub(crate) fn resuming<R>(key: KeyHash, handler: impl FnOnce() -> R) -> thread::Result<R> {
    let outer = RESUMING.replace(Some(key));
    let result = panic::catch_unwind(AssertUnwindSafe(handler));
    RESUMING.set(outer);
    result
}

#[derive(Clone)]
pub(crate) struct CallContext {
    pub(crate) idem: Cow<'static, Idem>,
    pub(crate) request: Arc<Request>,
    /// The same call under each earlier key that covers it.
    pub(super) earlier: Vec<Arc<Request>>,
    /// The shape of the call's keys, if the catalogue has yet to accept it.
    pub(super) sighting: Option<Arc<Sighting>>,
    /// The key of the effect that this one undoes, or is undone by.
    pub(super) opposite: Option<KeyHash>,
    /// How long the call has waited for the catalogue.
    pub(super) waited: Millis,
    /// The time after which the body is not started.
    pub(super) deadline: Option<SystemTime>,
    /// Whether the caller blocks its thread for the whole call.
    pub(super) is_sync: bool,
    span: Span,
}

impl CallContext {
    /// Fails if the effect is calling itself, or the store was inherited through a fork.
    #[inline]
    pub(crate) fn new(idem: Cow<'static, Idem>, request: Arc<Request>) -> Result<Self, Error> {
        let span = telemetry::span(&request.key);
        let context = Self {
            idem,
            request,
            earlier: Vec::new(),
            sighting: None,
            opposite: None,
            waited: 0,
            deadline: None,
            is_sync: false,
            span,
        };
        let process = context.idem.0.driver.check_process();
        process.map_err(|error| context.refuse(Refusal::Store(error), None))?;
        if RUNNING.try_with(|running| running.borrow().contains(&context.identity())) == Ok(true) {
            return Err(context.refuse(Refusal::Reentered, None));
        }
        Ok(context)
    }

    /// The key of the effect whose body is running on this thread.
    pub(super) fn enclosing() -> Option<KeyHash> {
        RUNNING.try_with(|running| running.borrow().last().map(|(_, key)| *key)).ok().flatten()
    }

    /// If a reconciler's handler is making this call directly, restricts the call to the doubt that
    /// is being resumed. Fails if the call has another key.
    #[inline]
    pub(super) fn heed_reconciler(&mut self) -> Result<(), Error> {
        let Some(key) = RESUMING.get().filter(|_| Self::depth() == 0) else { return Ok(()) };
        let mut is_resumed = false;
        for request in self.earlier.iter_mut().chain([&mut self.request]).map(Arc::make_mut) {
            (request.wait, request.is_resuming) = (0, request.key.hash() == key);
            is_resumed |= request.is_resuming;
        }
        if is_resumed { Ok(()) } else { Err(self.refuse(Refusal::NotResumed, None)) }
    }

    /// Saves the text of `error` for the record, if the call has `resume`.
    pub(super) fn keep_error(&self, error: impl FnOnce() -> Option<String>) {
        if let Some(keeping) = &self.request.keeping
            && let Some(text) = error()
        {
            keeping.error.get_or_init(|| self.request.key.without_secrets(text));
        }
    }

    fn identity(&self) -> (usize, KeyHash) {
        (Arc::as_ptr(&self.idem.0).addr(), self.request.key.hash())
    }

    /// Whether the body of the effect with `key` is on this thread's stack.
    pub(super) fn is_inside(key: KeyHash) -> bool {
        RUNNING.try_with(|running| running.borrow().iter().any(|(_, it)| *it == key)) == Ok(true)
    }

    /// How many bodies enclose this call on its thread's stack.
    pub(crate) fn depth() -> usize {
        RUNNING.try_with(|running| running.borrow().len()).unwrap_or(0)
    }

    pub(crate) fn call(&self) -> Call {
        Call::new(self.request.clone(), self.idem.0.leasing)
    }

    /// Polls the user's code inside the span, and marked as running.
    pub(crate) fn enter<F: Future>(
        &self,
        mut body: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> {
        let leave = |()| _ = RUNNING.try_with(|running| running.borrow_mut().pop());
        poll_fn(move |context| {
            let _ = RUNNING.try_with(|running| running.borrow_mut().push(self.identity()));
            let _guards = (DropGuard::new((), leave), self.span.enter());
            body.as_mut().poll(context)
        })
    }

    pub(crate) fn refuse(&self, why: Refusal, met: Option<crate::Record>) -> Error {
        self.refused(why.into_error(&self.request, met))
    }

    /// Reports a refusal on its way to the caller.
    pub(crate) fn refused(&self, error: Error) -> Error {
        error.record().inspect(|met| self.idem.0.doubts.met(met));
        telemetry::refused(&self.span, &self.request.key, &error);
        error
    }

    pub(crate) fn report(&self, outcome: &'static str, attempt: u32) {
        telemetry::outcome(&self.span, &self.request.key, outcome, attempt);
    }

    pub(crate) fn report_doubt(&self, attempt: u32, stage: Stage) {
        telemetry::doubt(&self.span, &self.request.key, attempt, &EventKind::ending(stage));
    }

    pub(crate) fn report_ending(&self, ending: &Ending, attempt: u32) {
        let outcome = match ending {
            Ending::Done(stage, value) => {
                if let Some(fault) = value.encoding.fault(&value.bytes) {
                    telemetry::unstored(&self.span, &self.request.key, fault);
                }
                if *stage == Stage::Recovered { "recovered" } else { "ran" }
            }
            Ending::Doubt(stage) => {
                self.report_doubt(attempt, *stage);
                let (key, cause) = (&self.request.key, EventKind::ending(*stage));
                self.idem.0.doubts.arose(&Doubt {
                    effect: key.effect().into(),
                    key: key.hash(),
                    attempt,
                    cause,
                });
                "failed_in_doubt"
            }
            Ending::Released => "released",
            Ending::Withdrawn => "withdrawn",
        };
        self.report(outcome, attempt);
    }

    pub(crate) fn report_deferred(&self, cause: &Error) {
        telemetry::deferred(&self.span, &self.request.key, cause);
    }
}
