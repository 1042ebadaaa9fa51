//! Equal values give equal keys, and different values different keys.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet};
use std::io::Write;
use std::process::{Command, Stdio};

use idem_core::admin::Filter;
use idem_core::{ErrorKind, Key, idempotent};
use rust_decimal::Decimal;
use serde::Serialize;
use serde_json::{Value, json};
use support::{Fail, Ledger, assert_says, memory, refusal};

/// The canonical text of a value.
pub(crate) fn text(value: &(impl Serialize + ?Sized)) -> String {
    let key = Key::builder("e").field("a", &0).field("v", &[value]).build().unwrap();
    key.text()[r#"["e",{"a":0,"v":["#.len()..key.text().len() - "]}]".len()].to_owned()
}

fn fault(value: &impl Serialize) -> String {
    let error = Key::builder("e").field("v", value).build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadKey);
    error.to_string()
}

#[test]
fn the_golden_keys_in_the_docs_are_what_sha256sum_says() {
    let rows = include_str!("../../idem-core/docs/keys.md")
        .lines()
        .filter(|line| line.starts_with("| `[\""));
    let rows: Vec<_> = rows.map(|line| line.split('`').collect::<Vec<_>>()).collect();
    assert_eq!(rows.len(), 4);
    for row in rows {
        let (text, hex) = (row[1], row[3]);
        let (effect, fields): (String, BTreeMap<String, Value>) =
            serde_json::from_str(text).unwrap();
        let key = fields
            .iter()
            .rev()
            .fold(Key::builder(&effect), |key, (name, value)| key.field(name, value));
        let key = key.build().unwrap();
        assert_eq!((key.text(), key.to_string().as_str()), (text, hex));

        let mut tool =
            Command::new("sha256sum").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        tool.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        assert_eq!(&tool.wait_with_output().unwrap().stdout[..64], hex.as_bytes());
    }
}

#[test]
fn the_attribute_and_the_builder_give_one_key() {
    #[idempotent(key = fields(customer, amount, reason, coupon))]
    fn charge(reason: &str, customer: &str, amount: u64, coupon: Option<u8>) -> Result<(), Fail> {
        Ok(())
    }
    let sandbox = idem_core::testing::Sandbox::new();
    let key = Key::builder("charge")
        .field("reason", "subscription")
        .field("amount", &4000_u16)
        .field("customer", "ana");
    sandbox.assert_key(&key.build().unwrap().to_string(), || {
        charge("subscription", "ana", 4000, None)
    });
}

#[test]
fn the_attribute_orders_any_names_as_the_builder_does() {
    #[idempotent(key = fields(é = 1, ab = 2, a_ = 3, r#as = 4, a1 = 5, a = 6, Z = 7, pair.1))]
    fn odd(pair: (u8, u8)) -> Result<(), Fail> {
        Ok(())
    }
    let fields = ["é", "ab", "a_", "as", "a1", "a", "Z", "1"].into_iter().zip(1..);
    let key = fields.fold(Key::builder("odd"), |key, (name, value)| key.field(name, &value));
    idem_core::testing::Sandbox::new()
        .assert_key(&key.build().unwrap().to_string(), || odd((0, 8)));
}

#[test]
fn a_blanket_trait_in_scope_does_not_hijack_the_key_or_the_options() {
    trait Redact {
        fn redacted(&self) -> String {
            self.store("***")
        }
        fn store(&self, text: &str) -> String {
            text.into()
        }
    }
    impl<T> Redact for T {}
    #[expect(dead_code, reason = "the expansion must not call these")]
    trait Greedy: Sized {
        fn reserve(self) {}
        fn body(self) {}
        fn codec(self) {}
        fn lift(self) {}
        fn failure(self) {}
    }
    impl<T> Greedy for T {}
    #[idempotent(key = fields(card), redact(card), store = support::memory())]
    fn mask(card: &str) -> Result<String, Fail> {
        Ok(card.redacted())
    }
    assert_eq!(mask("4242").unwrap(), "***");
}

