//! What a record's hashes prove about a call, when a deploy has changed the arguments or the key.

use idem_core::testing::Sandbox;
use idem_core::{Effect, ErrorKind, Key, idempotent};
use serde::Serialize;
use support::{Fail, Ledger, kind};

/// What the second call differs in from the first. It never runs, and replays if that is nothing.
fn differences<A>(calls: [A; 2], check: impl Fn(Effect, A) -> Effect) -> Vec<String> {
    let (_sandbox, ledger) = (Sandbox::new(), Ledger::default());
    let [_, second] = calls.map(|arguments| {
        let effect = Effect::new(Key::builder("pay").field("id", &1).build().unwrap());
        check(effect, arguments).run(|_| Ok::<_, idem_core::Error>(ledger.act("pay")))
    });
    assert_eq!(ledger.count(), 1);
    second.map_or_else(|error| error.differences().to_vec(), |_| Vec::new())
}

fn numbers(effect: Effect, arguments: &[(&str, u8)]) -> Effect {
    arguments.iter().fold(effect, |effect, (name, value)| effect.check(name, value))
}

#[test]
fn one_old_argument_explains_only_one_renamed_argument() {
    let calls = [&[("net", 1), ("tax", 2)][..], &[("price", 1), ("vat", 1)]];
    assert_eq!(differences(calls, numbers), ["vat"]);
}

#[test]
fn one_deploy_may_rename_an_argument_and_add_another() {
    let calls = [&[("net", 1)][..], &[("price", 1), ("vat", 2)]];
    assert_eq!(differences(calls, numbers), [""; 0]);
}

#[test]
fn bytes_with_a_meaning_differ_only_if_it_does() {
    let check = |effect: Effect, (bytes, meaning): (&[u8], &[u8])| {
        effect.check_meaning("body", bytes, Some(meaning))
    };
    assert_eq!(differences([(&b"01"[..], &b"1"[..]), (b"1", b"1")], check), [""; 0]);
    assert_eq!(differences([(&b"01"[..], &b"1"[..]), (b"2", b"2")], check), ["body"]);
}

#[test]
fn bytes_without_a_meaning_are_compared_apart_from_the_other_arguments() {
    let check =
        |effect: Effect, path: u8| effect.check("path", &path).check_meaning("body", b"x", None);
    assert_eq!(differences([1, 2], check), ["path"]);
}

#[test]
fn another_argument_of_an_earlier_record_says_nothing_of_a_newly_keyed_field() {
    #[idempotent(name = "dues", key = fields(member), skip(ledger))]
    fn old(ledger: &Ledger, member: u8, amount: u8) -> Result<usize, Fail> {
        Ok(ledger.act("old"))
    }
    #[idempotent(name = "dues", key = fields(member, month), was(key = fields(member)), skip(ledger))]
    fn new(ledger: &Ledger, member: u8, month: u8, cents: u8) -> Result<usize, Fail> {
        Ok(ledger.act("new"))
    }
    let (_sandbox, ledger) = (Sandbox::new(), Ledger::default());
    old(&ledger, 1, 40).unwrap();
    assert_eq!([40, 41].map(|cents| kind(new(&ledger, 1, 2, cents))), [ErrorKind::Changed; 2]);
    assert_eq!(ledger.entries(), ["old"]);
}

#[test]
fn a_struct_in_an_earlier_record_says_nothing_of_a_member_that_it_lacked() {
    #[derive(Serialize)]
    struct Old {
        cents: u8,
    }
    #[derive(Serialize)]
    struct New {
        cents: u8,
        month: u8,
    }
    #[idempotent(name = "rent", key = fields(flat), skip(ledger))]
    fn old(ledger: &Ledger, flat: u8, bill: &Old) -> Result<usize, Fail> {
        Ok(ledger.act("old"))
    }
    #[idempotent(name = "rent", key = fields(flat, bill.month), was(key = fields(flat)), skip(ledger))]
    fn new(ledger: &Ledger, flat: u8, bill: &New) -> Result<usize, Fail> {
        Ok(ledger.act("new"))
    }
    let (_sandbox, ledger) = (Sandbox::new(), Ledger::default());
    old(&ledger, 1, &Old { cents: 40 }).unwrap();
    assert_eq!(kind(new(&ledger, 1, &New { cents: 40, month: 2 })), ErrorKind::Changed);
    assert_eq!(ledger.entries(), ["old"]);
}
