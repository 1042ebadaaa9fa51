//! A first attempt that nothing else touches, on a store that loses no reply.
//!
//! It makes the same two writes as a [`Call`], from the same rules, without reading its own record
//! back in between. On meeting anything else it becomes that `Call`.

use std::sync::Arc;

use super::{Call, Grant, Request, Terms, rules, token};
use crate::record::format::Stage;
use crate::store::{Outcome, Reply, Version, Write};
use crate::time::Millis;
use crate::value::Value;

#[derive(Clone, Copy)]
pub(crate) struct Uncontested {
    token: u64,
    /// The store's time at the reservation.
    started: Millis,
}

impl Uncontested {
    pub(crate) fn new(now: Millis) -> Self {
        Self { token: token(), started: now }
    }

    pub(crate) fn reservation(self, request: &Request, terms: Terms) -> Write {
        rules::reserve(None, request, terms, self.token).fenced(None, self.version(1))
    }

    pub(crate) fn grant(self, request: &Request) -> Grant {
        Grant { number: 1, generation: rules::generation(None, request, self.token), doubt: None }
    }

    pub(crate) fn completion(
        self,
        request: &Request,
        terms: Terms,
        stage: Stage,
        value: &Value,
    ) -> Write {
        let mut held = rules::first_attempt(None, request, terms, self.token);
        held.head.started = self.started;
        rules::complete(held, stage, value).fenced(Some(self.version(1)), self.version(2))
    }

    /// The call that made this reservation, and holds the key.
    pub(crate) fn into_call(self, request: Arc<Request>, terms: Terms) -> Call {
        let mut call = Call::new(request, terms).with_token(self.token);
        let op = call.op();
        drop(call.observe(op, Ok(Reply { now: self.started, outcome: Outcome::Written })));
        call
    }

    fn version(self, revision: u64) -> Version {
        Version::new(self.token, revision)
    }
}
