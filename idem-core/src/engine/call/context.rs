//! What stays with the caller for a whole call: the store, the request and the span.

use std::borrow::Cow;
use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;

use tracing::Span;

use crate::KeyHash;
use crate::engine::catalogue::Sighting;
use crate::engine::error::Error;
use crate::engine::idem::Idem;
use crate::engine::protocol::{Call, Ending, Refusal, Request};
use crate::engine::record::format::Stage;
use crate::engine::record::history::EventKind;
use crate::engine::telemetry;

thread_local! {
    /// The effects whose bodies are on this thread's stack, each with its store's address.
    static RUNNING: RefCell<Vec<(usize, KeyHash)>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone)]
pub(crate) struct CallContext {
    pub(crate) idem: Cow<'static, Idem>,
    pub(crate) request: Arc<Request>,
    /// The same call under each earlier key that covers it.
    pub(super) earlier: Vec<Arc<Request>>,
    /// What the catalogue has yet to admit.
    pub(super) sighting: Option<Arc<Sighting>>,
    span: Span,
}

impl CallContext {
    /// Fails if the effect is calling itself, or the store was inherited through a fork.
    #[inline]
    pub(crate) fn new(idem: Cow<'static, Idem>, request: Arc<Request>) -> Result<Self, Error> {
        let span = telemetry::span(&request.key);
        let context = Self { idem, request, earlier: Vec::new(), sighting: None, span };
        let process = context.idem.0.driver.check_process();
        process.map_err(|error| context.refuse(Refusal::Store(error), None))?;
        if RUNNING.try_with(|running| running.borrow().contains(&context.identity())) == Ok(true) {
            return Err(context.refuse(Refusal::Reentered, None));
        }
        Ok(context)
    }

    fn identity(&self) -> (usize, KeyHash) {
        (Arc::as_ptr(&self.idem.0).addr(), self.request.key.hash())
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
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                let _ = RUNNING.try_with(|running| running.borrow_mut().pop());
            }
        }
        poll_fn(move |context| {
            let _ = RUNNING.try_with(|running| running.borrow_mut().push(self.identity()));
            let _guards = (Leave, self.span.enter());
            body.as_mut().poll(context)
        })
    }

    pub(crate) fn refuse(&self, why: Refusal, met: Option<crate::Record>) -> Error {
        self.refused(why.into_error(&self.request, met))
    }

    /// Reports a refusal on its way to the caller.
    pub(crate) fn refused(&self, error: Error) -> Error {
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
