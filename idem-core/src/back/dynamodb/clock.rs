//! Compares this machine's clock with DynamoDB's. A host whose clock ran ahead would take live
//! leases for lapsed, and live records for expired.

use aws_sdk_dynamodb::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_dynamodb::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_dynamodb::error::BoxError;
use aws_sdk_dynamodb::primitives::{DateTime, DateTimeFormat};

use crate::store;

/// How many seconds the two clocks may differ by. A `Date` header is rounded down, and an answer
/// may take four seconds to arrive.
const TOLERANCE: u64 = 10;

#[derive(Debug)]
pub(super) struct ClockCheck;

impl Intercept for ClockCheck {
    fn name(&self) -> &'static str {
        "idem's clock check"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let date = context.response().headers().get("date");
        let date = date.and_then(|date| DateTime::from_str(date, DateTimeFormat::HttpDate).ok());
        match date.map(|date| date.secs().abs_diff((store::now() / 1000).cast_signed())) {
            Some(apart) if apart > TOLERANCE => Err(format!(
                "this machine's clock is {apart} s from DynamoDB's, and leases and expiry go by it. \
                 Set the clock"
            )
            .into()),
            _ => Ok(()),
        }
    }
}