#[test]
fn two_effects_with_the_same_fields_both_run() {
    #[idempotent(key = fields(id), skip(ledger))]
    fn charge(ledger: &Ledger, id: u8) -> Result<usize, Fail> {
        Ok(ledger.act("charge"))
    }
    #[idempotent(key = fields(id), skip(ledger))]
    fn refund(ledger: &Ledger, id: u8) -> Result<usize, Fail> {
        Ok(ledger.act("refund"))
    }
    let (ledger, _default) = (Ledger::default(), memory().set_default());
    assert_eq!([charge(&ledger, 1), refund(&ledger, 1)].map(Result::unwrap), [1, 2]);
}

#[test]
fn values_that_look_alike_have_different_keys() {
    let pairs = [
        [text(&("ab", "c")), text(&("a", "bc"))],
        [text(&1), text("1")],
        [text(&[None::<Option<u8>>]), text(&[Some(None::<u8>)])],
        [text(&Some(Some(None::<u8>))), text(&Some(None::<Option<u8>>))],
        [text(&Some(Value::Null)), text(&Some(json!({ "$some": null })))],
        [text(&u64::MAX), text(&(u64::MAX - 1))],
        [text(&u128::MAX), text(&(u128::MAX - 1))],
        [text(&[1, 2]), text(&[2, 1])],
        [text(&vec![1, 2]), text(&vec![2, 1])],
        [text(&BTreeMap::from([(1, 0)])), text(&BTreeMap::from([("1", 0)]))],
        [text(&BTreeMap::from([("a", None::<u8>)])), text(&BTreeMap::<u8, u8>::new())],
        [text("é"), text("e\u{301}")],
        [text("40.0"), text("40.00")],
    ];
    for [a, b] in pairs {
        assert_ne!(a, b);
    }
}

