//! The catalogue: the shape of each annotated effect that has run on a store.
//!
//! A build whose keys for an effect differ from those that the store still has records for is
//! refused. A process asks once for each effect, and again only for a form that is new to the store.

mod advice;
pub(crate) mod declaration;
mod imported;
mod review;
mod shape;

use std::collections::HashMap;
use std::ptr;
use std::sync::{LazyLock, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use self::declaration::Declaration;
use self::review::Review;
pub(crate) use self::review::Sighting;
pub use self::shape::Shape;
use crate::KeyHash;
use crate::engine::key::form::Form;
use crate::engine::key::survey::MAX_FORMS;
use crate::engine::protocol::{rules, token};
use crate::engine::record::Record;
use crate::engine::sync::lock;
use crate::store::{AnyStore, AsyncStore, Op, Reply, Scan, StoreError, Version};

const NAME: &str = "idem.catalogue";
static KEY: LazyLock<KeyHash> = LazyLock::new(|| KeyHash::of(&[NAME.as_bytes()]));

/// How long a scan that found a shape's records is trusted, so that not every refused call scans.
const TRUST_A_SCAN: Duration = Duration::from_mins(1);

/// The catalogue as it was read.
pub(crate) struct Listing {
    pub(crate) shapes: Vec<Shape>,
    version: Option<Version>,
}

impl Listing {
    pub(crate) fn read_op() -> Op {
        Op::read(*KEY)
    }

    pub(crate) fn of(reply: Reply) -> Result<Self, StoreError> {
        let record = Record::found(*KEY, reply)?;
        let shapes = record.as_ref().map(|record| shape::decode(record.parts().value));
        Ok(Self {
            shapes: shapes.transpose()?.unwrap_or_default(),
            version: record.as_ref().map(Record::version),
        })
    }

    /// The write that replaces it with `shapes`.
    pub(crate) fn write_op(&self, shapes: &[Shape]) -> Op {
        let version = Version::new(token(), self.version.map_or(0, Version::revision) + 1);
        let draft = rules::note(NAME, &shape::encode(shapes), None);
        Op::write(*KEY, draft.fenced(self.version, version))
    }
}

pub(crate) enum Finding {
    /// The call may go on, once the catalogue holds these shapes.
    Fits(Vec<Shape>),
    /// The call is refused. The text completes a sentence that starts with the effect's name.
    Changed(String),
}

/// What a process remembers of its store's catalogue.
#[derive(Default)]
pub(crate) struct Catalogue {
    /// For each function that has been admitted, the forms of each of its keys.
    admitted: RwLock<HashMap<Instance, Vec<Vec<Form>>>>,
    latest: Mutex<Vec<Shape>>,
    /// When each shape was last seen to have records.
    in_use: Mutex<HashMap<String, Instant>>,
}

/// The address of a declaration, and the name of a closure in its function.
type Instance = (usize, &'static str);

fn instance(sighting: &Sighting) -> Instance {
    (ptr::from_ref(sighting.declaration).addr(), sighting.closure)
}

impl Catalogue {
    /// Whether the call can go on without asking the store.
    pub(crate) fn admits(&self, sighting: &Sighting) -> bool {
        let admitted = self.admitted.read().unwrap_or_else(PoisonError::into_inner);
        let Some(known) = admitted.get(&instance(sighting)) else { return false };
        let mut keys = sighting.surveys.iter().zip(known);
        if keys.all(|(survey, known)| survey.forms.iter().all(|form| known.contains(form))) {
            return true;
        }
        let (latest, review) = (lock(&self.latest).clone(), Review::new(sighting, known));
        let mut shapes = latest.clone();
        let is_listed = review.conflict(&shapes).is_none() && {
            review.register(&mut shapes);
            shapes == latest
        };
        drop(admitted);
        if is_listed {
            self.admit(sighting, shapes);
        }
        is_listed
    }

    /// Remembers that the store holds `shapes`, which the call fits.
    pub(crate) fn admit(&self, sighting: &Sighting, shapes: Vec<Shape>) {
        *lock(&self.latest) = shapes;
        let mut admitted = self.admitted.write().unwrap_or_else(PoisonError::into_inner);
        let known = admitted.entry(instance(sighting)).or_default();
        known.resize_with(sighting.surveys.len(), Vec::new);
        for (survey, known) in sighting.surveys.iter().zip(known) {
            let new: Vec<_> = survey.forms.iter().filter(|form| !known.contains(form)).collect();
            known.extend(new.into_iter().take(MAX_FORMS.saturating_sub(known.len())).cloned());
        }
    }

    /// Decides whether a call fits the catalogue. A conflicting shape is removed if it has no
    /// records left.
    pub(crate) async fn judge(
        &self,
        store: &AnyStore,
        sighting: &Sighting,
        mut shapes: Vec<Shape>,
    ) -> Result<Finding, StoreError> {
        let known = self
            .admitted
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&instance(sighting))
            .cloned();
        let review = Review::new(sighting, known.as_deref().unwrap_or_default());
        while let Some(at) = review.conflict(&shapes) {
            if self.has_records(store, &shapes[at]).await? {
                return Ok(Finding::Changed(advice::describe(&review, &shapes[at])));
            }
            shapes.remove(at);
        }
        review.register(&mut shapes);
        Ok(Finding::Fits(shapes))
    }

    /// A sentence for each function in this build that would be refused.
    pub(crate) async fn judge_build(
        &self,
        store: &AnyStore,
        shapes: &[Shape],
    ) -> Result<Vec<String>, StoreError> {
        let mut faults = Vec::new();
        for declaration in Declaration::all() {
            let sighting = Sighting::of(declaration);
            if let Finding::Changed(why) = self.judge(store, &sighting, shapes.into()).await? {
                faults.push(format!("effect `{}` {why}", declaration.keys[0].name.escape_debug()));
            }
        }
        faults.sort_unstable();
        Ok(faults)
    }

    async fn has_records(&self, store: &AnyStore, shape: &Shape) -> Result<bool, StoreError> {
        if lock(&self.in_use).get(&shape.id).is_some_and(|at| at.elapsed() < TRUST_A_SCAN) {
            return Ok(true);
        }
        let mut scan = Scan::default();
        loop {
            let page = store.scan(&scan).await?;
            let mut records =
                page.rows.into_iter().map(|(key, row)| Record::decode(key, row, page.now));
            if records.any(|record| record.is_ok_and(|record| shape.may_own(&record))) {
                lock(&self.in_use).insert(shape.id.clone(), Instant::now());
                return Ok(true);
            }
            let Some(cursor) = page.next else { return Ok(false) };
            scan.cursor = Some(cursor);
        }
    }
}
