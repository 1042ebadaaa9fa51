//! What the back ends implement, and the types that cross to them. It imports nothing above it.

pub(crate) mod hash;
pub(crate) mod store;
pub mod tx;
