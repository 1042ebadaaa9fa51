//! The calls that the server has turned into tasks. Each holds its key until its task is seen to end.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::value::RawValue;

use super::super::lock;
use super::Forwarded;
use super::result::Task;
use crate::KeyHash;

/// By the id of each task.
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

    /// The handle of the task that a call with this key has started. The calls of tasks that the server
    /// has forgotten by now are first left in doubt.
    pub(super) fn started_by(
        &self,
        key: impl FnOnce() -> Option<KeyHash>,
    ) -> Option<Box<RawValue>> {
        let mut tasks = lock(&self.0);
        tasks.retain(|_, started| started.at.elapsed() < started.ttl);
        let key = (!tasks.is_empty()).then(key)??;
        tasks
            .values()
            .find(|started| started.call.0.running.0 == key)
            .map(|started| started.handle.clone())
    }
}
