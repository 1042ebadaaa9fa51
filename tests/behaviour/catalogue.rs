//! What a process makes of the shapes that another build left in the catalogue, and what it adds.
//!
//! The other build is written out here as its stored shapes. `tests/deploys` has real builds.

use idem_core::{ErrorKind, Idem, idempotent};
use serde::Serialize;
use serde_json::{Value, json};
use support::tap::CATALOGUE;
use support::{Fail, Ledger, assert_says, kind, refusal};

use crate::rig::Rig;

fn record(stage: usize, effect: &str, fields: &str, value: &[u8]) -> Vec<u8> {
    let head = [1, stage, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0];
    let numbers = head.into_iter().chain([effect.len(), fields.len(), 0, 0, 0, value.len()]);
    let numbers = numbers.flat_map(|number| rmp_serde::to_vec(&number).unwrap());
    numbers.chain([effect.as_bytes(), fields.as_bytes(), value].concat()).collect()
}

/// A store on which another build has run this module's `effect`, whose key was `field` alone.
fn deployed(effect: &str, field: &str, forms: &[Value]) -> Rig {
    let (rig, function) = (Rig::new(), format!("{}::{effect}", module_path!()));
    let shape = json!(["00000001", effect, function, [field], [field], 1, [], [], [], forms, {}]);
    let shapes = rmp_serde::to_vec(&[shape]).unwrap();
    rig.rows().insert(CATALOGUE, record(0, "idem.catalogue", "", &shapes));
    rig.rows().insert(&"0".repeat(64), record(5, effect, &json!({ field: 1 }).to_string(), b""));
    rig
}

fn forms(idem: &Idem) -> Vec<String> {
    idem.effects().unwrap()[0].forms()
}

#[idempotent(key = fields(pallet), store = idem, skip(ledger))]
fn load(idem: &Idem, ledger: &Ledger, pallet: u8) -> Result<usize, Fail> {
    Ok(ledger.act("load"))
}

#[idempotent(key = fields(pallet), store = idem, skip(ledger))]
fn unload(idem: &Idem, ledger: &Ledger, pallet: u8) -> Result<usize, Fail> {
    Ok(ledger.act("unload"))
}

#[test]
fn a_function_is_not_admitted_because_another_with_its_fields_was() {
    let (idem, ledger) = (deployed("unload", "skid", &[]).open(), Ledger::default());
    load(&idem, &ledger, 1).unwrap();
    assert_eq!(kind(unload(&idem, &ledger, 1)), ErrorKind::Changed);
    assert_eq!(ledger.entries(), ["load"]);
}

#[test]
fn refused_calls_share_one_scan_for_the_old_records() {
    let (rig, ledger) = (deployed("unload", "skid", &[]), Ledger::default());
    let idem = rig.open();
    assert_eq!([1, 2, 3].map(|id| kind(unload(&idem, &ledger, id))), [ErrorKind::Changed; 3]);
    assert_eq!((rig.rows().scans, ledger.count()), (1, 0));
}

#[test]
fn a_shape_learns_no_more_than_256_forms() {
    for stored in [255, 256] {
        let form = |at| json!([format!("pallet.{at}"), "u8", 1, 1, 1, []]);
        let idem = deployed("load", "pallet", &(0..stored).map(form).collect::<Vec<_>>()).open();
        load(&idem, &Ledger::default(), 1).unwrap();
        assert_eq!(forms(&idem).len(), 256);
    }
}

#[idempotent(key = fields(bay, dock), store = idem, skip(ledger))]
fn berth(idem: &Idem, ledger: &Ledger, bay: u8, dock: u8) -> Result<usize, Fail> {
    Ok(ledger.act("berth"))
}

#[test]
fn keying_a_new_argument_that_always_has_a_value_is_refused_and_not_called_a_rename() {
    let (idem, ledger) = (deployed("berth", "bay", &[]).open(), Ledger::default());
    let error = refusal(berth(&idem, &ledger, 1, 2));
    assert_eq!((error.kind(), ledger.count()), (ErrorKind::Changed, 0));
    assert_says(&error, "Build the old key from the current arguments");
}

type Lane = Option<u8>;

#[idempotent(key = fields(gate, lane), store = idem, skip(ledger))]
fn enter(idem: &Idem, ledger: &Ledger, gate: u8, lane: Lane) -> Result<usize, Fail> {
    Ok(ledger.act("enter"))
}

#[test]
fn a_new_optional_argument_may_be_keyed_although_an_alias_hides_its_type() {
    let (idem, ledger) = (deployed("enter", "gate", &[]).open(), Ledger::default());
    let serials = [None, Some(1), None].map(|lane| enter(&idem, &ledger, 2, lane).unwrap());
    assert_eq!(serials, [1, 2, 1]);
}

/// Each variant shares a member with the others, and so looks like a change to them.
#[derive(Serialize)]
#[serde(untagged)]
enum Payee {
    Card { id: u8, card: u8 },
    Bank { id: u8, iban: u8 },
}

const CARD: Payee = Payee::Card { id: 1, card: 2 };
const BANK: Payee = Payee::Bank { id: 1, iban: 2 };

#[idempotent(key = fields(payee), store = idem, skip(ledger))]
fn remit(idem: &Idem, ledger: &Ledger, payee: &Payee) -> Result<usize, Fail> {
    Ok(ledger.act("remit"))
}

/// The form of a payee with `id` and these other members, each with its presence.
fn payee(others: &[(&str, u8)]) -> Value {
    let members = [&[("id", 0)], others].concat();
    json!(["payee", "Payee", null, 1, 9, members])
}

