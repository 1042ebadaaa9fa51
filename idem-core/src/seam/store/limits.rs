//! How much a store can take at once.

/// What a store tells idem about its capacity. idem keeps within each limit.
///
/// ```
/// let limits = idem_core::store::Limits::default().with_batch_size(25).with_batches_in_flight(8);
/// assert_eq!(limits.batch_size, 25);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct Limits {
    /// The most operations in one batch. The default is 512.
    pub batch_size: usize,
    /// The most batches, scans and purges that run at once. The default is 1.
    pub batches_in_flight: usize,
    /// The largest result, in bytes. A row is up to a few kilobytes larger. The default is 256 MiB.
    pub value_size: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { batch_size: 512, batches_in_flight: 1, value_size: 256 << 20 }
    }
}

impl Limits {
    /// Sets [`batch_size`](Self::batch_size).
    pub fn with_batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Sets [`batches_in_flight`](Self::batches_in_flight).
    pub fn with_batches_in_flight(self, batches_in_flight: usize) -> Self {
        Self { batches_in_flight, ..self }
    }

    /// Sets [`value_size`](Self::value_size).
    pub fn with_value_size(self, value_size: usize) -> Self {
        Self { value_size, ..self }
    }
}
