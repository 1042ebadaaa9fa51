//! `resume`, and the reconciler that settles doubts with no caller.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use idem_core::admin::Filter;
use idem_core::store::Store;
use idem_core::testing::{Fault, Sandbox};
use idem_core::{Advice, Effect, ErrorKind, EventKind, Idem, Key, Record, State, idempotent};
use support::tap::Shared;
use support::{Fail, File, Ledger, assert_says, eventually, kind, refusal};

const LEASE: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Gateway {
    is_down: AtomicBool,
    lookups: Ledger,
    charges: Ledger,
}

impl Gateway {
    fn down() -> Arc<Self> {
        Arc::new(Self { is_down: true.into(), ..Self::default() })
    }

    fn answer<T>(&self, value: T) -> Result<T, Fail> {
        if self.is_down.load(SeqCst) { Err(Fail::Timeout) } else { Ok(value) }
    }

    fn find(&self, order: u32) -> Result<Option<u32>, Fail> {
        self.lookups.act(order.to_string());
        self.answer(self.charges.entries().contains(&order.to_string()).then_some(order))
    }
}

/// While the gateway is down, it still charges the even orders.
#[idempotent(key = fields(order), skip(gateway), store = idem, resume, recover = gateway.find(order))]
fn charge(idem: &Idem, gateway: &Gateway, order: u32, currency: &str) -> Result<u32, Fail> {
    if order.is_multiple_of(2) || !gateway.is_down.load(SeqCst) {
        gateway.charges.act(order.to_string());
    }
    gateway.answer(order)
}

fn reconcile(idem: &Idem, gateway: &Arc<Gateway>) -> idem_core::Reconciling {
    let (store, gateway) = (idem.clone(), gateway.clone());
    let handler =
        move |(order, currency): (u32, String)| charge(&store, &gateway, order, &currency);
    idem.reconciler().resume_blocking("charge", handler).start()
}

fn open(file: &File) -> Idem {
    Idem::builder().lease(LEASE).open(&file.url).unwrap()
}

fn unsettled(idem: &Idem) -> Vec<Record> {
    let records = idem.list(Filter::default()).map(Result::unwrap);
    records.filter(|record| record.state() != State::Done).collect()
}

#[test]
fn three_replicas_settle_every_doubt_with_one_lookup_each() {
    let (file, gateway) = (File::new(), Gateway::down());
    // A lease that outlasts any stall of a busy machine.
    let replicas = [(); 3].map(|()| Idem::builder().lease(20 * LEASE).open(&file.url).unwrap());
    for order in 0..60 {
        charge(&replicas[0], &gateway, order, "eur").unwrap_err();
    }
    gateway.is_down.store(false, SeqCst);
    let running = replicas.each_ref().map(|idem| reconcile(idem, &gateway));
    eventually(|| unsettled(&replicas[0]).is_empty());
    running.into_iter().for_each(idem_core::Reconciling::stop);

    for ledger in [&gateway.charges, &gateway.lookups] {
        let mut orders: Vec<u32> =
            ledger.entries().iter().map(|order| order.parse().unwrap()).collect();
        orders.sort_unstable();
        assert_eq!(orders, (0..60).collect::<Vec<_>>());
    }
    let done = replicas[0].list(Filter::default()).map(Result::unwrap);
    assert_eq!(
        done.filter_map(|record| record.arguments_json().or(record.last_error())).count(),
        0
    );
}

#[test]
fn a_provider_that_stays_down_is_asked_ever_more_rarely() {
    let (sandbox, gateway) = (Sandbox::with(Idem::builder().lease(LEASE)), Gateway::down());
    charge(sandbox.idem(), &gateway, 1, "eur").unwrap_err();
    let _running = [(); 2].map(|()| reconcile(sandbox.idem(), &gateway));
    let mut counts = Vec::new();
    for due in [1, 2, 2, 3, 3, 3, 3, 4] {
        eventually(|| unsettled(sandbox.idem())[0].state() == State::InDoubt);
        sandbox.advance(LEASE);
        eventually(|| gateway.lookups.count() >= due);
        thread::sleep(2 * LEASE);
        counts.push(gateway.lookups.count());
    }
    assert_eq!(counts, [1, 2, 2, 3, 3, 3, 3, 4]);
}

