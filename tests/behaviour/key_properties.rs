//! Seeded property tests of the key encoder.
#![expect(clippy::option_option, reason = "it is the case under test")]

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use fastrand::Rng;
use serde::Serialize;

use crate::keys::text;

/// A small alphabet and small numbers, so that near misses are common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Model {
    Number(i8),
    Text(String),
    Maybe(Option<Option<Box<Model>>>),
    List(Vec<Model>),
    Set(BTreeSet<Model>),
    Map(BTreeMap<Model, Model>),
    Named(BTreeMap<String, Model>),
}

fn word(rng: &mut Rng) -> String {
    (0..rng.usize(..3))
        .map(|_| rng.choice(['a', '1', ' ', '"', '\\', ',', '\n', 'é']).unwrap())
        .collect()
}

fn model(rng: &mut Rng, depth: u8) -> Model {
    let (size, mut inner) = (rng.usize(..4), rng.fork());
    let mut child = || model(&mut inner, depth.saturating_sub(1));
    match rng.u8(..if depth == 0 { 2 } else { 7 }) {
        0 => Model::Number(rng.i8(-1..12)),
        1 => Model::Text(word(rng)),
        2 => Model::Maybe((size > 0).then(|| (size > 1).then(|| Box::new(child())))),
        3 => Model::List((0..size).map(|_| child()).collect()),
        4 => Model::Set((0..size).map(|_| child()).collect()),
        5 => Model::Map((0..size).map(|_| (child(), child())).collect()),
        _ => Model::Named((0..size).map(|_| (word(rng), child())).collect()),
    }
}

/// The same value in hashed collections, whose order differs with every instance.
#[derive(Serialize)]
enum Hashed {
    Number(i64),
    Text(String),
    Maybe(Option<Option<Box<Hashed>>>),
    List(Vec<Hashed>),
    Set(HashSet<Shuffled>),
    Map(HashMap<Shuffled, Hashed>),
    Named(HashMap<String, Hashed>),
}

#[derive(PartialEq, Eq, Hash)]
struct Shuffled(Model);

impl Serialize for Shuffled {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        hashed(self.0.clone()).serialize(serializer)
    }
}

fn hashed(model: Model) -> Hashed {
    match model {
        Model::Number(number) => Hashed::Number(number.into()),
        Model::Text(text) => Hashed::Text(text),
        Model::Maybe(maybe) => {
            Hashed::Maybe(maybe.map(|inner| inner.map(|model| Box::new(hashed(*model)))))
        }
        Model::List(items) => Hashed::List(items.into_iter().map(hashed).collect()),
        Model::Set(items) => Hashed::Set(items.into_iter().map(Shuffled).collect()),
        Model::Map(map) => Hashed::Map(
            map.into_iter().map(|(key, value)| (Shuffled(key), hashed(value))).collect(),
        ),
        Model::Named(map) => {
            Hashed::Named(map.into_iter().map(|(key, value)| (key, hashed(value))).collect())
        }
    }
}

#[test]
fn two_values_have_one_key_exactly_when_they_are_equal() {
    let (mut rng, mut seen) = (Rng::with_seed(1), HashMap::new());
    for _ in 0..10_000 {
        let model = model(&mut rng, 3);
        let key = text(&Shuffled(model.clone()));
        assert_eq!(text(&Shuffled(model.clone())), key, "equal values gave different keys");
        assert_eq!(
            *seen.entry(key.clone()).or_insert(model.clone()),
            model,
            "different values gave {key}"
        );
        assert!(serde_json::from_str::<serde_json::Value>(&key).is_ok(), "{key} is not JSON");
    }
    assert!(seen.len() > 4_000);
}

#[test]
fn an_object_has_the_text_that_another_json_library_gives_its_sorted_form() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..2_000 {
        let sorted: BTreeMap<_, _> = (0..6).map(|_| (word(&mut rng), word(&mut rng))).collect();
        let shuffled: HashMap<_, _> = sorted.iter().collect();
        assert_eq!(text(&shuffled), serde_json::to_string(&sorted).unwrap());
    }
}

#[test]
fn a_float_is_written_so_that_it_reads_back_and_equals_its_decimal() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..5_000 {
        let float = f64::from_bits(rng.u64(..));
        if float.is_finite() {
            assert_eq!(text(&float).parse::<f64>().unwrap().to_bits(), (float + 0.0).to_bits());
        }
        let decimal =
            rust_decimal::Decimal::new(rng.i64(-999_999_999_999..999_999_999_999), rng.u32(..9));
        assert_eq!(text(&decimal), text(&decimal.to_string().parse::<f64>().unwrap()));
    }
}
