//! Structs are compared member by member, so that a deploy can change them.

use std::collections::HashMap;

use idem_core::{Effect, Idem, Key, idempotent};
use serde::Serialize;
use support::{Fail, File, assert_says, memory, refusal};

/// What the second call differs in from the first, or nothing if it replays.
fn difference(first: &impl Serialize, second: &impl Serialize) -> String {
    let idem = memory();
    let effect = || Effect::new(Key::builder("pay").field("id", &1).build().unwrap()).store(&idem);
    effect().check("req", first).run(|_| Ok::<_, Fail>(())).unwrap();
    let Err(error) = effect().check("req", second).run::<(), Fail>(|_| unreachable!()) else {
        return String::new();
    };
    let message = error.to_string();
    message.split("differs in ").nth(1).unwrap().split(". If").next().unwrap().replace('`', "")
}

#[derive(Clone, Default, Serialize)]
struct Old {
    cents: u32,
    coupon: Option<u8>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tags: Vec<u8>,
}

#[derive(Clone, Default, Serialize)]
struct New {
    cents: u32,
    currency: &'static str,
    coupon: Option<u8>,
    tip: Option<u8>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tags: Vec<u8>,
}

fn new() -> New {
    New { currency: "eur", ..New::default() }
}

#[derive(Serialize)]
struct Order<T> {
    lines: T,
}

#[derive(Serialize)]
struct Flat<T> {
    #[serde(flatten)]
    inner: T,
}

#[test]
fn a_member_that_a_deploy_added_or_removed_is_no_difference_at_any_depth() {
    let old = Old::default;
    let by_name = |count| (0..count).map(|name| format!("k{name}"));
    let old_map: HashMap<_, _> = by_name(20).map(|name| (name, old())).collect();
    let new_map: HashMap<_, _> = by_name(20).map(|name| (name, new())).collect();
    let differences = [
        difference(&old(), &new()),
        difference(&new(), &old()),
        difference(&Order { lines: [old(), old()] }, &Order { lines: [new(), new()] }),
        difference(&Order { lines: old_map }, &Order { lines: new_map }),
        difference(&Flat { inner: old() }, &Flat { inner: new() }),
    ];
    assert_eq!(differences, [""; 5]);
}

#[test]
fn a_mismatch_names_the_member_across_a_deploy_too() {
    let old = Old::default();
    assert_eq!(difference(&old, &New { cents: 1, ..new() }), "req.cents");
    assert_eq!(difference(&old, &New { coupon: Some(0), ..new() }), "req.coupon");
    assert_eq!(difference(&Old { coupon: Some(0), ..old.clone() }, &new()), "req.coupon");
    assert_eq!(difference(&old, &New { tip: Some(1), ..new() }), "req.tip");
    assert_eq!(difference(&old, &New { tags: vec![1], ..new() }), "req.tags");

    let line = |cents| Old { cents, ..old.clone() };
    let order = |a, b| Order { lines: [line(a), line(b)] };
    assert_eq!(difference(&order(1, 2), &order(2, 1)), "req.lines.cents");
    let map = |a, b| HashMap::from([("a", line(a)), ("b", line(b))]);
    assert_eq!(difference(&map(1, 2), &map(2, 1)), "req.cents");
}

#[test]
fn a_renamed_member_is_compared_with_what_it_was() {
    #[derive(Serialize)]
    struct Renamed {
        items: u32,
    }
    let differences =
        [4000, 1200].map(|items| difference(&Order { lines: 4000 }, &Renamed { items }));
    assert_eq!(differences, ["", "req.items"]);
}

#[test]
fn a_variant_or_a_map_with_one_more_member_is_another_call() {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Refund {
        Partial { order: u8, cents: u32 },
        Whole { order: u8 },
    }
    let (whole, partial) = (Refund::Whole { order: 1 }, Refund::Partial { order: 1, cents: 5 });
    assert_eq!([difference(&whole, &partial), difference(&partial, &whole)], ["req.cents"; 2]);

    let extra = |names: &[&str]| Flat {
        inner: names.iter().map(|name| ((*name).to_owned(), 0)).collect::<HashMap<_, _>>(),
    };
    assert_eq!(difference(&extra(&["a"]), &extra(&["a", "b"])), "req");
}

#[test]
fn a_recursive_type_is_compared_to_its_last_leaf() {
    #[derive(Serialize)]
    struct Node {
        left: Option<Box<Node>>,
        right: Option<Box<Node>>,
        value: u8,
    }
    fn tree(depth: u8, last: u8) -> Node {
        let child = |last| depth.checked_sub(1).map(|depth| Box::new(tree(depth, last)));
        Node { left: child(0), right: child(last), value: if depth == 0 { last } else { 0 } }
    }
    assert_eq!(difference(&tree(10, 1), &tree(10, 1)), "");
    assert_eq!(difference(&tree(10, 1), &tree(10, 2)), "req");
}

#[serde_with::serde_as]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    id: u8,
    cents: u32,
    #[serde(rename = "attempt")]
    deliveries: u8,
    #[serde_as(as = "serde_with::DisplayFromStr")]
    sent_at: u8,
}

