//! Features that another crate may turn on in serde_json and rust_decimal change no key.

use idem_core::{ErrorKind, Key};
use rust_decimal::Decimal;
use serde_json::Value;

fn main() {
    let json = |text| serde_json::from_str::<Value>(text).unwrap();
    let key = Key::builder("e")
        .field("json", &json(r#"{"z": 40.0, "a": [1e2, 0.10, -7, 18446744073709551615]}"#))
        .field("decimals", &[Decimal::new(4000, 2), Decimal::new(-1999, 2), Decimal::new(1, 9)]);
    assert_eq!(
        key.build().unwrap().text(),
        r#"["e",{"decimals":[40,-19.99,0.000000001],"json":{"a":[100,0.1,-7,18446744073709551615],"z":40}}]"#
    );

    let too_precise = Key::builder("e").field("v", &json("0.10000000000000000001")).build();
    assert_eq!(too_precise.unwrap_err().kind(), ErrorKind::BadKey);
    match Key::builder("e").field("v", &Decimal::new(1_234_567_890_123_456_789, 2)).build() {
        Ok(key) => assert_eq!(key.text(), r#"["e",{"v":12345678901234567.89}]"#),
        Err(error) => assert_eq!(error.kind(), ErrorKind::BadKey),
    }
}
