//! The commands that write: `reopen`, `erase` and `purge`.

use std::io::{self, IsTerminal};

use idem_core::admin::Filter;
use idem_core::{Idem, State};
use serde_json::json;

use crate::args::Purge;
use crate::failure::{Code, Failure};
use crate::inspect::find;
use crate::output::{Output, harmless, progress};
use crate::view;

pub(crate) fn reopen(
    idem: &Idem,
    key: &str,
    by: &str,
    reason: &str,
    yes: bool,
    out: &mut Output,
) -> Result<(), Failure> {
    let record = find(idem, key)?;
    let warning = format!("`{}` {} will be able to run again", record.effect(), record.fields());
    if !yes && !confirmed(&warning, record.effect())? {
        return Err(Code::Refused.because(format!("nothing was reopened. With --yes, {warning}")));
    }
    Ok(view::show(&idem.reopen(&record, by, reason)?, out)?)
}

pub(crate) fn erase(idem: &Idem, filter: &Filter, out: &mut Output) -> Result<(), Failure> {
    match counting("erased", out, |tick| idem.erase(filter, tick))? {
        0 => Err(Code::NotFound.because("no record has those fields, or they are erased already")),
        _ => Ok(()),
    }
}

pub(crate) fn purge(idem: &Idem, purge: Purge, out: &mut Output) -> Result<(), Failure> {
    let Some((effect, age)) = purge.effect.zip(purge.older_than) else {
        return counting("purged", out, |tick| idem.purge(tick)).map(drop);
    };
    let done = progress("found")
        .wrap_iter(idem.list(Filter::default().effect(&effect).state(State::Done)));
    let count = done.map(|record| record.map(|_| 1)).sum::<Result<u64, _>>()?;
    if count == 0 {
        return Err(Code::NotFound.because(format!("there is no done record of `{effect}`")));
    }
    let warning = format!(
        "of the {count} done `{effect}` effects, those over {} old will be able to run again, \
         whatever their ttl",
        humantime::format_duration(age)
    );
    if !purge.yes && !confirmed(&warning, &effect)? {
        return Err(Code::Refused.because(format!("nothing was forgotten. With --yes, {warning}")));
    }
    counting("forgotten", out, |tick| idem.forget(&effect, age, tick)).map(drop)
}

pub(crate) fn confirmed(warning: &str, word: &str) -> io::Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(false);
    }
    eprint!("If you go on, {}.\nType {} to confirm: ", harmless(warning), harmless(word));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim() == word)
}

/// Runs a long job under a progress count, and prints its total.
fn counting(
    verb: &'static str,
    out: &mut Output,
    job: impl FnOnce(&dyn Fn(u64)) -> Result<u64, idem_core::Error>,
) -> Result<u64, Failure> {
    let progress = progress(verb);
    let count = job(&|count| progress.set_position(count))?;
    drop(progress);
    if out.json {
        out.json_line(&json!({ verb: count }))?;
    } else {
        out.line(&format!("{count} {} {verb}", if count == 1 { "record" } else { "records" }))?;
    }
    Ok(count)
}
