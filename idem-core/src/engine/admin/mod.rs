//! The operator's side: find records, settle doubts, and erase or forget.
//!
//! These are methods of [`Idem`]. Each has a blocking form, and an async form whose name ends in
//! `_async`. The `idem` command is a thin front for them.

mod blocking;
mod effects;
mod filter;
mod import;
mod records;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::value::RawValue;

pub use self::filter::Filter;
pub use self::import::Imported;
pub use self::records::Records;
use crate::KeyHash;
pub use crate::engine::catalogue::Shape;
use crate::engine::driver::LONGEST_TASK;
use crate::engine::error::{Error, ErrorKind};
use crate::engine::idem::Idem;
use crate::engine::protocol::rules::{self, Draft};
use crate::engine::protocol::{edits, token};
use crate::engine::record::{Record, State};
use crate::engine::time::millis;
use crate::engine::value::{Encoding, Value};
use crate::store::{Applied, AsyncStore, Op, Reply, StoreError};

/// The longest reason or operator's name, in bytes.
const MAX_NOTE: usize = 1024;
/// How many records are rewritten, or purged, in one transaction.
const BATCH: usize = 256;

/// What an operator found out about an effect.
#[derive(Clone, Copy, Debug)]
pub enum Resolution<'a> {
    /// It happened. Later calls replay this JSON text, read by their own `Deserialize`.
    Happened(&'a str),
    /// It did not happen. The next call runs the body.
    NotHappened,
}

/// What a store holds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// How many records each effect has in each state.
    pub counts: BTreeMap<String, BTreeMap<State, u64>>,
    /// The doubt whose first attempt is the oldest.
    pub oldest_doubt: Option<Record>,
}

impl Stats {
    /// Counts a record. Call it with each record that [`Idem::list`] gives.
    pub fn add(&mut self, record: Record) {
        let by_state = self.counts.entry(record.effect().to_owned()).or_default();
        *by_state.entry(record.state()).or_default() += 1;
        let is_older = |oldest: &Record| record.started_at() < oldest.started_at();
        if record.state() == State::InDoubt && self.oldest_doubt.as_ref().is_none_or(is_older) {
            self.oldest_doubt = Some(record);
        }
    }
}

impl Idem {
    /// The records that match `filter`.
    pub fn list(&self, filter: Filter) -> Records {
        Records::new(self.clone(), filter)
    }

