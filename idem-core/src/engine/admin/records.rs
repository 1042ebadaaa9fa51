//! Reading records a page at a time.

use std::vec;

use super::Filter;
use crate::KeyHash;
use crate::engine::error::Error;
use crate::engine::idem::Idem;
use crate::engine::protocol::token;
use crate::engine::record::Record;
use crate::engine::sync::block_on;
use crate::store::{AsyncStore, Row, Scan};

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
    /// A random odd number that shuffles each page. `None` keeps the store's order.
    shuffle: Option<u64>,
}

impl Records {
    pub(super) fn new(idem: Idem, filter: Filter) -> Self {
        let (next, rows) = (Some(filter.scan()), vec::IntoIter::default());
        Self { idem, filter, next, rows, now: 0, shuffle: None }
    }

    /// Gives the records of each page in a random order. Several workers that list the same records
    /// then divide them, instead of all going for the same one at the same time.
    pub(crate) fn shuffled(self) -> Self {
        Self { shuffle: Some(token() | 1), ..self }
    }

    /// The next record, for async code. A record that cannot be decoded gives an `Err`, and the
    /// listing goes on. A failure of the store gives an `Err`, and ends the listing.
    pub async fn next_async(&mut self) -> Option<Result<Record, Error>> {
        loop {
            for (key, row) in self.rows.by_ref() {
                match Record::decode(key, row, self.now) {
                    Ok(record) if !self.filter.matches(&record) => {}
                    decoded => return Some(decoded.map_err(Error::from)),
                }
            }
            // `self.next` is not cleared until the page has arrived, so that a cancelled call skips
            // nothing.
            let scan = self.next.clone()?;
            let page = self
                .idem
                .0
                .driver
                .run(async move |store| Ok((store.scan(&scan).await?, scan)))
                .await;
            self.next = None;
            match page {
                Ok((mut page, scan)) => {
                    if let Some(shuffle) = self.shuffle {
                        page.rows.sort_unstable_by_key(|(key, _)| key.tail().wrapping_mul(shuffle));
                    }
                    self.next = page.next.map(|cursor| Scan { cursor: Some(cursor), ..scan });
                    (self.rows, self.now) = (page.rows.into_iter(), page.now);
                }
                Err(error) => return Some(Err(error.into())),
            }
        }
    }
}

/// [`Records::next_async`], blocking.
impl Iterator for Records {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        block_on(self.next_async())
    }
}
