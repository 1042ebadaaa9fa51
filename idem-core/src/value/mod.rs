//! Stored values: MessagePack with named fields, or the JSON that an operator supplied.

mod nil;

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// How deep a stored value may nest.
const MAX_DEPTH: usize = 256;

/// How a record's value is encoded, or why it has none. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Absent = 0,
    MessagePack = 1,
    Json = 2,
    TooLarge = 3,
    Inexact = 4,
    Unserializable = 5,
}

impl Encoding {
    pub(crate) const ALL: [Self; 6] = [
        Self::Absent,
        Self::MessagePack,
        Self::Json,
        Self::TooLarge,
        Self::Inexact,
        Self::Unserializable,
    ];

    /// Why there is nothing to replay, if so.
    pub(crate) fn fault(self) -> Option<&'static str> {
        match self {
            Self::MessagePack | Self::Json => None,
            Self::Absent => Some("it was erased"),
            Self::TooLarge => Some("it was over the size limit"),
            Self::Inexact => Some(
                "it held a `Some` of nothing, such as `Some(None)` or `Some(())`, which would \
                 replay as `None`. Use an enum instead",
            ),
            Self::Unserializable => Some("its `Serialize` failed"),
        }
    }
}

/// What a body returned, ready to store.
pub(crate) struct Value {
    pub(crate) encoding: Encoding,
    pub(crate) bytes: Vec<u8>,
}

impl Value {
    pub(crate) fn missing(why: Encoding) -> Self {
        Self { encoding: why, bytes: Vec::new() }
    }

    #[inline]
    pub(crate) fn encode<T: Serialize>(value: &T, limit: usize) -> Self {
        let mut bytes = Vec::with_capacity(256);
        let mut serializer =
            rmp_serde::Serializer::new(&mut bytes).with_struct_map().with_human_readable();
        if value.serialize(&mut serializer).is_err() {
            Self::missing(Encoding::Unserializable)
        } else if bytes.len() > limit {
            Self::missing(Encoding::TooLarge)
        } else if has_a_nil(&bytes) && nil::hides_a_some(value) {
            Self::missing(Encoding::Inexact)
        } else {
            Self { encoding: Encoding::MessagePack, bytes }
        }
    }
}

/// With no early exit the compiler vectorizes this, which `contains` does not get.
fn has_a_nil(bytes: &[u8]) -> bool {
    let nil = rmp::Marker::Null.to_u8();
    bytes.iter().fold(u8::MAX, |least, byte| least.min(byte ^ nil)) == 0
}

/// Reads a stored value, or says why it cannot be read.
#[inline]
pub(crate) fn decode<T: DeserializeOwned>(encoding: Encoding, bytes: &[u8]) -> Result<T, String> {
    if let Some(fault) = encoding.fault() {
        return Err(fault.into());
    }
    if encoding == Encoding::Json {
        return serde_json::from_slice(bytes).map_err(|error| misfit::<T>(&error.to_string()));
    }
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
    deserializer.set_max_depth(MAX_DEPTH + 1);
    T::deserialize(&mut deserializer).map_err(|error| match error {
        rmp_serde::decode::Error::DepthLimitExceeded => {
            format!("it nests deeper than {MAX_DEPTH} levels")
        }
        error => misfit::<T>(&error.to_string()),
    })
}

/// Most of serde's messages quote the value, so only the one that cannot is passed on.
fn misfit<T>(message: &str) -> String {
    let name = type_name::<T>();
    if message.starts_with("missing field") {
        format!("it does not deserialize as `{name}`: {message}")
    } else {
        format!("it does not deserialize as `{name}`")
    }
}
