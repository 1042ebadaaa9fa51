//! Makes batches of the jobs that are ready, and refuses those that the store could not reach in time.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::job::{JobId, Place};
use super::{Queue, RETRY_STORM};
use crate::engine::driver::identity::{Need, Probes};
use crate::engine::protocol::Refusal;
use crate::engine::time::Millis;
use crate::store::{Op, REPLY_BYTES, StoreError};

/// A batch that is not full starts this long after the one before, unless that one has returned. A
/// nearby store answers sooner, and so keeps its large group commits.
const GAP: Millis = 2;

/// Calls are refused at once if the store would need longer than this for those ahead of them.
const BACKLOG: Millis = 4_000;

/// Operations on distinct keys, to apply together.
pub(crate) struct Batch {
    /// The operations that check the store's identity, and then one for each job.
    pub(crate) ops: Vec<Op>,
    pub(super) probes: Probes,
    /// For each job, the jobs for the same key that share its reply.
    pub(super) jobs: Vec<(JobId, Vec<JobId>)>,
    pub(super) is_heavy: bool,
    pub(super) is_full: bool,
    pub(super) sent: Millis,
    /// How many jobs the store had answered when this was sent.
    pub(super) served_before: usize,
}

impl Queue {
    /// When [`take_batch`](Self::take_batch) next has work, unless more is submitted or answered.
    pub(in crate::engine::driver) fn next_due(&self) -> Option<Millis> {
        let alarm = self.alarms.first().map_or(Millis::MAX, |(due, _)| *due);
        let is_paced = self.lanes.light() > 0 && self.lanes.in_flight > 0;
        let gap = if is_paced { self.lanes.last_sent + GAP } else { Millis::MAX };
        let jobs =
            (!self.is_empty() && self.has_room()).then_some(alarm.min(gap).min(self.next_renewal));
        jobs.into_iter().chain(self.identity.next_due().filter(|_| self.lanes.in_flight == 0)).min()
    }

    pub(in crate::engine::driver) fn has_ready(&self) -> bool {
        self.lanes.light() > 0 || !self.lanes.heavy.is_empty()
    }

    /// Takes a batch for job `id`, if its caller is still waiting and has no company. The callers of
    /// a shared batch are likely to return together, and should share the next one too.
    ///
    /// A caller that has been granted its key must get no more work, because the lease could lapse
    /// before it started its body.
    pub(in crate::engine::driver) fn take_lone_batch(
        &mut self,
        id: JobId,
        now: Millis,
    ) -> Option<Batch> {
        let is_alone = self.jobs.len() == 1 && !self.lanes.last_was_shared;
        if is_alone && self.jobs.get(&id)?.reply.is_some() { self.take_batch(now) } else { None }
    }

    fn has_room(&self) -> bool {
        self.lanes.in_flight < self.identity.most_in_flight().min(self.limits.batches_in_flight)
    }

    /// Takes a batch of the jobs that are ready, without waiting for more. It leaves out any key
    /// that is in flight already.
    pub(crate) fn take_batch(&mut self, now: Millis) -> Option<Batch> {
        if !self.has_room() {
            return None;
        }
        self.run_alarms(now);
        let lanes = &self.lanes;
        let is_light_due = lanes.in_flight == 0
            || lanes.light() >= self.limits.batch_size
            || now >= lanes.last_sent + GAP;
        let is_heavy_due = !lanes.heavy_in_flight && !lanes.heavy.is_empty();
        let is_heavy_first = is_heavy_due && !(lanes.last_was_heavy && is_light_due);
        let mut batch = (is_heavy_first || is_light_due).then(|| self.fill(is_heavy_first, now))?;
        if batch.ops.is_empty() && is_heavy_due {
            batch = self.fill(!is_heavy_first, now);
        }

        let calls = || batch.jobs.iter().map(|(id, _)| &self.jobs[id].call);
        let need = Need {
            check: calls().any(|call| call.is_reserving()),
            witness: calls().any(|call| call.ending().is_some() || call.is_holding()),
            is_idle: self.lanes.in_flight == 0 && batch.jobs.is_empty(),
        };
        let probes;
        (batch.probes, probes) = self.identity.probe(need, now);
        batch.ops.splice(..0, probes);
        if batch.ops.is_empty() {
            return None;
        }
        let lanes = &mut self.lanes;
        (lanes.in_flight, lanes.last_sent) = (lanes.in_flight + 1, now);
        (lanes.last_was_heavy, lanes.last_was_shared) = (batch.is_heavy, batch.jobs.len() > 1);
        lanes.heavy_in_flight |= batch.is_heavy;
        Some(batch)
    }

