//! The suite for a transaction adapter. Its one rule is that an order exists if and only if its
//! record does.

mod session;

use std::io::{BufRead, BufReader, Read, stdin};
use std::process::{self, Command, Stdio};
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;
use std::{env, mem, thread};

pub use self::session::Session;
use self::session::{Hook, Seen, Step, Then};
use crate::admin::Filter;
use crate::engine::sync::lock;
use crate::{Idem, State};

/// The variable that tells a child process of the test where to stop, and which database to use.
const VICTIM: &str = "IDEM_ADAPTER_VICTIM";
const STOPPED: &str = "idem: waiting to be killed";

/// Tests an adapter against a failure, a panic, a drop at every await, a rollback, a kill on each side
/// of the commit, a concurrent duplicate, a batch, and the wrong database.
///
/// `url` and `elsewhere` are the URLs of two new, empty databases. `client` must connect to
/// [`Session::url`], begin a transaction, run the session in it, commit if the session says so, and
/// return whether it has committed. Call this on a test's own thread, because the suite runs that
/// test again in a child process, which it kills.
///
/// # Panics
///
/// If the adapter fails a test.
pub fn check_adapter(url: &str, elsewhere: &str, client: impl Fn(Session) -> bool + Sync) {
    if let Some((stage, url)) = env::var(VICTIM).unwrap_or_default().split_once(' ') {
        Suite::new(url, &client).wait_to_be_killed(stage);
    }
    let suite = Suite::new(url, &client);
    suite.transact(vec![Step::Sql("CREATE TABLE idem_orders (id bigint)")], true);
    suite.a_success_is_only_as_good_as_the_commit();
    suite.a_call_that_does_not_succeed_undoes_only_itself();
    suite.a_batch_has_a_result_for_each_event();
    suite.a_drop_at_any_await_keeps_all_or_nothing();
    suite.a_concurrent_duplicate_replays_or_takes_over();
    suite.a_kill_leaves_both_or_neither();
    let astray = Suite { idem: open(elsewhere), ..Suite::new(url, &client) };
    assert_refused(&astray.transact(vec![order(9)], true).0, "another database");
    assert!(!suite.orders().contains(&9));
}

/// Tests that a call is refused outside a transaction, for an adapter whose type allows that. `client`
/// must run the session on a connection to the database at `url`, and begin no transaction.
///
/// # Panics
///
/// If the call is not refused.
pub fn check_adapter_outside_a_transaction(url: &str, client: impl Fn(Session) -> bool + Sync) {
    let suite = Suite::new(url, &client);
    assert_refused(&suite.transact(vec![order(1)], false).0, "no open transaction");
    assert_eq!(suite.records(), [0; 0]);
}

struct Suite<'a> {
    url: &'a str,
    idem: Idem,
    client: &'a (dyn Fn(Session) -> bool + Sync),
}

fn open(url: &str) -> Idem {
    Idem::open(url).expect("the suite cannot open its store")
}

fn order(id: i64) -> Step {
    order_then(id, Then::Succeed)
}

fn order_then(id: i64, then: Then) -> Step {
    Step::Order(id, then, usize::MAX)
}

#[track_caller]
fn assert_refused(seen: &[Seen], cause: &str) {
    assert!(
        matches!(seen, [Seen::Failed(why)] if why.contains(cause)),
        "expected `{cause}`: {seen:?}"
    );
}

impl<'a> Suite<'a> {
    fn new(url: &'a str, client: &'a (dyn Fn(Session) -> bool + Sync)) -> Self {
        Self { url, idem: open(url), client }
    }

    /// Returns what the steps saw, and whether they were committed.
    fn transact(&self, steps: Vec<Step>, commits: bool) -> (Vec<Seen>, bool) {
        let seen = Arc::new(Mutex::default());
        let (url, idem) = (self.url.into(), self.idem.clone());
        let has_committed =
            (self.client)(Session { url, idem, steps, commits, seen: seen.clone() });
        (mem::take(&mut lock(&seen)), has_committed)
    }

    fn records(&self) -> Vec<i64> {
        let id = |record: Result<crate::Record, _>| {
            let record = record.expect("the store cannot be listed");
            assert_eq!(
                record.state(),
                State::Done,
                "a reservation was committed without its result"
            );
            record
                .result_json()
                .ok()
                .and_then(|id| id.parse().ok())
                .expect("a record holds its order's id")
        };
        let mut ids: Vec<_> = self.idem.list(Filter::default().effect("order")).map(id).collect();
        ids.sort_unstable();
        ids
    }

    /// The orders, each of which must exist once, and have its record.
    #[track_caller]
    fn orders(&self) -> Vec<i64> {
        let (orders, records) = (self.transact(vec![Step::List], true).0, self.records());
        assert_eq!(orders, records.iter().copied().map(Seen::Listed).collect::<Vec<_>>());
        records
    }

