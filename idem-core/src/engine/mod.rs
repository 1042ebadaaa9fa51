//! The core: keys, comparison and values, then the driver, the protocol and the record.

pub mod admin;
pub(crate) mod attempt;
pub(crate) mod call;
pub(crate) mod catalogue;
pub(crate) mod compare;
pub(crate) mod doubts;
pub(crate) mod driver;
pub(crate) mod error;
pub(crate) mod failure;
pub(crate) mod idem;
pub(crate) mod input;
pub(crate) mod key;
pub(crate) mod protocol;
pub(crate) mod record;
#[cfg(test)]
mod simulation;
pub(crate) mod sync;
pub(crate) mod telemetry;
mod text;
pub(crate) mod time;
pub(crate) mod value;
