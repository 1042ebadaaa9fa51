//! The HTTP layer, over real loopback sockets.

mod app;
mod checkout;
mod clients;
mod contract;
mod grpc;
mod handlers;
mod layer;
mod meaning;
mod protocols;
mod server;
