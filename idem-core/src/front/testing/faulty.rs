//! The sandbox's store: memory, with a hand-moved clock and faults on demand.

use std::sync::{Arc, Mutex};

use crate::back::memory::Memory;
use crate::engine::record::Record;
use crate::engine::record::format::Stage;
use crate::engine::sync::lock;
use crate::engine::time::Millis;
use crate::store::{self, Applied, Op, Page, Reply, Row, Scan, Store, StoreError, Write};

/// Something that goes wrong, for [`Sandbox::inject`](super::Sandbox::inject).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The process dies between the next successful body and its record, and its lease lapses. The
    /// call still returns, with a value that a real caller would never have seen.
    DieAfterBody,
    /// The store refuses the next reservation.
    FailReservation,
    /// The store refuses every result, until [`Sandbox::heal`](super::Sandbox::heal).
    FailCompletion,
    /// The store makes the next write, but its reply is lost.
    LoseReply,
}

#[derive(Debug)]
pub(super) struct Controls {
    pub(super) now: Millis,
    pub(super) faults: Vec<Fault>,
    /// How many reservations, and how many results, have been written.
    pub(super) reserved: usize,
    pub(super) completed: usize,
    /// The reservation that [`Fault::FailReservation`] last refused.
    pub(super) refused: Option<Record>,
}

impl Controls {
    fn take(&mut self, fault: Fault) -> bool {
        let at = self.faults.iter().position(|injected| *injected == fault);
        at.map(|at| self.faults.remove(at)).is_some()
    }
}

pub(super) struct Faulty {
    memory: Memory,
    pub(super) controls: Arc<Mutex<Controls>>,
}

impl Faulty {
    pub(super) fn new() -> Self {
        let controls = Controls {
            now: store::now(),
            faults: Vec::new(),
            reserved: 0,
            completed: 0,
            refused: None,
        };
        Self { memory: Memory::new(usize::MAX), controls: Arc::new(Mutex::new(controls)) }
    }

    /// Simulates a crash: discards the result, and backdates the reservation so that its lease has
    /// lapsed.
    fn die(&self, result: &Record, now: Millis) -> Result<Reply, StoreError> {
        let key = result.key();
        if let Applied::Found(Some(row)) =
            self.memory.apply_at(&Op { key, write: None }, now)?.applied
        {
            let lease = Record::decode(key, row.clone(), now)?.head().lease;
            let Row { version, data, .. } = row;
            let write = Write { unsettled: true, ..Write::new(Some(version), version, data) };
            self.memory.apply_at(&Op { key, write: Some(write) }, now.saturating_sub(lease))?;
        }
        Ok(Reply { now, applied: Applied::Written })
    }
}

impl Store for Faulty {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        let mut controls = lock(&self.controls);
        let now = controls.now;
        let Some(write) = &op.write else { return self.memory.apply_at(op, now) };
        let row = write.row(now);
        let record = Record::decode(op.key, row, now)?;
        let is_note = record.head().stage == Stage::Released && !record.effect().is_empty();
        let is_own = write.expected.is_some_and(|old| old.token() == write.version.token());
        let is_reservation = record.head().stage == Stage::Running && !is_own;
        let is_result =
            matches!(record.head().stage, Stage::Completed | Stage::Recovered) && is_own;

        if is_reservation && controls.take(Fault::FailReservation) {
            controls.refused = Some(record);
            return Err(StoreError::refused("injected fault: the reservation failed"));
        }
        if is_result && controls.faults.contains(&Fault::FailCompletion) {
            return Err(StoreError::refused("injected fault: the completion failed"));
        }
        if is_result && controls.take(Fault::DieAfterBody) {
            return self.die(&record, now);
        }
        let reply = self.memory.apply_at(op, now)?;
        if reply.applied == Applied::Written {
            controls.reserved += usize::from(is_reservation);
            controls.completed += usize::from(is_result);
            if !is_note && controls.take(Fault::LoseReply) {
                return Err(StoreError::unknown("injected fault: the reply was lost"));
            }
        }
        Ok(reply)
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        Ok(self.memory.scan_at(scan, lock(&self.controls).now))
    }

    fn purge(&mut self, limit: usize) -> Result<usize, StoreError> {
        Ok(self.memory.purge_at(limit, lock(&self.controls).now))
    }
}
