//! What the attribute needs to go straight on a tonic handler.
//!
//! ```
//! use idem_core::http::tonic::{refusal, response};
//! use tonic::{Request, Response, Status};
//!
//! #[derive(Clone, PartialEq, prost::Message)]
//! struct Charge {
//!     #[prost(string, tag = "1")]
//!     order: String,
//!     #[prost(uint64, tag = "2")]
//!     cents: u64,
//! }
//!
//! #[idem_core::idempotent(
//!     key = fields(order = request.get_ref().order), check = fields(cents = request.get_ref().cents),
//!     on_error = doubt, map_err = refusal, with = response,
//! )]
//! async fn charge(request: Request<Charge>) -> Result<Response<String>, Status> {
//!     Ok(Response::new(format!("charged {}", request.get_ref().cents)))
//! }
//! ```

use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

use super::problem::{Problem, STEP_REFUSED};
use crate::Error;

/// For `map_err`: refuses a call with the status that the layer would give.
#[must_use]
pub fn refusal(error: Error) -> Status {
    let (code, message) = Problem::StepRefused(error).into_grpc();
    let mut status = Status::new(Code::from_i32(code.into()), message);
    status.metadata_mut().insert(STEP_REFUSED, MetadataValue::from_static("true"));
    status
}

/// For `with`: stores a [`Response`](tonic::Response) as its protobuf message and its metadata.
#[allow(clippy::missing_errors_doc, reason = "they are serde's")]
pub mod response {
    use bytes::Bytes;
    use prost::Message;
    use serde::de::Error as _;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use tonic::metadata::MetadataMap;
    use tonic::{Extensions, Response};

    use super::super::stored::Headers;

    #[derive(Serialize, Deserialize)]
    struct Stored {
        #[serde(default)]
        metadata: Headers,
        message: Bytes,
    }

    /// Writes the response, without its extensions.
    pub fn serialize<T: Message, S: Serializer>(
        response: &Response<T>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let metadata = Headers::of(response.metadata().as_ref());
        Stored { metadata, message: response.get_ref().encode_to_vec().into() }
            .serialize(serializer)
    }

    /// Reads the response.
    pub fn deserialize<'de, T: Message + Default, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Response<T>, D::Error> {
        let Stored { metadata, message } = Stored::deserialize(deserializer)?;
        let message = T::decode(message).map_err(D::Error::custom)?;
        Ok(Response::from_parts(
            MetadataMap::from_headers(metadata.into()),
            message,
            Extensions::new(),
        ))
    }
}
