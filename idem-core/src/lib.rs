// The test suite runs the README's examples, because they need dependencies that this crate lacks.
#![cfg_attr(all(doc, not(doctest)), doc = manual::links!())]
#![cfg_attr(not(doctest), doc = include_str!(concat!("../", env!("CARGO_PKG_README"))))]
#![cfg_attr(docsrs, feature(doc_cfg))]

// `front` calls `engine`, which calls the traits in `seam`, which `back` implements. See
// `docs/architecture.md`.
mod back;
mod engine;
mod front;
mod seam;

#[cfg(all(doc, not(doctest)))]
pub mod manual;

/// Where records are kept, and the traits that a store of your own implements.
///
/// A store holds no policy. It is a clock, a compare-and-set on opaque rows, a scan and a purge.
/// `testing::check_store` tests an implementation against the rules of [`Store`].
pub mod store {
    #[cfg(feature = "mysql")]
    pub use crate::back::mysql::schema as mysql_schema;
    #[cfg(feature = "postgres")]
    pub use crate::back::postgres::schema as postgres_schema;
    pub use crate::back::{Options, open, open_async};
    pub use crate::seam::store::*;
}

pub use self::engine::admin;
#[cfg(feature = "agent")]
pub use self::front::agent;
#[doc(hidden)]
pub use self::front::attribute as __private;
pub use self::front::effect;
#[cfg(any(feature = "http", feature = "actix-web-4"))]
pub use self::front::http;
#[cfg(feature = "testing")]
pub use self::front::testing;
pub use self::seam::tx;

/// Runs a function's effect once, and replays its whole result to every retry.
///
#[cfg_attr(all(doc, not(doctest)), doc = manual::links!())]
#[doc = include_str!("../docs/attribute.md")]
pub use idem_macros::idempotent;

pub use self::engine::attempt::Attempt;
#[cfg(feature = "tokio")]
pub use self::engine::call::detach::{Detached, Detacher};
pub use self::engine::call::reservation::{Concluding, Replay, Reservation, Reserved};
pub use self::engine::doubts::Doubt;
pub use self::engine::error::{Advice, Error, ErrorKind};
pub use self::engine::failure::{Conclusion, Failure, OnError};
pub use self::engine::idem::{DefaultGuard, Idem};
pub use self::engine::input::KeyBuilder;
pub use self::engine::key::Key;
pub use self::engine::record::history::{Event, EventKind};
pub use self::engine::record::{Record, State};
pub use self::front::builder::Builder;
#[doc(inline)]
pub use self::front::effect::{Batch, Effect, Outcome};
pub use self::front::reconciler::{Reconciler, Reconciling};
pub use self::seam::hash::KeyHash;
#[doc(inline)]
pub use self::seam::store::{AsyncStore, Store};

/// Marks the point in a body before which nothing has happened. An error before it frees the key,
/// and one after it is judged by `on_error` or `Failure`.
///
/// The mark must be a statement of the body itself, and not of a block inside it, so that no path
/// can act without passing it. In a body with no mark, `on_error` or `Failure` judges every error.
///
/// ```
/// # fn load(_: u64) -> std::io::Result<u64> { Ok(1) }
/// # fn pay(_: u64) -> std::io::Result<()> { Ok(()) }
/// #[idem_core::idempotent(key = fields(order), on_error = doubt)]
/// fn charge(order: u64) -> std::io::Result<()> {
///     let cents = load(order)?;
///     idem_core::effect_starts!();
///     pay(cents)
/// }
/// ```
#[macro_export]
macro_rules! effect_starts {
    () => {
        ::core::compile_error!(
            "`effect_starts!()` must be a statement of an `#[idempotent]` function's own body, and not of \
             a block inside it. It takes no attribute, and has no use under `tx`"
        )
    };
    ($mark:ident) => {
        $mark.store(true, ::core::sync::atomic::Ordering::Relaxed)
    };
}