#[test]
fn arguments_that_no_longer_fit_leave_the_doubt_and_say_why() {
    #[idempotent(key = fields(from, to), skip(ledger), resume, rerun_within = "1d")]
    fn transfer(ledger: &Ledger, from: u8, to: u8) -> Result<(), Fail> {
        ledger.act("transfer");
        Err(Fail::Timeout)
    }
    let (file, ledger) = (File::new(), Arc::new(Ledger::default()));
    let idem = open(&file);
    let _default = idem.set_default();
    transfer(&ledger, 1, 2).unwrap_err();
    let says = |text: &str| eventually(|| unsettled(&idem)[0].last_error().unwrap().contains(text));

    let retyped =
        idem.reconciler().resume_blocking("transfer", |_: (String, u8)| Ok::<_, Fail>(())).start();
    says("its arguments cannot be read");
    retyped.stop();
    let shared = ledger.clone();
    let swapped = move |(to, from)| transfer(&shared, from, to);
    let _swapped = idem.reconciler().resume_blocking("transfer", swapped).start();
    says("is not the effect that the reconciler was resuming");
    assert_eq!((unsettled(&idem).len(), ledger.count()), (1, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn async_closures_are_resumed_a_few_at_a_time_and_stopping_lets_them_end() {
    static RUNNING: AtomicUsize = AtomicUsize::new(0);
    static MOST: AtomicUsize = AtomicUsize::new(0);
    async fn send(idem: Idem, id: u8) -> Result<(), Fail> {
        let effect = Effect::new(Key::builder("send").field("id", &id).build()?).store(&idem);
        let body = async |attempt: idem_core::Attempt| {
            if attempt.number() == 1 {
                return Err(Fail::Timeout);
            }
            MOST.fetch_max(RUNNING.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::time::sleep(3 * LEASE).await;
            RUNNING.fetch_sub(1, SeqCst);
            Ok(())
        };
        effect.resume(&id).rerun_within(Duration::MAX).run_async(body).await.map(drop)
    }
    let idem = Idem::builder().lease(LEASE).open("memory:").unwrap();
    for id in 0..9 {
        send(idem.clone(), id).await.unwrap_err();
    }
    assert_eq!(unsettled(&idem)[0].last_error().unwrap(), "timed out");
    tokio::time::sleep(2 * LEASE).await;
    let store = idem.clone();
    let reconciler =
        idem.reconciler().concurrency(3).resume("send", move |id| send(store.clone(), id));
    let stop = tokio::task::spawn_blocking(|| eventually(|| RUNNING.load(SeqCst) == 3));
    tokio::spawn(reconciler.run_until(stop)).await.unwrap();
    assert_eq!((MOST.load(SeqCst), RUNNING.load(SeqCst)), (3, 0));
    let left = unsettled(&idem);
    assert!(left.len() <= 6 && left.iter().all(|doubt| doubt.attempts() == 1), "{left:?}");
}

#[test]
fn what_is_kept_is_shown_and_is_covered_by_redact_and_erase() {
    #[idempotent(key = fields(order, card), redact(card), resume, rerun_within = "1d", on_error = doubt)]
    fn pay(order: u8, card: &str, note: Option<&str>) -> anyhow::Result<()> {
        Err(anyhow::anyhow!("card {card} timed out").context("paying"))
    }
    #[idempotent(key = fields(order), on_error = doubt)]
    fn checkout(order: u8) -> anyhow::Result<()> {
        pay(order, "4242", Some("gift"))
    }
    let sandbox = Sandbox::new();
    checkout(7).unwrap_err();
    let find =
        |effect| sandbox.idem().list(Filter::default().effect(effect)).next().unwrap().unwrap();
    let kept = |record: Record| (record.arguments_json(), record.last_error(), record.enclosing());
    let (arguments, error) =
        (r#"{"order":7,"note":"gift"}"#.into(), "paying: card … timed out".into());
    assert_eq!(kept(find("pay")), (Some(arguments), Some(error), Some(find("checkout").key())));
    assert_eq!(kept(find("checkout")), (None, None, None));

    let fresh_key = find("pay").attempt().fresh_key();
    sandbox.idem().erase(&Filter::default().effect("pay"), drop).unwrap();
    pay(7, "4242", Some("gift")).unwrap_err();
    assert_eq!(
        (kept(find("pay")), find("pay").attempt().fresh_key()),
        ((None, None, None), fresh_key)
    );
}

#[test]
fn an_argument_that_a_redacted_field_reads_in_a_closure_or_a_format_string_is_not_kept() {
    #[idempotent(
        key = fields(id = format!("{card}/{}", Some(0).map_or(0, |_| pin))),
        redact(id), resume, rerun_within = "1d", on_error = doubt,
    )]
    fn pay(card: &str, pin: u16, cents: u8) -> Result<(), Fail> {
        Err(Fail::Timeout)
    }
    let sandbox = Sandbox::new();
    pay("4242", 1234, 7).unwrap_err();
    let record = sandbox.idem().list(Filter::default()).next().unwrap().unwrap();
    assert_eq!(record.arguments_json().unwrap(), r#"{"cents":7}"#);
}

#[test]
fn a_handlers_own_error_is_not_kept_beside_a_redacted_field() {
    #[idempotent(key = fields(order, card), redact(card), resume, rerun_within = "1d")]
    fn pay(order: u8, card: &str) -> Result<(), Fail> {
        Err(Fail::Timeout)
    }
    let sandbox = Sandbox::with(Idem::builder().lease(LEASE));
    pay(7, "4242").unwrap_err();
    sandbox.advance(LEASE);
    let handler = |(_,): (u8,)| Err::<(), _>("the vault has locked card 4242");
    let _running = sandbox.idem().reconciler().resume_blocking("pay", handler).start();
    let error = || unsettled(sandbox.idem())[0].last_error().unwrap();
    eventually(|| error() != "timed out");
    assert!(error().contains("redacted field") && !error().contains("4242"), "{}", error());
}

#[test]
fn without_resume_a_rerun_stores_no_value() {
    #[idempotent(key = fields(id), store = idem, rerun_within = "1d")]
    fn send(idem: &Idem, id: u8) -> Result<(), Fail> {
        Err(Fail::Timeout)
    }
    let lengths = Arc::new(Mutex::new(Vec::new()));
    let seen = lengths.clone();
    let idem = Idem::new(Shared::memory().tapped(move |op, store| {
        // The eighteenth integer of a record is the length of its value.
        if let Some(mut data) = op.write.as_ref().map(|write| &write.data[..]) {
            let head = [(); 18].map(|()| rmp::decode::read_int::<u64, _>(&mut data).unwrap());
            seen.lock().unwrap().push(head[17]);
        }
        store.apply(op)
    }));
    for _ in 0..3 {
        send(&idem, 1).unwrap_err();
    }
    assert_eq!(*lengths.lock().unwrap(), [0; 8]);
}

#[test]
fn max_attempts_caps_reruns_and_the_error_says_to_park() {
    #[idempotent(key = fields(id), skip(ledger), rerun_within = "1d", max_attempts = 3)]
    fn rerun(ledger: &Ledger, id: u8) -> Result<(), Fail> {
        ledger.act("rerun");
        Err(Fail::Timeout)
    }
    #[idempotent(key = fields(id), skip(ledger), recover = Ok(None), max_attempts = 2)]
    fn unfound(ledger: &Ledger, id: u8) -> Result<(), Fail> {
        ledger.act("unfound");
        Err(Fail::Timeout)
    }
    for (call, attempts) in [(rerun as fn(&_, _) -> _, 3), (unfound, 2)] {
        let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
        for _ in 0..200 {
            call(&ledger, 1).unwrap_err();
            sandbox.advance(Duration::from_mins(1));
        }
        let error = refusal(call(&ledger, 1));
        assert_says(&error, "a person must settle it");
        assert_eq!(
            (error.kind(), error.advice(), ledger.count()),
            (ErrorKind::InDoubt, Advice::Park, attempts)
        );
    }

    let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
    unfound(&ledger, 1).unwrap_err();
    sandbox.advance(Duration::from_secs(10));
    assert_eq!(refusal(unfound(&ledger, 1)).advice(), Advice::RetryAfter(Duration::from_secs(20)));
    sandbox.inject(Fault::FailReservation);
    assert_eq!(refusal(unfound(&ledger, 2)).advice(), Advice::RetryAfter(Duration::from_secs(5)));
}

#[test]
fn the_hook_hears_of_each_doubt_once() {
    #[idempotent(key = fields(id))]
    fn act(id: u8) -> Result<(), Fail> {
        if id == 1 { Err(Fail::Timeout) } else { Ok(()) }
    }
    let (sandbox, heard) = (Sandbox::new(), Arc::new(Mutex::new(Vec::new())));
    let list = heard.clone();
    sandbox
        .idem()
        .on_doubt(move |doubt| list.lock().unwrap().push((doubt.effect.clone(), doubt.cause)));
    act(1).unwrap_err();
    sandbox.inject(Fault::DieAfterBody);
    act(2).unwrap();
    assert_eq!([1, 2, 2].map(|id| kind(act(id))), [ErrorKind::InDoubt; 3]);
    let expected =
        [EventKind::Failed, EventKind::LeaseLapsed].map(|cause| ("act".to_owned(), cause));
    assert_eq!(*heard.lock().unwrap(), expected);
}
