//! What tells one service from another on the same store.

use std::any::type_name;
use std::env;

#[derive(Clone)]
pub(super) enum ServiceName {
    /// The names of the crate and the executable. They are compared, and are not in the key.
    Unnamed(String),
    /// A name that the program gave. It is in the key.
    Named(String),
}

impl ServiceName {
    /// The service in this executable whose `scope` function has the type `F`.
    pub(super) fn with_scope<F>() -> Self {
        let own_crate = type_name::<F>().split("::").next().unwrap_or_default();
        let program = env::current_exe().unwrap_or_default();
        let program = program.file_name().unwrap_or_default().to_string_lossy();
        Self::Unnamed(format!("{own_crate} {}", without_version(&program)))
    }
}

/// Removes the version or hash that a deploy may put in the executable's name: every word that has
/// a digit, except the first word.
fn without_version(program: &str) -> String {
    let words = program.split(|c: char| !c.is_alphanumeric()).enumerate();
    let is_version = |word: &str| word.bytes().any(|byte| byte.is_ascii_digit());
    let kept = words.filter(|(at, word)| *at == 0 || !is_version(word)).map(|(_, word)| word);
    kept.collect::<Vec<_>>().join("-")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_version_or_a_hash_is_no_part_of_a_programs_name() {
        let names = ["s3-api", "s3_api-v1.20.3", "s3-api.9f3ca1b", "s3-worker", "s4-api"];
        let expected = ["s3-api", "s3-api", "s3-api", "s3-worker", "s4-api"];
        assert_eq!(names.map(super::without_version), expected);
    }
}
