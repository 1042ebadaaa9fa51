//! Every shape of function compiles, and behaves as it would without the attribute.

use std::error::Error;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::{cell::Cell, io};

use async_trait::async_trait;
use futures_lite::future::{block_on, yield_now};
use idem_core::{ErrorKind, Idem, idempotent};
use serde::Serialize;
use serde::de::DeserializeOwned;
use support::{Fail, File, Ledger, kind, memory};

#[test]
fn any_result_alias_and_any_way_of_failing_works() {
    type Fallible<T> = Result<T, Box<dyn Error>>;
    #[idempotent(key = fields(id), skip(text), on_error = release)]
    fn boxed(id: u8, text: &str) -> Fallible<u8> {
        if text.is_empty() {
            return Err(Box::new(io::Error::other("empty")));
        }
        Ok(text.parse()?)
    }
    #[idempotent(key = fields(id), skip(text), on_error = release)]
    async fn any(id: u8, text: &str) -> anyhow::Result<u8> {
        anyhow::ensure!(!text.is_empty(), "empty");
        yield_now().await;
        Ok(text.parse()?)
    }
    #[idempotent(key = fields(id), skip(text), on_error = release)]
    async fn coerced(id: u8, text: &str) -> Fallible<u8> {
        yield_now().await;
        if text.is_empty() {
            return Err(Box::new(io::Error::other("empty")));
        }
        Ok(text.parse()?)
    }
    let _default = memory().set_default();
    let inputs = ["", "x", "4", "5"];
    let expected = [None, None, Some(4), Some(4)];
    assert_eq!(inputs.map(|text| boxed(1, text).ok()), expected);
    assert_eq!(inputs.map(|text| block_on(any(1, text)).ok()), expected);
    assert_eq!(inputs.map(|text| block_on(coerced(1, text)).ok()), expected);
}

#[test]
fn doubt_if_judges_a_foreign_error() {
    fn timed_out(error: &io::Error) -> bool {
        error.kind() == io::ErrorKind::TimedOut
    }
    #[idempotent(key = fields(id), skip(fault), on_error = doubt_if(timed_out))]
    fn write(id: u8, fault: io::ErrorKind) -> io::Result<()> {
        Err(fault.into())
    }
    let _default = memory().set_default();
    for fault in [io::ErrorKind::NotFound, io::ErrorKind::TimedOut] {
        assert_eq!(write(1, fault).unwrap_err().kind(), fault);
    }
    let refusal =
        write(1, io::ErrorKind::NotFound).unwrap_err().downcast::<idem_core::Error>().unwrap();
    assert_eq!(refusal.kind(), ErrorKind::InDoubt);
}

struct Till {
    idem: Idem,
    total: u32,
}

impl Till {
    #[idempotent(key = fields(id), store = self.idem, skip(self))]
    fn exclusive(&mut self, id: u8) -> Result<u32, Fail> {
        self.total += 1;
        Ok(self.total)
    }
    #[idempotent(key = fields(id), store = &self.idem, skip(self))]
    async fn owned(mut self, id: u8) -> Result<u32, Fail> {
        yield_now().await;
        self.total += 1;
        Ok(self.total)
    }
    #[idempotent(key = fields(id), skip(self))]
    #[expect(clippy::boxed_local)]
    fn boxed(self: Box<Self>, id: u8) -> Result<u32, Fail> {
        Ok(self.total)
    }
    #[idempotent(key = fields(id), skip(self))]
    fn counted(self: Rc<Self>, id: u8) -> Result<u32, Fail> {
        Ok(self.total)
    }
    #[idempotent(key = fields(id), skip(self))]
    async fn atomic(self: &Arc<Self>, id: u8) -> Result<u32, Fail> {
        yield_now().await;
        Ok(self.total)
    }
    #[idempotent(key = fields(id), skip(self))]
    fn pinned(self: Pin<&mut Self>, id: u8) -> Result<u32, Fail> {
        Ok(self.total)
    }
}

#[test]
fn every_receiver_works() {
    let idem = memory();
    let _default = idem.set_default();
    let till = |total| Till { idem: idem.clone(), total };
    for total in [10, 20] {
        let values = [
            till(total).exclusive(1),
            block_on(till(total).owned(1)),
            Box::new(till(total)).boxed(1),
            Rc::new(till(total)).counted(1),
            block_on(Arc::new(till(total)).atomic(1)),
            Pin::new(&mut till(total)).pinned(1),
        ];
        assert_eq!(values.map(Result::unwrap), [11, 11, 10, 10, 10, 10]);
    }
}

