//! Any stored value is shown as JSON or refused, and is replayed as any type or refused. The body
//! never runs.
#![no_main]

use std::collections::BTreeMap;

use idem_core::{Effect, Error, ErrorKind, Idem, Key};
use idem_fuzz::{assert_is_json, holding, record};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Serialize, Deserialize)]
struct Members {
    #[serde(skip_serializing_if = "Option::is_none")]
    a: Option<u128>,
    b: Option<Variant>,
    #[serde(default)]
    c: BTreeMap<i8, f32>,
}

#[derive(Serialize, Deserialize)]
enum Variant {
    A,
    B(Box<Members>),
    C(char, ()),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(f64),
    List(Vec<Self>),
    Flattened {
        #[serde(flatten)]
        rest: BTreeMap<String, Option<bool>>,
    },
}

fn replay<T: Serialize + DeserializeOwned>(idem: &Idem) {
    let effect = Effect::new(Key::builder("pay").field("id", &1).build().unwrap()).store(idem);
    if let Err(error) = effect.run::<T, Error>(|_| panic!("the body ran")) {
        assert_eq!(error.kind(), ErrorKind::Unreadable);
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [encoding, value @ ..] = bytes else { return };
    let (idem, record) = holding(record(5, encoding % 6, 0, [b"pay", b"{}", b"", b"", b"", value]));
    if let Ok(json) = record.unwrap().result_json() {
        assert_is_json(&json);
    }
    replay::<Value>(idem);
    replay::<Box<RawValue>>(idem);
    replay::<Members>(idem);
    replay::<Untagged>(idem);
    replay::<Vec<Option<Option<i128>>>>(idem);
});
