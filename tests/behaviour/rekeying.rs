//! `was`: a record under an earlier key decides the call.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use idem_core::admin::{Filter, Resolution};
use idem_core::store;
use idem_core::testing::{Fault, Sandbox};
use idem_core::{ErrorKind, Idem, State, idempotent};
use serde::Serialize;
use support::tap::Watched;
use support::{Fail, Ledger, assert_says, kind, refusal};
use tokio::task::JoinSet;

type Paid = Result<(usize, String), Fail>;

fn pay(ledger: &Ledger, attempt: &idem_core::Attempt, cents: u32) -> Paid {
    let serial = ledger.act(attempt.key());
    if cents == 0 { Err(Fail::Timeout) } else { Ok((serial, attempt.key().into())) }
}

#[idempotent(name = "charge", key = fields(order), skip(ledger), attempt = attempt)]
fn old(ledger: &Ledger, tenant: u8, order: u8, cents: u32) -> Paid {
    pay(ledger, &attempt, cents)
}

#[idempotent(name = "charge", key = fields(tenant, order), was(key = fields(order)), skip(ledger), attempt = attempt)]
fn new(ledger: &Ledger, tenant: u8, order: u8, cents: u32) -> Paid {
    pay(ledger, &attempt, cents)
}

#[test]
fn either_build_replays_the_other_and_gives_the_provider_the_same_key() {
    let firsts = [(old as fn(&_, _, _, _) -> _, new as fn(&_, _, _, _) -> _), (new, old)].map(
        |(first, second)| {
            let (_sandbox, ledger) = (Sandbox::new(), Ledger::default());
            let paid = first(&ledger, 1, 7, 40).unwrap();
            assert_eq!(second(&ledger, 1, 7, 40).unwrap(), paid);
            assert_eq!(kind(second(&ledger, 1, 7, 41)), ErrorKind::Mismatch);
            assert_eq!(ledger.count(), 1);
            paid
        },
    );
    assert_eq!(firsts[0], firsts[1]);
}

#[test]
fn a_call_that_differs_in_a_newly_keyed_field_is_another_effect() {
    for first in [old, new] {
        let (_sandbox, ledger) = (Sandbox::new(), Ledger::default());
        let (one, two) = (first(&ledger, 1, 7, 40).unwrap(), new(&ledger, 2, 7, 99).unwrap());
        assert_ne!(one.1, two.1);
        assert_eq!([new(&ledger, 1, 7, 40).unwrap(), new(&ledger, 2, 7, 99).unwrap()], [one, two]);
        assert_eq!(ledger.count(), 2);
    }
}

#[test]
fn an_effect_under_todays_key_replays_after_the_earlier_key_is_freed() {
    let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
    let doubt = old(&ledger, 1, 7, 0).or_else(|_| old(&ledger, 1, 7, 0));
    let other = new(&ledger, 2, 7, 99).unwrap();
    let doubt = refusal(doubt);
    sandbox
        .idem()
        .resolve(doubt.record().unwrap(), Resolution::NotHappened, "sam", "none")
        .unwrap();
    assert_eq!(new(&ledger, 2, 7, 99).unwrap(), other);
    assert_eq!(old(&ledger, 1, 7, 40).unwrap().0, 3);
}

#[test]
fn a_doubt_under_the_earlier_key_holds_both_builds_and_blocks_retiring() {
    for (first, second) in [(old as fn(&_, _, _, _) -> _, new as fn(&_, _, _, _) -> _), (new, old)]
    {
        let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
        sandbox.inject(Fault::DieAfterBody);
        first(&ledger, 1, 7, 40).unwrap();
        assert_eq!((kind(second(&ledger, 1, 7, 40)), ledger.count()), (ErrorKind::InDoubt, 1));

        let idem = sandbox.idem();
        let shape = idem.effects().unwrap().into_iter().find(|shape| shape.fields() == ["order"]);
        assert_eq!(idem.retire(shape.unwrap().id()).unwrap_err().kind(), ErrorKind::InDoubt);
        let doubt = idem.list(Filter::default().state(State::InDoubt)).next().unwrap().unwrap();
        idem.resolve(&doubt, Resolution::Happened(r#"[9, "found"]"#), "sam", "found").unwrap();
        assert_eq!(new(&ledger, 1, 7, 40).unwrap(), (9, "found".into()));
    }
}

#[test]
fn reruns_keep_the_provider_key_although_only_todays_key_was_left_in_doubt() {
    #[idempotent(key = fields(number), was(key = fields(id = number)), skip(ledger), attempt = attempt, rerun_within = "1d")]
    fn send(ledger: &Ledger, number: u8) -> Paid {
        pay(ledger, &attempt, 0)
    }
    let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
    send(&ledger, 7).unwrap_err();
    let earlier = sandbox.idem().list(Filter::default().field("id", "7")).next().unwrap().unwrap();
    sandbox.idem().resolve(&earlier, Resolution::NotHappened, "sam", "no trace").unwrap();
    for _ in 0..2 {
        send(&ledger, 7).unwrap_err();
    }
    assert_eq!(ledger.entries(), [earlier.attempt().key(); 3]);
}

#[test]
fn februarys_charge_never_gets_januarys_receipt() {
    #[idempotent(name = "renew", key = fields(customer))]
    fn monthless(customer: &str) -> Result<u8, Fail> {
        Ok(1)
    }
    #[idempotent(name = "renew", key = fields(customer, month), was(key = fields(customer)))]
    fn unsure(customer: &str, month: u8) -> Result<u8, Fail> {
        Ok(month)
    }
    #[idempotent(name = "renew", key = fields(customer, month), was(key = fields(customer), when = month <= 1))]
    fn sure(customer: &str, month: u8) -> Result<u8, Fail> {
        Ok(10 * month)
    }
    let _sandbox = Sandbox::new();
    monthless("ana").unwrap();
    let error = refusal(unsure("ana", 2));
    assert_eq!(error.kind(), ErrorKind::Changed);
    assert_says(
        &error,
        "same `month`. Say which calls the earlier key covers, with `was(.., when = ..)`",
    );
    assert_eq!([1, 2, 2].map(|month| sure("ana", month).unwrap()), [1, 20, 20]);
    assert_eq!([2, 3, 2].map(|month| unsure("bo", month).unwrap()), [2, 3, 2]);
}

#[test]
fn was_may_be_repeated_and_may_key_a_member() {
    #[derive(Serialize)]
    struct Request {
        id: u8,
        tenant: u8,
    }
    #[idempotent(key = fields(request.id))]
    fn first(request: &Request) -> Result<u8, Fail> {
        Ok(1)
    }
    #[idempotent(key = fields(number = request.id), name = "second")]
    fn second(request: &Request) -> Result<u8, Fail> {
        Ok(2)
    }
    #[idempotent(
        key = fields(request.tenant, request.id),
        was(name = "first", key = fields(request.id)),
        was(name = "second", key = fields(number = request.id)),
    )]
    async fn third(request: &Request) -> Result<u8, Fail> {
        Ok(3)
    }
    let (_sandbox, request) = (Sandbox::new(), |id, tenant| Request { id, tenant });
    first(&request(1, 1)).and(second(&request(2, 1))).unwrap();
    let call = |(id, tenant)| futures_lite::future::block_on(third(&request(id, tenant))).unwrap();
    assert_eq!([(1, 1), (2, 1), (1, 2), (3, 1)].map(call), [1, 2, 3, 3]);
    assert_eq!([first, second].map(|old| old(&request(3, 1)).unwrap()), [3, 3]);
}

