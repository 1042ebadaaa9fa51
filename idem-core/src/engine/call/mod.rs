//! The caller's side of a call: reserve the key, run the body, store how it ended.
//!
//! Every front end goes through here. Everything is async, and sync callers block on it.

#![allow(
    clippy::missing_errors_doc,
    reason = "much of it is public only for the attribute's expansion"
)]

mod admission;
pub(crate) mod bulk;
pub(crate) mod carry;
mod claim;
pub(crate) mod codec;
pub(crate) mod context;
mod deadline;
#[cfg(feature = "tokio")]
pub(crate) mod detach;
mod earlier;
pub(crate) mod plan;
pub(crate) mod reservation;
pub(crate) mod run;
pub(crate) mod savepoint;
mod sharing;
pub(crate) mod transaction;
mod undo;
pub(crate) mod with;
