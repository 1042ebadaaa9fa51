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
