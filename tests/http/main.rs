//! The HTTP layer, over real loopback sockets.

mod checkout;
mod contract;
mod handlers;
mod layer;
mod meaning;
mod protocols;
mod server;
