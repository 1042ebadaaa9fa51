//! What tells a retry from a different call with the same key.

use std::rc::Rc;
use std::sync::Arc;

use idem_core::{ErrorKind, Idem, idempotent};
use serde::Serialize;
use support::{Fail, assert_says, kind, memory, refusal};

#[derive(Serialize)]
struct Payment {
    id: u32,
    cents: u32,
}

#[test]
fn data_is_compared_however_it_is_passed() {
    #[idempotent(key = fields(id))]
    fn call<T: Serialize>(
        id: u32,
        a: u8,
        b: &str,
        c: Arc<u8>,
        d: &Rc<str>,
        e: &T,
        f: f64,
    ) -> Result<(), Fail> {
        drop(c);
        Ok(())
    }
    let _default = memory().set_default();
    let with =
        |[a, c, e]: [u8; 3], [b, d]: [&str; 2], f| call(1, a, b, Arc::new(c), &d.into(), &e, f);
    with([0; 3], ["x"; 2], f64::NAN).unwrap();
    with([0; 3], ["x"; 2], f64::NAN).unwrap();
    assert_says(&refusal(with([1; 3], ["y"; 2], 1.0)), "differs in `a`, `b`, `c`, `d`, `e`, `f`.");
    assert_says(&refusal(with([0, 1, 0], ["x"; 2], f64::NAN)), "differs in `c`.");
}

#[test]
fn only_the_store_and_underscored_names_need_no_mention() {
    #[idempotent(key = fields(id), store = first, skip(log))]
    fn call(
        id: u32,
        (first, second): (&Idem, Arc<Idem>),
        log: &mut Vec<usize>,
        _request: usize,
    ) -> Result<usize, Fail> {
        drop(second);
        log.push(1);
        Ok(log.len())
    }
    let (idem, mut log) = (memory(), Vec::new());
    for request in 0..2 {
        assert_eq!(call(1, (&idem, memory().into()), &mut log, request).unwrap(), 1);
    }
    assert_eq!(log, [1]);
}

#[test]
fn an_argument_is_compared_when_only_part_of_it_is_in_the_key() {
    #[idempotent(key = fields(payment.id))]
    fn pay(payment: &Payment) -> Result<u32, Fail> {
        Ok(payment.cents)
    }
    let _default = memory().set_default();
    pay(&Payment { id: 1, cents: 40 }).unwrap();
    assert_says(&refusal(pay(&Payment { id: 1, cents: 12 })), "differs in `payment.cents`.");
}

impl Payment {
    fn id(&self) -> u32 {
        self.id
    }
    #[idempotent(key = fields(order))]
    fn whole(&self, order: u32) -> Result<u32, Fail> {
        Ok(self.cents)
    }
    #[idempotent(key = fields(self.id))]
    fn named(&self) -> Result<u32, Fail> {
        Ok(self.cents)
    }
}

#[test]
fn the_receiver_is_compared_until_the_key_names_one_of_its_fields() {
    let _default = memory().set_default();
    let (first, second) = (Payment { id: 1, cents: 40 }, Payment { id: 1, cents: 12 });
    assert_eq!([first.whole(1), first.named(), second.named()].map(Result::unwrap), [40; 3]);
    assert_says(&refusal(second.whole(1)), "differs in `self.cents`.");
}

#[test]
fn skip_check_and_computed_fields_choose_what_is_compared() {
    #[idempotent(key = fields(email = email.to_lowercase()), skip(at))]
    fn greet(email: &str, at: u32) -> Result<u32, Fail> {
        Ok(at)
    }
    #[idempotent(key = fields(id), check = fields(payment.cents))]
    fn checked(id: u32, payment: &Payment, at: u32) -> Result<u32, Fail> {
        Ok(at)
    }
    let _default = memory().set_default();
    assert_eq!([greet("Ana", 1), greet("ANA", 2)].map(Result::unwrap), [1, 1]);
    checked(1, &Payment { id: 1, cents: 40 }, 1).unwrap();
    assert_eq!(checked(1, &Payment { id: 2, cents: 40 }, 2).unwrap(), 1);
    assert_says(&refusal(checked(1, &Payment { id: 1, cents: 12 }, 1)), "differs in `cents`");
}

