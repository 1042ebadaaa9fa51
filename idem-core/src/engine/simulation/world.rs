//! The schedule, the network and the store.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;

use super::effects::{Build, Fail, LEASE, Mode, Subject};
use super::process::Process;
use crate::back::memory::Memory;
use crate::engine::driver::queue::Queue;
use crate::engine::record::Record;
use crate::store::{Applied, Op, Reply, StoreError};
use crate::{ErrorKind, KeyHash};

pub(super) struct World {
    rng: Rng,
    clock: Arc<AtomicU64>,
    store: Memory,
    subjects: Vec<Subject>,
    processes: Vec<Process>,
    /// A process starts as any of these, so a restart may be a deploy or a rollback.
    builds: &'static [Build],
    /// Requests that the network still holds.
    delayed: Vec<Op>,
    /// The value that each lasting key was first done with.
    done: HashMap<KeyHash, Vec<u8>>,
    /// Of 100 requests, how many meet a fault.
    fault_rate: u8,
}

impl World {
    pub(super) fn new(seed: u64, builds: &'static [Build]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let clock = Arc::new(AtomicU64::new(1_000_000));
        let modes =
            [Mode::Plain, Mode::Expiring, Mode::Recovering, Mode::Rerunning, Mode::Alternating];
        let subjects = (0..rng.usize(1..=3))
            .map(|id| Subject::new(modes[rng.usize(..modes.len())], id, clock.clone()));
        Self {
            subjects: subjects.collect(),
            processes: (0..rng.usize(1..=3))
                .map(|_| Process::new(&clock, builds, &mut rng))
                .collect(),
            fault_rate: [0, 10, 40][rng.usize(..3)],
            store: Memory::new(usize::MAX),
            delayed: Vec::new(),
            done: HashMap::new(),
            builds,
            rng,
            clock,
        }
    }

    pub(super) fn run(mut self) {
        let crashes = self.rng.bool();
        for _ in 0..self.rng.usize(20..400) {
            self.step(crashes);
        }
        self.fault_rate = 0;
        self.settle();
        while let Some(op) = self.delayed.pop() {
            self.apply(&op);
        }
        self.clock.fetch_add(2 * LEASE, Relaxed);
        for process in &self.processes {
            process.idem.0.driver.identity().expect("a store that lost nothing was refused");
        }
        for subject in self.subjects.clone() {
            self.check_is_not_stuck(&subject);
        }
    }

    fn step(&mut self, crashes: bool) {
        let (now, at) = (self.clock.load(Relaxed), self.rng.usize(..self.processes.len()));
        let process = &mut self.processes[at];
        let caller = self.rng.choice(0..process.callers.len());
        match (self.rng.u8(..100), caller) {
            (0..8, _) => drop(self.clock.fetch_add(self.rng.u64(..LEASE / 4), Relaxed)),
            (8, _) => drop(self.clock.fetch_add(self.rng.u64(..4 * LEASE), Relaxed)),
            (9, _) => drop(self.store.purge_at(usize::MAX, now)),
            (10..14, _) if !self.delayed.is_empty() => {
                let op = self.delayed.swap_remove(self.rng.usize(..self.delayed.len()));
                self.apply(&op);
            }
            (14, _) if crashes => self.crash(at),
            _ if now < process.paused_until => {}
            (15, _) => process.paused_until = now + self.rng.u64(LEASE..3 * LEASE),
            (16..18, Some(caller)) => drop(process.callers.swap_remove(caller)),
            (18..22, _) => process.queue(Queue::expire),
            (22..30, _) => {
                let subject = self.rng.usize(..self.subjects.len());
                let call = self.subjects[subject].clone().call(
                    process.idem.clone(),
                    process.build,
                    Some(self.rng.u64(..)),
                );
                process.callers.push(Box::pin(call));
                process.touched.push(subject);
            }
            (30..34, _) => process.queue(|queue, _| queue.assume_a_retry_storm()),
            (34..64, Some(caller)) => drop(process.poll(caller)),
            _ => self.turn_driver(at),
        }
    }

    /// One of the three things that the driver's thread does: take a batch, send one, or hear back.
    /// Batches overtake each other in both directions.
    fn turn_driver(&mut self, at: usize) {
        if let Some((ops, reply)) = self.processes[at].take_errand(&mut self.rng) {
            drop(reply.send(ops.iter().map(|op| self.send(op)).collect()));
        }
        let process = &mut self.processes[at];
        let chosen = self.rng.usize(..=2 * process.in_flight.len()) / 2;
        if chosen == process.in_flight.len() {
            return process.take_batch(&self.subjects);
        }
        match process.in_flight.swap_remove(chosen) {
            (batch, Some(replies)) => {
                process.queue(|queue, now| queue.complete(batch, replies, now));
            }
            (batch, None) => {
                let replies = batch.ops.iter().map(|op| self.send(op)).collect();
                self.processes[at].in_flight.push((batch, Some(replies)));
            }
        }
    }

