//! The commands that write: `resolve`, `erase` and `purge`.

use std::fs::File;
use std::io::{self, IsTerminal, Read};

use idem_core::admin::{Filter, Resolution};
use idem_core::{EventKind, Idem, State};
use serde_json::json;

use crate::args::{Purge, Resolve};
use crate::failure::{Code, Failure};
use crate::inspect::find;
use crate::output::{Output, harmless, progress};
use crate::view;

/// The library's default limit on a value.
const MAX_FILE: u64 = 16 << 20;

pub(crate) fn resolve(idem: &Idem, resolve: &Resolve, out: &mut Output) -> Result<(), Failure> {
    let json = resolve.happened.as_deref().map(value).transpose()?;
    let record = find(idem, &resolve.key)?;
    if resolve.revision.is_some_and(|seen| seen != record.revision()) {
        let message =
            format!("the record is now at revision {}. Look at it again", record.revision());
        return Err(Code::Refused.because(message));
    }
    // Pasting the wrong key must not be enough to destroy a real result.
    let last = record.history().pop().map(|event| event.kind);
    if json.is_some()
        && resolve.revision.is_none()
        && matches!(last, Some(EventKind::Completed | EventKind::Recovered))
    {
        return Err(Code::Refused.because(format!(
            "this effect is not in doubt: it stored its own result. To replace that, check it with \
             `idem show`, and add --revision {}",
            record.revision()
        )));
    }
    let resolution = json.as_deref().map_or(Resolution::NotHappened, Resolution::Happened);
    Ok(view::show(&idem.resolve(&record, resolution, &resolve.by, &resolve.reason)?, out)?)
}

fn value(argument: &str) -> Result<String, Failure> {
    let Some(path) = argument.strip_prefix('@') else { return Ok(argument.into()) };
    let text = File::open(path).and_then(|file| io::read_to_string(file.take(MAX_FILE + 1)));
    match text {
        Ok(text) if text.len() as u64 > MAX_FILE => {
            Err(Code::Input.because(format!("`{path}` is over 16 MiB")))
        }
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
        Err(error) => Err(Code::Input.because(format!("cannot read `{path}`: {error}"))),
    }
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

pub(crate) fn confirmed(warning: &str, effect: &str) -> io::Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(false);
    }
    eprint!("If you go on, {}.\nType the effect's name to confirm: ", harmless(warning));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim() == effect)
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
