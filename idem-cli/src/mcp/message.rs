//! A JSON object whose members stay as they were written, unless one is replaced.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Object(BTreeMap<String, Box<RawValue>>);

impl Object {
    pub(super) fn raw(&self, name: &str) -> Option<&RawValue> {
        self.0.get(name).map(|json| &**json)
    }

    pub(super) fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?.get()).ok()
    }

    pub(super) fn set(&mut self, name: &str, value: &(impl Serialize + ?Sized)) {
        self.0.insert(name.into(), to_raw_value(value).expect("it is JSON"));
    }

    pub(super) fn with(mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Self {
        self.set(name, value);
        self
    }

    /// Returns the id in the member `name` as canonical JSON, because the host and the server may
    /// spell one id differently.
    pub(super) fn id(&self, name: &str) -> Option<String> {
        self.get::<Value>(name).filter(|id| !id.is_null()).map(|id| id.to_string())
    }

    pub(super) fn message() -> Self {
        Self::default().with("jsonrpc", "2.0")
    }

    /// A response to this request, still without its result.
    pub(super) fn response(&self) -> Self {
        Self::message().with("id", &self.raw("id"))
    }

    pub(super) fn error(&self, code: i32, message: &str) -> Self {
        self.response().with("error", &json!({ "code": code, "message": message }))
    }

    /// Serializes the object as one line. It removes line breaks, which a stored result may
    /// contain.
    pub(super) fn into_line(self) -> Vec<u8> {
        let json = serde_json::to_string(&self).expect("it is JSON");
        // Searching for one character at a time is much faster than for either of two.
        json.split('\n').flat_map(|part| part.split('\r')).collect::<String>().into_bytes()
    }
}
