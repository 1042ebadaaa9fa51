//! The calls that the server has turned into tasks. Each holds its key until its task is seen to end.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::value::RawValue;

use super::super::admit::Call;
use super::super::lock;
use super::Forwarded;
use super::result::Task;

/// The calls whose tasks are running, by task id.
#[derive(Default)]
pub(in super::super) struct Tasks(Mutex<HashMap<String, Started>>);

struct Started {
    call: Forwarded,
    /// The result that told the client of the task.
    handle: Box<RawValue>,
    at: Instant,
    ttl: Duration,
}

impl Tasks {
    pub(super) fn add(
        &self,
        task: Task,
        call: Forwarded,
        handle: Box<RawValue>,
        longest: Duration,
    ) {
        let ttl = task.ttl.unwrap_or(longest);
        lock(&self.0).insert(task.id, Started { call, handle, at: Instant::now(), ttl });
    }

    pub(super) fn take(&self, id: &str) -> Option<Forwarded> {
        lock(&self.0).remove(id).map(|started| started.call)
    }

    pub(super) fn cancel(&self, id: &str) {
        if let Some(started) = lock(&self.0).get_mut(id) {
            started.call.cancel();
        }
    }

    /// If `call` repeats one that started a task, returns the result that announced the task. It
    /// first drops the tasks that are past their ttl, which leaves their calls in doubt.
    pub(super) fn started_by(&self, call: &Call<'_>) -> Option<Box<RawValue>> {
        let mut tasks = lock(&self.0);
        tasks.retain(|_, started| started.at.elapsed() < started.ttl);
        tasks
            .values()
            .find(|started| call.repeats(&started.call.0))
            .map(|started| started.handle.clone())
    }
}
