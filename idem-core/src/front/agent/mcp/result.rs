//! The result of a `tools/call`. Its members stay as the server wrote them, so that no digit is lost.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::super::raw;

pub(super) struct ToolResult(BTreeMap<String, Box<RawValue>>);

/// A task that the server has started, and how long the server keeps the task.
pub(super) struct Task {
    pub(super) id: String,
    pub(super) ttl: Option<Duration>,
}

impl ToolResult {
    /// Parses a result. JSON that is not an object becomes a result with `isError` set.
    pub(super) fn read(json: &RawValue) -> Self {
        Self(
            serde_json::from_str(json.get())
                .unwrap_or_else(|_| [("isError".into(), raw(&true))].into()),
        )
    }

    /// Parses a stored result. An operator who settled a doubt may have given the tool's bare
    /// value, which this wraps in a result.
    pub(super) fn stored(json: &RawValue) -> Self {
        let read = Self::read(json);
        if read.member("content").or(read.member("structuredContent")).is_some() {
            return read;
        }
        let shown = serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned());
        let mut result = Self([("content".into(), raw(&[text(&shown)]))].into());
        if json.get().starts_with('{') {
            result.0.insert("structuredContent".into(), json.to_owned());
        }
        result
    }

    pub(super) fn refusal(note: &str) -> Box<RawValue> {
        Self([("isError".into(), raw(&true))].into()).noting(note)
    }

    pub(super) fn member(&self, name: &str) -> Option<&RawValue> {
        self.0.get(name).map(|json| &**json)
    }

    pub(super) fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.member(name)?.get()).ok()
    }

    fn kind(&self) -> String {
        self.get("resultType").unwrap_or_else(|| "complete".into())
    }

    pub(super) fn is_a_success(&self) -> bool {
        self.kind() == "complete" && self.get("isError") != Some(true)
    }

    pub(super) fn asks_for_input(&self) -> bool {
        self.kind() == "input_required"
    }

    /// Returns the task that the server started, if any. In protocol versions before 2026, a task
    /// was a member of the result, and its `ttlMs` was called `ttl`.
    pub(super) fn task(&self) -> Option<Task> {
        let nested = self.member("task").map(Self::read);
        let task = if self.kind() == "task" { self } else { nested.as_ref()? };
        let ttl = task.get("ttlMs").or(task.get("ttl")).map(Duration::from_millis);
        Some(Task { id: task.get("taskId")?, ttl })
    }

    /// Adds `note` to the content, and sets `resultType`, which newer clients need and older ones
    /// ignore.
    pub(super) fn noting(mut self, note: &str) -> Box<RawValue> {
        let mut content: Vec<Box<RawValue>> = self.get("content").unwrap_or_default();
        content.push(raw(&text(note)));
        self.0.extend([("content".into(), raw(&content)), ("resultType".into(), raw(&"complete"))]);
        raw(&self.0)
    }
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}
