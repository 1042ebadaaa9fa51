//! What the attribute's expansion calls. It is not public API.

pub use std::any::{type_name, type_name_of_val};
pub use std::ops::ControlFlow::{Break, Continue};
pub use std::option::Option::{self, None, Some};
pub use std::pin::pin;
pub use std::result::Result::{Err, Ok};
pub use std::time::Duration;

pub use crate::compare::origin::Origin;
pub use crate::compare::probe::{Accounted, Probe, Unaccounted};
pub use crate::engine::plan::Plan;
pub use crate::engine::run::{Run, carry};
pub use crate::engine::types::{FromIdem, Keep, Storable, types};
pub use crate::key::canonical::{Exemption, Use};
pub use crate::key::fields::{Fields, Order};
pub use crate::sync::block_on;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use crate::tx::Enlisted;

/// The traits that method lookup chooses between.
pub mod lookup {
    pub use crate::compare::probe::{
        ProbeData as _, ProbeIdem as _, ProbeMutable as _, ProbeOther as _,
    };
    pub use crate::engine::types::{
        HasEquality as _, LacksEquality as _, LocalError as _, SendError as _,
    };
}

/// Calls a sync body. Being passed as `FnOnce` lets the closure return what it borrows.
pub fn call<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Defines a macro that gives its first block if the feature is on, and its second if not. The
/// attribute cannot see this crate's features itself.
macro_rules! needs {
    ($name:ident, $feature:literal, $d:tt) => {
        #[cfg(feature = $feature)]
        #[doc(hidden)]
        #[macro_export]
        macro_rules! $name {
                                                            ($d on:tt $d off:tt) => { $d on };
                                                        }

        #[cfg(not(feature = $feature))]
        #[doc(hidden)]
        #[macro_export]
        macro_rules! $name {
                                                            ($d on:tt $d off:tt) => { $d off };
                                                        }

        pub use $name;
    };
}

needs!(__idem_needs_postgres, "postgres", $);
needs!(__idem_needs_sqlite, "sqlite", $);
needs!(__idem_needs_tokio, "tokio", $);
