//! The four incidents that idem exists to prevent.

use std::assert_matches;
use std::collections::BTreeMap;

use idem_core::admin::Filter;
use idem_core::{ErrorKind, Idem, State, idempotent};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use support::{Fail, File, Ledger, assert_says, memory, refusal};

fn on_each_store(test: impl Fn(&Idem, &Ledger)) {
    let file = File::new();
    for idem in [memory(), file.open()] {
        let _default = idem.set_default();
        test(&idem, &Ledger::default());
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Response {
    status: u16,
    headers: BTreeMap<String, String>,
    body: String,
}

#[test]
fn a_retry_gets_the_whole_response_and_not_a_bare_status() {
    #[idempotent(key = fields(cart), skip(ledger))]
    fn checkout(ledger: &Ledger, cart: u32) -> Result<Response, Fail> {
        let order = ledger.act("charge");
        let headers = [("location".into(), format!("/orders/{order}"))].into();
        Ok(Response { status: 201, headers, body: format!(r#"{{"order":{order}}}"#) })
    }
    on_each_store(|_, ledger| {
        let headers = [("location".into(), "/orders/1".into())].into();
        let expected = Response { status: 201, headers, body: r#"{"order":1}"#.into() };
        for _ in 0..=3 {
            assert_eq!(checkout(ledger, 7).unwrap(), expected);
        }
        assert_eq!(ledger.entries(), ["charge"]);
    });
}

#[test]
fn a_success_is_never_recorded_before_the_commit() {
    #[idempotent(key = fields(cart), skip(ledger, commits), store = idem)]
    fn order(idem: &Idem, ledger: &Ledger, cart: u32, commits: bool) -> Result<usize, Fail> {
        assert_eq!(idem.list(Filter::default().state(State::Done)).count(), 0);
        if commits { Ok(ledger.act("order")) } else { Err(Fail::Rejected) }
    }
    on_each_store(|idem, ledger| {
        assert_matches!(order(idem, ledger, 7, false), Err(Fail::Rejected));
        assert_eq!(idem.list(Filter::default()).count(), 0, "a failed order frees its key");
        assert_eq!(order(idem, ledger, 7, true).unwrap(), 1);
        assert_eq!(ledger.entries(), ["order"]);
    });
}

#[test]
fn a_second_different_charge_in_one_turn_never_vanishes() {
    #[idempotent(key = fields(customer, amount, reason), skip(ledger, turn))]
    fn by_effect(
        ledger: &Ledger,
        turn: u32,
        customer: &str,
        amount: Decimal,
        reason: &str,
    ) -> Result<usize, Fail> {
        Ok(ledger.act(format!("{turn} {customer} {amount} {reason}")))
    }
    #[idempotent(key = fields(turn), skip(ledger))]
    fn by_occasion(
        ledger: &Ledger,
        turn: u32,
        customer: &str,
        amount: Decimal,
        reason: &str,
    ) -> Result<usize, Fail> {
        Ok(ledger.act(format!("{turn} {customer} {amount} {reason}")))
    }
    on_each_store(|_, ledger| {
        let (forty, twelve) = (Decimal::new(4000, 2), Decimal::new(1200, 2));
        by_effect(ledger, 1, "ana", forty, "subscription").unwrap();
        by_effect(ledger, 1, "ana", twelve, "overage").unwrap();
        assert_eq!(ledger.entries(), ["1 ana 40.00 subscription", "1 ana 12.00 overage"]);

        by_occasion(ledger, 2, "ana", forty, "subscription").unwrap();
        let error = refusal(by_occasion(ledger, 2, "ana", twelve, "overage"));
        assert_eq!((error.kind(), ledger.count()), (ErrorKind::Mismatch, 3));
        assert_says(&error, "differs in `amount`, `reason`.");
    });
}

#[test]
fn the_key_is_reserved_before_the_effect_and_not_checked_after_it() {
    #[idempotent(key = fields(customer), store = idem, skip(ledger))]
    fn charge(idem: &Idem, ledger: &Ledger, customer: &str) -> Result<usize, Fail> {
        assert_eq!(idem.list(Filter::default().state(State::Running)).count(), 1);
        Ok(ledger.act(customer))
    }
    on_each_store(|idem, ledger| {
        assert_eq!([(); 3].map(|()| charge(idem, ledger, "ana").unwrap()), [1; 3]);
        assert_eq!(ledger.entries(), ["ana"]);
    });
}
