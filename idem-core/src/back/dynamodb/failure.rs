//! What the SDK's errors mean.

use std::error::Error;
use std::iter;

use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};

use crate::store::StoreError;

/// The codes for throttling and for conflicts. Nothing was written, and a later try may succeed.
const BUSY: [&str; 5] = [
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "ThrottlingException",
    "TransactionConflictException",
    "ReplicatedWriteConflictException",
];

/// Converts an SDK error. The message never quotes the whole response, which can hold an item.
#[expect(clippy::needless_pass_by_value, reason = "it is passed to `map_err`")]
pub(super) fn failure<E: ProvideErrorMetadata + Error + 'static>(error: SdkError<E>) -> StoreError {
    if let SdkError::ServiceError(answer) = &error {
        let (code, status) = (error.code().unwrap_or("an error"), answer.raw().status());
        // The later lines of a complaint about a signature repeat the session's token.
        let detail = error.message().and_then(|text| text.lines().next()).unwrap_or_default();
        let message = format!("DynamoDB answered {status} with {code}: {detail}");
        return match error.code() {
            Some(code) if BUSY.contains(&code) => StoreError::busy(message),
            Some(_) if status.is_client_error() => StoreError::refused(message),
            _ => StoreError::unknown(message),
        };
    }
    let causes = || iter::successors(error.source(), |&cause| cause.source());
    let message = causes().fold(error.to_string(), |message, cause| format!("{message}: {cause}"));
    let is_unsent = |cause: &(dyn Error + 'static)| {
        cause.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect)
    };
    match error {
        SdkError::TimeoutError(_) => StoreError::unknown("DynamoDB did not answer in time"),
        _ if causes().any(is_unsent) => {
            StoreError::refused(format!("cannot connect to DynamoDB: {message}"))
        }
        _ => StoreError::unknown(format!("DynamoDB: {message}")),
    }
}
