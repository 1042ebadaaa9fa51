//! A replay is the first value exactly, or it is `Unreadable`.
#![expect(clippy::option_option, reason = "it is the case under test")]

use std::collections::BTreeMap;
use std::fmt::Debug;

use idem_core::admin::{Filter, Resolution};
use idem_core::{Effect, ErrorKind, Idem, Key, State, idempotent};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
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
fn a_some_of_nothing_replays_exactly() {
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Internal {
        Patch { before: Option<Option<u8>>, after: Option<Value> },
    }
    #[derive(Debug, Serialize, Deserialize)]
    struct Patch {
        #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
        note: Option<Option<u8>>,
    }
    fn present<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Option<u8>>, D::Error> {
        Option::deserialize(from).map(Some)
    }
    assert_exact((Some(()), None::<()>, Some(Value::Null), Value::Null, u128::MAX, 0.1_f32));
    assert_exact([None, Some(None), Some(Some(None)), Some(Some(Some(Wrapper(()))))]);
    assert_exact([Tagged::Tuple(1, Some(None)), Tagged::Unit, Tagged::New(None)]);
    assert_exact(BTreeMap::from([
        (None, Tagged::Named { inner: Some(None) }),
        (Some(()), Tagged::Unit),
    ]));
    assert_exact(Internal::Patch { before: Some(None), after: Some(Value::Null) });
    assert_exact([None, Some(None), Some(Some(1))].map(|note| Patch { note }));
}

