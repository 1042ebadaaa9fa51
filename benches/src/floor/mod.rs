//! The least that idem's promises cost: its formats and its main checks, in the simplest code.
//!
//! These sides handle no failure, rival, lease or deploy, so they are not peers.

mod batcher;
pub mod durable;
pub mod memory;
pub mod mysql;
pub mod postgres;
pub mod redis;
pub mod sqlite;

use sha2::{Digest, Sha256};

use crate::workload::{REASON, Receipt, customer, receipt};

type Key = [u8; 32];

/// The key's hash, and its text.
fn key(amount: u64) -> (Key, Vec<u8>) {
    #[derive(serde::Serialize)]
    struct Fields {
        amount: u64,
        customer: &'static str,
        reason: &'static str,
    }
    let fields = Fields { amount, customer: customer(amount), reason: REASON };
    let text = serde_json::to_vec(&("charge", fields)).unwrap();
    (Sha256::digest(&text).into(), text)
}

fn encode(receipt: &Receipt) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    rmp_serde::encode::write_named(&mut bytes, receipt).unwrap();
    bytes
}

/// Reads a result, and writes it again to check that nothing was lost.
fn replay(bytes: &[u8]) -> Receipt {
    let receipt = rmp_serde::from_slice(bytes).unwrap();
    assert_eq!(encode(&receipt), bytes);
    receipt
}

/// Runs the body, and checks that its result will replay.
fn run(amount: u64) -> (Receipt, Vec<u8>) {
    let receipt = receipt(customer(amount), amount);
    let bytes = encode(&receipt);
    replay(&bytes);
    (receipt, bytes)
}
