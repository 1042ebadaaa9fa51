//! The simulated program: its effects, the provider's ledger, and the promise about them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;
use std::{mem, panic};

use fastrand::Rng;

use crate::engine::call::context::resuming;
use crate::engine::call::plan::Plan;
use crate::{Attempt, Effect, Error, ErrorKind, Failure, Idem, Key, KeyHash};

pub(super) const LEASE: u64 = 3_000;
const TTL: u64 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    Plain,
    Expiring,
    Recovering,
    Rerunning,
    /// Two effects that undo each other.
    Alternating,
}

/// Which program a process runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Build {
    Old,
    /// This build has renamed the key's field, and says so with `was`.
    New,
    /// This build has renamed the key's field without `was`, and no catalogue refuses it.
    Careless,
}

#[derive(Debug)]
pub(super) enum Fail {
    DidNothing,
    MayHaveActed,
    Refused(ErrorKind),
}

impl From<Error> for Fail {
    fn from(error: Error) -> Self {
        Self::Refused(error.kind())
    }
}

impl Failure for Fail {
    fn may_have_happened(&self) -> bool {
        !matches!(self, Self::DidNothing)
    }
}

struct Act {
    at: u64,
    provider_key: String,
    is_undo: bool,
}

/// What really happened to one effect.
#[derive(Default)]
pub(super) struct Truth {
    /// Each act. Its index is the body's value.
    acts: Vec<Act>,
    /// How often `recover` found nothing, each of which allows one more act.
    unfound: usize,
    /// The bodies that started, less those that returned a success or did nothing.
    pub(super) unexplained: usize,
    pub(super) met_a_crash: bool,
    /// The first replay of each record. Under `was`, a rerun can leave two with different values.
    replayed: HashMap<KeyHash, usize>,
}

#[derive(Clone)]
pub(super) struct Subject {
    pub(super) mode: Mode,
    pub(super) key: Key,
    /// The key that the new build gives it.
    pub(super) new_key: Key,
    /// The key of the effect that undoes it.
    pub(super) undo_key: Key,
    pub(super) truth: Rc<RefCell<Truth>>,
    clock: Arc<AtomicU64>,
}

impl Subject {
    pub(super) fn new(mode: Mode, id: usize, clock: Arc<AtomicU64>) -> Self {
        let key = Key::builder("act").field("id", &id).build().unwrap();
        let new_key = Key::builder("act").field("number", &id).build().unwrap();
        let undo_key = Key::builder("undo").field("id", &id).build().unwrap();
        Self { mode, key, new_key, undo_key, truth: Rc::default(), clock }
    }