#[test]
fn raw_json_replays_exactly() {
    assert_exact((RawValue::from_string(r#"{ "a": [1.50, 1e400] }"#.into()).unwrap(), 7));
}

#[test]
fn a_wide_integer_replays_in_every_enum_that_serde_can_read_it_from() {
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(tag = "type", content = "data")]
    enum Adjacent {
        Sent { wei: u128 },
    }
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Internal {
        Sent { wei: u128 },
    }
    assert_exact((Adjacent::Sent { wei: u128::MAX }, Ok::<_, ()>(i128::MIN)));
    assert!(serde_json::from_str::<Internal>(r#"{"type":"Sent","wei":1}"#).is_err());
    assert_unreadable(&memory(), Internal::Sent { wei: 1 }, "store the number as text");
}

macro_rules! structs {
    ($($name:ident { $($body:tt)* })*) => {$(
        #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
        struct $name { $($body)* }
    )*};
}

structs! {
    Before { id: u8, code: Option<String> }
    Renamed { id: u8, reason: Option<String> }
    Sparse { id: u8, #[serde(skip_serializing_if = "Option::is_none")] reason: Option<String> }
    Aliased { id: u8, #[serde(alias = "code")] reason: Option<String>, added: Option<u8> }
    Flattened { #[serde(flatten)] inner: Renamed }
    Wide { id: u8, code: Option<String>, #[serde(skip_serializing_if = "Option::is_none")] reason: Option<String> }
}

#[test]
fn a_renamed_member_is_unreadable_until_it_has_an_alias() {
    let (idem, code) = (&memory(), || Some("insufficient_funds".to_owned()));
    let before = || Before { id: 1, code: code() };
    for error in [
        refusal(replay_in::<_, Renamed>(idem, before())),
        refusal(replay_in::<_, Sparse>(idem, before())),
        refusal(replay_in::<_, Flattened>(idem, before())),
        refusal(replay_in::<_, Vec<Option<Renamed>>>(idem, [None, Some(before())])),
    ] {
        assert_eq!(error.kind(), ErrorKind::Unreadable);
        assert_says(&error, "a member `code` that the type lacks, and lacks the type's `reason`");
        assert_says(&error, r#"#[serde(alias = "code")]"#);
        assert!(!error.to_string().contains("insufficient"));
    }
    let aliased = Aliased { id: 1, reason: code(), added: None };
    assert_eq!(replay_in::<_, Aliased>(idem, before()).unwrap(), aliased);
    assert_eq!(replay_in::<_, Renamed>(idem, Before::default()).unwrap(), Renamed::default());
}

#[test]
fn only_adding_or_only_removing_a_member_replays() {
    let (idem, code) = (&memory(), || Some("late".to_owned()));
    let wide = || Wide { id: 1, code: code(), reason: None };
    assert_eq!(replay_in::<_, Wide>(idem, Before { id: 1, code: code() }).unwrap(), wide());
    assert_eq!(replay_in::<_, Sparse>(idem, wide()).unwrap(), Sparse { id: 1, reason: None });
}

#[test]
fn a_skipped_member_that_held_a_value_makes_replays_unreadable() {
    structs!(Receipt {
        rate: f64,
        #[serde(skip)]
        fee: u8
    });
    #[idempotent(key = fields(fee, rate = rate.to_string()))]
    fn charge(fee: u8, rate: f64) -> Result<Receipt, Fail> {
        Ok(Receipt { rate, fee })
    }
    let _default = memory().set_default();
    assert_eq!(charge(3, 1.5).unwrap(), Receipt { rate: 1.5, fee: 3 });
    let error = refusal(charge(3, 1.5));
    assert_says(&error, "`#[serde(skip)]`");
    assert_eq!(error.record().unwrap().result_json().unwrap(), r#"{"rate":1.5}"#);
    assert_eq!([(); 2].map(|()| charge(0, 1.5).unwrap().fee), [0, 0]);
    assert!([(); 2].iter().all(|()| charge(0, f64::NAN).unwrap().rate.is_nan()));
}

#[test]
fn an_operators_json_is_read_exactly_or_not_at_all() {
    fn resolved<T: Serialize + DeserializeOwned>(json: &str) -> Result<T, Fail> {
        let idem = memory();
        let effect =
            || Effect::new(Key::builder("e").field("id", &1).build().unwrap()).store(&idem);
        effect().run::<(), _>(|_| Err(Fail::Timeout)).unwrap_err();
        let doubt = idem.list(Filter::default()).next().unwrap()?;
        idem.resolve(&doubt, Resolution::Happened(json), "sam", "seen")?;
        effect().run(|_| unreachable!()).map(|outcome| outcome.value)
    }
    let json =
        r#"[340282366920938463463374607431768211455, 2.2250738585072011e-308, {"true": "Unit"}]"#;
    let (wide, tiny, map) = resolved::<(u128, f64, BTreeMap<bool, Tagged>)>(json).unwrap();
    assert_eq!(
        (wide, tiny.to_bits(), format!("{map:?}")),
        (u128::MAX, (1 << 52) - 1, "{true: Unit}".into())
    );
    assert_says(&refusal(resolved::<Value>("18446744073709551617")), "more digits");
    assert_says(&refusal(resolved::<Renamed>(r#"{"id": 1, "raeson": "late"}"#)), "`raeson`");
}

#[test]
fn a_value_over_a_limit_leaves_the_key_done() {
    let idem = &memory();
    let largest = "x".repeat((16 << 20) - 5);
    assert!(replay_in::<_, String>(idem, largest.clone()).unwrap() == largest, "it was changed");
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

#[test]
fn a_result_without_equality_that_reads_back_as_another_value_is_unreadable() {
    #[derive(Debug, serde::Serialize, serde::Deserialize)]
    struct Receipt {
        #[serde(skip_deserializing)]
        fee: u8,
    }
    #[idem_core::idempotent(key = fields(fee), store = idem)]
    fn charge(idem: &idem_core::Idem, fee: u8) -> Result<Receipt, Fail> {
        Ok(Receipt { fee })
    }
    let idem = memory();
    assert_eq!([0, 0, 7].map(|fee| charge(&idem, fee).unwrap().fee), [0, 0, 7]);
    assert_says(&refusal(charge(&idem, 7)), "not equal to the first value");
}

#[test]
fn a_wide_integer_replays_from_any_enum_that_serde_can_read_and_is_unreadable_from_the_rest() {
    #[derive(Debug, Serialize, Deserialize)]
    enum External {
        Paid { wei: u128 },
    }
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(tag = "kind", content = "of")]
    enum Adjacent {
        Paid { wei: u128 },
    }
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Internal {
        Paid { wei: u128 },
    }
    assert_exact((External::Paid { wei: u128::MAX }, Adjacent::Paid { wei: u128::MAX }));
    assert_unreadable(&memory(), Internal::Paid { wei: 1 }, "Add `content = \"..\"` to the enum");
}
