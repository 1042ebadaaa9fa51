//! The operator's calls on the catalogue.

use super::Filter;
use crate::engine::catalogue::{Listing, Shape};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::idem::Idem;
use crate::engine::record::State;
use crate::store::Applied;

impl Idem {
    /// The shape of each annotated effect that has run on the store, oldest first.
    ///
    /// # Errors
    ///
    /// [`Store`](ErrorKind::Store).
    pub async fn effects_async(&self) -> Result<Vec<Shape>, Error> {
        Ok(self.listing().await?.shapes)
    }

    /// Checks every annotated effect in this build against the store, and writes nothing. Call it at
    /// start-up or in CI, so that a deploy which changes keys fails before it serves a call.
    ///
    /// It checks names, and whether each key argument of a plain type is a number or text. Any
    /// other change of type is refused at the first call.
    ///
    /// # Errors
    ///
    /// [`Changed`](ErrorKind::Changed), with a line for each effect, and [`Store`](ErrorKind::Store).
    pub async fn check_effects_async(&self) -> Result<(), Error> {
        let (shapes, catalogue) = (self.effects_async().await?, self.0.catalogue.clone());
        let judge = async move |store| catalogue.judge_build(&store, &shapes).await;
        match self.0.driver.run(judge).await? {
            faults if faults.is_empty() => Ok(()),
            faults => Err(Error::new(ErrorKind::Changed, faults.join("\n"))),
        }
    }

    /// Removes the shape with this id from the catalogue, and returns it. Its records stay, but a build
    /// with other keys is no longer refused, so **a retry of one of those effects can run again**.
    ///
    /// # Errors
    ///
    /// [`InDoubt`](ErrorKind::InDoubt) if one of the shape's records is in doubt, and
    /// [`Store`](ErrorKind::Store) if the store fails.
    pub async fn retire_async(&self, id: &str) -> Result<Option<Shape>, Error> {
        loop {
            let listing = self.listing().await?;
            let mut shapes = listing.shapes.clone();
            let at = shapes.iter().position(|shape| shape.id().eq_ignore_ascii_case(id.trim()));
            let Some(shape) = at.map(|at| shapes.remove(at)) else { return Ok(None) };

            let mut doubts = self.list(Filter::default().state(State::InDoubt));
            while let Some(doubt) = doubts.next_async().await.transpose()? {
                if shape.may_own(&doubt) {
                    let why = "is in doubt. Settle it before its shape is retired";
                    return Err(Error::about(ErrorKind::InDoubt, doubt.effect(), doubt.key(), why));
                }
            }
            if self.replace(&listing, &shapes).await? {
                return Ok(Some(shape));
            }
        }
    }

    /// Adds the shape of imported records to the catalogue, unless an equal one is listed.
    pub(super) async fn list_import(&self, shape: &Shape) -> Result<(), Error> {
        loop {
            let mut listing = self.listing().await?;
            if listing.shapes.iter().any(|it| it.is_imported() && it.describes_the_same_keys(shape))
            {
                return Ok(());
            }
            // A build is checked only against the shapes before its own.
            listing.shapes.insert(0, shape.clone());
            if self.replace(&listing, &listing.shapes).await? {
                return Ok(());
            }
        }
    }

    /// Returns false if the catalogue has changed since `listing` was read.
    async fn replace(&self, listing: &Listing, shapes: &[Shape]) -> Result<bool, Error> {
        let reply = self.apply(vec![listing.write_op(shapes)]).await?.remove(0)?;
        Ok(reply.applied == Applied::Written)
    }

    async fn listing(&self) -> Result<Listing, Error> {
        Ok(Listing::of(self.apply(vec![Listing::read_op()]).await?.remove(0)?)?)
    }
}
