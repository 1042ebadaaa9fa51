//! The jobs that are ready, in the order that they go, and how fast the store gets through them.

use std::collections::{HashMap, VecDeque};

use super::job::{Job, JobId};
use crate::KeyHash;
use crate::engine::time::Millis;

/// An operation that moves more bytes than this goes in a batch of heavy ones.
const HEAVY: usize = 64 << 10;

/// The fewest full batches that it takes to judge the store's pace.
const SAMPLES: usize = 4;

#[derive(Default)]
pub(super) struct Lanes {
    /// Endings, renewals and confirmations. They go first, because their calls may hold a key
    /// already, and so cannot be refused.
    pub(super) urgent: VecDeque<JobId>,
    /// Calls that have yet to be given their key.
    pub(super) fresh: VecDeque<JobId>,
    /// Jobs that send or receive a large value. Only one batch of them is in flight at a time, so
    /// that small calls can pass.
    pub(super) heavy: VecDeque<JobId>,
    /// Each key that is in flight, with the jobs that wait for that operation to end.
    pub(super) busy: HashMap<KeyHash, Vec<JobId>>,
    pub(super) in_flight: usize,
    pub(super) heavy_in_flight: bool,
    pub(super) last_was_heavy: bool,
    /// Whether the last batch had several jobs.
    pub(super) last_was_shared: bool,
    pub(super) last_sent: Millis,
    /// How many jobs the store has answered so far.
    pub(super) served: usize,
    pub(super) pace: Pace,
}

impl Lanes {
    fn lane(&mut self, job: &Job) -> &mut VecDeque<JobId> {
        if job.weight() > HEAVY {
            &mut self.heavy
        } else if job.call.can_share_a_reply() {
            &mut self.fresh
        } else {
            &mut self.urgent
        }
    }

    pub(super) fn push(&mut self, id: JobId, job: &Job) {
        self.lane(job).push_back(id);
    }

    /// Puts a job at the front of its lane, as when it has had its turn and was not served.
    pub(super) fn push_front(&mut self, id: JobId, job: &Job) {
        self.lane(job).push_front(id);
    }

    pub(super) fn light(&self) -> usize {
        self.urgent.len() + self.fresh.len()
    }
}

/// The store's best throughput since the present backlog began. Only the best counts, so that a stall
/// does not make the driver refuse calls.
#[derive(Default)]
pub(super) struct Pace {
    samples: usize,
    micros_per_job: u64,
}

impl Pace {
    /// Notes that a full batch `took` this long, and that the store served `jobs` in all meanwhile.
    pub(super) fn sample(&mut self, jobs: usize, took: Millis) {
        let Some(micros) = (took * 1000).checked_div(jobs as u64) else { return };
        self.micros_per_job =
            if self.samples == 0 { micros } else { self.micros_per_job.min(micros) };
        self.samples = self.samples.saturating_add(1);
    }

    /// How many operations the store gets through in `span`. That is known only once the batches of a
    /// whole window of `in_flight` have returned.
    pub(super) fn capacity(&self, span: Millis, in_flight: usize) -> Option<usize> {
        let is_known = self.samples >= SAMPLES.max(in_flight);
        let jobs = (span * 1000).checked_div(self.micros_per_job).filter(|_| is_known)?;
        jobs.try_into().ok()
    }
}
