//! One call at a time, reply by reply.

use std::sync::Arc;

use super::edits;
use super::rules::Draft;
use super::{Call, Ending, Leasing, Request, Step};
use crate::back::memory::Memory;
use crate::engine::key::Key;
use crate::engine::record::format::{Head, Retention, Stage};
use crate::engine::record::history::EventKind;
use crate::engine::record::{Record, State};
use crate::engine::time::{Millis, system_time};
use crate::engine::value::{Encoding, Value};
use crate::store::{Applied, Op, Reply, Row, StoreError, Verdict, Version, Write};

const LEASE: Millis = 1_000;
const LEASING: Leasing = Leasing { lease: LEASE, local: false };

struct Bench {
    store: Memory,
    now: Millis,
}

fn key() -> Key {
    Key::builder("pay").field("id", &1).build().unwrap()
}

fn call(retention: Retention) -> Call {
    let request = Request { retention, rerun_within: Some(Millis::MAX), ..Request::new(key()) };
    Call::new(Arc::new(request), LEASING)
}

fn success(size: usize) -> Ending {
    Ending::Done(Stage::Completed, Value { encoding: Encoding::MessagePack, bytes: vec![7; size] })
}

/// Answers the call's next operation without applying it.
fn answer(call: &mut Call, applied: Result<Applied, StoreError>) -> Result<Step, StoreError> {
    let op = call.op();
    call.observe(op, applied.map(|applied| Reply::new(5_000, applied)))
}

impl Bench {
    fn new() -> Self {
        Self { store: Memory::new(1), now: 5_000 }
    }

    fn step(&self, call: &mut Call) -> Step {
        let op = call.op();
        let reply = self.store.apply_at(&op, self.now);
        call.observe(op, reply).unwrap()
    }

    fn run(&self, call: &mut Call) -> Step {
        std::iter::repeat_with(|| self.step(call))
            .take(9)
            .find(|step| !matches!(step, Step::Again))
            .unwrap()
    }

    fn holder(&self, retention: Retention) -> Call {
        let mut call = call(retention);
        assert!(matches!(self.run(&mut call), Step::Granted(_)));
        call
    }

    fn end(&self, mut call: Call, ending: Ending) -> Step {
        assert!(call.end(ending));
        self.run(&mut call)
    }

    fn record(&self) -> Option<Record> {
        let key = key().hash();
        let Applied::Found(row) =
            self.store.apply_at(&Op { key, write: None }, self.now).unwrap().applied
        else {
            unreachable!("it is a read")
        };
        row.map(|row| Record::decode(key, row, self.now).unwrap())
    }

    /// Lets the lease lapse, and has an operator say that the effect did not happen.
    fn clear(&mut self) {
        self.now += LEASE;
        let record = self.record().unwrap();
        let write = edits::resolve(&record, None, "sam", "checked")
            .fenced(Some(record.version()), Version::new(1, 9));
        self.store.apply_at(&Op { key: record.key(), write: Some(write) }, self.now).unwrap();
    }

    fn history(&self) -> Vec<EventKind> {
        self.record().unwrap().history().into_iter().map(|event| event.kind).collect()
    }
}

#[test]
fn only_a_reservation_that_may_have_landed_is_taken_back_or_kept_from_sharing() {
    for (error, may_have_landed) in
        [(StoreError::unknown(""), true), (StoreError::refused(""), false)]
    {
        let mut call = call(Retention::Forever);
        assert!(answer(&mut call, Err(error)).is_err());
        assert_eq!(call.can_share_a_reply(), !may_have_landed);
        assert_eq!(call.end(Ending::Withdrawn), may_have_landed);
    }

    let (bench, mut waiter) = (Bench::new(), call(Retention::Forever));
    assert!(!bench.holder(Retention::Forever).can_share_a_reply());
    assert!(matches!(bench.run(&mut waiter), Step::Wait));
    assert!(answer(&mut waiter, Err(StoreError::unknown("a read"))).is_err());
    assert!(!waiter.end(Ending::Withdrawn));
}

