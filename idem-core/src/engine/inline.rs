//! Calls on the memory store, which answers on the caller's thread.

use super::scope::Scope;
use crate::driver::Answer;
use crate::protocol::rules::{self, Decision};
use crate::protocol::{Call, Ending, Step, Uncontested};
use crate::record::Record;
use crate::store::memory::Memory;
use crate::store::{Outcome, StoreError};
use crate::time::system_now;

/// The holder of a key.
pub(super) enum Inline {
    Uncontested(Uncontested),
    Call(Box<Call>),
}

/// The answer, and with a grant its holder. `None` if the call must wait, which takes the driver's timer.
pub(super) fn reserve(
    scope: &Scope,
    memory: &Memory,
) -> Result<Option<(Answer, Option<Inline>)>, StoreError> {
    let (request, key) = (&*scope.request, scope.request.key.hash());
    let (row, now) = (memory.read(key), system_now());
    if let Some(row) = row {
        let record = Record::decode(key, row, now)?;
        if let Decision::Replay = rules::decide(&record, request) {
            return Ok(Some((Answer::Replay(record), None)));
        }
    } else {
        let first = Uncontested::new(now);
        if let Outcome::Written =
            memory.write(key, first.reservation(request, scope.idem.0.terms), now)?
        {
            return Ok(Some((
                Answer::Granted(first.grant(request)),
                Some(Inline::Uncontested(first)),
            )));
        }
    }

    let mut call = Box::new(scope.call());
    Ok(match run(&mut call, memory)? {
        Step::Granted(grant) => Some((Answer::Granted(grant), Some(Inline::Call(call)))),
        Step::Replay(record) => Some((Answer::Replay(record), None)),
        Step::Refused(error) => Some((Answer::Refused(error), None)),
        _ => None,
    })
}

impl Inline {
    #[inline]
    pub(super) fn end(self, scope: &Scope, memory: &Memory, ending: Ending) {
        let (request, terms) = (&scope.request, scope.idem.0.terms);
        let mut call = match self {
            Self::Call(call) => *call,
            Self::Uncontested(first) => {
                if let Ending::Done(stage, value) = &ending
                    && let write = first.completion(request, terms, *stage, value)
                    && let Ok(Outcome::Written) =
                        memory.write(request.key.hash(), write, system_now())
                {
                    return;
                }
                first.into_call(request.clone(), terms)
            }
        };
        call.end(ending);
        // The row exists, so the store cannot be too full for it.
        drop(run(&mut call, memory));
    }
}

fn run(call: &mut Call, memory: &Memory) -> Result<Step, StoreError> {
    let now = system_now();
    loop {
        let op = call.op();
        let reply = memory.apply_at(&op, now);
        match call.observe(op, reply)? {
            Step::Again => {}
            step => return Ok(step),
        }
    }
}