    fn a_success_is_only_as_good_as_the_commit(&self) {
        for (commits, first) in
            [(false, Seen::Ran(1)), (true, Seen::Ran(1)), (true, Seen::Replayed(1))]
        {
            let seen = self.transact(vec![order(1), order(1)], commits);
            assert_eq!(seen, (vec![first, Seen::Replayed(1)], commits));
            assert_eq!(self.orders().contains(&1), commits);
        }
    }

    fn a_call_that_does_not_succeed_undoes_only_itself(&self) {
        let endings = [Then::Fail, Then::Break, Then::Panic].map(|then| order_then(3, then));
        let rest = [Step::Order(4, Then::Hang, 100), order(3)];
        let (seen, _) = self.transact([&[order(2)], &endings[..], &rest].concat(), true);
        assert_refused(&seen[1..2], "out of stock");
        assert_refused(&seen[2..3], "idem_nowhere");
        assert_eq!(seen[3..], [Seen::Panicked, Seen::Dropped, Seen::Ran(3)]);
        assert_eq!(self.orders(), [1, 2, 3]);
    }

    fn a_batch_has_a_result_for_each_event(&self) {
        use Seen::{Ran, Replayed};
        let failed = || Seen::Failed("out of stock".into());
        let (seen, _) = self.transact(vec![Step::Batch(vec![6, 1, -1, 5, 6, 7, -1])], true);
        assert_eq!(seen, [Ran(6), Replayed(1), failed(), Ran(5), Replayed(6), Ran(7), failed()]);
        assert_eq!(self.orders(), [1, 2, 3, 5, 6, 7]);
    }

    /// Drops a call after one poll, the next after two, and so on, until three calls have finished.
    fn a_drop_at_any_await_keeps_all_or_nothing(&self) {
        let mut ended = 0;
        for (polls, id) in (1..200).zip((1000..).step_by(3)) {
            let steps = vec![order(id), Step::Order(id + 1, Then::Succeed, polls), order(id + 2)];
            let (seen, has_committed) = self.transact(steps, true);
            let orders = self.orders();
            for (id, seen) in (id..).zip(&seen).filter(|(_, seen)| **seen != Seen::Dropped) {
                let is_promised = has_committed && *seen == Seen::Ran(id);
                assert_eq!(
                    orders.contains(&id),
                    is_promised,
                    "order {id}, around a drop after {polls} polls"
                );
            }
            ended += usize::from(seen[1] == Seen::Ran(id + 1));
            if ended == 3 {
                return;
            }
        }
        panic!("no call ended within 200 polls");
    }

    fn a_concurrent_duplicate_replays_or_takes_over(&self) {
        let steps: [fn(i64) -> Step; 2] = [order, |id| Step::Batch(vec![id, id + 100])];
        let cases = [true, false].into_iter().flat_map(|commits| steps.map(|step| (commits, step)));
        for (id, (commits, step)) in (10..).zip(cases) {
            let placed = Arc::new(Barrier::new(2));
            let dawdle: Hook = {
                let placed = placed.clone();
                Arc::new(move || {
                    placed.wait();
                    thread::sleep(Duration::from_millis(200));
                })
            };
            let (seen, _) = thread::scope(|scope| {
                scope.spawn(|| self.transact(vec![step(id), Step::Call(dawdle)], commits));
                placed.wait();
                self.transact(vec![step(id)], true)
            });
            assert_eq!(seen[0], if commits { Seen::Replayed(id) } else { Seen::Ran(id) });
            assert!(self.orders().contains(&id));
        }
    }

    fn a_kill_leaves_both_or_neither(&self) {
        let test =
            thread::current().name().map(str::to_owned).expect("a test's thread has its name");
        for (stage, exists) in
            [("in-body", false), ("before-commit", false), ("after-commit", true)]
        {
            let mut victim = Command::new(env::current_exe().expect("the test has no executable"));
            victim
                .args([&test, "--exact", "--nocapture"])
                .env(VICTIM, format!("{stage} {}", self.url));
            let victim = victim.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
            let mut victim = victim.expect("the test cannot be run again");
            let mut lines =
                victim.stdout.take().into_iter().flat_map(|out| BufReader::new(out).lines());
            let has_stopped = lines.any(|line| line.is_ok_and(|line| line.ends_with(STOPPED)));
            victim.kill().and_then(|()| victim.wait()).expect("the test's copy cannot be killed");
            assert!(has_stopped, "the test's copy did not get as far as `{stage}`");
            assert_eq!(self.orders().contains(&8), exists, "after a kill at `{stage}`");
        }
    }

    fn wait_to_be_killed(&self, stage: &str) {
        let stop = |here: &'static str| -> Hook {
            let is_here = here == stage;
            Arc::new(move || {
                if is_here {
                    println!("{STOPPED}");
                    // The input ends if the test that started this process has died.
                    drop(stdin().read_to_end(&mut Vec::new()));
                    process::exit(1);
                }
            })
        };
        self.transact(
            vec![order_then(8, Then::Call(stop("in-body"))), Step::Call(stop("before-commit"))],
            true,
        );
        stop("after-commit")();
    }
}
