//! A reserved key. However its owner ends, dropping it tells the store the truth.

use std::{mem, thread};

use super::inline::{self, Shortcut};
use super::scope::Scope;
use crate::attempt::Attempt;
use crate::driver::{Answer, JobId, Pending, Submitted};
use crate::error::Error;
use crate::protocol::{Call, Ending, Grant, Refusal, Step, Uncontested};
use crate::record::Record;
use crate::record::format::Stage;
use crate::store::StoreError;

pub(crate) struct Hold {
    pub(crate) scope: Scope,
    pub(crate) grant: Grant,
    /// Once this is set, dropping the hold leaves the key in doubt.
    pub(crate) body_started: bool,
    link: Link,
}

/// Where the call's side of the protocol is.
enum Link {
    Uncontested(Uncontested),
    Inline(Box<Call>),
    Queued(JobId),
    Ended,
}

impl Hold {
    #[inline]
    pub(crate) fn new(scope: Scope) -> Self {
        let grant = Grant { number: 0, generation: 0, doubt: None };
        Self { scope, grant, body_started: false, link: Link::Ended }
    }

    /// Reserves the key, or returns the record to replay.
    pub(crate) async fn reserve(&mut self) -> Result<Option<Record>, Error> {
        match self.scope.memory().and_then(|memory| inline::begin(&self.scope, memory)) {
            Some(Shortcut::Replay(record)) => return Ok(Some(record)),
            Some(Shortcut::Reserved(first)) => {
                (self.grant, self.link) =
                    (first.grant(&self.scope.request), Link::Uncontested(first));
                return Ok(None);
            }
            None => {}
        }
        let answer = match self.begin() {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(call)) => self.scope.idem.0.driver.answer(call).await,
            Err(error) => Err(error),
        };
        if let Ok(Answer::Granted(grant)) = answer {
            if let Some(doubt) = &grant.doubt {
                self.scope.report_doubt(doubt.record.attempts(), doubt.record.head().stage);
            }
            self.grant = grant;
            return Ok(None);
        }
        self.link = Link::Ended;
        match answer {
            Ok(Answer::Replay(record)) => Ok(Some(record)),
            Ok(Answer::Refused(error)) => Err(self.scope.refused(error)),
            Ok(_) => unreachable!("a reservation is granted, replayed or refused"),
            Err(error) => Err(self.scope.refuse(Refusal::Store(error), None)),
        }
    }

    /// The answer at once from the memory store, or else the promise of one from the driver.
    fn begin(&mut self) -> Result<Result<Answer, Submitted>, StoreError> {
        let mut call = Box::new(self.scope.call());
        if let Some(memory) = self.scope.memory() {
            match inline::run(&mut call, memory)? {
                Step::Granted(grant) => {
                    self.link = Link::Inline(call);
                    return Ok(Ok(Answer::Granted(grant)));
                }
                Step::Replay(record) => return Ok(Ok(Answer::Replay(record))),
                Step::Refused(error) => return Ok(Ok(Answer::Refused(error))),
                // Waiting takes a timer, which the driver has.
                _ => {}
            }
        }
        let call = self.scope.idem.0.driver.submit(call)?;
        self.link = Link::Queued(call.id);
        Ok(Err(call))
    }

    pub(crate) fn attempt(&self) -> Attempt {
        Attempt::new(self.scope.request.key.hash(), self.grant.generation, self.grant.number)
    }

    /// Starts storing `ending`. It is stored whether or not the result is passed to
    /// [`confirm`](Self::confirm).
    #[inline]
    pub(crate) fn end(&mut self, ending: Ending) -> Option<Pending> {
        let (scope, driver) = (&self.scope, &self.scope.idem.0.driver);
        let memory = || scope.memory().expect("only the memory store answers inline");
        match mem::replace(&mut self.link, Link::Ended) {
            Link::Uncontested(first) => {
                inline::end_uncontested(scope, memory(), first, ending);
            }
            Link::Inline(mut call) => inline::end(&mut call, memory(), ending),
            Link::Queued(id) => return Some(driver.end(id, ending)),
            Link::Ended => return None,
        }
        driver.wake(scope.request.key.hash());
        None
    }

    /// [`end`](Self::end), reported as the call's outcome.
    #[inline]
    pub(crate) fn conclude(&mut self, ending: Ending) -> Option<Pending> {
        self.scope.report_ending(&ending, self.grant.number);
        self.end(ending)
    }

    /// Waits until the ending is durable, or the store has failed. That changes nothing for the
    /// caller: what the body did stands, and the write is retried.
    pub(crate) async fn confirm(&self, pending: Option<Pending>) {
        if let Some(pending) = pending
            && let Err(error) = pending.stored().await
        {
            self.scope.report_deferred(&error);
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if matches!(self.link, Link::Ended) {
            return;
        }
        self.conclude(match self.body_started {
            false => Ending::Withdrawn,
            true if thread::panicking() => Ending::Doubt(Stage::Panicked),
            true => Ending::Doubt(Stage::Dropped),
        });
    }
}
