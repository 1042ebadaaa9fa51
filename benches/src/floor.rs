//! The least that idem's formats cost: a SHA-256 of JSON, a map, and MessagePack.
//!
//! It has no reservation, fence, clock, comparison or canonical form, so it is not a peer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

use crate::harness::Side;
use crate::peers::in_memory;
use crate::workload::{REASON, Receipt, customer, receipt};

type Shards = [Mutex<HashMap<[u8; 32], Vec<u8>>>; 32];

async fn call(shards: Arc<Shards>, amount: u64) -> Receipt {
    #[derive(serde::Serialize)]
    struct Fields {
        amount: u64,
        customer: &'static str,
        reason: &'static str,
    }
    let text = serde_json::to_vec(&(
        "charge",
        Fields { amount, customer: customer(amount), reason: REASON },
    ))
    .unwrap();
    let key: [u8; 32] = Sha256::digest(text).into();
    let mut shard = shards[usize::from(key[0] % 32)].lock().unwrap();
    if let Some(bytes) = shard.get(&key) {
        return rmp_serde::from_slice(bytes).unwrap();
    }
    let (receipt, mut bytes) = (receipt(customer(amount), amount), Vec::with_capacity(256));
    rmp_serde::encode::write_named(&mut bytes, &receipt).unwrap();
    shard.insert(key, bytes);
    receipt
}

pub fn side() -> Side {
    in_memory("floor", Shards::default, call)
}
