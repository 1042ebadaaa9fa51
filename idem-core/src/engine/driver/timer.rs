//! The clock of the driver's second thread. It lets any executor sleep, and rouses the driver.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use futures_channel::oneshot::{self, Receiver, Sender};

use crate::engine::sync::lock;
use crate::engine::time::Millis;

#[derive(Default)]
pub(super) struct Timer {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    sleepers: BTreeMap<Millis, Vec<Sender<()>>>,
    /// When the driver wants to look at its queue again.
    alarm: Option<Millis>,
    /// When the timer's thread will wake by itself.
    waiting_until: Millis,
    stopped: bool,
}

/// Why [`Timer::wait`] returned.
pub(super) enum Woken {
    Alarm,
    Other,
    Stopped,
}

impl Timer {
    fn update(&self, due: Millis, edit: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        edit(&mut state);
        if due < state.waiting_until || state.stopped {
            self.changed.notify_one();
        }
    }

    /// The receiver is answered at `due`, or as soon as the timer stops.
    pub(super) fn sleep_until(&self, due: Millis) -> Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.update(due, |state| {
            if !state.stopped {
                state.sleepers.entry(due).or_default().push(sender);
            }
        });
        receiver
    }

    #[cfg(test)]
    pub(super) fn wake_sleepers(&self, now: Millis) {
        lock(&self.state).sleepers.retain(|due, _| *due > now);
    }

    /// Has the driver roused by `due`. An earlier alarm stays, because another thread may have set it.
    pub(super) fn set_alarm(&self, due: Option<Millis>) {
        let Some(due) = due else { return };
        self.update(due, |state| state.alarm = Some(state.alarm.map_or(due, |set| set.min(due))));
    }

    pub(super) fn stop(&self) {
        let mut sleepers = BTreeMap::new();
        self.update(0, |state| {
            (state.stopped, sleepers) = (true, std::mem::take(&mut state.sleepers));
        });
    }

    /// Wakes the sleepers that are due, or else blocks until something may be, or until `latest`.
    pub(super) fn wait(&self, now: Millis, latest: Millis) -> Woken {
        let mut state = lock(&self.state);
        if state.stopped {
            return Woken::Stopped;
        }
        if state.alarm.take_if(|due| *due <= now).is_some() {
            return Woken::Alarm;
        }
        let first = state.sleepers.first_key_value().map_or(Millis::MAX, |(due, _)| *due);
        if first <= now {
            let due = state.sleepers.pop_first();
            drop(state);
            drop(due);
            return Woken::Other;
        }
        state.waiting_until = latest.min(first).min(state.alarm.unwrap_or(Millis::MAX));
        let span = Duration::from_millis(state.waiting_until.saturating_sub(now));
        drop(self.changed.wait_timeout(state, span).unwrap_or_else(PoisonError::into_inner));
        Woken::Other
    }
}