#[test]
fn a_locked_key_is_running_to_a_seeker_and_busy_to_its_holder() {
    assert!(matches!(answer(&mut call(Retention::Forever), Ok(Applied::Locked)), Ok(Step::Wait)));
    let refusal = answer(&mut Bench::new().holder(Retention::Forever), Ok(Applied::Locked));
    assert!(refusal.is_err_and(|error| error.verdict() == Verdict::Busy));
}

#[test]
fn a_holder_that_was_overtaken_keeps_holding_and_only_its_success_is_reported_lost() {
    for ending in [success(1), Ending::Released] {
        let mut bench = Bench::new();
        let mut slow = bench.holder(Retention::Forever);
        assert!(matches!(bench.step(&mut slow), Step::Holding));
        bench.now += LEASE;
        bench.holder(Retention::Forever);
        assert!(matches!(bench.step(&mut slow), Step::Holding));
        let is_success = matches!(ending, Ending::Done(..));
        assert_eq!(matches!(bench.end(slow, ending), Step::Superseded), is_success);
    }
}

#[test]
fn a_result_whose_reply_was_lost_is_written_again_and_not_reported_lost() {
    let bench = Bench::new();
    let mut call = bench.holder(Retention::Forever);
    call.end(success(1));
    let op = call.op();
    bench.store.apply_at(&op, bench.now).unwrap();
    assert!(call.observe(op, Err(StoreError::unknown("lost"))).is_err());
    assert!(matches!(bench.run(&mut call), Step::Ended) && !call.gave_up_its_value());
    let record = bench.record().unwrap();
    assert_eq!((record.revision(), record.head().owner, record.head().lease), (4, 0, 0));
}

#[test]
fn a_large_value_is_given_up_after_three_failures_between_good_writes() {
    let bench = Bench::new();
    let mut call = bench.holder(Retention::Forever);
    call.end(success(64 << 10));
    for _ in 0..3 {
        assert!(
            !call.gave_up_its_value() && answer(&mut call, Err(StoreError::refused(""))).is_err()
        );
        assert!(matches!(bench.step(&mut call), Step::Again));
    }
    assert!(matches!(bench.step(&mut call), Step::Ended) && call.gave_up_its_value());
    assert_eq!(bench.record().unwrap().head().encoding, Encoding::TooLarge);
}

#[test]
fn a_release_writes_nothing_over_a_forgotten_or_a_cleared_key() {
    let (mut bench, forgetful) = (Bench::new(), Bench::new());
    forgetful.end(bench.holder(Retention::Forever), Ending::Released);
    assert!(forgetful.record().is_none());

    bench.now += LEASE;
    let call = bench.holder(Retention::Forever);
    bench.clear();
    bench.end(call, Ending::Released);
    assert_eq!(bench.record().unwrap().state(), State::Free);
}

#[test]
fn a_late_success_follows_the_operators_word_in_the_history() {
    let mut bench = Bench::new();
    let call = bench.holder(Retention::Forever);
    bench.clear();
    bench.end(call, success(1));
    assert_eq!(bench.history()[2..], [EventKind::NotHappened, EventKind::Completed]);
}

#[test]
fn a_released_key_keeps_its_row_for_an_hour() {
    let bench = Bench::new();
    bench.end(bench.holder(Retention::Forever), Ending::Released);
    assert_eq!(
        [3_599_999, 3_600_000].map(|later| bench.store.purge_at(1, bench.now + later)),
        [0, 1]
    );
}

#[test]
fn a_key_whose_ttl_ran_out_starts_clean_and_only_such_keys_have_a_generation() {
    let mut bench = Bench::new();
    bench.end(bench.holder(Retention::For(10)), success(1));
    bench.now += 10;
    bench.holder(Retention::For(10));
    assert_eq!(
        (bench.history(), bench.record().unwrap().attempts()),
        (vec![EventKind::Reserved], 1)
    );

    let lasting = Bench::new();
    lasting.holder(Retention::Unstated);
    assert_eq!(lasting.record().unwrap().attempt().key(), key().to_string());
}

