//! The traits that the back ends implement, and the types that they exchange with the engine. This
//! module imports nothing from `engine`, `front` or `back`.

pub(crate) mod hash;
pub(crate) mod store;
pub mod tx;