#[test]
fn neither_a_shared_name_nor_a_renamed_field_exempts_an_argument() {
    #[idempotent(key = fields(order = std::cmp::max(payment.id, payment.cents), renamed = other.id))]
    fn pay(payment: &Payment, other: &Payment, cents: u32, max: u32) -> Result<u32, Fail> {
        Ok(cents)
    }
    let _default = memory().set_default();
    let payment = Payment { id: 1, cents: 40 };
    pay(&payment, &payment, 1, 1).unwrap();
    let error = refusal(pay(&payment, &Payment { id: 1, cents: 12 }, 2, 2));
    assert_says(&error, "differs in `other.cents`, `cents`, `max`.");
}

#[test]
fn an_argument_that_only_one_side_has_is_no_difference() {
    #[idempotent(key = fields(id), name = "send")]
    fn old(id: u32, to: &str) -> Result<u8, Fail> {
        Ok(1)
    }
    #[idempotent(key = fields(id), name = "send")]
    fn new(id: u32, subject: &str, to: &str) -> Result<u8, Fail> {
        Ok(2)
    }
    let _default = memory().set_default();
    assert_eq!(
        [old(1, "ana"), new(1, "hi", "ana"), new(2, "hi", "ana"), old(2, "ana")]
            .map(Result::unwrap),
        [1, 1, 2, 2]
    );
    assert_eq!(kind(new(1, "hi", "bo")), ErrorKind::Mismatch);
}

#[test]
fn what_a_key_field_is_computed_from_is_still_compared() {
    #[derive(Serialize)]
    #[serde(rename_all = "UPPERCASE")]
    struct Transfer {
        #[serde(rename = "payer")]
        customer: &'static str,
        cents: u32,
    }
    #[idempotent(key = fields(id = order.id()))]
    fn by_method(order: &Payment) -> Result<u32, Fail> {
        Ok(order.cents)
    }
    #[idempotent(key = fields(order = order.id()))]
    fn by_its_name(order: &Payment) -> Result<u32, Fail> {
        Ok(order.cents)
    }
    #[idempotent(key = fields(customer = p.customer.to_lowercase()))]
    fn by_member(p: &Transfer) -> Result<u32, Fail> {
        Ok(p.cents)
    }
    #[idempotent(key = fields(id = raw.split(':').next(), who = format!("@{}", name.trim().to_lowercase())))]
    fn by_text(raw: &str, name: &str) -> Result<String, Fail> {
        Ok(name.into())
    }
    let _default = memory().set_default();
    for call in [by_method, by_its_name] {
        assert_eq!(call(&Payment { id: 1, cents: 4000 }).unwrap(), 4000);
        assert_says(&refusal(call(&Payment { id: 1, cents: 1200 })), "differs in `order.cents`.");
    }
    let transfer = |customer, cents| by_member(&Transfer { customer, cents });
    assert_eq!([transfer("Ana", 4000), transfer("ana", 4000)].map(Result::unwrap), [4000; 2]);
    assert_says(&refusal(transfer("ana", 1200)), "differs in `p.CENTS`.");
    assert_eq!([by_text("7:40", "Ana"), by_text("7:40", " ANA")].map(Result::unwrap), ["Ana"; 2]);
    assert_says(&refusal(by_text("7:12", "Ana")), "differs in `raw`.");
}

#[test]
fn a_field_with_the_name_of_what_it_normalizes_stands_for_it() {
    fn sorted(tags: &[u8]) -> Vec<u8> {
        let mut tags = tags.to_vec();
        tags.sort_unstable();
        tags
    }
    #[idempotent(key = fields(iban = iban.replace(' ', ""), tags = sorted(tags)))]
    fn pay(iban: &str, tags: &[u8]) -> Result<String, Fail> {
        Ok(iban.into())
    }
    #[idempotent(key = fields(items = items.len()))]
    fn count(items: &[u8]) -> Result<(), Fail> {
        Ok(())
    }
    let _default = memory().set_default();
    assert_eq!([pay("DE 1", &[1, 2]), pay("DE1", &[2, 1])].map(Result::unwrap), ["DE 1"; 2]);
    count(&[1]).unwrap();
    assert_says(&refusal(count(&[2])), "differs in `items`.");
}

