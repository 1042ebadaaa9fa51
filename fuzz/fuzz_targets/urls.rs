//! Any server's URL is taken apart or refused, and percent-encoded parts come back as they were.
//!
//! Opening a store would connect to it, so this includes the parser's source instead.
#![no_main]

#[path = "../../idem-core/src/back/url.rs"]
mod url;

use idem_core::store;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use self::url::{ServerUrl, bad_parameter};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for (name, _) in ServerUrl::parse(text).into_iter().flat_map(|url| url.parameters) {
        assert!(!bad_parameter(&name, "nothing").to_string().contains(char::is_control));
    }

    let part = utf8_percent_encode(text, NON_ALPHANUMERIC);
    let url = ServerUrl::parse(&format!("//{part}:{part}@{part}:1/{part}?{part}={part}")).unwrap();
    let given = (!text.is_empty()).then_some(text);
    assert_eq!((url.user.as_deref(), url.password.as_deref()), (given, given));
    assert_eq!((url.hosts, url.path), (vec![(text.into(), Some(1))], text.into()));
    assert_eq!(url.parameters, [(text.into(), text.into())]);
});
