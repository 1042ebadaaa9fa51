//! The HTTP layer, over real loopback sockets.

mod checkout;
mod contract;
mod layer;
mod server;