#[test]
fn a_renamed_argument_is_compared_with_what_it_was() {
    #[idempotent(key = fields(id), name = "pay")]
    fn old(id: u32, cents: u32, fee: u32) -> Result<u32, Fail> {
        Ok(1)
    }
    #[idempotent(key = fields(id), name = "pay")]
    fn new(id: u32, amount: u32, tip: u32) -> Result<u32, Fail> {
        Ok(2)
    }
    #[idempotent(key = fields(id), name = "pay", skip(fee))]
    fn skipping(id: u32, cents: u32, fee: u32, note: &str) -> Result<u32, Fail> {
        Ok(fee)
    }
    let _default = memory().set_default();
    let calls = [old(1, 4000, 5), new(1, 4000, 5), skipping(1, 4000, 6, "new")];
    assert_eq!(calls.map(Result::unwrap), [1; 3]);
    assert_says(&refusal(new(1, 1200, 5)), "differs in `amount`.");
    assert_eq!(kind(new(1, 5, 4000)), ErrorKind::Mismatch, "swapped values are not two renames");
}

#[test]
fn a_generic_argument_is_compared_by_its_type_too() {
    #[derive(Serialize)]
    struct Usd(u32);
    #[derive(Serialize)]
    struct Eur(u32);
    #[idempotent(key = fields(amount))]
    fn pay(amount: &impl Serialize) -> Result<(), Fail> {
        Ok(())
    }
    let _default = memory().set_default();
    pay(&Usd(40)).unwrap();
    pay(&Box::new(Usd(40))).unwrap();
    assert_says(&refusal(pay(&Eur(40))), "differs in `type of amount`.");
}

macro_rules! send_in {
    ($module:ident $(, $($option:tt)*)?) => {
        mod $module {
            #[idem_core::idempotent(key = fields(to) $(, $($option)*)?)]
            pub(super) fn send(to: &str) -> Result<String, support::Fail> {
                Ok(stringify!($module).into())
            }
        }
    };
}
send_in!(email);
send_in!(sms);
send_in!(moved, name = "send");

#[test]
fn two_functions_with_one_name_never_answer_for_each_other() {
    let _default = memory().set_default();
    email::send("ana").unwrap();
    let error = refusal(sms::send("ana"));
    assert_eq!(error.kind(), ErrorKind::Mismatch);
    assert_says(&error, "its own bare name");
    assert_eq!(
        moved::send("ana").unwrap(),
        "email",
        "a moved function keeps its keys through `name`"
    );
}

#[test]
fn the_self_type_and_unmentioned_parameters_are_part_of_the_origin() {
    trait Channel {
        #[idempotent(key = fields(to))]
        fn notify(to: &str) -> Result<(), Fail> {
            Ok(())
        }
    }
    impl Channel for u8 {}
    impl Channel for u16 {}
    #[idempotent(key = fields(id))]
    fn convert<Currency, const SCALE: u8>(id: u32) -> Result<(), Fail> {
        Ok(())
    }
    #[idempotent(key = fields(id))]
    fn mentioned<Id: Serialize>(id: &Id, _also: impl Sized) -> Result<usize, Fail> {
        Ok(size_of::<Id>())
    }
    let _default = memory().set_default();
    for _ in 0..2 {
        u8::notify("ana").unwrap();
        convert::<u8, 2>(1).unwrap();
        let others = [u16::notify("ana"), convert::<u16, 2>(1), convert::<u8, 3>(1)];
        assert_eq!(others.map(kind), [ErrorKind::Mismatch; 3]);
    }
    assert_eq!([mentioned(&1_u8, ()), mentioned(&1_u64, "")].map(Result::unwrap), [1, 1]);
}

#[test]
fn the_store_comes_from_the_option_then_the_thread() {
    #[idempotent(key = fields(id), store = idem)]
    fn given(idem: &Idem, id: u32, _value: u8) -> Result<u32, Fail> {
        Ok(fastrand::u32(..))
    }
    #[idempotent(key = fields(id), name = "given")]
    fn implied(id: u32) -> Result<u32, Fail> {
        Ok(fastrand::u32(..))
    }
    assert_eq!(kind(implied(1)), ErrorKind::NoStore);
    let (outer, inner) = (memory(), memory());
    let values = [given(&outer, 1, 0).unwrap(), given(&inner, 1, 0).unwrap()];
    let (outer_guard, inner_guard) = (outer.set_default(), inner.set_default());
    assert_eq!([given(&outer, 1, 0).unwrap(), implied(1).unwrap()], values);
    drop(inner_guard);
    assert_eq!(implied(1).unwrap(), values[0]);
    drop(outer_guard);
    assert_eq!(kind(implied(1)), ErrorKind::NoStore);
}
