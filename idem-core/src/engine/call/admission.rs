//! Asks the store's catalogue whether a call may go on.
//!
//! The check runs as a task of the driver, so a burst of first calls reads the catalogue once.

use std::sync::Arc;
use std::time::Instant;

use super::context::CallContext;
use crate::engine::catalogue::{Catalogue, Finding, Listing, Sighting};
use crate::engine::driver::TIMEOUT;
use crate::engine::error::Error;
use crate::engine::protocol::Refusal;
use crate::engine::time::{backoff, millis};
use crate::store::{AnyStore, Applied, Op, Reply, StoreError, Verdict};

/// Who writes the call's shape to the catalogue, if the catalogue lacks it.
#[derive(Clone)]
pub(super) enum Writer {
    Driver,
    /// The caller writes it, because its transaction would block the driver's write. The reply is
    /// the catalogue as that transaction sees it, if that may differ from what is committed.
    Caller(Option<Reply>),
}

impl CallContext {
    /// Fails if the call's keys have changed. Returns the write that is left to the caller, if any.
    pub(super) async fn admit(&self, writer: Writer) -> Result<Option<Op>, Error> {
        let Some(sighting) = &self.sighting else { return Ok(None) };
        let (idem, start, mut tries) = (&self.idem.0, Instant::now(), 0);
        let limit = TIMEOUT.min(self.patience().left);
        let cause = loop {
            let (catalogue, sighting, writer) =
                (idem.catalogue.clone(), sighting.clone(), writer.clone());
            let left = limit.saturating_sub(millis(start.elapsed()));
            let task = move |store| consult(store, catalogue, sighting, writer);
            tries += 1;
            let cause = match idem.driver.run_within(left, task).await {
                Ok(Ok(op)) => return Ok(op),
                Ok(Err(why)) => return Err(self.refuse(Refusal::Changed(why), None)),
                Err(cause) => cause,
            };
            let is_late = millis(start.elapsed()) + 2 * backoff(tries) >= limit;
            if is_late || !matches!(cause.verdict(), Verdict::Busy | Verdict::Unknown) {
                break cause;
            }
            idem.driver.sleep(backoff(tries)).await;
        };
        if cause.verdict() == Verdict::Lost {
            idem.driver.lose(&cause);
        }
        Err(self.refuse(Refusal::Store(cause), None))
    }
}

/// Checks `sighting` against the stored catalogue, and returns any write that is left to the
/// caller. The inner error says how the keys have changed.
async fn consult(
    store: AnyStore,
    catalogue: Arc<Catalogue>,
    sighting: Arc<Sighting>,
    writer: Writer,
) -> Result<Result<Option<Op>, String>, StoreError> {
    if catalogue.admits(&sighting) {
        return Ok(Ok(None));
    }
    let apply = async |op| store.apply_all(&[op]).await.remove(0);
    let mut reply = match &writer {
        Writer::Caller(Some(reply)) => reply.clone(),
        _ => apply(Listing::read_op()).await?,
    };
    loop {
        let listing = Listing::of(reply)?;
        let shapes = match catalogue.judge(&store, &sighting, listing.shapes.clone()).await? {
            Finding::Fits(shapes) => shapes,
            Finding::Changed(why) => return Ok(Err(why)),
        };
        let write = (shapes != listing.shapes).then(|| listing.write_op(&shapes));
        match (&writer, write) {
            // The caller may yet roll back, so nothing is remembered.
            (Writer::Caller(Some(_)), write) | (Writer::Caller(None), write @ Some(_)) => {
                return Ok(Ok(write));
            }
            (_, Some(write)) => {
                reply = apply(write).await?;
                if reply.applied != Applied::Written {
                    continue;
                }
            }
            (_, None) => {}
        }
        catalogue.admit(&sighting, shapes);
        return Ok(Ok(None));
    }
}
