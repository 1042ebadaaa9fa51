//! Durations as the attribute spells them: `"500ms"`, `"10s"`, `"5m"`, `"23h"`, `"30d"`.

use syn::parse::ParseStream;
use syn::{Error, LitStr, Result};

const UNITS: [(&str, u64); 5] =
    [("ms", 1), ("s", 1_000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];

pub(crate) fn literal(input: ParseStream<'_>) -> Result<LitStr> {
    input
        .parse()
        .map_err(|error| Error::new(error.span(), "write the duration in quotes, as in \"30d\""))
}

/// The duration in milliseconds.
pub(crate) fn millis(literal: &LitStr) -> Result<u64> {
    let text = literal.value();
    let (number, unit) =
        text.trim().split_at(text.trim().bytes().take_while(u8::is_ascii_digit).count());
    let unit = UNITS.iter().find(|(name, _)| *name == unit.trim_start());
    let Some((_, scale)) = unit.filter(|_| !number.is_empty()) else {
        let message =
            "expected a whole number and one unit (`ms`, `s`, `m`, `h` or `d`), as in \"90m\"";
        return Err(Error::new(literal.span(), message));
    };
    number.parse::<u64>().ok().and_then(|number| number.checked_mul(*scale)).ok_or_else(|| {
        Error::new(literal.span(), "this duration is too long; a `ttl` can be \"forever\"")
    })
}
