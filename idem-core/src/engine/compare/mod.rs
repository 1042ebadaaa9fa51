//! Comparison: the hashes that tell a retry from a different call with the same key.
//!
//! Each argument has a hash of its whole text. One that holds structs also has a hash for each
//! member, and a stamp of its type and the running build. `docs/formats.md` gives the layout.

mod difference;
pub(crate) mod origin;
pub(crate) mod rekeyed;

use std::any::type_name;
use std::env;
use std::sync::LazyLock;

use serde::Serialize;

use crate::KeyHash;
use crate::engine::key::canonical::{Encoder, Exemption, Split, Unencodable};

const DIGEST: usize = 16;

/// The prefix of the name of a member's hash. A stamp has this prefix as its whole name.
const MEMBER: &str = "\0";

/// The size of the executable, which serves to tell one build from the next.
static EXECUTABLE_SIZE: LazyLock<u64> =
    LazyLock::new(|| env::current_exe().and_then(|exe| exe.metadata()).map_or(0, |exe| exe.len()));

/// Named hashes. For each, a record keeps a MessagePack string and then 16 bytes.
#[derive(Clone, Default)]
pub(crate) struct Checks {
    stored: Vec<u8>,
    /// The arguments in `skip`. An earlier build may have compared them.
    pub(crate) skipped: &'static [&'static str],
    structs: Option<Box<Structs>>,
}

/// What is known about the arguments that hold structs, and is not stored.
#[derive(Clone, Default)]
struct Structs {
    /// The hashes of the whole text of partly exempt arguments. They are compared with a record
    /// that has no hashes of members.
    wholes: Vec<u8>,
    exempted: Vec<String>,
    /// The members that hold a `Some`.
    present: Vec<String>,
    /// The members whose names may be an enum's variants. A new name there never counts as a
    /// rename.
    flattened: Vec<String>,
}

impl Checks {
    pub(crate) fn add<T: Serialize + ?Sized>(
        &mut self,
        key: KeyHash,
        name: &str,
        value: &T,
        exemptions: &[Exemption],
    ) -> Result<(), Unencodable> {
        let mut encoder = Encoder::for_comparison();
        let whole = encoder.value(value);
        if exemptions.is_empty() {
            whole?;
            self.add_bytes(key, name, &encoder.take());
            if !encoder.has_members() {
                return Ok(());
            }
        } else if whole.is_ok() {
            push(&mut self.structs.get_or_insert_default().wholes, key, name, &encoder.take());
        }
        let mut stamp = vec![name, type_name::<T>()];
        stamp.extend(exemptions.iter().map(|exemption| exemption.path));
        self.add_members(key, name, Split::of(name, value, exemptions)?, &stamp.join(";"));
        Ok(())
    }

    fn add_members(&mut self, key: KeyHash, name: &str, mut split: Split, stamp: &str) {
        let structs = self.structs.get_or_insert_default();
        structs.exempted.append(&mut split.exempted);
        for column in split.columns() {
            push(&mut self.stored, key, &[MEMBER, &column.path].concat(), &column.text());
            if column.holds_a_some && column.path != name {
                structs.present.push(column.path.clone());
            }
            structs.flattened.extend(column.is_flattened.then(|| column.path.clone()));
        }
        if split.columns().next().is_some() {
            push(&mut self.stored, key, MEMBER, format!("{};{stamp}", *EXECUTABLE_SIZE).as_bytes());
        }
    }

    pub(crate) fn add_bytes(&mut self, key: KeyHash, name: &str, bytes: &[u8]) {
        push(&mut self.stored, key, name, bytes);
    }

    /// Adds an argument that is compared by its `meaning`, which is stored as the argument's only
    /// member. A record that lacks that member is compared by `bytes`.
    pub(crate) fn add_meaning(
        &mut self,
        key: KeyHash,
        name: &str,
        bytes: &[u8],
        meaning: Option<&[u8]>,
    ) {
        self.add_bytes(key, name, bytes);
        let digest = self.stored[self.stored.len() - DIGEST..].to_vec();
        let meaning =
            meaning.map_or([b"bytes", &digest[..]], |meaning| [b"means", meaning]).concat();
        push(&mut self.stored, key, &[MEMBER, name].concat(), &meaning);
        push(&mut self.stored, key, MEMBER, name.as_bytes());
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.stored
    }
}

/// Appends `name` and the hash of `bytes` to `list`. The hash is salted with the key, so that equal
/// values in two records do not look alike.
fn push(list: &mut Vec<u8>, key: KeyHash, name: &str, bytes: &[u8]) {
    list.reserve(64);
    rmp::encode::write_str(list, name).expect("a Vec takes any write");
    list.extend_from_slice(&KeyHash::of(&[&key.as_bytes()[..8], bytes]).as_bytes()[..DIGEST]);
}
