//! Records the effects that happened before idem guarded them.

use std::collections::BTreeMap;
use std::mem;

use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::{BATCH, Shape};
use crate::KeyHash;
use crate::engine::error::{Error, ErrorKind};
use crate::engine::idem::Idem;
use crate::engine::key::form::{Form, Kind, Presence, letters};
use crate::engine::key::{Key, number};
use crate::engine::protocol::{edits, token};
use crate::engine::record::format::{AT_WRITE, Stage};
use crate::engine::record::{Record, State};
use crate::engine::time::Millis;
use crate::store::{self, Applied, Op, Version, Write};

const MEMBERS: [&str; 5] = ["effect", "fields", "result", "done_at", "redact"];

/// The catalogue is one row, so it takes only this many imported shapes.
const MOST_SHAPES: usize = 256;

/// What became of a line that [`Idem::import`] accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Imported {
    /// The effect is now recorded as done, or would be without the dry run.
    Recorded,
    /// The store already has the effect as done, so nothing was written.
    Present,
}

/// A line that can be imported.
struct Line {
    key: KeyHash,
    write: Write,
    /// The shape of the line's key, if the catalogue has no shape to check the key against yet.
    unchecked: Option<Shape>,
}

type Report<'a> = &'a mut (dyn FnMut(usize, Result<Imported, Error>) + Send);

impl Idem {
    /// Records effects as done, so that they replay instead of running. Each line is a JSON object:
    ///
    /// ```json
    /// {"effect": "charge", "fields": {"order": 7}, "result": {"id": "ch_1"}, "done_at": 1767225600}
    /// ```
    ///
    /// `done_at` is in Unix seconds, starts the function's `ttl`, and defaults to now. `redact` may
    /// list the fields to keep only a hash of. `report` is called with each line's number, from 1,
    /// and its outcome. A bad line does not stop the import, blank lines are passed over, and
    /// importing a line twice changes nothing.
    ///
    /// # Errors
    ///
    /// [`Store`](ErrorKind::Store). Running it again finishes the job.
    pub async fn import_async(
        &self,
        lines: impl IntoIterator<Item: AsRef<str>>,
        is_dry_run: bool,
        mut report: impl FnMut(usize, Result<Imported, Error>) + Send,
    ) -> Result<(), Error> {
        let (mut shapes, mut batch) = (self.effects_async().await?, BTreeMap::new());
        let mut imported: Vec<_> = shapes.extract_if(.., |shape| shape.is_imported()).collect();
        for (number, line) in (1..).zip(lines) {
            let line = line.as_ref().trim_start_matches('\u{feff}').trim();
            match (!line.is_empty()).then(|| self.parse(line, &shapes)) {
                None => {}
                Some(Err(why)) => report(number, Err(Error::new(ErrorKind::InvalidInput, why))),
                Some(Ok(Line { key, write, unchecked })) => {
                    let is_new =
                        |new: &_| !imported.iter().any(|it| it.describes_the_same_keys(new));
                    if let Some(shape) = unchecked.filter(is_new) {
                        if imported.len() >= MOST_SHAPES {
                            report(number, Err(too_many_shapes()));
                            continue;
                        }
                        if !is_dry_run {
                            self.list_import(&shape).await?;
                        }
                        imported.push(shape);
                    }
                    if batch.len() == BATCH || batch.contains_key(&key) {
                        self.record(mem::take(&mut batch), is_dry_run, &mut report).await?;
                    }
                    batch.insert(key, (number, write));
                }
            }
        }
        self.record(batch, is_dry_run, &mut report).await
    }

