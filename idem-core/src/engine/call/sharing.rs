//! Keeps two calls from overlapping on a transaction that they reach by a shared reference.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Mutex;

use super::context::CallContext;
use crate::KeyHash;
use crate::engine::sync::lock;
use crate::store::StoreError;

/// For each transaction's address, the calls that are using it, the innermost last.
static USERS: Mutex<BTreeMap<usize, Vec<KeyHash>>> = Mutex::new(BTreeMap::new());

/// One call's use of a transaction. Dropping it ends the use.
pub(super) struct Use {
    address: usize,
    key: KeyHash,
}

impl Use {
    /// Fails if another call is using the transaction, unless that call's body is making this call.
    pub(super) fn begin(address: usize, key: KeyHash) -> Result<Self, StoreError> {
        let mut users = lock(&USERS);
        let users = users.entry(address).or_default();
        if users.last().is_some_and(|user| !CallContext::is_inside(*user)) {
            return Err(StoreError::refused(
                "another call is using this transaction. Await one call before you start the next, or \
                 use a `Batch`",
            ));
        }
        users.push(key);
        Ok(Self { address, key })
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        if let Entry::Occupied(mut users) = lock(&USERS).entry(self.address) {
            users.get_mut().retain(|user| *user != self.key);
            if users.get().is_empty() {
                users.remove();
            }
        }
    }
}
