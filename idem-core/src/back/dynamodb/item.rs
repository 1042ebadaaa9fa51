//! Converts between a row and a DynamoDB item. DynamoDB has no clock to ask, so every time here is
//! this machine's.

use std::collections::HashMap;

use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::AttributeValue::{self, B, N, S};

use crate::KeyHash;
use crate::store::{Row, StoreError, Write};

pub(super) type Item = HashMap<String, AttributeValue>;

/// The partition key, in hex.
pub(super) const KEY: &str = "key_hash";
pub(super) const VERSION: &str = "version";
/// A copy of the key, present only while the effect is running or in doubt. The index on this
/// attribute has the same name.
pub(super) const UNSETTLED: &str = "unsettled";
/// When the item expires, in Unix milliseconds. idem reads this one.
pub(super) const EXPIRES_AT: &str = "expires_at";
/// When the item expires, in Unix seconds. DynamoDB's time to live reads this one.
pub(super) const TTL: &str = "ttl";
const WRITTEN_AT: &str = "written_at";
const DATA: &str = "data";

/// An item holds 400 KiB, and its other attributes and their names take under 512 bytes.
const LARGEST_DATA: usize = (400 << 10) - 512;

pub(super) fn number(number: u64) -> AttributeValue {
    N(number.to_string())
}

pub(super) fn binary(bytes: &[u8]) -> AttributeValue {
    B(Blob::new(bytes))
}

/// The item that `write` leaves, if it is made at `now`.
pub(super) fn encode(key: KeyHash, write: &Write, now: u64) -> Result<Item, StoreError> {
    if write.data.len() > LARGEST_DATA {
        return Err(StoreError::refused(
            "the record, with its key fields and kept arguments, is over the 400 KB that a \
             DynamoDB item holds",
        ));
    }
    let always = [
        (KEY, S(key.to_string())),
        (VERSION, binary(write.version.as_bytes())),
        (WRITTEN_AT, number(now)),
        (DATA, binary(&write.data)),
    ];
    let expiry = write.life.map(|life| now.saturating_add(life));
    let expiry = expiry.map(|at| [(EXPIRES_AT, number(at)), (TTL, number(at.div_ceil(1000)))]);
    let unsettled = write.unsettled.then(|| (UNSETTLED, S(key.to_string())));
    let attributes = always.into_iter().chain(unsettled).chain(expiry.into_iter().flatten());
    Ok(attributes.map(|(name, value)| (name.into(), value)).collect())
}

/// Returns `None` for an item that is not a row, such as the one that names the format.
pub(super) fn key(item: &Item) -> Option<KeyHash> {
    KeyHash::from_hex(item.get(KEY)?.as_s().ok()?)
}

pub(super) fn read_number(item: &Item, name: &str) -> Option<u64> {
    item.get(name)?.as_n().ok()?.parse().ok()
}

pub(super) fn decode(mut item: Item) -> Result<Row, StoreError> {
    let written_at = read_number(&item, WRITTEN_AT);
    let (Some(B(version)), Some(written_at), Some(B(data))) =
        (item.remove(VERSION), written_at, item.remove(DATA))
    else {
        return Err(foreign());
    };
    let version = <[u8; 16]>::try_from(version.as_ref()).map_err(|_| foreign())?;
    Ok(Row::new(version.into(), written_at, data.into_inner()))
}

/// Decodes `item`, unless it has expired by `now`. DynamoDB may keep an expired item for days.
pub(super) fn live(item: Option<Item>, now: u64) -> Result<Option<Row>, StoreError> {
    let is_live = |item: &Item| read_number(item, EXPIRES_AT).is_none_or(|at| now < at);
    item.filter(is_live).map(decode).transpose()
}

fn foreign() -> StoreError {
    StoreError::refused("the table has an item under an effect's key that idem did not write")
}