#[test]
fn skip_leaves_out_one_member_however_serde_writes_it() {
    #[idempotent(key = fields(event.id), name = "apply", store = idem, skip(event.deliveries, event.sent_at, pair.1))]
    fn apply(idem: &Idem, event: &Event, pair: (u8, u8)) -> Result<u8, Fail> {
        Ok(event.deliveries)
    }
    #[idempotent(key = fields(event.id), name = "apply", store = idem)]
    fn before(idem: &Idem, event: &Event) -> Result<u8, Fail> {
        Ok(event.deliveries)
    }
    let idem = &memory();
    let event = |id, cents, deliveries| Event { id, cents, deliveries, sent_at: deliveries };
    assert_eq!([1, 2].map(|nth| apply(idem, &event(1, 40, nth), (0, nth)).unwrap()), [1, 1]);
    assert_says(&refusal(apply(idem, &event(1, 12, 3), (1, 0))), "in `event.cents`, `pair`.");

    before(idem, &event(2, 40, 1)).unwrap();
    assert_eq!(apply(idem, &event(2, 40, 2), (0, 0)).unwrap(), 1, "`skip` cures old records too");
}

#[test]
fn a_record_with_only_whole_hashes_is_still_compared() {
    #[derive(Serialize)]
    struct Order {
        id: u32,
        cents: u32,
        coupon: Option<u8>,
        deliveries: u8,
    }
    #[idempotent(key = fields(order.id), name = "ship", store = idem)]
    fn ship(idem: &Idem, order: &Order, speed: u8) -> Result<u8, Fail> {
        unreachable!("the fixture has it done")
    }
    #[idempotent(key = fields(parcel.id), name = "ship", store = idem, skip(parcel.deliveries))]
    fn renamed(idem: &Idem, parcel: &Order, speed: u8) -> Result<u8, Fail> {
        unreachable!("the fixture has it done")
    }
    let file = File::new();
    let idem = &file.open();
    file.connect().execute_batch(include_str!("../fixtures/sqlite-1-structs.sql")).unwrap();
    let order = |id, cents| Order { id, cents, coupon: None, deliveries: 1 };
    for (call, name) in [(ship as fn(_, &_, _) -> _, "`order`"), (renamed, "`parcel`")] {
        assert_eq!(call(idem, &order(1, 4000), 2).unwrap(), 2);
        assert_says(&refusal(call(idem, &order(1, 1200), 2)), name);
        assert_says(&refusal(call(idem, &order(2, 4000), 0)), "a `Some` of nothing");
    }
}

#[test]
fn a_variant_without_members_differs_from_one_that_has_some() {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Scope {
        One { id: u8 },
        All {},
    }
    assert_eq!(difference(&Scope::One { id: 1 }, &Scope::All {}), "req.id");
    assert_eq!(difference(&Scope::All {}, &Scope::One { id: 1 }), "req.id");
}

#[test]
fn another_variant_of_a_flattened_enum_is_no_rename() {
    #[derive(Serialize)]
    enum Before {
        Charge(u8),
    }
    #[derive(Serialize)]
    enum After {
        Refund(u8),
    }
    let (first, second) = (Flat { inner: Before::Charge(5) }, Flat { inner: After::Refund(5) });
    assert_eq!(difference(&first, &second), "req.Refund");
}

#[test]
fn skip_covers_its_own_member_and_no_namesake() {
    #[derive(Clone, Copy, Default, Serialize)]
    struct Trace {
        hop: u8,
        span: u8,
    }
    #[derive(Clone, Copy, Default, Serialize)]
    struct Document {
        id: u8,
        #[serde(rename = "_id")]
        owner: u8,
        #[serde(flatten)]
        trace: Trace,
    }
    #[idempotent(key = fields(order), skip(document.id, document.trace), store = idem)]
    fn file(idem: &Idem, order: u8, document: Document) -> Result<u8, Fail> {
        Ok(document.id)
    }
    let (idem, first) = (memory(), Document::default());
    file(&idem, 1, first).unwrap();
    let retry = Document { id: 1, trace: Trace { hop: 1, span: 1 }, ..first };
    assert_eq!(file(&idem, 1, retry).unwrap(), 0);
    assert_says(&refusal(file(&idem, 1, Document { owner: 1, ..first })), "document._id");
}

#[test]
fn a_normalized_pair_keeps_its_order_and_a_constant_parameter_is_compared() {
    #[derive(Serialize)]
    struct Route(u8, u8);
    #[derive(Serialize)]
    struct Units<const SCALE: u8>(u8);
    #[idempotent(key = fields(route = [&route].map(|it| it.0 + it.1)), store = idem)]
    fn send<const SCALE: u8>(idem: &Idem, route: Route, sum: Units<SCALE>) -> Result<u8, Fail> {
        Ok(route.0 * sum.0)
    }
    let idem = memory();
    send(&idem, Route(1, 2), Units::<2>(5)).unwrap();
    assert_says(&refusal(send(&idem, Route(2, 1), Units::<2>(5))), "`route`");
    assert_says(&refusal(send(&idem, Route(1, 2), Units::<3>(5))), "`SCALE of sum`");
}

#[test]
fn a_key_may_be_computed_through_a_pattern_or_from_a_packed_struct() {
    #[derive(Clone, Copy, Serialize)]
    #[repr(C, packed)]
    struct Packet {
        id: u32,
    }
    #[idempotent(
        key = fields(a = packet.id + 1, b = if let Some(other) = other { other.id } else { 0 }),
        store = idem,
    )]
    fn send(idem: &Idem, packet: Packet, other: Option<Packet>) -> Result<bool, Fail> {
        Ok(other.is_some_and(|other| other.id == packet.id))
    }
    assert!(send(&memory(), Packet { id: 1 }, Some(Packet { id: 1 })).unwrap());
}