#[test]
fn every_shape_has_its_documented_text() {
    #[derive(Serialize)]
    struct Id(u8);
    #[derive(Serialize)]
    struct Pair(u8, u8);
    #[derive(Serialize)]
    struct Unit;
    #[derive(Serialize)]
    enum Method {
        Cash,
        Card(u8),
        Split(u8, u8),
        Bank { iban: char, bic: Option<u8>, account: bool },
    }
    let bank = Method::Bank { iban: 'x', bic: None, account: true };
    for (found, expected) in [
        (text(&(Id(7), Some(7_i128), Pair(1, 2), Unit, (), false)), "[7,7,[1,2],null,null,false]"),
        (
            text(&(40.0, 40.5_f32, 0.1_f32, -0.0, 1e21, 1e-7)),
            "[40,40.5,0.1,0,1000000000000000000000,0.0000001]",
        ),
        (text(&2_f64.powi(63)), "9223372036854775808"),
        (text(&(Decimal::new(4000, 2), Some(Box::new(Decimal::new(-4050, 2))))), "[40,-40.5]"),
        (
            text(&[Method::Cash, Method::Card(1), Method::Split(1, 2)]),
            r#"["Cash",{"Card":1},{"Split":[1,2]}]"#,
        ),
        (text(&bank), r#"{"Bank":{"account":true,"iban":"x"}}"#),
        (text(&Some(())), r#"{"$some":null}"#),
        (text(c"ab"), "[97,98]"),
        (text("\"\\\n\u{1}\u{7f}/é"), "\"\\\"\\\\\\n\\u0001\u{7f}/é\""),
        (
            text(&HashMap::from([
                ("a b", 1),
                ("a", 2),
                ("a\n", 3),
                ("é", 4),
                ("a#", 5),
                ("a\"", 6),
            ])),
            r#"{"a":2,"a\n":3,"a b":1,"a\"":6,"a#":5,"é":4}"#,
        ),
        (text(&HashMap::from([((2, 'a'), 0), ((10, 'b'), 1)])), r#"[[[10,"b"],1],[[2,"a"],0]]"#),
        (
            text(&(
                HashSet::from([2, 10, 1]),
                BTreeSet::from([2, 10]),
                BinaryHeap::from([1, 3, 2]),
            )),
            "[[1,10,2],[10,2],[1,2,3]]",
        ),
    ] {
        assert_eq!(found, expected);
    }
}

#[test]
fn an_optional_field_can_be_added_even_beside_flatten() {
    #[derive(Serialize)]
    struct Inner {
        id: u8,
        new: Option<u8>,
    }
    #[derive(Serialize)]
    struct Outer {
        #[serde(flatten)]
        inner: Inner,
        also_new: Option<u8>,
        a: (),
    }
    let outer = Outer { inner: Inner { id: 1, new: None }, also_new: None, a: () };
    assert_eq!(text(&outer), r#"{"a":null,"id":1}"#);
}

#[test]
fn what_cannot_be_encoded_faithfully_is_a_bad_key() {
    #[derive(Serialize)]
    struct Clash {
        id: u8,
        #[serde(flatten)]
        rest: BTreeMap<String, u8>,
    }
    struct Secret;
    impl Serialize for Secret {
        fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(serde::ser::Error::custom("hunter2"))
        }
    }
    assert_says(&fault(&[f64::NAN]), "field `v` holds a NaN");
    assert_says(&fault(&f32::INFINITY), "infinity");
    assert_says(
        &fault(&Clash { id: 1, rest: [("id".into(), 2)].into() }),
        "two entries with one name",
    );
    assert_says(&fault(&serde_json::value::to_raw_value(&1).unwrap()), "unparsed JSON");
    assert!(!fault(&Secret).contains("hunter2"));
    for empty in [json!(""), json!([]), json!({}), Value::Null] {
        assert_says(&fault(&empty), "every field is `None` or empty");
    }
    assert_says(&fault(&None::<u8>), "every field is `None` or empty");
    assert_says(&Key::builder("").field("a", &1).build().unwrap_err(), "name is empty");
    assert_says(&Key::builder("e").field("a", &1).field("a", &1).build().unwrap_err(), "one name");
}

#[test]
fn a_key_may_nest_128_levels_and_no_more() {
    let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
    assert!(Key::builder("e").field("v", &nested(128)).build().is_ok());
    assert_says(&fault(&nested(129)), "deeper than 128");
    assert_eq!(text(&vec![[1]; 500]).len(), 2001, "width is not depth");
}

#[test]
fn an_argument_that_cannot_be_compared_is_named() {
    #[idempotent(key = fields(id))]
    fn call(id: u8, deep: &Value) -> Result<(), Fail> {
        unreachable!("the body must not run")
    }
    let error = refusal(call(1, &(0..200).fold(json!(1), |inner, _| json!([inner]))));
    assert_eq!(error.kind(), ErrorKind::BadKey);
    assert_says(&error, "cannot compare `deep`");
}

#[test]
fn a_record_keeps_short_fields_whole_cuts_long_ones_and_hides_redacted_ones() {
    #[idempotent(key = fields(attachment, card, customer), redact(card))]
    fn send(attachment: &str, card: &str, customer: &str) -> Result<(), Fail> {
        Ok(())
    }
    let idem = memory();
    let _default = idem.set_default();
    for filler in ["\"", "é", "x"] {
        for length in (900..1000).chain([100_000]) {
            send(&filler.repeat(length), "4242424242424242", "ana").unwrap();
        }
    }
    let filter = Filter::default().field("customer", "ana").field("card", "4242424242424242");
    let records: Vec<_> = idem.list(filter).map(Result::unwrap).collect();
    assert_eq!(records.len(), 303);
    for record in &records {
        let fields: BTreeMap<String, String> = serde_json::from_str(record.fields()).unwrap();
        assert!(record.fields().len() <= 1024 && !record.fields().contains("42424242"));
        assert!(fields["attachment"].len() >= 900 || fields["attachment"].ends_with('…'));
        assert!(fields["attachment"].len() > 400 && fields["card"].starts_with("redacted:"));
    }
    assert_eq!(records.iter().map(|record| record.fields().len()).max(), Some(1024));
}

#[test]
fn a_decimal_or_a_set_that_serde_hides_is_refused_instead_of_getting_two_keys() {
    #[derive(Serialize)]
    #[serde(transparent)]
    struct Wrapped<T>(T);
    #[derive(Serialize)]
    enum Action {
        Notify { to: HashSet<u8>, fee: Decimal },
    }
    #[derive(Serialize)]
    struct Request {
        #[serde(flatten)]
        action: Action,
    }
    let request = |to: &[u8], cents| Request {
        action: Action::Notify { to: to.iter().copied().collect(), fee: Decimal::new(cents, 2) },
    };
    assert_says(&fault(&Wrapped(Decimal::new(4000, 2))), "40.00 and 40.0 would be two keys");
    assert_says(&fault(&request(&[1], 4000)), "40.00 and 40.0 would be two keys");
    assert_says(&fault(&request(&[1, 2], 4001)), "flattened enum");
    assert_eq!(text(&request(&[1], 4001)), r#"{"Notify":{"fee":"40.01","to":[1]}}"#);

    let texts = (
        Wrapped("1.10".to_owned()),
        &&"1.10".to_owned(),
        &json!("1.10"),
        Wrapped("10.0.0.10"),
        Wrapped("10"),
    );
    assert_eq!(text(&texts), r#"["1.10","1.10","1.10","10.0.0.10","10"]"#);
}

#[test]
fn what_an_adapter_takes_from_an_unordered_collection_gives_one_key_or_none() {
    use serde_with::formats::CommaSeparator;
    use serde_with::{DisplayFromStr, Seq, StringWithSeparator, serde_as};
    #[serde_as]
    #[derive(Serialize)]
    enum Adapted {
        Hashed(#[serde_as(as = "HashSet<DisplayFromStr>")] HashSet<u8>),
        Pairs(#[serde_as(as = "Seq<(_, _)>")] HashMap<u8, u8>),
        Joined(#[serde_as(as = "StringWithSeparator<CommaSeparator, u8>")] HashSet<u8>),
        Values(#[serde(serialize_with = "values")] HashMap<u8, u8>),
        Flattened(#[serde(serialize_with = "flattened")] Vec<HashSet<u8>>),
        Ordered(#[serde_as(as = "BTreeSet<DisplayFromStr>")] BTreeSet<u8>),
        Listed(#[serde_as(as = "Vec<Option<_>>")] Vec<Option<HashSet<u8>>>),
    }
    fn values<S: serde::Serializer>(map: &HashMap<u8, u8>, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(map.values().filter(|value| **value < 100))
    }
    fn flattened<S: serde::Serializer>(sets: &[HashSet<u8>], out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(sets.iter().flatten())
    }
    #[idempotent(key = fields(id))]
    fn notify(id: u8, to: &Adapted) -> Result<u32, Fail> {
        Ok(fastrand::u32(..))
    }
    let (set, map) = (|| (0..20).collect(), || (0..20).zip(0..).collect());
    for adapted in [
        Adapted::Hashed(set()),
        Adapted::Pairs(map()),
        Adapted::Joined(set()),
        Adapted::Values(map()),
        Adapted::Flattened(vec![set()]),
    ] {
        assert_says(&fault(&adapted), "unordered collection");
    }
    let stable = [
        Adapted::Hashed([7].into()),
        Adapted::Ordered([2, 10].into()),
        Adapted::Listed(vec![Some([2].into()), Some([1].into())]),
    ];
    assert_eq!(text(&stable), r#"[{"Hashed":["7"]},{"Ordered":["2","10"]},{"Listed":[[2],[1]]}]"#);

    let _default = memory().set_default();
    let [first, retry] = [(); 2].map(|()| notify(1, &Adapted::Hashed(set())).unwrap());
    assert_eq!(first, retry, "outside the key, the items are compared in any order");
}

#[test]
fn a_key_has_its_name_equals_by_its_hash_and_shows_no_value() {
    let key = |value: &str| Key::builder("send").field("to", value).build().unwrap();
    assert!(key("ana") == key("ana") && key("ana") != key("bo"));
    assert_eq!(format!("{:?}", key("ana")), format!("Key(\"send\", {})", key("ana")));

    let idem = memory();
    idem_core::Effect::new(key(&"x".repeat(2000))).store(&idem).run(|_| Ok::<_, Fail>(())).unwrap();
    assert!(idem.list(Filter::default()).next().unwrap().unwrap().fields().ends_with("…\"}"));
}

#[test]
fn a_big_decimal_is_a_number_too() {
    let big = |text: &str| text.parse::<bigdecimal::BigDecimal>().unwrap();
    assert_eq!(
        text(&[big("40.00"), big("4e30"), big("-1.50e-9")]),
        format!("[40,4{:030},-0.0000000015]", 0)
    );
}