    fn fill(&mut self, is_heavy: bool, now: Millis) -> Batch {
        let (ops, jobs, probes) = (Vec::new(), Vec::new(), Probes::default());
        let mut batch = Batch {
            ops,
            probes,
            jobs,
            is_heavy,
            is_full: false,
            sent: now,
            served_before: self.lanes.served,
        };
        // One place is kept for a probe.
        let most = (self.limits.batch_size - 1).max(1);
        let (mut slots, mut bytes) = (HashMap::new(), 0);
        loop {
            let lane = match (is_heavy, self.lanes.urgent.is_empty()) {
                (true, _) => &mut self.lanes.heavy,
                (false, false) => &mut self.lanes.urgent,
                (false, true) => &mut self.lanes.fresh,
            };
            let Some(id) = lane.pop_front() else { return batch };
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            match self.lanes.busy.entry(job.key()) {
                Entry::Vacant(_) if batch.ops.len() >= most || bytes >= REPLY_BYTES => {
                    lane.push_front(id);
                    return Batch { is_full: true, ..batch };
                }
                Entry::Vacant(key) => {
                    key.insert(Vec::new());
                    slots.insert(job.key(), batch.jobs.len());
                    bytes += job.weight();
                    batch.ops.push(job.call.op());
                    batch.jobs.push((id, Vec::new()));
                }
                Entry::Occupied(mut parked) => {
                    let Some(slot) = slots.get(&job.key()).filter(|_| job.call.can_share_a_reply())
                    else {
                        parked.get_mut().push(id);
                        continue;
                    };
                    batch.jobs[*slot].1.push(id);
                }
            }
            job.place = Place::Sent;
            job.credit(self.progress);
        }
    }

    fn run_alarms(&mut self, now: Millis) {
        while let Some(&(_, id)) = self.alarms.first().filter(|(due, _)| *due <= now) {
            self.make_ready(id);
        }
        // All leases are renewed at the same time, so renewals share batches and need no timers.
        if now >= self.next_renewal {
            self.next_renewal = now + self.renew_every;
            for (id, job) in self.jobs.iter_mut().filter(|(_, job)| job.place == Place::Idle) {
                job.place = Place::Ready;
                self.lanes.push_front(*id, job);
            }
        }
    }

    /// Refuses the newest calls while there are more than the store can serve in time. Nothing has
    /// been written for them, so this adds no work.
    pub(super) fn shed(&mut self, now: Millis) {
        let Some(capacity) = self.lanes.pace.capacity(BACKLOG, self.limits.batches_in_flight)
        else {
            return;
        };
        let ops_per_call = if self.replays_in_a_row >= RETRY_STORM { 1 } else { 2 };
        let calls = (capacity / ops_per_call).max(1);
        let excess = self.lanes.fresh.split_off(calls.min(self.lanes.fresh.len()));
        for id in excess {
            let Some(job) = self.jobs.get(&id) else { continue };
            if job.reply.is_none() || !job.call.can_share_a_reply() || job.is_ending() {
                self.lanes.urgent.push_back(id);
                continue;
            }
            let cause = format!(
                "{calls} calls are ahead of this one, which is all that the store can serve in time. \
                 Nothing was done. Retry later"
            );
            self.give_up(id, Refusal::Store(StoreError::refused(cause)), now);
        }
    }
}
