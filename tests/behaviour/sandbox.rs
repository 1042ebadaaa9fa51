//! The tools for users' own tests catch what they are for.

use futures_lite::future::block_on;
use idem_core::store::{Applied, Store};
use idem_core::testing::{Fault, Sandbox, check_store};
use idem_core::{ErrorKind, idempotent};
use serde::{Deserialize, Serialize};
use support::tap::Shared;
use support::{Fail, Ledger, kind};

const KEY: &str = "b5096ec2dcbf2644b0cc35cc306139b2b2a66f6934e8621a2187b3a9463f56a6";

#[idempotent(key = fields(id), skip(ledger))]
fn ship(ledger: &Ledger, id: u32) -> Result<usize, Fail> {
    Ok(ledger.act("ship"))
}

#[test]
fn a_sound_effect_passes_sync_and_async() {
    let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
    sandbox.assert_key(KEY, || ship(&ledger, 1));
    block_on(sandbox.assert_key_async(KEY, async { ship(&ledger, 1) }));
    assert_eq!(ledger.count(), 0, "pinning a key runs no body");
    assert_eq!(sandbox.assert_replays(|| ship(&ledger, 1)), 1);
    assert_eq!(block_on(sandbox.assert_replays_async(async || ship(&ledger, 2))), 2);
}

#[test]
#[should_panic = "not equal to the first value"]
fn assert_replays_catches_a_skipped_field() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Receipt {
        #[serde(skip)]
        fee: u8,
    }
    #[idempotent(key = fields(id))]
    fn charge(id: u32) -> Result<Receipt, Fail> {
        Ok(Receipt { fee: 3 })
    }
    Sandbox::new().assert_replays(|| charge(1));
}

#[test]
#[should_panic = "ran the body again"]
fn assert_replays_catches_a_key_that_differs_between_retries() {
    Sandbox::new().assert_replays(|| ship(&Ledger::default(), fastrand::u32(..)));
}

#[test]
#[should_panic = "stored no result"]
fn assert_replays_catches_a_function_that_is_not_guarded() {
    Sandbox::new().assert_replays(|| Ok::<_, Fail>(1));
}

#[test]
#[should_panic = "the key has changed"]
fn assert_key_catches_a_renamed_field() {
    #[idempotent(key = fields(order))]
    fn ship(order: u32) -> Result<(), Fail> {
        Ok(())
    }
    Sandbox::new().assert_key(KEY, || ship(1));
}

#[test]
fn each_fault_strikes_once() {
    let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
    sandbox.inject(Fault::FailReservation);
    assert_eq!((kind(ship(&ledger, 1)), ledger.count()), (ErrorKind::Store, 0));
    sandbox.inject(Fault::LoseReply);
    assert_eq!([(); 2].map(|()| ship(&ledger, 1).unwrap()), [1, 1]);
    sandbox.inject(Fault::DieAfterBody);
    ship(&ledger, 2).unwrap();
    assert_eq!(kind(ship(&ledger, 2)), ErrorKind::InDoubt);
    assert_eq!([(); 2].map(|()| ship(&ledger, 3).unwrap()), [3, 3]);
}

#[test]
#[should_panic = "a repeated insert must change nothing"]
fn the_conformance_suite_catches_a_store_whose_insert_overwrites() {
    let store = Shared::memory();
    check_store(|| {
        store.tapped(|op, store| {
            let (reply, mut forced) = (store.apply(op)?, op.clone());
            let (Applied::Found(Some(row)), Some(write)) = (&reply.applied, &mut forced.write)
            else {
                return Ok(reply);
            };
            write.expected = Some(row.version);
            store.apply(&forced)
        })
    });
}
