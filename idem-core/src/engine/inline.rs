//! Calls on the memory store, which answers on the caller's thread.

use super::scope::Scope;
use crate::protocol::rules::{self, Decision};
use crate::protocol::{Call, Ending, Step, Uncontested};
use crate::record::Record;
use crate::store::memory::Memory;
use crate::store::{Outcome, StoreError};
use crate::time::system_now;

/// The two ways that nearly every call begins.
pub(super) enum Shortcut {
    Reserved(Uncontested),
    Replay(Record),
}

/// With `None` nothing was written, and it takes a [`Call`].
pub(super) fn begin(scope: &Scope, memory: &Memory) -> Option<Shortcut> {
    let (request, key) = (&*scope.request, scope.request.key.hash());
    let (row, now) = (memory.read(key), system_now());
    if let Some(row) = row {
        let record = Record::decode(key, row, now).ok()?;
        let replays = matches!(rules::decide(&record, request), Decision::Replay);
        return replays.then_some(Shortcut::Replay(record));
    }
    let first = Uncontested::new(now);
    let outcome = memory.write(key, first.reservation(request, scope.idem.0.terms), now);
    matches!(outcome, Ok(Outcome::Written)).then_some(Shortcut::Reserved(first))
}

#[inline]
pub(super) fn end_uncontested(scope: &Scope, memory: &Memory, first: Uncontested, ending: Ending) {
    let (request, terms) = (&scope.request, scope.idem.0.terms);
    if let Ending::Done(stage, value) = &ending
        && let write = first.completion(request, terms, *stage, value)
        && let Ok(Outcome::Written) = memory.write(request.key.hash(), write, system_now())
    {
        return;
    }
    end(&mut first.into_call(request.clone(), terms), memory, ending);
}

pub(super) fn end(call: &mut Call, memory: &Memory, ending: Ending) {
    call.end(ending);
    // The row exists, so the store cannot be too full for it.
    drop(run(call, memory));
}

/// Takes the call as far as it can go without waiting.
pub(super) fn run(call: &mut Call, memory: &Memory) -> Result<Step, StoreError> {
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