    /// The record whose key is, or starts with, these hex digits.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) if `key` is not hex digits, or more than one key
    /// starts with it. [`Store`](ErrorKind::Store) if the store fails.
    pub async fn find_async(&self, key: &str) -> Result<Option<Record>, Error> {
        let prefix = key.trim().to_ascii_lowercase();
        if !(1..=64).contains(&prefix.len()) || !prefix.bytes().all(|byte| byte.is_ascii_hexdigit())
        {
            return Err(Error::new(ErrorKind::InvalidInput, "a key is 1 to 64 hex digits"));
        }
        if let Some(key) = KeyHash::from_hex(&prefix) {
            let reply = self.apply(vec![Op::read(key)]).await?.remove(0)?;
            return Ok(
                Record::found(key, reply)?.filter(|record| Filter::default().matches(record))
            );
        }
        let mut first: Option<Record> = None;
        let mut records = self.list(Filter::prefix(&prefix));
        while let Some(record) = records.next_async().await {
            let record = record?;
            if let Some(first) = first.filter(|first| first.key() != record.key()) {
                let (a, b) = (first.key(), record.key());
                let message = format!("more than one key starts with {prefix}: {a}, {b}");
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            first = Some(record);
        }
        Ok(first)
    }

    /// Settles `record`, or corrects its value, provided that it has not changed since it was read.
    /// `by` and `reason` go in its history.
    ///
    /// # Errors
    ///
    /// [`InProgress`](ErrorKind::InProgress) if its lease is live,
    /// [`Mismatch`](ErrorKind::Mismatch) if it has changed or cannot be resolved that way,
    /// [`InvalidInput`](ErrorKind::InvalidInput) if the reason is blank or the JSON is malformed, and
    /// [`Store`](ErrorKind::Store).
    pub async fn resolve_async(
        &self,
        record: &Record,
        resolution: Resolution<'_>,
        by: &str,
        reason: &str,
    ) -> Result<Record, Error> {
        let refuse = |kind, why: &str| {
            Error::about(kind, record.effect(), record.key(), why).meeting(Some(record.clone()))
        };
        if let Some(left) = record.lease_left() {
            let seconds = left.as_secs() + 1;
            let why =
                format!("is running. If its process is dead, it will be in doubt in {seconds} s");
            return Err(refuse(ErrorKind::InProgress, &why));
        }
        check_note(record, by, reason)?;
        let value = match resolution {
            Resolution::Happened(json) => Some(self.json_value(json).map_err(|cause| {
                refuse(ErrorKind::InvalidInput, &format!("was not resolved: its value {cause}"))
            })?),
            Resolution::NotHappened => None,
        };
        if let Resolution::Happened(json) = resolution
            && let Some(why) = misfit(&self.effects_async().await?, record.effect(), json)
        {
            return Err(refuse(
                ErrorKind::InvalidInput,
                &format!("was not resolved: its value {why}"),
            ));
        }
        if let Some(why) = edits::unresolvable(record, value.is_some()) {
            return Err(refuse(ErrorKind::Mismatch, why));
        }

        self.edit(record, edits::resolve(record, value.as_ref(), by, reason)).await
    }

    /// Lets the done effect of `record` run once more, because it has been undone. Its history stays,
    /// and the next attempt gives its provider a new key.
    ///
    /// # Errors
    ///
    /// [`Mismatch`](ErrorKind::Mismatch) if it is not done, or has changed since it was read,
    /// [`InvalidInput`](ErrorKind::InvalidInput) if the reason is blank, and [`Store`](ErrorKind::Store).
    pub async fn reopen_async(
        &self,
        record: &Record,
        by: &str,
        reason: &str,
    ) -> Result<Record, Error> {
        check_note(record, by, reason)?;
        if record.state() != State::Done {
            let why = format!("is {}, and only a done effect can be reopened", record.state());
            return Err(Error::about(ErrorKind::Mismatch, record.effect(), record.key(), why));
        }
        self.edit(record, edits::reopen(record, token(), by, reason)).await
    }

    /// Replaces `record` with `draft`, and returns the record as it is after that write.
    async fn edit(&self, record: &Record, draft: Draft) -> Result<Record, Error> {
        let op = draft.over(record);
        let reply = self.apply(vec![op.clone()]).await?.remove(0)?;
        let Some(write) = op.write.filter(|_| reply.applied == Applied::Written) else {
            let why = "changed after it was read, and was left as it is. Look at it again";
            let error = Error::about(ErrorKind::Mismatch, record.effect(), record.key(), why);
            return Err(error.meeting(Some(record.clone())));
        };
        Ok(Record::decode(op.key, write.row(reply.now), reply.now)?)
    }

    fn json_value(&self, json: &str) -> Result<Value, String> {
        if json.len() > self.0.max_value_size {
            return Err(format!("is over the limit of {} bytes", self.0.max_value_size));
        }
        let raw: &RawValue = serde_json::from_str(json)
            .map_err(|error| format!("is not JSON, in which text needs double quotes: {error}"))?;
        Ok(Value { encoding: Encoding::Json, bytes: raw.get().into() })
    }

    /// Removes the results and readable fields of the records that match, and counts them. Their
    /// keys stay, so nothing runs again, and a call in flight does not bring its result back.
    /// `progress` is given the count so far.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) if the filter names no field and no effect, and
    /// [`Store`](ErrorKind::Store). Running it again finishes the job.
    pub async fn erase_async(
        &self,
        filter: &Filter,
        progress: impl FnMut(u64),
    ) -> Result<u64, Error> {
        if !filter.is_narrow() {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "erasing needs a field or an effect to match",
            ));
        }
        let erase = |record: &Record| (!record.is_erased()).then(|| edits::erase(record));
        let count = self.rewrite(filter, progress, erase).await?;
        self.0.driver.run(async |store| store.scrub().await).await?;
        Ok(count)
    }

    /// Removes the records whose `ttl` has run out, and counts them. The driver also does this in
    /// the background. `progress` is given the count so far.
    ///
    /// # Errors
    ///
    /// [`Store`](ErrorKind::Store).
    pub async fn purge_async(&self, mut progress: impl FnMut(u64)) -> Result<u64, Error> {
        let mut total = 0;
        loop {
            match self.0.driver.run(async |store| store.purge(BATCH).await).await? {
                0 => return Ok(total),
                removed => total += removed as u64,
            }
            progress(total);
        }
    }

    /// Forgets the records of `effect` that were done at least `age` ago, and counts them. **Those
    /// effects can then run again.** Running and in-doubt records are never touched.
    ///
    /// # Errors
    ///
    /// [`Store`](ErrorKind::Store).
    pub async fn forget_async(
        &self,
        effect: &str,
        age: Duration,
        progress: impl FnMut(u64),
    ) -> Result<u64, Error> {
        let count = self
            .rewrite(&Filter::default().effect(effect), progress, |record| {
                let is_old = record.head().stage.is_done() && record.time_in_state() >= millis(age);
                is_old.then(|| rules::blank(token(), 0))
            })
            .await?;
        self.purge_async(drop).await?;
        Ok(count)
    }

    pub(crate) async fn apply(
        &self,
        ops: Vec<Op>,
    ) -> Result<Vec<Result<Reply, StoreError>>, StoreError> {
        self.0.driver.apply(ops, LONGEST_TASK).await
    }

    /// Replaces each matching record with its `edit`. If a record changes meanwhile, the filter and
    /// the edit are applied to it again.
    async fn rewrite(
        &self,
        filter: &Filter,
        mut progress: impl FnMut(u64),
        edit: impl Fn(&Record) -> Option<Draft>,
    ) -> Result<u64, Error> {
        let mut records = self.list(filter.clone());
        let (mut count, mut ops) = (0, BTreeMap::new());
        let op_for = |record: &Record| Some((record.key(), edit(record)?.over(record)));
        loop {
            while ops.len() < BATCH
                && let Some(record) = records.next_async().await
            {
                ops.extend(op_for(&record?));
            }
            if ops.is_empty() {
                return Ok(count);
            }
            let (keys, batch): (Vec<_>, Vec<_>) = std::mem::take(&mut ops).into_iter().unzip();
            let replies = self.apply(batch).await?;
            for (key, reply) in keys.into_iter().zip(replies) {
                match reply? {
                    Reply { applied: Applied::Written, .. } => count += 1,
                    reply => {
                        let record =
                            Record::found(key, reply)?.filter(|record| filter.matches(record));
                        ops.extend(record.as_ref().and_then(op_for));
                    }
                }
            }
            progress(count);
        }
    }
}

fn check_note(record: &Record, by: &str, reason: &str) -> Result<(), Error> {
    if reason.trim().is_empty() || reason.len().max(by.len()) > MAX_NOTE {
        let why = format!(
            "was not changed. A change needs a reason, and the reason and the operator's name \
             may each have at most {MAX_NOTE} bytes"
        );
        return Err(Error::about(ErrorKind::InvalidInput, record.effect(), record.key(), why));
    }
    Ok(())
}

/// Returns the reason if `json` fits the result type of no function that has had this effect's
/// name.
fn misfit(shapes: &[Shape], effect: &str, json: &str) -> Option<String> {
    let value = serde_json::from_str(json).ok()?;
    let shapes = shapes.iter().filter(|shape| shape.effect() == effect && !shape.is_imported());
    shapes.map(|shape| shape.result.misfit(&value)).collect::<Option<Vec<_>>>()?.pop()
}
