//! One program, which is built once with `--cfg new` and once without. Each module is one change to it.
//!
//! It takes a store's URL, a module's name and a number, and prints what the call did.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use idem_core::{Error, Idem, idempotent};
use serde::Serialize;

static HAS_RUN: AtomicBool = AtomicBool::new(false);

type Done = Result<(), Error>;

/// The effect.
#[expect(clippy::unnecessary_wraps, reason = "it is a body")]
fn act() -> Done {
    HAS_RUN.store(true, SeqCst);
    Ok(())
}

/// Makes a module of each case, with the items of this build, and a function that calls any one.
macro_rules! cases {
    ($($case:ident($n:ident) { old { $($old:item)* } $old_call:expr; new { $($new:item)* } $new_call:expr; })*) => {
        $(mod $case {
            use super::*;
            $(#[cfg(not(new))] $old)*
            $(#[cfg(new)] $new)*

            pub(super) fn call($n: u32) -> Done {
                #[cfg(not(new))]
                return $old_call;
                #[cfg(new)]
                return $new_call;
            }
        })*

        fn call(case: &str, n: u32) -> Done {
            match case {
                $(stringify!($case) => $case::call(n),)*
                _ => Idem::open(std::env::args().nth(1).unwrap())?.check_effects(),
            }
        }
    };
}

cases! {
    renamed_function(n) {
        old { #[idempotent(key = fields(parcel))] fn ship(parcel: u32) -> Done { act() } } ship(n);
        new { #[idempotent(key = fields(parcel))] fn send(parcel: u32) -> Done { act() } } send(n);
    }
    renamed_field(n) {
        old { #[idempotent(key = fields(order))] fn a(order: u32) -> Done { act() } } a(n);
        new { #[idempotent(key = fields(order_id))] fn a(order_id: u32) -> Done { act() } } a(n);
    }
    added_field(n) {
        old { #[idempotent(key = fields(id))] fn b(id: u32, tenant: u8) -> Done { act() } } b(n, 1);
        new { #[idempotent(key = fields(tenant, id))] fn b(id: u32, tenant: u8) -> Done { act() } } b(n, 1);
    }
    removed_field(n) {
        old { #[idempotent(key = fields(tenant, id))] fn c(id: u32, tenant: u8) -> Done { act() } } c(n, 1);
        new { #[idempotent(key = fields(id))] fn c(id: u32, tenant: u8) -> Done { act() } } c(n, 1);
    }
    number_to_text(n) {
        old { #[idempotent(key = fields(id))] fn d(id: u64) -> Done { act() } } d(n.into());
        new { #[idempotent(key = fields(id))] fn d(id: &str) -> Done { act() } } d(&n.to_string());
    }
    transparent_number_to_text(n) {
        old {
            #[derive(Serialize)] #[serde(transparent)] struct Id(u32);
            #[idempotent(key = fields(id))] fn e(id: &Id) -> Done { act() }
        } e(&Id(n));
        new {
            #[derive(Serialize)] #[serde(transparent)] struct Id(String);
            #[idempotent(key = fields(id))] fn e(id: &Id) -> Done { act() }
        } e(&Id(n.to_string()));
    }
    added_member(n) {
        old {
            #[derive(Serialize)] struct Line { sku: u32, count: u8 }
            #[idempotent(key = fields(lines))] fn f(lines: &[Line]) -> Done { act() }
        } f(&[Line { sku: n, count: 1 }]);
        new {
            #[derive(Serialize)] struct Line { sku: u32, count: u8, #[serde(default)] gift: bool }
            #[idempotent(key = fields(lines))] fn f(lines: &[Line]) -> Done { act() }
        } f(&[Line { sku: n, count: 1, gift: false }]);
    }
    renamed_member(n) {
        old {
            #[derive(Serialize)] struct Order { id: u32 }
            #[idempotent(key = fields(order))] fn g(order: &Order) -> Done { act() }
        } g(&Order { id: n });
        new {
            #[derive(Serialize)] struct Order { number: u32 }
            #[idempotent(key = fields(order))] fn g(order: &Order) -> Done { act() }
        } g(&Order { number: n });
    }
    renamed_optional_member(n) {
        old {
            #[derive(Serialize)] struct Order { id: u32, coupon: Option<u32> }
            #[idempotent(key = fields(order))] fn v(order: &Order) -> Done { act() }
        } v(&Order { id: n, coupon: Some(n) });
        new {
            #[derive(Serialize)] struct Order { id: u32, voucher: Option<u32> }
            #[idempotent(key = fields(order))] fn v(order: &Order) -> Done { act() }
        } v(&Order { id: n, voucher: Some(n) });
    }
    respelled_variant(n) {
        old {
            #[derive(Serialize)] enum Plan { ProPlus }
            #[idempotent(key = fields(id, plan))] fn h(id: u32, plan: &Plan) -> Done { act() }
        } h(n, &Plan::ProPlus);
        new {
            #[derive(Serialize)] #[serde(rename_all = "snake_case")] enum Plan { ProPlus }
            #[idempotent(key = fields(id, plan))] fn h(id: u32, plan: &Plan) -> Done { act() }
        } h(n, &Plan::ProPlus);
    }
    renamed_twin(n) {
        old {
            struct A;
            struct B;
            impl A { #[idempotent(key = fields(fee))] fn w(fee: u32) -> Done { act() } }
            impl B { #[idempotent(key = fields(fee))] fn w(fee: u32) -> Done { act() } }
        } if n > 9 { B::w(n) } else { A::w(n) };
        new {
            struct A;
            struct B;
            impl A { #[idempotent(key = fields(fee))] fn levy(fee: u32) -> Done { act() } }
            impl B { #[idempotent(key = fields(fee))] fn w(fee: u32) -> Done { act() } }
        } if n > 9 { B::w(n) } else { A::levy(n) };
    }
    keyed_option(n) {
        old { #[idempotent(key = fields(id))] fn x(id: u32, tenant: Option<u8>) -> Done { act() } } x(n, Some(5));
        new { #[idempotent(key = fields(id, tenant))] fn x(id: u32, tenant: Option<u8>) -> Done { act() } } x(n, Some(5));
    }
    reshaped_variant(n) {
        old {
            #[derive(Serialize)] enum Pay { Card(u32) }
            #[idempotent(key = fields(by))] fn y(by: &Pay) -> Done { act() }
        } y(&Pay::Card(n));
        new {
            #[derive(Serialize)] enum Pay { Card { id: u32 } }
            #[idempotent(key = fields(by))] fn y(by: &Pay) -> Done { act() }
        } y(&Pay::Card { id: n });
    }
    generic(n) {
        old { #[idempotent(key = fields(any))] fn z(any: impl Serialize) -> Done { act() } } if n == 2 { z("two") } else { z(n) };
        new { #[idempotent(key = fields(any))] fn z(any: impl Serialize) -> Done { act() } } if n == 2 { z("two") } else { z(n) };
    }
    respelled_tag(n) {
        old {
            #[derive(Serialize)] #[serde(tag = "type")] enum Pay { Card { id: u32 } }
            #[idempotent(key = fields(pay))] fn i(pay: &Pay) -> Done { act() }
        } i(&Pay::Card { id: n });
        new {
            #[derive(Serialize)] #[serde(tag = "type", rename_all = "lowercase")] enum Pay { Card { id: u32 } }
            #[idempotent(key = fields(pay))] fn i(pay: &Pay) -> Done { act() }
        } i(&Pay::Card { id: n });
    }

    wider_and_reordered(n) {
        old { #[idempotent(key = fields(id, to))] fn j(id: u32, to: &str) -> Done { act() } } j(n, "ana");
        new { #[idempotent(key = fields(to, id))] fn j(to: &str, id: i128) -> Done { act() } } j("ana", n.into());
    }
    optional_member_and_field(n) {
        old {
            #[derive(Serialize)] struct Order { id: u32 }
            #[idempotent(key = fields(order))] fn k(order: &Order) -> Done { act() }
        } k(&Order { id: n });
        new {
            #[derive(Serialize)] struct Purchase { id: u32, coupon: Option<u32> }
            #[idempotent(key = fields(order, note))] fn k(order: &Purchase, note: Option<u32>) -> Done { act() }
        } k(&Purchase { id: n, coupon: (n == 2).then_some(n) }, (n == 2).then_some(n));
    }
    pinned(n) {
        old { #[idempotent(key = fields(bill))] fn l(bill: u32) -> Done { act() } } l(n);
        new { #[idempotent(name = "l", key = fields(bill = invoice))] fn pay(invoice: u32) -> Done { act() } } pay(n);
    }
    neighbour(n) {
        old {
            #[idempotent(key = fields(payment))] fn capture(payment: u32) -> Done { act() }
            #[idempotent(key = fields(payment))] fn void(payment: u32) -> Done { act() }
        } if n == 3 { void(n) } else { capture(n) };
        new {
            #[idempotent(key = fields(payment))] fn capture(payment: u32) -> Done { act() }
            #[idempotent(key = fields(payment))] fn void(payment: u32) -> Done { act() }
            #[idempotent(key = fields(payment))] fn refund(payment: u32) -> Done { act() }
        } match n { 2 => refund(n), 3 => void(n), _ => capture(n) };
    }
    varying(n) {
        old { #[idempotent(key = fields(json, target, tagged))] fn m(json: &serde_json::Value, target: &Target, tagged: &Tagged) -> Done { act() } }
        { let (json, target, tagged) = vary(n); m(&json, &target, &tagged) };
        new { #[idempotent(key = fields(json, target, tagged))] fn m(json: &serde_json::Value, target: &Target, tagged: &Tagged) -> Done { act() } }
        { let (json, target, tagged) = vary(n); m(&json, &target, &tagged) };
    }
    untagged_structs(n) {
        old { #[idempotent(key = fields(to))] fn o(to: &Account) -> Done { act() } } o(&account(n));
        new { #[idempotent(key = fields(to))] fn o(to: &Account) -> Done { act() } } o(&account(n));
    }
    was_function(n) {
        old { #[idempotent(key = fields(letter))] fn post(letter: u32) -> Done { act() } } post(n);
        new { #[idempotent(key = fields(letter), was(name = "post"))] fn mail(letter: u32) -> Done { act() } } mail(n);
    }
    was_field(n) {
        old { #[idempotent(key = fields(id))] fn p(id: u32, tenant: u8) -> Done { act() } } p(n, 1);
        new { #[idempotent(key = fields(tenant, id), was(key = fields(id)))] fn p(id: u32, tenant: u8) -> Done { act() } } p(n, 1);
    }
    was_number(n) {
        old { #[idempotent(key = fields(id))] fn q(id: u32) -> Done { act() } } q(n);
        new {
            #[idempotent(key = fields(id), was(key = fields(id = id.parse::<u32>().ok()), when = id.len() < 9))]
            fn q(id: &str) -> Done { act() }
        } q(&n.to_string());
    }
    was_removed(n) {
        old { #[idempotent(key = fields(tenant, id), was(key = fields(id)))] fn r(id: u32, tenant: u8) -> Done { act() } } r(n, 1);
        new { #[idempotent(key = fields(tenant, id))] fn r(id: u32, tenant: u8) -> Done { act() } } r(n, 1);
    }
    expired(n) {
        old { #[idempotent(key = fields(code), ttl = "1ms")] fn s(code: u32) -> Done { act() } } s(n);
        new { #[idempotent(key = fields(token), ttl = "1ms")] fn s(token: u32) -> Done { act() } } s(n);
    }
    in_transaction(n) {
        old { #[idempotent(key = fields(row), tx = _tx)] fn t(_tx: &rusqlite::Connection, row: u32) -> Done { act() } }
        committing(|tx| t(tx, n));
        new { #[idempotent(key = fields(line), tx = _tx)] fn t(_tx: &rusqlite::Connection, line: u32) -> Done { act() } }
        committing(|tx| t(tx, n));
    }
    was_in_transaction(n) {
        old { #[idempotent(key = fields(row), tx = _tx)] fn u(_tx: &rusqlite::Connection, row: u32) -> Done { act() } }
        committing(|tx| u(tx, n));
        new {
            #[idempotent(key = fields(line), was(key = fields(row = line)), tx = _tx)]
            fn u(_tx: &rusqlite::Connection, line: u32) -> Done { act() }
        } committing(|tx| u(tx, n).and_then(|()| u(tx, n)));
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Target {
    Id(u32),
    Name(String),
    Pair { left: u32, right: u32 },
}

#[derive(Serialize)]
#[serde(tag = "kind", content = "value")]
enum Tagged {
    Id(u32),
    Name(String),
}

fn vary(n: u32) -> (serde_json::Value, Target, Tagged) {
    match n {
        1 => (n.into(), Target::Id(n), Tagged::Id(n)),
        2 => (serde_json::json!({ "a": [n] }), Target::Name("ana".into()), Tagged::Name("bo".into())),
        _ => ("text".into(), Target::Pair { left: n, right: n }, Tagged::Id(n)),
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Account {
    Card { card: String },
    Bank { iban: String },
}

fn account(n: u32) -> Account {
    if n == 2 { Account::Bank { iban: n.to_string() } } else { Account::Card { card: n.to_string() } }
}

fn committing(call: impl FnOnce(&rusqlite::Connection) -> Done) -> Done {
    let url = std::env::args().nth(1).unwrap();
    let connection = rusqlite::Connection::open(url.trim_start_matches("sqlite://")).unwrap();
    connection.execute_batch("BEGIN IMMEDIATE").unwrap();
    call(&connection).inspect(|()| connection.execute_batch("COMMIT").unwrap())
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [url, case, n] = &arguments[..] else { panic!("give a URL, a case and a number") };
    Idem::open(url).unwrap().install().unwrap();
    match call(case, n.parse().unwrap()) {
        Ok(()) => print!("{}", if HAS_RUN.load(SeqCst) { "ran" } else { "replayed" }),
        Err(error) => print!("{error:?}"),
    }
}