#[test]
fn a_form_that_a_later_call_shows_is_stored_too() {
    let (idem, ledger) = (Rig::new().open(), Ledger::default());
    assert_eq!([CARD, BANK].map(|to| remit(&idem, &ledger, &to).unwrap()), [1, 2]);
    let expected = [
        "payee.id: a number",
        "payee.card: a number",
        "payee: {id, card}",
        "payee.iban: a number",
        "payee: {id, iban}",
    ];
    assert_eq!(forms(&idem), expected);
}

#[test]
fn an_unseen_variant_is_accepted_once_the_process_has_used_the_stored_one() {
    let idem = deployed("remit", "payee", &[payee(&[("card", 0)])]).open();
    let ledger = Ledger::default();
    assert_eq!(kind(remit(&idem, &ledger, &BANK)), ErrorKind::Changed);
    assert_eq!([CARD, BANK].map(|to| remit(&idem, &ledger, &to).unwrap()), [1, 2]);
}

#[test]
fn two_processes_of_one_executable_never_take_a_variant_for_a_change() {
    let (rig, ledger) = (Rig::new(), Ledger::default());
    assert_eq!([CARD, BANK].map(|to| remit(&rig.open(), &ledger, &to).unwrap()), [1, 2]);
}

#[test]
fn a_new_form_is_no_change_only_where_the_stored_forms_exclude_each_other() {
    let cases = [
        ([payee(&[("card", 0)]), payee(&[("cash", 0)])], Ok(1)),
        ([payee(&[]), payee(&[("note", 1)])], Err(ErrorKind::Changed)),
    ];
    for (forms, expected) in cases {
        let (idem, ledger) = (deployed("remit", "payee", &forms).open(), Ledger::default());
        let outcome = remit(&idem, &ledger, &BANK).map_err(|error| kind::<()>(Err(error)));
        assert_eq!((outcome, ledger.count()), (expected, expected.unwrap_or(0)));
    }
}

#[idempotent(key = fields(vault, pin, memo), redact(pin), store = idem)]
fn lock(idem: &Idem, vault: u8, pin: u8, memo: Option<u8>) -> Result<(), Fail> {
    Ok(())
}

#[idempotent(key = fields(vault, pin, memo), store = idem)]
fn unlock(idem: &Idem, vault: u8, pin: u8, memo: Option<u8>) -> Result<(), Fail> {
    Ok(())
}

#[idempotent(key = fields(vault), store = idem)]
fn audit(idem: &Idem, vault: u8) -> Result<(), Fail> {
    Ok(())
}

#[test]
fn a_shape_lists_its_optional_and_redacted_fields_and_its_lookalikes_once() {
    let rig = Rig::new();
    for _ in 0..2 {
        lock(&rig.open(), 1, 2, None).unwrap();
    }
    let [own, twin] = ["lock", "unlock"].map(|name| format!("{}::{name}", module_path!()));
    let listed = rig.shapes()[0].as_array().unwrap()[4..9].to_vec();
    assert_eq!(json!(listed), json!([["vault", "pin", "memo"], 3, ["memo"], ["pin"], [twin]]));

    let idem = rig.open();
    unlock(&idem, 1, 2, None).and(audit(&idem, 1)).unwrap();
    assert_eq!(idem.effects().unwrap()[0].function(), own);
}

#[test]
fn an_effect_is_never_paired_in_place_of_the_missing_one_that_undoes_names() {
    #[idempotent(key = fields(seat), undoes = "book_seat", store = idem, skip(ledger))]
    fn vacate(idem: &Idem, ledger: &Ledger, seat: u8) -> Result<usize, Fail> {
        Ok(ledger.act("vacate"))
    }
    #[idempotent(key = fields(seat), undoes = "vacate", store = idem, skip(ledger))]
    fn occupy(idem: &Idem, ledger: &Ledger, seat: u8) -> Result<usize, Fail> {
        Ok(ledger.act("occupy"))
    }
    let (idem, ledger) = (Rig::new().open(), Ledger::default());
    assert_says(&refusal(vacate(&idem, &ledger, 1)), "undoes `book_seat`, but this program has no");
    assert_eq!((occupy(&idem, &ledger, 1).unwrap(), ledger.count()), (1, 1));
}

#[idempotent(key = fields(town, via), was(name = "haul"), store = idem, skip(ledger))]
fn cart(idem: &Idem, ledger: &Ledger, town: &str, via: Option<u8>) -> Result<usize, Fail> {
    Ok(ledger.act("cart"))
}

fn import(idem: &Idem, effect: &str, fields: &Value) {
    let line = json!({ "effect": effect, "fields": fields, "result": 40 }).to_string();
    idem.import([line], false, |_, result| assert!(result.is_ok(), "{result:?}")).unwrap();
}

#[test]
fn one_import_that_no_call_could_make_refuses_its_own_effect_under_either_name() {
    for effect in ["cart", "haul"] {
        for wrong in [json!({ "town": 7 }), json!({ "town": true }), json!({ "via": 1 })] {
            let (idem, ledger) = (Rig::new().open(), Ledger::default());
            import(&idem, effect, &json!({ "town": "Graz" }));
            import(&idem, effect, &wrong);
            load(&idem, &ledger, 1).unwrap();
            assert_eq!(kind(cart(&idem, &ledger, "7", None)), ErrorKind::Changed);
            assert_eq!(ledger.entries(), ["load"]);
        }
    }
}

#[test]
fn an_import_may_leave_out_a_field_whose_alias_hides_that_it_is_optional() {
    let (idem, ledger) = (Rig::new().open(), Ledger::default());
    import(&idem, "enter", &json!({ "gate": 2 }));
    assert_eq!([Some(1), None].map(|lane| enter(&idem, &ledger, 2, lane).unwrap()), [1, 40]);
}
