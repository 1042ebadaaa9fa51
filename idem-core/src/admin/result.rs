//! A stored value as JSON, for an operator who does not have its Rust type.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::record::Record;
use crate::value::{self, Encoding};

impl Record {
    /// The stored result as JSON text. Bytes become arrays of numbers, and what JSON cannot hold,
    /// such as a NaN or a tuple as a map's key, becomes text.
    ///
    /// # Errors
    ///
    /// Why there is none, as a phrase.
    pub fn result_json(&self) -> Result<String, String> {
        let (head, bytes) = (self.head(), self.parts().value);
        match head.encoding {
            _ if !head.stage.is_done() => Err("the effect is not done".into()),
            Encoding::Json => {
                value::decode(Encoding::Json, bytes).map(|json: Box<RawValue>| json.get().into())
            }
            encoding => value::decode(encoding, bytes).map(|Json(json)| json),
        }
    }
}

/// The JSON text of any MessagePack value, with its fields in their stored order.
struct Json(String);

impl Json {
    fn of(value: impl Into<Value>) -> Self {
        Self(value.into().to_string())
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonVisitor)
    }
}

struct JsonVisitor;

macro_rules! scalars {
    ($($method:ident: $ty:ty),*) => {$(
        fn $method<E: Error>(self, value: $ty) -> Result<Json, E> {
            Ok(Json::of(value))
        }
    )*};
}

impl<'de> Visitor<'de> for JsonVisitor {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str, visit_bytes: &[u8]);

    fn visit_f64<E: Error>(self, value: f64) -> Result<Json, E> {
        Ok(if value.is_finite() { Json::of(value) } else { Json::of(value.to_string()) })
    }

    fn visit_unit<E: Error>(self) -> Result<Json, E> {
        Ok(Json::of(()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Json, A::Error> {
        let mut items = Vec::new();
        while let Some(Json(item)) = access.next_element()? {
            items.push(item);
        }
        Ok(Json(format!("[{}]", items.join(","))))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Json, A::Error> {
        let mut members = Vec::new();
        while let Some((Json(key), Json(value))) = access.next_entry()? {
            let name = if key.starts_with('"') { key } else { Json::of(key).0 };
            members.push(format!("{name}:{value}"));
        }
        Ok(Json(format!("{{{}}}", members.join(","))))
    }
}