    fn send(&mut self, op: &Op) -> Result<Reply, StoreError> {
        if self.rng.u8(..100) >= self.fault_rate {
            return Ok(self.apply(op));
        }
        match self.rng.u8(..8) {
            0 => return Err(StoreError::refused("refused")),
            1 => return Err(StoreError::busy("busy")),
            2 => {
                // The client sent it twice, and heard only the second reply.
                self.apply(op);
                return Ok(self.apply(op));
            }
            3 => {
                self.delayed.push(op.clone());
                return Ok(self.apply(op));
            }
            4 => self.delayed.push(op.clone()),
            5 => drop(self.apply(op)),
            6 => return Ok(Reply::new(0, Applied::Deferred([0, 1 << 20][self.rng.usize(..2)]))),
            _ => {}
        }
        Err(StoreError::unknown("no reply"))
    }

    fn apply(&mut self, op: &Op) -> Reply {
        let now = self.clock.load(Relaxed);
        let reply = self.store.apply_at(op, now).unwrap();
        let after = self.store.apply_at(&Op { key: op.key, write: None }, now).unwrap();
        if let Applied::Found(Some(row)) = after.applied {
            let record = Record::decode(op.key, row, now).unwrap();
            let value = record.head().stage.is_done().then(|| record.parts().value.to_vec());
            let is_its_turn = |it: &Subject| {
                it.mode == Mode::Alternating
                    && [it.key.hash(), it.undo_key.hash()].contains(&op.key)
            };
            if let Some(first) = self.done.get(&op.key) {
                assert_eq!(value.as_ref(), Some(first), "a stored result was overwritten");
            } else if record.expires_at().is_none() && !self.subjects.iter().any(is_its_turn) {
                self.done.extend(value.map(|value| (op.key, value)));
            }
        }
        reply
    }

    fn crash(&mut self, at: usize) {
        let dead = std::mem::replace(
            &mut self.processes[at],
            Process::new(&self.clock, self.builds, &mut self.rng),
        );
        dead.queue(|queue, _| queue.die());
        for subject in &dead.touched {
            self.subjects[*subject].truth.borrow_mut().met_a_crash = true;
        }
        let unsent = dead.in_flight.into_iter().filter(|(_, replies)| replies.is_none());
        self.delayed.extend(unsent.flat_map(|(batch, _)| batch.ops));
    }

    /// Runs everything to its end, and returns the last result.
    fn settle(&mut self) -> Option<Result<usize, Fail>> {
        let mut last = None;
        for _ in 0..2_000 {
            let is_idle = |process: &Process| {
                process.callers.is_empty() && process.queue(|queue, _| queue.is_empty())
            };
            if self.processes.iter().all(is_idle) {
                return last;
            }
            for at in 0..self.processes.len() {
                for _ in 0..self.processes[at].callers.len() {
                    let process = &mut self.processes[at];
                    last = process.poll(process.callers.len() - 1).or(last);
                }
                for _ in 0..4 {
                    self.turn_driver(at);
                }
            }
            self.clock.fetch_add(100, Relaxed);
        }
        panic!("a call or a write never ended, though the faults did");
    }

    fn check_is_not_stuck(&mut self, subject: &Subject) {
        let process = &mut self.processes[0];
        process.callers.push(Box::pin(subject.clone().call(
            process.idem.clone(),
            process.build,
            None,
        )));
        let result = self.settle().expect("the call ended");
        let truth = subject.truth.borrow();
        let may_be_in_doubt = match subject.mode {
            Mode::Plain | Mode::Alternating => truth.unexplained > 0 || truth.met_a_crash,
            // A reservation that is delayed for longer than the `ttl` looks like a new one.
            Mode::Expiring => true,
            Mode::Recovering | Mode::Rerunning => false,
        };
        match result {
            Ok(_) => {}
            Err(Fail::Refused(ErrorKind::InDoubt)) if may_be_in_doubt => {}
            Err(error) => {
                panic!("a {:?} key is stuck after the faults stopped: {error:?}", subject.mode)
            }
        }
    }
}