    async fn record(
        &self,
        mut batch: BTreeMap<KeyHash, (usize, Write)>,
        is_dry_run: bool,
        report: Report<'_>,
    ) -> Result<(), Error> {
        while !batch.is_empty() {
            let op = |(key, (_, write)): (&KeyHash, &(usize, Write))| Op {
                key: *key,
                write: (!is_dry_run).then(|| write.clone()),
            };
            let replies = self.apply(batch.iter().map(op).collect()).await?;
            for ((key, (number, mut write)), reply) in
                mem::take(&mut batch).into_iter().zip(replies)
            {
                let reply = reply?;
                let is_written = reply.applied == Applied::Written;
                let met = if is_written { None } else { Record::found(key, reply)? };
                match met {
                    Some(record) if record.state() == State::Done => {
                        report(number, Ok(Imported::Present));
                    }
                    Some(record)
                        if record.head().stage != Stage::Released
                            && !record.head().stage.is_done() =>
                    {
                        let why = format!(
                            "is {} in the store. Settle it with `idem resolve`",
                            record.state()
                        );
                        report(
                            number,
                            Err(Error::about(ErrorKind::Mismatch, record.effect(), key, why)),
                        );
                    }
                    Some(free) if !is_dry_run => {
                        write.expected = Some(free.version());
                        write.version = Version::new(token(), free.revision() + 1);
                        batch.insert(key, (number, write));
                    }
                    // The free record was purged meanwhile.
                    None if !is_written && !is_dry_run => {
                        batch.insert(key, (number, Write { expected: None, ..write }));
                    }
                    _ => report(number, Ok(Imported::Recorded)),
                }
            }
        }
        Ok(())
    }

    fn parse(&self, line: &str, shapes: &[Shape]) -> Result<Line, String> {
        let line: BTreeMap<String, &RawValue> = serde_json::from_str(line)
            .map_err(|error| format!("it is not a JSON object (column {})", error.column()))?;
        if let Some(name) = line.keys().find(|name| !MEMBERS.contains(&name.as_str())) {
            return Err(format!("{name:?} is unknown. A line has `{}`", MEMBERS.join("`, `")));
        }
        let json = |name| line.get(name).map_or("null", |json| json.get());
        let effect: String =
            serde_json::from_str(json("effect")).map_err(|_| "`effect` must be text")?;
        let fields: BTreeMap<String, &RawValue> =
            serde_json::from_str(json("fields")).map_err(|_| "`fields` must be an object")?;
        let redact: Option<Vec<String>> =
            serde_json::from_str(json("redact")).map_err(|_| "`redact` must be a list of names")?;
        let done_at: Option<Millis> = serde_json::from_str(json("done_at"))
            .ok()
            .filter(|at: &Option<Millis>| {
                at.is_none_or(|at| (1..=store::now() / 1000 + 60).contains(&at))
            })
            .ok_or("`done_at` must be a time in the past, in whole Unix seconds")?;
        let result = line.get("result").ok_or("`result` is missing. For `()`, write `null`")?;
        let value = self.json_value(result.get()).map_err(|cause| format!("its result {cause}"))?;

        let own: Vec<_> = shapes.iter().filter(|shape| shape.effect() == effect).collect();
        let key = key(&effect, &fields, &redact.unwrap_or_default(), &own)?;
        if let Some(why) = super::misfit(shapes, &effect, result.get()) {
            return Err(format!("its result {why}"));
        }
        let draft = edits::import(&key, &value, done_at.map_or(AT_WRITE, |at| at * 1000));
        let given = given(&fields).map(|(name, json)| (&**name, json.get()));
        Ok(Line {
            key: key.hash(),
            write: draft.fenced(None, Version::new(token(), 1)),
            unchecked: own.is_empty().then(|| Shape::imported(&effect, given)),
        })
    }
}

fn too_many_shapes() -> Error {
    let why = format!(
        "the store has {MOST_SHAPES} shapes of imported keys that no function has checked yet, and no room \
         for this one. Call their functions, or retire those shapes with `idem effects --retire`, and then \
         import it again"
    );
    Error::new(ErrorKind::InvalidInput, why)
}

