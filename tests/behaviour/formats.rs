//! The bytes of a catalogue's row and of kept arguments, which every release must read and write.
//!
//! Never change a fixture, or the names and expectations here. A new format adds files.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;

use idem_core::admin::Filter;
use idem_core::{ErrorKind, Idem, Record, State, idempotent};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use support::tap::CATALOGUE;
use support::{Fail, Ledger, eventually, kind};

use crate::rig::{Rig, value_of};

const CATALOGUE_1: &str = include_str!("../fixtures/catalogue-1.hex");
const RESUME_1: &str = include_str!("../fixtures/resume-1.hex");

/// The keys of `deliver(7, ..)`, and of the `checkout(1)` that called it.
const DELIVERY: &str = "d0d2843a1499c648011481dd4e9b38c04fd55c858058c1c4511834748c88f7dd";
const CHECKOUT: &str = "e568e2c71c0bf4eabb8acd613fdbca06f1fc2d295b11fdda185fa7677d16d386";

fn bytes(hex: &str) -> Vec<u8> {
    let digits: Vec<_> = hex.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| u8::try_from(pair[0] * 16 + pair[1]).unwrap()).collect()
}

fn holding(key: &str, hex: &str) -> Rig {
    let rig = Rig::new();
    rig.rows().insert(key, bytes(hex));
    rig
}

#[derive(Serialize)]
enum Speed {
    #[expect(dead_code, reason = "it gives the next variant a position other than 0")]
    Slow,
    Fast,
}

#[derive(Serialize)]
#[serde(tag = "by")]
enum Carrier {
    Van,
}

#[derive(Serialize)]
struct Label {
    code: u8,
    #[serde(skip)]
    _printed: u32,
}

/// It has a part of every kind, and a member of every presence.
#[derive(Serialize)]
struct Parcel {
    fragile: bool,
    town: &'static str,
    weights: Vec<u8>,
    zones: BTreeSet<u8>,
    prices: BTreeMap<u8, u8>,
    speed: Speed,
    carrier: Carrier,
    label: Label,
    floor: Option<u8>,
    door: Option<u8>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Waybill {
    serial: usize,
}

#[idempotent(key = fields(consignment, pin, hint), redact(pin), store = idem, skip(ledger))]
fn dispatch(
    idem: &Idem,
    ledger: &Ledger,
    consignment: &Parcel,
    pin: u8,
    hint: Option<u8>,
) -> Result<Waybill, Fail> {
    Ok(Waybill { serial: ledger.act("dispatch") })
}

#[idempotent(key = fields(consignment, pin, hint), store = idem)]
fn recall(idem: &Idem, consignment: u8, pin: u8, hint: Option<u8>) -> Result<(), Fail> {
    Ok(())
}

fn dispatch_one(idem: &Idem) -> Result<Waybill, Fail> {
    let parcel = Parcel {
        fragile: true,
        town: "Graz",
        weights: vec![1],
        zones: [1].into(),
        prices: [(1, 1)].into(),
        speed: Speed::Fast,
        carrier: Carrier::Van,
        label: Label { code: 1, _printed: 0 },
        floor: Some(1),
        door: None,
    };
    dispatch(idem, &Ledger::default(), &parcel, 4, None)
}

/// The stored shapes, without the random id, or what depends on the compiler and the executable.
fn portable(rig: &Rig) -> Value {
    let mut shapes = rig.shapes();
    shapes[0][0].take();
    for form in shapes[0][9].as_array_mut().unwrap() {
        assert!(form[1].is_string() && !form[2].is_string() && form[3].is_u64(), "{form}");
        form.as_array_mut().unwrap().drain(1..4);
    }
    shapes
}

#[test]
fn a_first_call_writes_the_shape_of_the_format_1_catalogue() {
    let rig = Rig::new();
    dispatch_one(&rig.open()).unwrap();
    assert_eq!(portable(&rig), portable(&holding(CATALOGUE, CATALOGUE_1)));
}

#[test]
fn the_format_1_catalogue_is_read_and_is_written_back_byte_for_byte() {
    let rig = holding(CATALOGUE, CATALOGUE_1);
    let idem = rig.open();
    let [shape] = &idem.effects().unwrap()[..] else { panic!("it has one shape") };
    assert_eq!((shape.effect(), shape.function()), ("dispatch", "behaviour::formats::dispatch"));
    assert_eq!(shape.fields(), ["consignment", "pin", "hint"]);

    recall(&idem, 1, 4, None).unwrap();
    idem.retire(idem.effects().unwrap()[1].id()).unwrap();
    let row = rig.rows().get(CATALOGUE);
    assert_eq!(row.data, bytes(CATALOGUE_1));
    assert_eq!(row.version.as_bytes()[8..], 3_u64.to_be_bytes(), "each write is a new revision");

    assert_eq!(dispatch_one(&idem).unwrap(), Waybill { serial: 1 });
    assert_eq!(portable(&rig), portable(&holding(CATALOGUE, CATALOGUE_1)));
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Address {
    town: String,
    floor: Option<u8>,
}

fn address() -> Address {
    Address { town: "Graz".into(), floor: Some(2) }
}

#[idempotent(key = fields(delivery), store = idem, resume, rerun_within = "1s")]
fn deliver(idem: &Idem, delivery: u32, to: &Address) -> Result<(), Fail> {
    Err(Fail::Timeout)
}

#[idempotent(key = fields(basket), store = idem)]
fn checkout(idem: &Idem, basket: u32) -> Result<(), Fail> {
    deliver(idem, 7, &address())
}

fn delivery(idem: &Idem) -> Record {
    idem.list(Filter::default().effect("deliver")).next().unwrap().unwrap()
}

/// Lets a minute pass, and returns the arguments with which a reconciler then tries and fails.
fn resume(rig: &Rig, idem: &Idem) -> (u32, Address) {
    rig.rows().now += 60_000;
    let (resumed, arguments) = mpsc::channel();
    let handler = move |arguments| {
        resumed.send(arguments).unwrap();
        Err::<(), _>("the depot is shut")
    };
    let (before, reconciler) = (delivery(idem).revision(), idem.reconciler());
    let reconciling = reconciler.resume_blocking("deliver", handler).start();
    eventually(|| delivery(idem).revision() > before);
    reconciling.stop();
    arguments.recv().unwrap()
}

#[test]
fn a_doubt_keeps_its_arguments_as_the_format_1_record_does() {
    let rig = Rig::new();
    let idem = rig.open();
    checkout(&idem, 1).unwrap_err();
    resume(&rig, &idem);
    assert_eq!(value_of(&rig.rows().get(DELIVERY).data), value_of(&bytes(RESUME_1)));
}

#[test]
fn the_format_1_record_with_kept_arguments_is_shown_and_resumed() {
    let rig = holding(DELIVERY, RESUME_1);
    rig.rows().now += 60_000;
    let idem = rig.open();
    let record = delivery(&idem);
    assert_eq!((record.state(), record.enclosing()), (State::InDoubt, CHECKOUT.parse().ok()));
    assert_eq!(
        record.arguments_json().unwrap(),
        r#"{"delivery":7,"to":{"town":"Graz","floor":2}}"#
    );
    assert_eq!(record.last_error().unwrap(), "the depot is shut");
    assert_eq!(kind(deliver(&idem, 7, &address())), ErrorKind::InDoubt);

    assert_eq!(resume(&rig, &idem), (7, address()));
}
