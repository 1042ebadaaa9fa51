//! What the attribute's expansion calls. It is not public API.

mod probe;
mod types;

pub use std::any::{type_name, type_name_of_val};
pub use std::ops::ControlFlow::{Break, Continue};
pub use std::option::Option::{self, None, Some};
pub use std::pin::pin;
pub use std::result::Result::{self, Err, Ok};
pub use std::sync::OnceLock;
pub use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
pub use std::time::Duration;

pub use inventory::submit;
pub use serde::{Deserializer, Serializer};

pub use self::probe::{Accounted, Probe, Unaccounted};
pub use self::types::{Fallible, FromIdem, Storable, types};
pub use crate::engine::call::carry::{Keep, carry};
pub use crate::engine::call::plan::{Plan, Target};
pub use crate::engine::call::run::Run;
pub use crate::engine::call::transaction::TxCall;
pub use crate::engine::call::with::With;
pub use crate::engine::catalogue::declaration::{
    Declaration, Declared, DeclaredField, DeclaredKey, Hint,
};
pub use crate::engine::compare::origin::Origin;
pub use crate::engine::compare::rekeyed::NewField;
pub use crate::engine::key::canonical::{Exemption, Use};
pub use crate::engine::key::fields::Fields;
pub use crate::engine::sync::block_on;

/// The traits that method lookup chooses between.
pub mod lookup {
    pub use super::probe::{ProbeData as _, ProbeIdem as _, ProbeMutable as _, ProbeOther as _};
    pub use super::types::{HasEquality as _, LacksEquality as _, LocalError as _, SendError as _};
}

/// The `store` option.
#[must_use]
pub fn store(idem: &crate::Idem) -> Option<&crate::Idem> {
    Some(idem)
}

/// Calls a sync body. Being passed as `FnOnce` lets the closure return what it borrows.
pub fn call<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Gives its first block if the `tokio` feature is on, and its second if not. The attribute cannot
/// see this crate's features itself.
#[cfg(feature = "tokio")]
#[doc(hidden)]
#[macro_export]
macro_rules! __idem_needs_tokio {
    ($on:tt $off:tt) => {
        $on
    };
}

#[cfg(not(feature = "tokio"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __idem_needs_tokio {
    ($on:tt $off:tt) => {
        $off
    };
}

pub use __idem_needs_tokio;
