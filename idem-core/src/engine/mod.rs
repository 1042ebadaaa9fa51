//! The caller's side of a call: reserve, run the body, store how it ended.
//!
//! The attribute, [`Effect`](crate::Effect) and the HTTP layer all go through here. Everything is
//! async, and sync callers block on it.

#![allow(clippy::missing_errors_doc, reason = "it is public only for the attribute's expansion")]

#[cfg(feature = "tokio")]
pub(crate) mod detach;
pub(crate) mod hold;
mod inline;
pub(crate) mod plan;
pub(crate) mod run;
pub(crate) mod scope;
pub(crate) mod types;
