//! The time after which a call must not start its body, and so has no reason to wait.

use std::sync::Arc;
use std::time::SystemTime;

use super::context::CallContext;
use crate::engine::driver::Patience;
use crate::engine::error::Error;
use crate::engine::protocol::Refusal;
use crate::engine::time::{Millis, millis};
use crate::store::StoreError;

impl CallContext {
    /// Fails if the deadline has passed. Otherwise shortens the call's `wait` to end by the
    /// deadline.
    #[inline]
    pub(super) fn heed_deadline(&mut self) -> Result<(), Error> {
        let Some(left) = self.time_left() else { return Ok(()) };
        if left == 0 {
            let cause = StoreError::refused("its deadline has passed, so nothing was done");
            return Err(Refusal::Store(cause).into_error(&self.request, None));
        }
        if left < self.request.wait {
            Arc::make_mut(&mut self.request).wait = left;
        }
        Ok(())
    }

    pub(super) fn patience(&self) -> Patience {
        Patience { spent: self.waited, left: self.time_left().unwrap_or(Millis::MAX) }
    }

    #[inline]
    fn time_left(&self) -> Option<Millis> {
        Some(millis(self.deadline?.duration_since(SystemTime::now()).unwrap_or_default()))
    }
}
