//! The `resolve` command: for one key, for every doubt that matches, or from a file of verdicts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::iter;
use std::path::Path;

use futures_util::{StreamExt, stream};
use idem_core::admin::Resolution;
use idem_core::{EventKind, Idem, Record, State};
use pollster::block_on;
use serde_json::json;
use serde_json::value::RawValue;

use crate::args::Resolve;
use crate::change::confirmed;
use crate::failure::{Code, Failure};
use crate::inspect::{find, selection};
use crate::lines::{self, Lines};
use crate::output::{Output, age, harmless, progress};
use crate::view;

/// The library's default limit on a value.
const MAX_FILE: u64 = 16 << 20;

/// How many doubts `--all` settles at a time, so that a distant store does not make it slow.
const AT_ONCE: usize = 32;

pub(crate) fn resolve(idem: &Idem, resolve: &Resolve, out: &mut Output) -> Result<(), Failure> {
    let json = resolve.happened.as_deref().map(value).transpose()?;
    match (&resolve.key, &resolve.from) {
        (Some(key), _) => {
            let settled = block_on(settle(idem, &find(idem, key)?, json.as_deref(), resolve))?;
            Ok(view::show(&settled, out)?)
        }
        (_, Some(file)) => from_file(idem, file, resolve, out),
        _ => all(idem, json.as_deref(), resolve, out),
    }
}

/// Resolves one record. `json` is the effect's value if it happened, and `None` if it did not.
async fn settle(
    idem: &Idem,
    record: &Record,
    json: Option<&str>,
    resolve: &Resolve,
) -> Result<Record, Failure> {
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
    if let Some(left) = record.settling_left().filter(|_| json.is_none() && !resolve.force) {
        return Err(Code::Refused.because(format!(
            "the provider may still be working on this effect. Look for it again in {}, or add --force",
            age(left)
        )));
    }
    let resolution = json.map_or(Resolution::NotHappened, Resolution::Happened);
    Ok(idem.resolve_async(record, resolution, &resolve.by, &resolve.reason).await?)
}

fn all(
    idem: &Idem,
    json: Option<&str>,
    resolve: &Resolve,
    out: &mut Output,
) -> Result<(), Failure> {
    if resolve.filters.state.is_some_and(|state| state != State::InDoubt) {
        return Err(Code::Input.because("--all settles only effects that are in doubt"));
    }
    // Only the doubts that the operator confirms are settled. One that changes meanwhile is
    // refused.
    let doubts = idem.list(selection(&resolve.filters).state(State::InDoubt));
    let doubts: Vec<_> = progress("found").wrap_iter(doubts).collect::<Result<_, _>>()?;
    if doubts.is_empty() {
        return Err(Code::NotFound.because("no doubt matches"));
    }
    let fate =
        if json.is_some() { "will all replay that one value" } else { "will be able to run again" };
    let (count, warning) =
        (doubts.len(), format!("{} effects that are in doubt {fate}", doubts.len()));
    if !resolve.yes && !confirmed(&warning, &count.to_string())? {
        return Err(Code::Refused.because(format!("nothing was resolved. With --yes, {warning}")));
    }
    let (progress, mut refused) = (progress("resolved"), 0);
    let mut results =
        stream::iter(&doubts).map(|doubt| settle(idem, doubt, json, resolve)).buffered(AT_ONCE);
    let results = iter::from_fn(|| block_on(results.next()));
    for (doubt, settled) in progress.wrap_iter(doubts.iter().zip(results)) {
        if let Some(why) = refusal(settled)? {
            refused += 1;
            progress.suspend(|| eprintln!("{:.12}: {}", doubt.key(), harmless(&why)));
        }
    }
    progress.finish_and_clear();
    summarize(count as u64 - refused, refused, out)?;
    if refused == 0 { Ok(()) } else { Err(Code::Refused.because("some doubts were not resolved")) }
}

fn from_file(idem: &Idem, file: &Path, resolve: &Resolve, out: &mut Output) -> Result<(), Failure> {
    let (mut lines, progress) = (Lines::open(file)?, progress("lines"));
    let (mut resolved, mut refused) = (0, 0);
    for (number, line) in (1..).zip(progress.wrap_iter(&mut lines)) {
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            continue;
        }
        let settled = verdict(line).and_then(|(key, json)| {
            let record =
                idem.find(&key)?.ok_or_else(|| Code::NotFound.because("no record has that key"))?;
            // A file that is given twice must not clear an effect that has run since.
            match record.state() {
                State::InDoubt => block_on(settle(idem, &record, json, resolve)),
                state => {
                    Err(Code::Refused.because(format!("the effect is {state}, and not in doubt")))
                }
            }
        });
        if let Some(why) = refusal(settled)? {
            refused += 1;
            progress.suspend(|| lines::report(number, &why, out.json));
        } else {
            resolved += 1;
        }
    }
    progress.finish_and_clear();
    summarize(resolved, refused, out)?;
    lines.close(refused)
}

/// Reads a line's key, and the value if the effect happened. Other members are ignored, so a line
/// may come from `list`.
fn verdict(line: &str) -> Result<(String, Option<&str>), Failure> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(line).unwrap_or_default();
    let json = |name| members.get(name).map(|&json| json.get());
    match (
        json("key").and_then(|key| serde_json::from_str(key).ok()),
        json("happened"),
        json("not_happened"),
    ) {
        (Some(key), value @ Some(_), None) | (Some(key), value @ None, Some("true")) => {
            Ok((key, value))
        }
        _ => Err(Code::Input
            .because(r#"a line is {"key":..,"happened":VALUE} or {"key":..,"not_happened":true}"#)),
    }
}

/// Returns why one record of many was refused, if it was. A failure of the store is an `Err`, which
/// ends the whole command.
fn refusal(settled: Result<Record, Failure>) -> Result<Option<String>, Failure> {
    match settled {
        Err(failure) if failure.code == Code::Store => Err(failure),
        settled => Ok(settled.err().map(|failure| failure.message)),
    }
}

fn summarize(resolved: u64, refused: u64, out: &mut Output) -> io::Result<()> {
    if out.json {
        return out.json_line(&json!({ "resolved": resolved, "refused": refused }));
    }
    out.line(&format!("{resolved} resolved, {refused} refused"))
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