    /// One call, by a client or a reconciler. Without a seed, its body and its `recover` do not fail.
    pub(super) async fn call(
        self,
        idem: Idem,
        build: Build,
        seed: Option<u64>,
    ) -> Result<usize, Fail> {
        let mut rng = Rng::with_seed(seed.unwrap_or(0));
        let wait = Duration::from_millis([0, 100, 10_000][rng.usize(..3)]);
        let (fate, answers) =
            if seed.is_some() { (rng.u8(..10), rng.u8(..4) > 0) } else { (9, true) };
        let alternates = self.mode == Mode::Alternating;
        let (is_undo, acts_before) = (alternates && rng.bool(), self.truth.borrow().acts.len());
        let build = if alternates { Build::Old } else { build };
        let plan = |key: &Key| {
            let mut plan = Plan::new(Ok(key.clone()));
            plan.ttl((self.mode == Mode::Expiring).then_some(Duration::from_millis(TTL)));
            plan.wait(wait);
            match self.mode {
                Mode::Recovering => plan.recovers(),
                Mode::Rerunning => plan.rerun_within(Duration::MAX),
                Mode::Alternating => plan.alternate_with(if is_undo { "act" } else { "undo" }),
                Mode::Plain | Mode::Expiring => {}
            }
            plan
        };
        let key = match build {
            _ if is_undo => &self.undo_key,
            Build::Old => &self.key,
            Build::New | Build::Careless => &self.new_key,
        };
        let mut todays = plan(key);
        todays.resume(&[], &());
        todays.was((build == Build::New).then(|| plan(&self.key)));
        let is_reconciler = seed.is_some() && rng.u8(..3) == 0;
        let effect = Effect::of(todays).store(&idem);
        let body = |attempt: Attempt| {
            assert!(
                !is_reconciler || attempt.number() > 1,
                "a reconciler began an effect that was not in doubt"
            );
            self.body(attempt, fate, is_undo)
        };
        let mut call = pin!(async {
            match self.mode {
                Mode::Recovering => effect.recover(|_| self.recover(answers)).run_async(body).await,
                _ => effect.run_async(body).await,
            }
        });
        let outcome = poll_fn(|context| {
            let mut poll = || call.as_mut().poll(context);
            if !is_reconciler {
                return poll();
            }
            resuming(key.hash(), poll).unwrap_or_else(|cause| panic::resume_unwind(cause))
        })
        .await?;

        let mut truth = self.truth.borrow_mut();
        assert!(outcome.value < truth.acts.len(), "a success has no effect behind it");
        if alternates {
            assert_eq!(truth.acts[outcome.value].is_undo, is_undo, "a replay is of the opposite");
            assert!(outcome.value + 1 >= acts_before, "an effect that was undone replayed");
        } else if let Some(record) = outcome.replay.filter(|_| self.mode != Mode::Expiring) {
            let first = *truth.replayed.entry(record.key()).or_insert(outcome.value);
            assert_eq!(outcome.value, first, "a {:?} replay differs from the first", self.mode);
        }
        Ok(outcome.value)
    }

    async fn body(&self, attempt: Attempt, fate: u8, is_undo: bool) -> Result<usize, Fail> {
        self.truth.borrow_mut().unexplained += 1;
        pause().await;
        let result = match fate {
            0..3 => Err(Fail::DidNothing),
            3 => return Err(Fail::MayHaveActed),
            _ => Ok(self.act(&attempt, is_undo)),
        };
        pause().await;
        match fate {
            4 => Err(Fail::MayHaveActed),
            5 => panic::resume_unwind(Box::new(Fail::MayHaveActed)),
            _ => {
                self.truth.borrow_mut().unexplained -= 1;
                result
            }
        }
    }

    fn act(&self, attempt: &Attempt, is_undo: bool) -> usize {
        let (now, mut truth) = (self.clock.load(Relaxed), self.truth.borrow_mut());
        if let Some(Act { at: then, provider_key: key, is_undo: was_undo }) = truth.acts.last() {
            let is_allowed = match self.mode {
                Mode::Plain => false,
                Mode::Expiring => now >= then + TTL && *key != attempt.fresh_key(),
                Mode::Recovering => {
                    truth.acts.len() <= truth.unfound && *key == attempt.fresh_key()
                }
                Mode::Rerunning => *key == attempt.fresh_key(),
                Mode::Alternating => is_undo != *was_undo,
            };
            assert!(is_allowed, "a {:?} effect happened twice", self.mode);
        }
        truth.acts.push(Act { at: now, provider_key: attempt.fresh_key(), is_undo });
        truth.acts.len() - 1
    }

    async fn recover(&self, answers: bool) -> Result<Option<usize>, Fail> {
        pause().await;
        let found = (!self.truth.borrow().acts.is_empty()).then_some(0);
        self.truth.borrow_mut().unfound += usize::from(answers && found.is_none());
        pause().await;
        if answers { Ok(found) } else { Err(Fail::DidNothing) }
    }
}

/// An await at which the schedule may do anything.
async fn pause() {
    let mut polled = false;
    poll_fn(|_| if mem::replace(&mut polled, true) { Poll::Ready(()) } else { Poll::Pending })
        .await;
}
