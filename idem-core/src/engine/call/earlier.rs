//! A call that has more to ask than its own key: the catalogue, and the keys of its `was` options.

use std::mem;
use std::time::Instant;

use super::admission::Writer;
use super::reservation::Reservation;
use crate::engine::error::Error;
use crate::engine::protocol::Ending;
use crate::engine::record::Record;
use crate::engine::time::millis;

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
        if let Ok(None) = met {
            met = match self.context.opposite {
                Some(opposite) => self.acquire_in_turn(opposite).await,
                None => self.acquire_own_key().await,
            };
        }
        if let Ok(None) = met {
            self.adopt_a_grant();
        } else {
            let pending = self.end(Ending::Withdrawn);
            self.confirm(pending).await;
        }
        met.map_err(|error| self.context.refused(error))
    }

    /// Goes by the key that a provider may have seen already: one that is in doubt, or else the one
    /// that the earlier build would use.
    fn adopt_a_grant(&mut self) {
        let in_doubt = self.earlier.iter().position(|earlier| earlier.grant.doubt.is_some());
        let at = in_doubt.or(self.grant.doubt.is_none().then_some(0));
        if let Some(earlier) = at.and_then(|at| self.earlier.get_mut(at)) {
            mem::swap(&mut self.grant, &mut earlier.grant);
            self.known_as = earlier.known_as;
        }
        let mut others = self.earlier.iter().filter_map(|earlier| earlier.grant.doubt.as_ref());
        if let Some(doubt) = &mut self.grant.doubt {
            doubt.may_run_unfound &= others.all(|other| other.may_run_unfound);
        }
    }
}
