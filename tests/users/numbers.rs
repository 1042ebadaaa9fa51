//! A result that is stored with serde_json's `arbitrary_precision` on, or off, replays exactly in a
//! build that has it the other way. The arguments are the store's URL, and a name for this build.

use idem_core::admin::{Filter, Resolution};
use idem_core::{Effect, Error, ErrorKind, Idem, Key, OnError, State};
use serde_json::{json, Value};

#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(tag = "type")]
enum Quote {
    Fixed { rate: f64, extra: Value },
}

fn main() -> Result<(), Error> {
    let arguments: Vec<_> = std::env::args().collect();
    let idem = Idem::open(&arguments[1])?;
    let effect = |case: &str, build: &str| {
        Effect::new(Key::builder(case).field("build", build).build().unwrap()).store(&idem)
    };
    let quote = || Quote::Fixed { rate: 1.5, extra: json!([7, -7, 0.1, u64::MAX]) };
    let ours = &arguments[2];

    effect("body", ours).run(|_| Ok::<_, Error>(quote()))?;
    effect("long", ours).run(|_| Ok::<Value, Error>("0.10000000000000000001".parse().unwrap()))?;
    let _ = effect("operator", ours).on_error(OnError::Doubt).run::<Quote, _>(|_| Err(std::io::Error::other("lost")));
    for doubt in idem.list(Filter::default().state(State::InDoubt)) {
        let json = serde_json::to_string(&quote()).unwrap();
        idem.resolve(&doubt?, Resolution::Happened(&json), "sam", "seen")?;
    }

    for record in idem.list(Filter::default().effect("body")) {
        let (record, expected) = (record?, serde_json::to_string(&quote()).unwrap());
        assert_eq!(record.result_json().unwrap(), expected);
        let build = record.fields().split('"').nth(3).unwrap();
        for case in ["body", "operator"] {
            assert_eq!(effect(case, build).run::<Quote, Error>(|_| unreachable!())?.value, quote());
        }
        let long = effect("long", build).run::<Value, Error>(|_| unreachable!());
        let expected = match (build, ours.as_str()) {
            ("on", "on") => Ok("0.10000000000000000001".to_owned()),
            ("on", _) => Err(ErrorKind::Unreadable),
            _ => Ok("0.1".to_owned()),
        };
        assert_eq!(long.map(|long| long.value.to_string()).map_err(|error| error.kind()), expected);
    }
    Ok(())
}
