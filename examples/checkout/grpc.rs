//! The same checkout as a gRPC call: `rpc Checkout (Cart) returns (google.protobuf.Int64Value)`.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::response::IntoResponse;
use idem_core::Attempt;
use tonic::server::Grpc;
use tonic::{Response, Status};
use tonic_prost::ProstCodec;

use crate::shop::{Cart, Shop};

/// Answers with the order's id. A generated tonic service goes behind the layer in the same way.
pub(crate) async fn checkout(
    State(shop): State<Arc<Shop>>,
    Extension(attempt): Extension<Attempt>,
    request: Request,
) -> impl IntoResponse {
    let customer = crate::customer(request.headers()).unwrap_or_default();
    let handler = tower::service_fn(|cart: tonic::Request<Cart>| {
        let (shop, attempt, customer) = (shop.clone(), attempt.clone(), customer.clone());
        async move {
            if cart.get_ref().cents == 0 {
                return Err(Status::invalid_argument("The cart is empty"));
            }
            let order = crate::buy(shop, attempt, customer, cart.into_inner()).await;
            order
                .map(|order| Response::new(order.id))
                .ok_or_else(|| Status::unavailable(crate::UNFINISHED))
        }
    });
    Grpc::new(ProstCodec::default()).unary(handler, request).await
}
