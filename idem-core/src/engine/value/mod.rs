//! Stored values: MessagePack with named fields, or the JSON that an operator supplied.
//!
//! A replay is the whole first value, or an error. Most values go straight through rmp-serde. The
//! few that it would misread are read through a [`Tree`].

mod loss;
mod notes;
mod outline;
mod reader;
mod tree;

use std::any::type_name;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::loss::are_alike;
use self::notes::Notes;
pub(crate) use self::outline::Outline;
use self::tree::Tree;
use crate::engine::key::recognize::JSON_NUMBER;

/// How deep a stored value may nest.
const MAX_DEPTH: usize = 256;

/// Why a value that was within the limit was not stored.
pub(crate) const GIVEN_UP: &str =
    "the store kept failing to write it, while it took smaller writes";

/// How a record's value is encoded, or why it has none. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Absent = 0,
    MessagePack = 1,
    Json = 2,
    /// The value was not stored. With no bytes, it was over the limit. With one byte, the store
    /// kept failing to write it.
    TooLarge = 3,
    /// MessagePack in which some nils stand for a `Some`, as its notes say.
    Annotated = 4,
    /// Its `Serialize` failed, or wrote bytes that do not hold all of it.
    Partial = 5,
}

impl Encoding {
    pub(crate) const ALL: [Self; 6] = [
        Self::Absent,
        Self::MessagePack,
        Self::Json,
        Self::TooLarge,
        Self::Annotated,
        Self::Partial,
    ];

    /// Returns the reason if a value with this encoding and these bytes cannot be replayed.
    pub(crate) fn fault(self, bytes: &[u8]) -> Option<&'static str> {
        match (self, bytes) {
            (Self::Absent, _) => Some("it was erased"),
            (Self::TooLarge, []) => Some("it was over the size limit"),
            (Self::TooLarge, _) => Some(GIVEN_UP),
            (Self::Annotated, []) => {
                Some("it held a `Some` of nothing, such as `Some(None)`, and was not stored")
            }
            (Self::Partial, []) => Some("its `Serialize` failed"),
            (Self::Partial, _) => Some(
                "read back, it was not equal to the first value. Its `Serialize` leaves something \
                 out, as `#[serde(skip)]` does, or its `Deserialize` reads it as another value",
            ),
            (Self::MessagePack | Self::Json | Self::Annotated, _) => None,
        }
    }
}

/// What a body returned, ready to store.
#[derive(Clone)]
pub(crate) struct Value {
    pub(crate) encoding: Encoding,
    pub(crate) bytes: Vec<u8>,
}

impl Value {
    pub(crate) fn missing(why: Encoding) -> Self {
        Self { encoding: why, bytes: Vec::new() }
    }

    pub(crate) fn given_up() -> Self {
        Self { encoding: Encoding::TooLarge, bytes: vec![0] }
    }

    #[inline]
    pub(crate) fn encode<T: Serialize>(value: &T, limit: usize) -> Self {
        match Self::write(value, 256) {
            None => Self::missing(Encoding::Partial),
            Some(written) if written.bytes.len() > limit => Self::missing(Encoding::TooLarge),
            Some(written) => written,
        }
    }

    #[inline]
    fn write<T: Serialize>(value: &T, capacity: usize) -> Option<Self> {
        let mut bytes = Vec::with_capacity(capacity);
        let mut serializer =
            rmp_serde::Serializer::new(&mut bytes).with_struct_map().with_human_readable();
        value.serialize(&mut serializer).ok()?;
        let notes = Notes::of(value)?;
        notes.append_to(&mut bytes);
        let encoding =
            if notes.somes.is_empty() { Encoding::MessagePack } else { Encoding::Annotated };
        Some(Self { encoding, bytes })
    }
}

/// Reads a stored value as a type that a deploy may have changed, or says why it cannot be read.
#[inline]
pub(crate) fn decode<T: Serialize + DeserializeOwned>(
    encoding: Encoding,
    bytes: &[u8],
) -> Result<T, String> {
    let value = read(encoding, bytes)?;
    match Value::write(&value, bytes.len()) {
        Some(again) if again.bytes != bytes => loss::check(encoding, bytes, &again).and(Ok(value)),
        _ => Ok(value),
    }
}

/// Reads a stored value, with no check that the type took all of it.
#[inline]
pub(crate) fn read<T: Serialize + DeserializeOwned>(
    encoding: Encoding,
    bytes: &[u8],
) -> Result<T, String> {
    static NUMBER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(JSON_NUMBER));
    if let Some(fault) = encoding.fault(bytes) {
        return Err(fault.into());
    }
    if encoding == Encoding::MessagePack && NUMBER.find(bytes).is_none() {
        let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
        deserializer.set_max_depth(MAX_DEPTH + 1);
        if let Ok(value) = T::deserialize(&mut deserializer) {
            return Ok(value);
        }
    }
    let (tree, notes) = Tree::parse(encoding, bytes)?;
    reader::read(&tree, &notes).map_err(|error| misfit::<T>(&error.to_string()))
}

/// A stored value as JSON text, for an operator who does not have its Rust type.
pub(crate) fn to_json(encoding: Encoding, bytes: &[u8]) -> Result<String, String> {
    match encoding.fault(bytes) {
        // A partial value is shown, because it may help an operator to correct the record.
        Some(fault) if encoding != Encoding::Partial || bytes.is_empty() => Err(fault.into()),
        _ => Tree::parse(encoding, bytes).map(|(tree, _)| tree.to_string()),
    }
}

/// Most of serde's messages quote the value, which may be secret. So this passes on only the
/// messages that never do.
fn misfit<T>(message: &str) -> String {
    let misfit = format!("it does not deserialize as `{}`", type_name::<T>());
    if message.starts_with("missing field") || message == reader::INEXACT {
        format!("{misfit}: {message}")
    } else if message.ends_with("128 is not supported") {
        format!(
            "{misfit}: serde cannot read a 128-bit integer inside an untagged or internally tagged \
             enum, or a flattened struct. Add `content = \"..\"` to the enum, or store the number as text"
        )
    } else {
        misfit
    }
}
