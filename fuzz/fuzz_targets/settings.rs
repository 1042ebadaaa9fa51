//! Each store takes any URL or refuses it, and no refusal shows its password or a control character.
//!
//! Opening a store would connect to it, so this includes the parsers' source instead.
#![no_main]

use idem_core::{store, tx};

#[allow(dead_code, reason = "the settings are parsed and never used")]
#[path = "../../idem-core/src/back"]
mod back {
    use crate::store::StoreError;

    mod tls;
    mod tokio_postgres;
    mod url;

    mod open {
        use std::sync::Arc;

        use super::StoreError;

        pub struct Password(pub Arc<dyn Fn() -> Result<String, StoreError>>);

        impl Password {
            pub async fn fetch(&self) -> Result<String, String> {
                unreachable!("nothing connects")
            }
        }
    }

    pub mod mysql {
        mod config;

        pub fn refusal(rest: &str) -> Option<super::StoreError> {
            config::Settings::parse(rest, None).err()
        }
    }

    pub mod postgres {
        mod config;

        use super::tokio_postgres::describe;

        const TIMEOUT: std::time::Duration = std::time::Duration::ZERO;

        pub fn refusal(rest: &str) -> Option<super::StoreError> {
            config::Settings::parse(rest, None).err()
        }
    }

    pub mod redis {
        mod settings;

        pub fn refusal(scheme: &str, rest: &str) -> Option<super::StoreError> {
            settings::Settings::parse(scheme, rest, None).err()
        }
    }

    /// Whether the URL has a parameter whose value would be opened as a file.
    pub fn names_a_file(rest: &str) -> bool {
        let is_file = |name: &str| ["cert", "key", "ca"].iter().any(|end| name.ends_with(end));
        url::ServerUrl::parse(rest)
            .is_ok_and(|url| url.parameters.iter().any(|(name, _)| is_file(name)))
    }
}

const PASSWORD: &str = "hunter2";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let rest = format!("//ana:{PASSWORD}@{text}");
    if text.contains(PASSWORD) || back::names_a_file(&rest) {
        return;
    }
    let redis = ["redis", "redis+cluster", "redis+sentinel"]
        .map(|scheme| back::redis::refusal(scheme, &rest));
    let sql = [back::mysql::refusal(&rest), back::postgres::refusal(&rest)];
    for refusal in redis.into_iter().chain(sql).flatten().map(|error| error.to_string()) {
        assert!(!refusal.contains(PASSWORD) && !refusal.contains(char::is_control), "{refusal:?}");
    }
});
