//! What other crates' features send, which the workspace itself never turns on.

use serde::Serializer;
use serde::ser::SerializeStruct;

use super::{Encoder, Unencodable};
use crate::engine::key::recognize::{JSON_NUMBER, RAW_JSON};

fn text(
    is_decimal: bool,
    write: impl FnOnce(&mut Encoder) -> Result<(), Unencodable>,
) -> Option<String> {
    let mut encoder = Encoder::for_key();
    encoder.speaker.is_decimal = is_decimal;
    write(&mut encoder).ok().map(|()| String::from_utf8(encoder.take()).unwrap())
}

fn private(encoder: &mut Encoder, name: &'static str, text: &str) -> Result<(), Unencodable> {
    let mut fields = encoder.serialize_struct(name, 1)?;
    fields.serialize_field(name, text)?;
    fields.end()
}

#[test]
fn a_decimal_that_arrives_as_a_float_must_have_survived_it() {
    assert_eq!(text(true, |encoder| encoder.serialize_f64(40.5)).unwrap(), "40.5");
    assert_eq!(text(true, |encoder| encoder.serialize_f64(0.1 + 0.2)), None);
}

#[test]
fn an_arbitrary_precision_number_is_a_number() {
    let long = "0.10000000000000000001";
    assert_eq!(text(false, |encoder| private(encoder, JSON_NUMBER, "4.0e1")).unwrap(), "40");
    assert_eq!(text(false, |encoder| private(encoder, JSON_NUMBER, long)), None);
    assert_eq!(text(true, |encoder| private(encoder, JSON_NUMBER, long)).unwrap(), long);
}

#[test]
fn a_decimal_that_displays_itself_is_a_number() {
    assert_eq!(text(true, |encoder| encoder.collect_str("40.50")).unwrap(), "40.5");
}

#[test]
fn unparsed_json_can_be_compared_though_it_cannot_be_a_key() {
    assert!(private(&mut Encoder::for_comparison(), RAW_JSON, "{ }").is_ok());
}
