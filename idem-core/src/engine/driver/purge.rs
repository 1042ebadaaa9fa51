//! Decides when expired rows are removed in the background.

use crate::engine::time::Millis;

/// Expired rows go this many at a time, so that calls wait for at most one such batch.
pub(super) const BATCH: usize = 1000;

/// The pause between purges doubles while they find nothing.
const PAUSE: (Millis, Millis) = (1_000, 60_000);

/// The store's clock counts as having jumped if it is further ahead of the expected time than this.
const TOLERANCE: Millis = 5_000;

/// A jump that lasts this long was a correction, and is believed.
const SETTLING: Millis = 60 * 60 * 1000;

pub(super) struct Schedule {
    next: Millis,
    pause: Millis,
    /// Whether the store has been used since the last purge. An idle process leaves its store
    /// alone, so that a database which scales to zero can sleep.
    pub(super) is_wanted: bool,
    pub(super) clock: ClockWatch,
}

impl Schedule {
    pub(super) fn new(clock: ClockWatch) -> Self {
        Self { next: PAUSE.0, pause: PAUSE.0, is_wanted: false, clock }
    }

    pub(super) fn due(&self) -> Option<Millis> {
        self.is_wanted.then_some(self.next)
    }

    pub(super) fn begin(&mut self) {
        (self.is_wanted, self.next) = (false, Millis::MAX);
    }

    pub(super) fn end(&mut self, removed: usize, now: Millis) {
        self.pause = if removed == 0 { PAUSE.1.min(2 * self.pause) } else { PAUSE.0 };
        self.next = if removed < BATCH { now + self.pause } else { now };
        self.is_wanted |= removed >= BATCH;
    }
}

/// Compares the store's clock with the driver's, which is monotonic. While the store's clock has
/// jumped ahead, live records look expired, and nothing may be purged.
#[derive(Clone, Copy)]
pub(super) struct ClockWatch {
    /// What the store's clock is believed to have read when the driver's read zero.
    epoch: Millis,
    ahead_since: Option<Millis>,
}

impl ClockWatch {
    /// The first `epoch` comes from this machine's clock, because the store's clock may have jumped
    /// before the process started.
    pub(super) fn new(epoch: Millis) -> Self {
        Self { epoch, ahead_since: None }
    }

    /// Whether a store whose clock reads `theirs`, when the driver's reads `now`, may be purged.
    pub(super) fn believes(&mut self, theirs: Millis, now: Millis) -> bool {
        let epoch = theirs.saturating_sub(now);
        let is_ahead = epoch > self.epoch + TOLERANCE;
        if is_ahead && now < *self.ahead_since.get_or_insert(now) + SETTLING {
            return false;
        }
        *self = Self::new(if is_ahead { epoch } else { self.epoch.min(epoch) });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_ahead_is_believed_only_once_it_has_lasted() {
        let (mut watch, epoch, jump) = (ClockWatch::new(1_000_000), 1_000_000, 86_400_000);
        let readings =
            [(0, 0), (10, jump), (20, 0), (30, jump), (29 + SETTLING, jump), (30 + SETTLING, jump)];
        let believed = readings.map(|(now, ahead)| watch.believes(epoch + now + ahead, now));
        assert_eq!(believed, [true, false, true, false, false, true]);
    }
}