#[test]
fn what_is_redacted_today_is_redacted_under_an_earlier_key() {
    #[idempotent(key = fields(card), was(key = fields(pan = card)), redact(card))]
    fn save(card: &str) -> Result<(), Fail> {
        Ok(())
    }
    let sandbox = Sandbox::new();
    save("4242").unwrap();
    let records = sandbox.idem().list(Filter::default());
    let redacted: Vec<_> =
        records.map(|record| record.unwrap().fields().contains("redacted:")).collect();
    assert_eq!(redacted, [true, true]);
}

#[tokio::test]
async fn a_burst_of_first_calls_asks_the_catalogue_once_and_later_calls_never() {
    #[idempotent(key = fields(id, note), store = idem)]
    async fn ship(idem: Idem, id: u32, note: Option<&'static str>) -> Result<u32, Fail> {
        Ok(id)
    }
    let asked = Arc::new(AtomicUsize::new(0));
    let (count, catalogue) = (asked.clone(), support::tap::CATALOGUE.parse().unwrap());
    let idem = Idem::new(Watched(store::open("memory:").unwrap(), move |op: &store::Op| {
        count.fetch_add(usize::from(op.key == catalogue), SeqCst);
    }));
    for (ids, note) in [(0..5000, Some("gift")), (5000..5100, None)] {
        let calls: JoinSet<_> = ids.map(|id| ship(idem.clone(), id, note)).collect();
        assert!(calls.join_all().await.iter().all(Result::is_ok));
        assert_eq!(asked.load(SeqCst), 2, "a read and a write");
    }
}

#[test]
fn a_new_field_that_is_computed_or_none_never_gets_another_calls_result() {
    #[idempotent(name = "tip", key = fields(id))]
    fn plain(id: u8) -> Result<u8, Fail> {
        Ok(0)
    }
    #[idempotent(name = "tip", key = fields(id = format!("{id}/{month}")), was(key = fields(id)))]
    fn computed(id: u8, month: u8) -> Result<u8, Fail> {
        Ok(month)
    }
    #[idempotent(key = fields(id, tenant), was(key = fields(id)))]
    fn optional(id: u8, tenant: Option<u8>) -> Result<u8, Fail> {
        Ok(tenant.unwrap_or(0))
    }
    let _sandbox = Sandbox::new();
    plain(1).and(optional(1, Some(2))).unwrap();
    assert_eq!(kind(computed(1, 2)), ErrorKind::Changed);
    assert_eq!(kind(optional(1, None)), ErrorKind::Mismatch);
}

#[test]
fn the_catalogue_holds_no_value_of_a_key() {
    struct Card(String);
    impl Serialize for Card {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            use serde::ser::SerializeStruct;
            let mut card = serializer.serialize_struct("Card", 1)?;
            card.serialize_field("number", self.0.as_str()).and_then(|()| card.end())
        }
    }
    #[idempotent(key = fields(card, labels), redact(card))]
    fn keep(card: &Card, labels: &std::collections::BTreeMap<&str, u8>) -> Result<(), Fail> {
        Ok(())
    }
    let sandbox = Sandbox::new();
    keep(&Card("4242".into()), &[("ana", 7)].into()).unwrap();
    let expected = [
        "card.number: text",
        "card: {number}",
        "labels: a map",
        "labels{key}: text",
        "labels[]: a number",
    ];
    assert_eq!(sandbox.idem().effects().unwrap()[0].forms(), expected);
}
