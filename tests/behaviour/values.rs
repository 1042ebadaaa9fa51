//! A replay is the first value exactly, or it is `Unreadable`.
#![expect(clippy::option_option, reason = "it is the case under test")]

use std::collections::BTreeMap;
use std::fmt::Debug;

use idem_core::{Effect, ErrorKind, Idem, Key, State};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use support::{Fail, assert_says, memory, refusal};

/// Stores `value` as one type, and replays it as another.
fn replay_in<T: Serialize + DeserializeOwned, U: Serialize + DeserializeOwned>(
    idem: &Idem,
    value: T,
) -> Result<U, Fail> {
    let key = Key::builder("value").field("id", &support::unique()).build()?;
    let effect = || Effect::new(key.clone()).store(idem);
    assert!(
        effect().run(|_| Ok::<_, Fail>(value)).is_ok(),
        "the first caller always gets its value"
    );
    effect().run(|_| unreachable!("the effect is done")).map(|outcome| outcome.value)
}

#[track_caller]
fn assert_exact<T: Serialize + DeserializeOwned + Debug>(value: T) {
    let expected = format!("{value:?}");
    assert_eq!(format!("{:?}", replay_in::<T, T>(&memory(), value).unwrap()), expected);
}

#[track_caller]
fn assert_unreadable<T: Serialize + DeserializeOwned + Debug>(idem: &Idem, value: T, cause: &str) {
    let error = refusal(replay_in::<T, T>(idem, value));
    assert_eq!(
        (error.kind(), error.record().unwrap().state()),
        (ErrorKind::Unreadable, State::Done)
    );
    assert_says(&error, cause);
}

#[derive(Debug, Serialize, Deserialize)]
struct Inner {
    id: uuid::Uuid,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    after: u8,
}

#[derive(Debug, Serialize, Deserialize)]
struct Flat {
    #[serde(flatten)]
    inner: Inner,
    nothing: Option<u8>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(i64),
    Text(String),
    Flat(Flat),
}

#[derive(Debug, Serialize, Deserialize)]
enum Tagged {
    Unit,
    New(Option<u8>),
    Tuple(u8, Option<Option<u8>>),
    Named { inner: Option<Option<u8>> },
}

#[derive(Debug, Serialize, Deserialize)]
struct Wrapper(());

#[test]
fn awkward_shapes_replay_exactly() {
    let flat =
        Flat { inner: Inner { id: uuid::Uuid::from_u128(7), note: None, after: 1 }, nothing: None };
    assert_exact((Some(f64::NAN), f32::NEG_INFINITY, -0.0, u128::MAX, i128::MIN, (), None::<()>));
    assert_exact(BTreeMap::from([((1, "a".to_owned()), vec![0xc0_u8])]));
    assert_exact([Untagged::Number(-1), Untagged::Text("1".into()), Untagged::Flat(flat)]);
    assert_exact([
        Some(Tagged::Unit),
        Some(Tagged::New(None)),
        Some(Tagged::Named { inner: None }),
    ]);
    assert_exact((Some(vec![None::<u8>]), Some((None::<u8>,)), Some(Some(0xc0))));
    assert_exact(chrono::DateTime::parse_from_rfc3339("2027-01-02T03:04:05.678+05:30").unwrap());
    assert_exact(rust_decimal::Decimal::new(4000, 2));
    assert_exact(json!({ "a": [null, 1.5, u64::MAX] }));
}

#[test]
fn a_some_of_nothing_is_unreadable_and_never_none() {
    let idem = &memory();
    assert_unreadable(idem, Some(()), "`Some(())`");
    assert_unreadable(idem, Some(Value::Null), "`Some(())`");
    assert_unreadable(idem, vec![Some(Wrapper(()))], "`Some(())`");
    assert_unreadable(idem, Tagged::Tuple(1, Some(None)), "`Some(None)`");
    assert_unreadable(
        idem,
        BTreeMap::from([(1, Tagged::Named { inner: Some(None) })]),
        "`Some(None)`",
    );
}

#[test]
fn a_value_over_a_limit_leaves_the_key_done() {
    let idem = &memory();
    let largest = "x".repeat((16 << 20) - 5);
    assert!(replay_in::<_, String>(idem, largest.clone()).unwrap() == largest);
    assert_unreadable(idem, largest + "x", "size limit");
    assert_unreadable(
        &Idem::builder().max_value_size(4).open("memory:").unwrap(),
        "four".to_owned(),
        "size limit",
    );

    let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
    assert_exact(nested(256));
    assert_unreadable(idem, nested(257), "deeper than 256");
}

#[test]
fn a_value_that_refuses_to_serialize_leaves_the_key_done() {
    let before_1970 = std::time::UNIX_EPOCH - std::time::Duration::from_secs(1);
    assert_unreadable(&memory(), before_1970, "`Serialize` failed");
}

#[test]
fn a_field_added_later_replays_if_it_has_a_default() {
    #[derive(Serialize, Deserialize)]
    struct Old {
        card: String,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Defaulted {
        #[serde(default)]
        fee: u8,
        card: String,
    }
    #[derive(Debug, Serialize, Deserialize)]
    struct Required {
        fee: u8,
    }
    let (idem, old) = (&memory(), || Old { card: "secret".into() });
    assert_eq!(
        replay_in::<_, Defaulted>(idem, old()).unwrap(),
        Defaulted { fee: 0, card: "secret".into() }
    );
    assert_says(&refusal(replay_in::<_, Required>(idem, old())), "missing field `fee`");
    let error = refusal(replay_in::<_, u8>(idem, "secret".to_owned()));
    assert!(!format!("{error} {error:?} {:?}", error.record()).contains("secret"));
}