struct Json<T>(T);

#[derive(Serialize)]
struct Order {
    id: u8,
    r#type: u8,
}

#[test]
fn generics_lifetimes_and_patterns_work() {
    #[idempotent(key = fields(order.id, order.r#type, r#ref), crate = ::idem_core, skip(out))]
    async fn place<'a, T>(
        Json(order): Json<Order>,
        (r#ref, mut count): (&'a str, usize),
        mut items: Vec<T>,
        out: &mut Vec<&'a str>,
        #[cfg(any())] absent: u8,
        _: u8,
    ) -> Result<(Vec<T>, usize), Fail>
    where
        T: Serialize + DeserializeOwned,
    {
        yield_now().await;
        items.reverse();
        count += usize::from(order.id);
        out.push(r#ref);
        Ok((items, count))
    }
    let _default = memory().set_default();
    let mut out = Vec::new();
    for _ in 0..2 {
        let call = place(Json(Order { id: 2, r#type: 0 }), ("a", 1), vec![1, 2], &mut out, 0);
        assert_eq!(block_on(call).unwrap(), (vec![2, 1], 3));
    }
    assert_eq!(out, ["a"]);
}

#[test]
fn arguments_are_dropped_in_the_order_that_they_would_have_been() {
    struct Noisy<'a>(&'a Ledger, &'a str);
    impl Drop for Noisy<'_> {
        fn drop(&mut self) {
            self.0.act(self.1);
        }
    }
    #[idempotent(key = fields(id), skip(a, b, c))]
    fn sync(id: u8, a: Noisy<'_>, b: Noisy<'_>, c: Noisy<'_>) -> Result<usize, Fail> {
        let (_local, _kept) = (Noisy(c.0, "local"), [a, b]);
        drop(c);
        Ok(0)
    }
    #[idempotent(key = fields(id), skip(a, b, c))]
    async fn later(id: u8, a: Noisy<'_>, b: Noisy<'_>, c: Noisy<'_>) -> Result<usize, Fail> {
        yield_now().await;
        Ok(a.0.act("body"))
    }
    let (ledger, _default) = (Ledger::default(), memory().set_default());
    let noisy = |name| Noisy(&ledger, name);
    sync(1, noisy("a"), noisy("b"), noisy("c")).unwrap();
    block_on(later(1, noisy("a"), noisy("b"), noisy("c"))).unwrap();
    assert_eq!(ledger.entries(), ["c", "a", "b", "local", "body", "c", "b", "a"]);
}

#[async_trait]
trait Shipper: Sync {
    fn ledger(&self) -> &Ledger;

    async fn ship(&self, order: Json<Order>, speed: u8) -> Result<usize, Fail>;

    #[idempotent(key = fields(order), skip(self))]
    async fn by_default(&self, order: u8) -> Result<usize, Fail> {
        yield_now().await;
        Ok(self.ledger().act("default"))
    }

    async fn above(&self, order: u8) -> Result<usize, Fail>;
    async fn below(&self, order: u8) -> Result<usize, Fail>;
}

struct Courier {
    idem: Idem,
    ledger: Ledger,
}

#[async_trait]
impl Shipper for Courier {
    fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    #[idempotent(key = fields(order.id), store = self.idem, skip(self))]
    async fn ship(&self, Json(order): Json<Order>, mut speed: u8) -> Result<usize, Fail> {
        yield_now().await;
        speed += order.id;
        Ok(self.ledger.act(format!("ship {speed}")))
    }

    #[tracing::instrument(skip(self))]
    #[idempotent(key = fields(order), store = self.idem, skip(self))]
    async fn above(&self, order: u8) -> Result<usize, Fail> {
        yield_now().await;
        Ok(self.ledger.act("above"))
    }

    #[idempotent(key = fields(order), store = self.idem, skip(self))]
    #[tracing::instrument(skip(self))]
    async fn below(&self, order: u8) -> Result<usize, Fail> {
        yield_now().await;
        Ok(self.ledger.act("below"))
    }
}

#[test]
fn under_async_trait_the_awaited_work_is_what_is_guarded() {
    let courier = Courier { idem: memory(), ledger: Ledger::default() };
    let (shipper, _default): (&dyn Shipper, _) = (&courier, courier.idem.set_default());
    let order = || Json(Order { id: 1, r#type: 0 });
    drop(shipper.ship(order(), 9));
    for _ in 0..2 {
        let calls =
            [shipper.ship(order(), 1), shipper.by_default(1), shipper.above(1), shipper.below(1)];
        assert_eq!(calls.map(|call| block_on(call).unwrap()), [1, 2, 3, 4]);
    }
    assert_eq!(kind(block_on(shipper.ship(order(), 2))), ErrorKind::Mismatch);
    assert_eq!(courier.ledger.entries(), ["ship 2", "default", "above", "below"]);
}

#[test]
fn instrument_works_above_and_below_and_so_do_native_async_traits() {
    trait Mailer {
        async fn send(&self, id: u8) -> Result<usize, Fail>;
    }
    impl Mailer for Ledger {
        #[tracing::instrument(skip(self))]
        #[idempotent(key = fields(id), skip(self))]
        async fn send(&self, id: u8) -> Result<usize, Fail> {
            Ok(self.act("send"))
        }
    }
    #[idempotent(key = fields(id), skip(ledger))]
    #[tracing::instrument(skip(ledger))]
    fn post(ledger: &Ledger, id: u8) -> Result<usize, Fail> {
        Ok(ledger.act("post"))
    }
    let (ledger, _default) = (Ledger::default(), memory().set_default());
    for _ in 0..2 {
        assert_eq!([block_on(ledger.send(1)), post(&ledger, 1)].map(Result::unwrap), [1, 2]);
    }
}

#[tokio::test]
async fn the_future_is_send_whenever_the_plain_one_is() {
    #[idempotent(key = fields(id), store = idem, on_error = release, wait = "0s", recover = Ok(None), skip(fails))]
    async fn charge(idem: Idem, id: u8, fails: Cell<bool>) -> Result<u8, Box<dyn Error>> {
        yield_now().await;
        if fails.get() { Err("declined".into()) } else { Ok(id) }
    }
    let file = File::new();
    let idem = file.open();
    let calls = tokio::spawn(async move {
        let first = charge(idem.clone(), 1, Cell::new(true)).await.ok();
        // The release was only queued, and still goes ahead of this retry.
        let second = charge(idem, 1, Cell::new(false)).await.ok();
        [first, second]
    });
    assert_eq!(calls.await.unwrap(), [None, Some(1)]);
}

#[test]
fn it_works_inside_macro_rules() {
    macro_rules! effect {
        ($name:ident($argument:ident: $ty:ty) -> $output:ty $body:block) => {
            #[idempotent(key = fields($argument))]
            fn $name(other: u8, $argument: $ty) -> $output $body
        };
    }
    effect!(double(number: u8) -> Result<u8, Fail> { Ok(number * 2) });
    let _default = memory().set_default();
    assert_eq!(double(0, 2).unwrap(), 4);
    assert_eq!(kind(double(1, 2)), ErrorKind::Mismatch);
}

#[tokio::test]
async fn it_works_in_either_order_with_a_macro_that_boxes_the_future() {
    use async_recursion::async_recursion;

    #[async_recursion]
    #[idempotent(key = fields(depth), skip(ledger))]
    async fn inside(ledger: &Ledger, depth: u8) -> Result<usize, Fail> {
        if depth > 0 {
            inside(ledger, depth - 1).await?;
        }
        Ok(ledger.act("inside"))
    }
    #[idempotent(key = fields(depth), skip(ledger))]
    #[async_recursion]
    async fn outside(ledger: &Ledger, depth: u8) -> Result<usize, Fail> {
        if depth > 0 {
            outside(ledger, depth - 1).await?;
        }
        Ok(ledger.act("outside"))
    }
    #[idempotent(key = fields(depth), skip(ledger))]
    #[expect(clippy::manual_async_fn, reason = "that is the case")]
    fn by_hand(ledger: &Ledger, depth: u8) -> impl Future<Output = Result<usize, Fail>> + Send {
        async move { Ok(ledger.act(depth.to_string())) }
    }

    let (_sandbox, ledger) = (idem_core::testing::Sandbox::new(), Ledger::default());
    let mut serials = Vec::new();
    for _ in 0..2 {
        let calls =
            [inside(&ledger, 2).await, outside(&ledger, 2).await, by_hand(&ledger, 2).await];
        serials.push(calls.map(Result::unwrap));
    }
    assert_eq!(serials, [[3, 6, 7]; 2]);
}
