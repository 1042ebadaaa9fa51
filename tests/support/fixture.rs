//! The records in `tests/fixtures`, which every release must open and replay.
//!
//! Never change a fixture, or the functions and expectations here. A new format adds files.

use std::time::Duration;

use idem_core::admin::Filter;
use idem_core::{ErrorKind, EventKind, Idem, State, idempotent};
use serde::{Deserialize, Serialize};

use crate::{Fail, kind};

/// The stored value.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// Who paid.
    pub customer: String,
    /// How much.
    pub cents: u64,
    /// An optional field.
    pub note: Option<String>,
}

/// The effect that wrote the records. It has no `name`, so its origin is stored too.
#[idempotent(key = fields(customer, card), redact(card), store = idem, ttl = "forever", wait = "0s", skip(body))]
pub fn charge(
    idem: &Idem,
    customer: &str,
    card: &str,
    cents: u64,
    body: &dyn Fn() -> Result<(), Fail>,
) -> Result<Receipt, Fail> {
    body()?;
    Ok(Receipt { customer: customer.into(), cents, note: None })
}

/// Asserts that a store loaded from a format 1 fixture behaves as when it was written.
pub fn check_format_1(idem: &Idem) {
    let call = |customer, cents| charge(idem, customer, "4242", cents, &|| Err(Fail::Rejected));
    let receipt = |customer: &str| Receipt { customer: customer.into(), cents: 4000, note: None };
    assert_eq!(call("done", 4000).unwrap(), receipt("done"));
    assert_eq!(call("resolved", 4000).unwrap(), receipt("resolved"));
    assert_eq!(kind(call("done", 1200)), ErrorKind::Mismatch);
    assert_eq!(kind(call("running", 4000)), ErrorKind::InProgress);
    assert_eq!(kind(call("failed", 4000)), ErrorKind::InDoubt);
    assert_eq!(kind(call("lapsed", 4000)), ErrorKind::InDoubt);
    assert_eq!(kind(call("erased", 4000)), ErrorKind::Unreadable);

    let cleared = Filter::default().field("customer", "cleared").field("card", "4242");
    let cleared = idem.list(cleared).next().unwrap().unwrap();
    assert_eq!((cleared.effect(), cleared.state()), ("charge", State::Free));
    assert!(cleared.age() > Duration::ZERO);
    let history: Vec<_> =
        cleared.history().into_iter().map(|event| (event.kind, event.reason)).collect();
    let expected =
        [(EventKind::Reserved, ""), (EventKind::Failed, ""), (EventKind::NotHappened, "checked")];
    assert_eq!(history, expected.map(|(kind, reason)| (kind, reason.to_owned())));
    for customer in ["cleared", "released"] {
        assert_eq!(charge(idem, customer, "4242", 4000, &|| Ok(())).unwrap(), receipt(customer));
    }
}
