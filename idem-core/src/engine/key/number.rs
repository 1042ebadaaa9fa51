//! One spelling for each number: plain digits, with no exponent and no needless zero.

/// The most zeros that an exponent may ask for.
const MAX_ZEROS: usize = 4096;

pub(super) trait Float: Copy {
    fn is_finite(self) -> bool;

    /// A whole number's exact digits, so that it equals the integer. Otherwise the shortest digits
    /// that read back as the same float.
    fn canonical(self) -> String;
}

macro_rules! floats {
    ($($ty:ty),*) => {$(
        impl Float for $ty {
            fn is_finite(self) -> bool {
                self.is_finite()
            }

            fn canonical(self) -> String {
                // Adding zero turns -0 into 0.
                if self.fract() == 0.0 { format!("{:.0}", self + 0.0) } else { self.to_string() }
            }
        }
    )*};
}

floats!(f32, f64);

/// Respells a decimal number exactly. `None` if the text is not one.
pub(crate) fn plain(text: &str) -> Option<String> {
    let (sign, text) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }

    let digits = all.trim_start_matches('0');
    let scale = isize::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?;
    let before_point = isize::try_from(digits.len()).ok()?.checked_sub(scale)?;
    let digits = digits.trim_end_matches('0');
    let zeros = |count: usize| (count <= MAX_ZEROS).then(|| "0".repeat(count));
    Some(match before_point.unsigned_abs() {
        _ if digits.is_empty() => "0".into(),
        count if before_point <= 0 => format!("{sign}0.{}{digits}", zeros(count)?),
        count if count >= digits.len() => format!("{sign}{digits}{}", zeros(count - digits.len())?),
        count => format!("{sign}{}.{}", &digits[..count], &digits[count..]),
    })
}

/// Whether this is a number such as `40.00`, which has another spelling.
#[inline]
pub(super) fn has_trailing_zero(text: &str) -> bool {
    text.ends_with('0') && text.contains('.') && plain(text).is_some()
}

/// Whether a decimal that arrived as a float still has its exact digits. Every 15-digit number has
/// a float of its own, but longer numbers can round to the same float.
pub(super) fn survives_a_float(canonical: &str) -> bool {
    canonical.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count() <= 15
}

/// The spelling that this number has when `serde_json` is built without `arbitrary_precision`, so
/// that the feature changes no key. `None` if that spelling would lose digits.
pub(crate) fn as_json_reads_it(text: &str) -> Option<String> {
    let exact = plain(text)?;
    if text.parse::<u64>().is_ok() || text.parse::<i64>().is_ok() {
        return Some(exact);
    }
    let float: f64 = text.parse().ok()?;
    let canonical = float.canonical();
    (exact == canonical || exact == float.to_string()).then_some(canonical)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_number_becomes_one() {
        for (text, expected) in [
            ("40.00", "40"),
            ("0040", "40"),
            ("4E+1", "40"),
            ("-0.00", "0"),
            ("-1.50", "-1.5"),
            ("125e-2", "1.25"),
            ("0.5", "0.5"),
            ("5e-3", "0.005"),
            ("1.2e3", "1200"),
        ] {
            assert_eq!(plain(text).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn what_is_not_a_number_or_is_enormous_is_refused() {
        for text in
            ["", "-", ".", "1.2.3", "ana", "1e", "1e5000", "1e-5000", "1e-9223372036854775808"]
        {
            assert_eq!(plain(text), None, "{text}");
        }
    }

    #[test]
    fn fifteen_digits_survive_a_float() {
        assert!(survives_a_float("-0.00123456789012345"));
        assert!(survives_a_float("1234567890123.45"));
        assert!(!survives_a_float("12345678901234.56"));
    }

    #[test]
    fn arbitrary_precision_is_read_as_the_default_build_reads_it() {
        for (text, expected) in [
            ("18446744073709551615", Some("18446744073709551615")),
            ("-9223372036854775807", Some("-9223372036854775807")),
            ("0.10", Some("0.1")),
            ("1e23", Some("99999999999999991611392")),
            ("99999999999999991611392", Some("99999999999999991611392")),
            ("0.10000000000000000001", None),
            ("18446744073709551617", None),
        ] {
            assert_eq!(as_json_reads_it(text).as_deref(), expected, "{text}");
        }
    }
}
