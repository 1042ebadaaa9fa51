//! Finds a tool's in-doubt calls, because a new call may repeat one of them in other words.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_timer::Delay;

use super::admit::SCOPE;
use super::{Guard, lock};
use crate::admin::Filter;
use crate::{Error, Key, KeyHash, Record, State};

/// How long a call waits to learn whether another process's call is still alive.
const PATIENCE: Duration = Duration::from_secs(12);
const POLL: Duration = Duration::from_millis(25);

/// The calls that this process is running, which are therefore alive.
static RUNNING: Mutex<BTreeMap<KeyHash, IsCancelled>> = Mutex::new(BTreeMap::new());

type IsCancelled = Box<dyn Fn() -> bool + Send>;

/// Keeps a call in [`RUNNING`] until it is dropped.
pub(super) struct Running(pub(super) KeyHash);

impl Running {
    pub(super) fn new(key: KeyHash) -> Self {
        lock(&RUNNING).insert(key, Box::new(|| false));
        Self(key)
    }

    /// Sets how to tell that the call was cancelled. A cancelled call counts as a doubt even while
    /// it runs, because the model never hears how it ended.
    pub(super) fn is_cancelled_if(&self, is_cancelled: impl Fn() -> bool + Send + 'static) {
        lock(&RUNNING).insert(self.0, Box::new(is_cancelled));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        lock(&RUNNING).remove(&self.0);
    }
}

impl Guard {
    /// Returns the doubts that block the call with `key`, or `None` if it is too soon to tell. The
    /// list is empty if the call has a record of its own, since it is then a retry.
    ///
    /// The call of a process that has just died still reads as running. So a call that is running
    /// elsewhere is watched until it ends, lapses, or renews its lease.
    pub(super) async fn doubts_before(&self, key: &Key) -> Result<Option<Vec<Record>>, Error> {
        let filter = Filter::default().unsettled().effect(key.effect()).field(SCOPE, &self.scope);
        let (start, mut first_seen) = (Instant::now(), None);
        loop {
            let (mut records, mut doubts, mut watched) =
                (self.idem.list(filter.clone()), Vec::new(), HashMap::new());
            while let Some(record) = records.next_async().await.transpose()? {
                let is_cancelled =
                    lock(&RUNNING).get(&record.key()).map(|is_cancelled| is_cancelled());
                if record.state() == State::InDoubt || is_cancelled == Some(true) {
                    doubts.push(record);
                } else if is_cancelled.is_none() {
                    watched.insert(record.key(), record.revision());
                }
            }
            let silent: &mut HashMap<_, _> = first_seen.get_or_insert_with(|| watched.clone());
            silent.retain(|key, revision| watched.get(key) == Some(revision));
            if doubts.is_empty() && silent.is_empty() || self.find(key).await?.is_some() {
                return Ok(Some(Vec::new()));
            }
            if silent.is_empty() || start.elapsed() > PATIENCE {
                return Ok(silent.is_empty().then_some(doubts));
            }
            Delay::new(POLL.max(start.elapsed() / 8)).await;
        }
    }

    /// Returns the record of `key`, unless the key is free.
    pub(super) async fn find(&self, key: &Key) -> Result<Option<Record>, Error> {
        let record = self.idem.find_async(&key.to_string()).await?;
        Ok(record.filter(|record| record.state() != State::Free))
    }
}
