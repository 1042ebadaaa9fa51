//! Reserving for a call that must also check the catalogue, or take the keys of its `was` options.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use super::admission::Writer;
use super::reservation::Reservation;
use crate::engine::error::Error;
use crate::engine::protocol::Ending;
use crate::engine::record::Record;
use crate::engine::record::format::Stage;
use crate::engine::time::millis;
use crate::engine::value::Value;

/// The generation of a record whose attempt gave its provider the key of an earlier record.
const BY_AN_EARLIER_KEY: u64 = u64::MAX;

impl Reservation {
    /// Takes the earlier keys first, so that a record under one of them decides the call.
    pub(super) async fn acquire_every_key(&mut self) -> Result<Option<Record>, Error> {
        let start = Instant::now();
        self.context.admit(Writer::Driver).await?;
        self.context.waited = millis(start.elapsed());
        let mut met = Ok(None);
        for request in mem::take(&mut self.context.earlier) {
            let mut context = self.context.clone();
            context.request = request;
            let mut earlier = Self::new(context);
            match earlier.acquire_own_key().await {
                Ok(None) => self.earlier.push(earlier),
                Err(error) if earlier.context.request.met_another_effect(&error) => {}
                decided => {
                    met = decided;
                    break;
                }
            }
        }
        if !self.earlier.is_empty() {
            Arc::make_mut(&mut self.context.request).generation = Some(BY_AN_EARLIER_KEY);
        }
        if let Ok(None) = met {
            met = match self.context.opposite {
                Some(opposite) => self.acquire_in_turn(opposite).await,
                None => self.acquire_own_key().await,
            };
        }
        if let Ok(None) = met {
            self.adopt_a_grant();
        } else {
            if let Ok(Some(done)) = &met {
                self.settle_earlier_doubts(done);
            }
            let pending = self.end(Ending::Withdrawn);
            self.confirm(pending).await;
        }
        met.map_err(|error| self.context.refused(error))
    }

    /// Completes each earlier key that was in doubt, with the value of `done`. A crash can leave
    /// the effect done under one key and in doubt under another, and a build that has only the
    /// second key could run it again.
    fn settle_earlier_doubts(&mut self, done: &Record) {
        for mut doubt in self.earlier.extract_if(.., |earlier| earlier.grant.doubt.is_some()) {
            let value = Value { encoding: done.head().encoding, bytes: done.parts().value.into() };
            self.ending.extend(doubt.end(Ending::Done(Stage::Recovered, value)));
        }
    }

    /// Chooses the grant from which the provider's key is made, so that the provider gets a key
    /// that it may have seen already. That is an earlier key's grant, unless the call has taken
    /// over a doubt whose attempt sent the current key.
    fn adopt_a_grant(&mut self) {
        let keeps_its_own =
            self.grant.doubt.is_some() && self.grant.generation != BY_AN_EARLIER_KEY;
        let in_doubt = self.earlier.iter().position(|earlier| earlier.grant.doubt.is_some());
        if let Some(earlier) =
            self.earlier.get_mut(in_doubt.unwrap_or(0)).filter(|_| !keeps_its_own)
        {
            mem::swap(&mut self.grant, &mut earlier.grant);
            self.grant.doubt = self.grant.doubt.take().or_else(|| earlier.grant.doubt.take());
            self.grant.number = self.grant.number.max(earlier.grant.number);
            self.known_as = earlier.known_as;
        }
        let mut others = self.earlier.iter().filter_map(|earlier| earlier.grant.doubt.as_ref());
        if let Some(doubt) = &mut self.grant.doubt {
            doubt.may_run_unfound &= others.all(|other| other.may_run_unfound);
        }
    }
}
