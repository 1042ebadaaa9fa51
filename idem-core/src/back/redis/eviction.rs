//! Notices a server that has evicted keys, or may. `durable=false` does not waive this check, because
//! eviction loses records in ordinary running.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use super::settings::Address;
use crate::store::StoreError;

/// The lowest count of evicted keys that each server has reported. It outlives the connections, so
/// that an eviction between two of them is noticed too. A restart or `CONFIG RESETSTAT` lowers a count.
#[derive(Default)]
pub(super) struct Evictions(Mutex<BTreeMap<Address, u64>>);

impl Evictions {
    /// Takes the server's replies to `INFO memory` and `INFO stats`.
    pub(super) fn check(
        &self,
        server: &Address,
        memory: &str,
        stats: &str,
    ) -> Result<(), StoreError> {
        if let Some(count) = field(stats, "\nevicted_keys:").and_then(|count| count.parse().ok()) {
            let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let lowest = counts.entry(server.clone()).or_insert(count);
            *lowest = count.min(*lowest);
            if count > *lowest {
                return Err(StoreError::lost(
                    "Redis has evicted keys. Set `maxmemory-policy noeviction`",
                ));
            }
        }
        match (field(memory, "\nmaxmemory:"), field(memory, "\nmaxmemory_policy:")) {
            (Some("0"), _) | (_, None | Some("noeviction")) => Ok(()),
            // The batch's writes were made, so this is not a refusal.
            (_, Some(policy)) => Err(StoreError::unknown(format!(
                "Redis has `maxmemory-policy {}`, so it can evict records. Set `maxmemory-policy noeviction`",
                policy.escape_debug()
            ))),
        }
    }
}

/// Finds one value in the text of `INFO`. Each check needs only three, so this is cheaper than parsing
/// an `InfoDict`.
fn field<'a>(info: &'a str, label: &str) -> Option<&'a str> {
    info.split_once(label)?.1.lines().next()
}