/// The fields that are in the key, which leaves out those that are `None`.
fn given<'a>(
    fields: &'a BTreeMap<String, &'a RawValue>,
) -> impl Iterator<Item = (&'a String, &'a &'a RawValue)> + Clone {
    fields.iter().filter(|(_, json)| json.get() != "null")
}

/// The key that a call would have. `shapes` are those that the store knows for the effect.
fn key(
    effect: &str,
    fields: &BTreeMap<String, &RawValue>,
    redact: &[String],
    shapes: &[&Shape],
) -> Result<Key, String> {
    let fields = given(fields);
    let mut misfits = shapes.iter().map(|shape| misfit(shape, fields.clone()));
    if let Some(Some(why)) = misfits.next_back().filter(|_| misfits.all(|why| why.is_some())) {
        return Err(why);
    }
    let mut key = Key::builder(effect);
    for (name, json) in fields {
        let value: Json = serde_json::from_str(json.get())
            .map_err(|_| format!("the field {name:?} nests too deeply"))?;
        if value.is_number() && number::as_json_reads_it(json.get()).is_none() {
            return Err(format!("the field {name:?} has more digits than a JSON number keeps"));
        }
        let is_secret =
            redact.contains(name) || shapes.iter().any(|shape| shape.redacted.contains(name));
        key = if is_secret { key.redacted(name, &value) } else { key.field(name, &value) };
    }
    key.build().map_err(|error| error.to_string())
}

/// Returns the reason if no call with this shape could have these fields.
fn misfit<'a>(
    shape: &Shape,
    mut fields: impl Iterator<Item = (&'a String, &'a &'a RawValue)> + Clone,
) -> Option<String> {
    let is_missing = |name: &&String| {
        !shape.optional.contains(name) && fields.clone().all(|(given, _)| given != *name)
    };
    if let Some(name) = shape.fields().iter().find(is_missing) {
        return Some(format!("the field {name:?} is missing"));
    }
    fields.find_map(|(name, json)| {
        if !shape.has_field(name) {
            return Some(format!("{name:?} is not in the key, which has {:?}", shape.fields()));
        }
        let form = miswritten(&shape.forms, name, &serde_json::from_str(json.get()).ok()?)?;
        Some(format!(
            "the field {name:?} is not written as in the function's keys, which have `{form}`"
        ))
    })
}

/// Returns the form that calls have written at `path` in the key, if `value` does not fit it.
fn miswritten(forms: &[Form], path: &str, value: &Json) -> Option<String> {
    let fault = |form: &Form| match (&form.kind, value) {
        (Kind::Variant(name, _), Json::String(given)) => {
            (name != given && letters(name).eq(letters(given))).then(|| form.to_string())
        }
        (Kind::Map | Kind::Variant(..), _)
        | (Kind::Bool, Json::Bool(_))
        | (Kind::Number, Json::Number(_))
        | (Kind::Text, Json::String(_)) => None,
        (Kind::List | Kind::Set, Json::Array(items)) => {
            items.iter().find_map(|item| miswritten(forms, &format!("{path}[]"), item))
        }
        (Kind::Struct { members, .. }, Json::Array(items)) if members.len() == items.len() => None,
        (Kind::Struct { members, .. }, Json::Object(given))
            if given.keys().all(|name| members.iter().any(|member| member.name == *name))
                && members
                    .iter()
                    .all(|it| it.presence != Presence::Always || given.contains_key(&*it.name)) =>
        {
            given
                .iter()
                .find_map(|(name, value)| miswritten(forms, &format!("{path}.{name}"), value))
        }
        _ => Some(form.to_string()),
    };
    let faults: Vec<_> = forms.iter().filter(|form| form.path == path).map(fault).collect();
    // A value need fit only one form of an untagged enum. But a misspelling of any variant is a
    // fault.
    let is_variant =
        forms.iter().any(|form| form.path == path && matches!(form.kind, Kind::Variant(..)));
    (is_variant || faults.iter().all(Option::is_some))
        .then(|| faults.into_iter().flatten().next())?
}
