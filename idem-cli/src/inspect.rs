//! The commands that only read: `list`, `show` and `stats`.

use std::collections::BTreeMap;
use std::time::Duration;

use idem_core::admin::{Filter, Stats};
use idem_core::{Idem, Record, State};
use serde::Serialize;

use crate::args::List;
use crate::failure::{Code, Failure};
use crate::output::{Output, age, progress};
use crate::view::Summary;

/// How many records are printed at a time.
const PAGE: usize = 500;

pub(crate) fn filter(effect: Option<String>, fields: Vec<(String, String)>) -> Filter {
    let filter = effect.into_iter().fold(Filter::default(), Filter::effect);
    fields.into_iter().fold(filter, |filter, (name, value)| filter.field(name, &value))
}

pub(crate) fn find(idem: &Idem, key: &str) -> Result<Record, Failure> {
    let _progress = progress("");
    idem.find(key)?.ok_or_else(|| {
        Code::NotFound.because(format!("no record has a key that starts with {key}"))
    })
}

pub(crate) fn selection(list: &List) -> Filter {
    let filter = filter(list.effect.clone(), list.fields.clone());
    list.since.into_iter().fold(list.state.into_iter().fold(filter, Filter::state), Filter::since)
}

pub(crate) fn list(idem: &Idem, list: &List, out: &mut Output) -> Result<(), Failure> {
    let mut records = idem.list(selection(list));
    let progress = progress("found");
    let mut widths = [12, 8, 5, 0, 0];
    let header = ["KEY", "STATE", "AGE", "EFFECT", "FIELDS"].map(String::from);
    let mut rows = if out.json { Vec::new() } else { vec![header] };
    // One unreadable record must not hide the rest.
    let mut fault = None;
    loop {
        let page =
            records.by_ref().filter_map(|record| record.map_err(|error| fault = Some(error)).ok());
        // Each record is dropped once it has been formatted, because its value may be large.
        let (mut lines, mut count) = (Vec::new(), 0);
        for record in page.take(PAGE) {
            if out.json {
                lines.push(
                    serde_json::to_string(&Summary::of(&record))
                        .expect("it has only text and numbers"),
                );
            } else {
                rows.push(row(&record));
            }
            count += 1;
            progress.inc(1);
        }
        progress.suspend(|| {
            lines.iter().try_for_each(|line| out.line(line))?;
            out.table(&mut widths, &std::mem::take(&mut rows))
        })?;
        if count < PAGE {
            if progress.position() == 0 && !out.json {
                progress.finish_and_clear();
                out.line(
                    "(none; names are case-sensitive, and --field sees only the key's fields)",
                )?;
            }
            return fault.map_or(Ok(()), |error| Err(error.into()));
        }
    }
}

fn row(record: &Record) -> [String; 5] {
    let fields = if record.is_erased() { "erased" } else { record.fields() };
    [
        format!("{:.12}", record.key()),
        record.state().to_string(),
        age(record.age()),
        record.effect().into(),
        fields.into(),
    ]
}

pub(crate) fn stats(
    idem: &Idem,
    fail_on_doubt: Option<Duration>,
    out: &mut Output,
) -> Result<(), Failure> {
    const STATES: [State; 4] = [State::Running, State::Done, State::InDoubt, State::Free];
    #[derive(Serialize)]
    struct Json<'a> {
        effects: BTreeMap<&'a String, BTreeMap<String, u64>>,
        oldest_doubt: Option<Summary<'a>>,
    }

    let mut totals = Stats::default();
    for record in progress("counted").wrap_iter(idem.list(Filter::default())) {
        totals.add(record?);
    }
    let counts = totals.counts.iter().map(|(effect, counts)| {
        (effect, STATES.map(|state| counts.get(&state).copied().unwrap_or(0)))
    });
    if out.json {
        let named = |counts| STATES.iter().map(State::to_string).zip(counts).collect();
        let effects = counts.map(|(effect, counts)| (effect, named(counts))).collect();
        out.json_line(&Json {
            effects,
            oldest_doubt: totals.oldest_doubt.as_ref().map(Summary::of),
        })?;
    } else {
        let mut rows = vec![["EFFECT", "RUNNING", "DONE", "IN-DOUBT", "FREE"].map(String::from)];
        for (effect, counts) in counts {
            let [running, done, in_doubt, free] = counts.map(|count| count.to_string());
            rows.push([effect.clone(), running, done, in_doubt, free]);
        }
        out.table(&mut [0; 5], &rows)?;
        if let Some(doubt) = &totals.oldest_doubt {
            out.line("")?;
            let (effect, age, key) = (doubt.effect(), age(doubt.age()), doubt.key());
            out.line(&format!("oldest doubt: {effect}, {age} old: idem show {key}"))?;
        }
    }
    if totals.oldest_doubt.zip(fail_on_doubt).is_some_and(|(doubt, limit)| doubt.age() >= limit) {
        return Err(Code::Doubts.because("some effects are in doubt: idem list --state in-doubt"));
    }
    Ok(())
}
