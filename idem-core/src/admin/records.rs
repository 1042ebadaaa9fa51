//! Reading records a page at a time.

use std::vec;

use super::Filter;
use crate::error::Error;
use crate::hash::KeyHash;
use crate::idem::Idem;
use crate::record::Record;
use crate::store::{Row, Scan};

/// The records that match a [`Filter`], in no particular order. It holds one page at a time.
#[derive(Debug)]
#[must_use = "nothing is read until it is iterated"]
pub struct Records {
    idem: Idem,
    filter: Filter,
    /// The scan for the next page, if there is one.
    next: Option<Scan>,
    rows: vec::IntoIter<(KeyHash, Row)>,
    now: u64,
}

impl Records {
    pub(super) fn new(idem: Idem, filter: Filter) -> Self {
        Self { idem, next: Some(filter.scan()), filter, rows: vec::IntoIter::default(), now: 0 }
    }
}

/// A record that cannot be read is an `Err` among the others. A failure of the store is the last.
impl Iterator for Records {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            for (key, row) in self.rows.by_ref() {
                match Record::decode(key, row, self.now) {
                    Ok(record) if !self.filter.matches(&record) => {}
                    decoded => return Some(decoded.map_err(Error::from)),
                }
            }
            let scan = self.next.take()?;
            match self.idem.0.driver.run(move |store| Ok((store.scan(&scan)?, scan))) {
                Ok((page, scan)) => {
                    self.next = page.next.map(|cursor| Scan { cursor: Some(cursor), ..scan });
                    (self.rows, self.now) = (page.rows.into_iter(), page.now);
                }
                Err(error) => return Some(Err(error.into())),
            }
        }
    }
}
