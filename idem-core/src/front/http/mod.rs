//! `Idempotency-Key` for HTTP: a tower layer that replays the whole response.
//!
//! ```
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
//! # Ok::<_, idem_core::Error>(())
//! ```
//!
//! A handler finds its [`Attempt`](crate::Attempt) in the request's extensions, and can overrule
//! what becomes of the key with a [`Disposition`]. To shut down gracefully, await
//! [`Idem::flush_async`](crate::Idem::flush_async) after the server: it waits for the handlers
//! whose clients hung up. `docs/http.md` lists every answer.

mod body;
mod grpc;
mod handler;
mod header;
mod layer;
mod meaning;
mod problem;
mod rules;
mod service;
pub(crate) mod stored;

pub use self::body::Body;
pub use self::handler::{json, refusal};
pub use self::layer::IdempotencyLayer;
pub use self::rules::Disposition;
pub use self::service::Idempotency;
pub use crate::OnError;
