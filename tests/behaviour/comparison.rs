//! What tells a retry from a different call with the same key.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};

use idem_core::{ErrorKind, Idem, idempotent};
use serde::Serialize;
use support::{Fail, Ledger, assert_says, kind, memory, refusal};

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
fn handles_are_not_compared() {
    #[idempotent(key = fields(id))]
    fn call(
        id: u32,
        (atomic, mutex, lock): (&AtomicUsize, &Arc<Mutex<usize>>, &RwLock<usize>),
        (cell, shared, ledger): (&Cell<usize>, &Rc<RefCell<usize>>, Arc<Ledger>),
        log: &mut Vec<usize>,
        _request: usize,
    ) -> Result<usize, Fail> {
        let run = ledger.act("run");
        atomic.store(run, Relaxed);
        (*mutex.lock().unwrap(), *lock.write().unwrap(), *shared.borrow_mut()) = (run, run, run);
        cell.set(run);
        log.push(run);
        Ok(run)
    }
    let _default = memory().set_default();
    let (atomic, mutex, lock, cell, shared) = Default::default();
    let (ledger, mut log) = (Arc::<Ledger>::default(), Vec::new());
    for request in 0..2 {
        assert_eq!(
            call(1, (&atomic, &mutex, &lock), (&cell, &shared, ledger.clone()), &mut log, request)
                .unwrap(),
            1
        );
    }
    assert_eq!(log, [1]);
}

#[test]
fn an_argument_is_compared_whole_when_only_part_of_it_is_in_the_key() {
    #[idempotent(key = fields(payment.id))]
    fn pay(payment: &Payment) -> Result<u32, Fail> {
        Ok(payment.cents)
    }
    let _default = memory().set_default();
    pay(&Payment { id: 1, cents: 40 }).unwrap();
    assert_says(&refusal(pay(&Payment { id: 1, cents: 12 })), "differs in `payment`");
}

impl Payment {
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
    assert_says(&refusal(second.whole(1)), "differs in `self`");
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
    assert_says(&error, "differs in `other`, `cents`, `max`.");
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
