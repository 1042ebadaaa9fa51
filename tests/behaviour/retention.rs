//! How long a record replays.

use std::time::Duration;

use idem_core::testing::Sandbox;
use idem_core::{ErrorKind, idempotent};
use support::{Fail, Ledger, assert_says, kind, refusal};

const DAY: Duration = Duration::from_hours(24);
const TICK: Duration = Duration::from_millis(1);

macro_rules! charge {
    ($name:ident $(, $($option:tt)*)?) => {
        #[idempotent(key = fields(id), name = "charge", attempt = attempt $(, $($option)*)?, skip(ledger))]
        fn $name(ledger: &Ledger, id: u8) -> Result<usize, Fail> {
            Ok(ledger.act(attempt.key()))
        }
    };
}
charge!(unstated);
charge!(forever, ttl = "forever");
charge!(hourly, ttl = "1h");

#[test]
fn with_no_ttl_a_record_replays_for_a_day_and_is_then_stale_for_good() {
    let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
    unstated(&ledger, 1).unwrap();
    sandbox.advance(DAY);
    assert_eq!(unstated(&ledger, 1).unwrap(), 1);
    sandbox.advance(TICK);
    assert_says(&refusal(unstated(&ledger, 1)), "`ttl = \"forever\"`");
    sandbox.advance(1000 * DAY);
    sandbox.idem().purge(drop).unwrap();
    assert_eq!((kind(unstated(&ledger, 1)), ledger.count()), (ErrorKind::Stale, 1));
}

#[test]
fn a_ttl_counts_from_completion_and_then_the_provider_key_is_new() {
    #[idempotent(key = fields(id), name = "charge", ttl = "60m", attempt = attempt, skip(sandbox, ledger))]
    fn slow(sandbox: &Sandbox, ledger: &Ledger, id: u8) -> Result<usize, Fail> {
        sandbox.advance(DAY);
        Ok(ledger.act(attempt.key()))
    }
    let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
    slow(&sandbox, &ledger, 1).unwrap();
    sandbox.advance(Duration::from_millis(3_599_999));
    assert_eq!((sandbox.idem().purge(drop).unwrap(), hourly(&ledger, 1).unwrap()), (0, 1));
    sandbox.advance(TICK);
    assert_eq!(hourly(&ledger, 1).unwrap(), 2);
    sandbox.advance(DAY);
    sandbox.idem().purge(drop).unwrap();
    assert_eq!(hourly(&ledger, 1).unwrap(), 3);
    assert_eq!(ledger.entries().into_iter().collect::<std::collections::BTreeSet<_>>().len(), 3);
}

#[test]
fn a_record_keeps_its_own_ttl_and_follows_the_codes_only_if_it_has_none() {
    let (sandbox, ledger) = (Sandbox::new(), &Ledger::default());
    let first = [unstated(ledger, 1), unstated(ledger, 2), forever(ledger, 3), hourly(ledger, 4)];
    assert_eq!(first.map(Result::unwrap), [1, 2, 3, 4]);
    sandbox.advance(2 * DAY);
    let later = [
        forever(ledger, 1),
        hourly(ledger, 2),
        hourly(ledger, 3),
        unstated(ledger, 3),
        forever(ledger, 4),
    ];
    assert_eq!(later.map(Result::unwrap), [1, 5, 3, 3, 6]);
    assert_ne!(ledger.entries()[1], ledger.entries()[4], "a new life has a new provider key");
}
