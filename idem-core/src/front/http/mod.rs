//! `Idempotency-Key` for HTTP and gRPC: a middleware that replays the whole response.
//!
//! It is a tower layer for axum and tonic, and a middleware for actix-web. The rules are the same.
//!
//! ```
//! # #[cfg(feature = "http")] {
//! use axum::{Router, routing::post};
//! use idem_core::Idem;
//! use idem_core::http::{IdempotencyLayer, OnError};
//!
//! /// Put in the request's extensions by authentication, which runs first.
//! #[derive(Clone)]
//! struct Customer(String);
//!
//! let idem = Idem::open("memory:")?;
//! let caller = |request: &axum::http::request::Parts| {
//!     request.extensions.get::<Customer>().map(|customer| customer.0.clone())
//! };
//! let app: Router = Router::new()
//!     .route("/checkout", post(async || "paid"))
//!     .layer(IdempotencyLayer::new(idem, caller, OnError::Doubt));
//! # }
//! # Ok::<_, idem_core::Error>(())
//! ```
//!
//! A handler finds its [`Attempt`](crate::Attempt) in the request's extensions, and can overrule
//! what becomes of the key with a [`Disposition`]. To shut down gracefully, await
//! [`Idem::flush_async`](crate::Idem::flush_async) after the server: it waits for the handlers
//! whose clients hung up. [The manual](crate::manual::http) lists every answer.

/// Makes the module `json`, for a framework's own `Json` wrapper.
macro_rules! json_module {
    ($($json:ident)::+) => {
        /// For `with`: stores a `Json` as the value inside it.
        #[allow(clippy::missing_errors_doc, reason = "they are serde's")]
        pub mod json {
            use ::$($json)::+;
            use serde::{Deserialize, Deserializer, Serialize, Serializer};

            /// Writes the value.
            pub fn serialize<T: Serialize, S: Serializer>(
                value: &Json<T>,
                serializer: S,
            ) -> Result<S::Ok, S::Error> {
                value.0.serialize(serializer)
            }

            /// Reads the value.
            pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
                deserializer: D,
            ) -> Result<Json<T>, D::Error> {
                T::deserialize(deserializer).map(Json)
            }
        }
    };
}

// These modules depend on no web framework.
mod body;
mod exchange;
mod grpc;
mod header;
mod layer;
mod meaning;
mod problem;
mod rules;
mod service_name;
pub(crate) mod stored;

#[cfg(feature = "actix-web-4")]
pub mod actix;
#[cfg(feature = "http")]
pub mod axum;
#[cfg(feature = "tonic-0_14")]
pub mod tonic;
#[cfg(feature = "http")]
mod tower;

pub use self::body::Body;
pub use self::layer::IdempotencyLayer;
pub use self::rules::Disposition;
#[cfg(feature = "http")]
pub use self::tower::Idempotency;
pub use crate::OnError;