#[test]
fn a_large_value_that_has_landed_is_never_turned_back_into_running() {
    let bench = Bench::new();
    let mut call = bench.holder(Retention::Forever);
    call.end(success(64 << 10));
    let op = call.op();
    bench.store.apply_at(&op, bench.now).unwrap();
    assert!(call.observe(op, Err(StoreError::unknown("lost"))).is_err());
    assert!(matches!(bench.step(&mut call), Step::Again), "it finds its own result");

    assert!(answer(&mut call, Err(StoreError::unknown("the rewrite fails"))).is_err());
    bench.step(&mut call);
    assert_eq!(bench.record().unwrap().state(), State::Done);
}

#[test]
fn erasing_a_done_record_drops_the_hashes_of_its_arguments() {
    let (bench, mut request) = (Bench::new(), Request::new(key()));
    request.checks.add_bytes(key().hash(), "card", b"4242");
    let mut call = Call::new(Arc::new(request), LEASING);
    bench.run(&mut call);
    let hashes_after_erasing = || {
        let record = bench.record().unwrap();
        let Write { version, data, .. } = edits::erase(&record).fenced(None, record.version());
        let erased = Record::decode(record.key(), Row::new(version, bench.now, data), bench.now);
        !erased.unwrap().parts().checks.is_empty()
    };
    assert!(hashes_after_erasing(), "an unsettled record must still refuse another payload");
    bench.end(call, success(1));
    assert!(!hashes_after_erasing());
}

/// The record that `draft` becomes when it is written now.
fn written(bench: &Bench, draft: Draft) -> Record {
    let Write { version, data, .. } = draft.fenced(None, Version::new(1, 1));
    Record::decode(key().hash(), Row::new(version, bench.now, data), bench.now).unwrap()
}

#[test]
fn a_holder_is_sure_of_its_row_only_while_its_lease_is_live() {
    assert!(!call(Retention::Forever).is_sure_of_its_row(5_000));
    let mut holder = Bench::new().holder(Retention::Forever);
    let is_sure = |call: &Call| [5_999, 6_000].map(|now| call.is_sure_of_its_row(now));
    assert_eq!(is_sure(&holder), [true, false]);
    holder.end(success(1));
    assert_eq!(is_sure(&holder), [true, false]);
    holder.end(Ending::Released);
    assert_eq!(is_sure(&holder), [false, false]);
}

#[test]
fn a_holder_is_not_sure_of_a_row_that_its_own_result_may_have_let_expire() {
    // For the first write of the result, and then for a second, after the first may have landed.
    let cases = [(LEASE - 1, [false, false]), (LEASE, [true, false]), (LEASE + 1, [true, false])];
    for (ttl, expected) in cases {
        let mut holder = Bench::new().holder(Retention::For(ttl));
        holder.end(success(1));
        let is_sure = [(); 2].map(|()| {
            holder.op();
            holder.is_sure_of_its_row(5_000)
        });
        assert_eq!(is_sure, expected, "{ttl}");
    }
}

#[test]
fn a_call_that_reads_first_writes_nothing_until_it_has_seen_the_key_free() {
    let (bench, mut call) = (Bench::new(), call(Retention::Forever));
    call.read_first();
    let steps = [(); 2].map(|()| {
        let is_reserving = call.is_reserving();
        bench.step(&mut call);
        (is_reserving, bench.record().is_some())
    });
    assert_eq!(steps, [(false, false), (true, true)]);
    assert!(!call.is_reserving());
}

#[test]
fn a_rerun_keeps_the_provider_key_of_its_doubt_whatever_generation_it_asks_for() {
    let bench = Bench::new();
    bench.end(bench.holder(Retention::For(10)), Ending::Doubt(Stage::Failed));
    let first = bench.record().unwrap().attempt();
    let request = Request { generation: Some(7), recovers: true, ..Request::new(key()) };
    bench.run(&mut Call::new(Arc::new(request), LEASING));
    let rerun = bench.record().unwrap();
    assert_eq!((rerun.attempts(), rerun.attempt().key()), (2, first.key()));
}

#[test]
fn a_doubt_is_blamed_on_max_attempts_only_once_it_has_had_them() {
    let bench = Bench::new();
    bench.end(bench.holder(Retention::Forever), Ending::Doubt(Stage::Failed));
    let is_blamed = [1, 2].map(|max_attempts| {
        let request = Arc::new(Request { max_attempts, ..Request::new(key()) });
        let step = bench.run(&mut Call::new(request, LEASING));
        let Step::Refused(error) = step else { panic!("it is in doubt") };
        error.to_string().contains("max_attempts")
    });
    assert_eq!(is_blamed, [true, false]);
}

#[test]
fn a_reconciler_may_reserve_a_doubt_only_after_a_pause_that_doubles() {
    let mut bench = Bench::new();
    bench.end(bench.holder(Retention::Forever), Ending::Doubt(Stage::Failed));
    let request = Arc::new(Request { is_resuming: true, recovers: true, ..Request::new(key()) });
    for leases in [1, 1, 2, 4, 8, 16, 32, 32] {
        bench.now += leases * LEASE - 1;
        assert!(matches!(bench.run(&mut Call::new(request.clone(), LEASING)), Step::Refused(_)));
        bench.now += 1;
        let mut call = Call::new(request.clone(), LEASING);
        assert!(matches!(bench.run(&mut call), Step::Granted(_)));
        bench.end(call, Ending::Doubt(Stage::Failed));
    }
}

#[test]
fn a_reopened_record_keeps_its_ttl_and_its_erasure_and_drops_its_value_and_hashes() {
    let bench = Bench::new();
    let mut request = Request { retention: Retention::For(10), ..Request::new(key()) };
    request.checks.add_bytes(key().hash(), "card", b"4242");
    let mut call = Call::new(Arc::new(request), LEASING);
    bench.run(&mut call);
    bench.end(call, success(1));
    let done = bench.record().unwrap();
    for (record, erased) in [(written(&bench, edits::erase(&done)), true), (done, false)] {
        let reopened = written(&bench, edits::reopen(&record, 7, "sam", "refunded"));
        let (retention, blank) = (Retention::For(10), Head::new(Stage::Cleared, 7));
        let head = Head { retention, erased, logged: true, started: 5_000, since: 5_000, ..blank };
        let parts = reopened.parts();
        assert_eq!((parts.head, parts.checks, parts.value), (head, &[][..], &[][..]));
    }
}

#[test]
fn an_imported_record_is_one_attempt_that_was_done_at_its_own_time() {
    let value = Value { encoding: Encoding::Json, bytes: b"7".into() };
    let record = written(&Bench::new(), edits::import(&key(), &value, 2_000));
    assert_eq!((record.effect(), record.fields()), ("pay", r#"{"id":1}"#));
    assert_eq!((record.state(), record.result_json()), (State::Done, Ok("7".into())));
    let history = record.history().into_iter().map(|it| (it.at, it.kind, it.attempt, it.by));
    let expected = [(EventKind::Reserved, "import"), (EventKind::Happened, "")];
    let expected = expected.map(|(kind, by)| (system_time(2_000), kind, 1, by.to_owned()));
    assert_eq!(history.collect::<Vec<_>>(), expected);
}

#[test]
fn a_lapsed_lease_is_not_taken_over_while_its_holder_is_alive_in_this_process() {
    let mut bench = Bench::new();
    let holder = bench.holder(Retention::Forever);
    bench.now += LEASE;
    let waits = [holder.token(), !holder.token()].map(|alive| {
        let mut duplicate = call(Retention::Forever);
        duplicate.alive = Some(alive);
        matches!(bench.run(&mut duplicate), Step::Wait)
    });
    assert_eq!(waits, [true, false]);
}
