//! The rows by which a process notices a loss, when the store fails on just those rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use idem_core::store::{Op, Reply, StoreError};
use idem_core::{Effect, ErrorKind, Key, Reserved};
use support::loss::Survivor;
use support::{Fail, Ledger, assert_says, eventually, kind};

use crate::rig::{Replied, Rig, START};

const LOST: &str = "may have lost records";
const DAY: u64 = 86_400_000;

/// The key of the identity's row.
const IDENTITY: &str = "68ff2e5be073f64f75576417bdaa7856077e00b88eae91ae240e4243e3194395";

fn is_on_the_identity(op: &Op) -> bool {
    op.key.to_string() == IDENTITY
}

fn writes_a_witness(op: &Op) -> bool {
    op.write.as_ref().is_some_and(|write| write.data.ends_with(b"idem.witness"))
}

fn effect() -> Effect {
    Effect::new(Key::builder("pay").field("id", &1).build().unwrap())
}

#[test]
fn a_backup_from_before_a_process_began_is_noticed_until_its_witness_could_have_expired() {
    let rig = Rig::new();
    let survivor = Survivor::new(rig.open());
    rig.rows().by_key.retain(|key, _| key.to_string() == IDENTITY);
    rig.rows().now += 30 * DAY - 1;
    survivor.assert_refuses(LOST);
}

#[test]
fn a_witness_catches_up_after_the_reply_to_its_write_was_lost() {
    let rig = Rig::new();
    let survivor = Survivor::new(rig.open());
    let landed = Arc::new(AtomicUsize::new(0));
    let count = landed.clone();
    rig.hook(move |op, rows| match rows.apply(op) {
        reply if writes_a_witness(op) && reply == Reply::written(START) => {
            let is_first = count.fetch_add(1, SeqCst) == 0;
            if is_first { Err(StoreError::unknown("the reply was lost")) } else { Ok(reply) }
        }
        reply => Ok(reply),
    });
    let backup = rig.rows().by_key.clone();
    survivor.pay(2).unwrap();
    survivor.pay(3).unwrap();
    eventually(|| landed.load(SeqCst) > 1);
    rig.rows().by_key = backup;
    survivor.assert_refuses(LOST);
}

#[test]
fn an_idle_process_writes_its_witness_again_after_that_failed() {
    let rig = Rig::new();
    let survivor = Survivor::new(rig.open());
    let tries = Arc::new(AtomicUsize::new(0));
    let count = tries.clone();
    rig.hook(move |op, rows| {
        let fails = writes_a_witness(op) && count.fetch_add(1, SeqCst) < 3;
        if fails { Err(StoreError::busy("it is locked")) } else { Ok(rows.apply(op)) }
    });
    let backup = rig.rows().by_key.clone();
    survivor.pay(2).unwrap();
    eventually(|| tries.load(SeqCst) > 3);
    rig.rows().by_key = backup;
    survivor.assert_refuses(LOST);
}

#[test]
fn a_sign_of_loss_counts_although_the_other_probe_of_its_batch_failed() {
    let failed = || Err(StoreError::unknown("timed out"));
    let cases: [(Replied, Replied); 2] =
        [(Ok(Reply::found(START, None)), failed()), (failed(), Err(StoreError::lost("replaced")))];
    for (identity, witness) in cases {
        let rig = Rig::new();
        let idem = rig.open();
        let Reserved::Held(held) = effect().store(&idem).reserve_blocking().unwrap() else {
            panic!("it is new")
        };
        // The first result goes with both probes. The store answers truly after that batch.
        let mut witness = Some(witness);
        rig.hook(move |op, rows| match witness.take_if(|_| writes_a_witness(op)) {
            Some(reply) => reply,
            None if witness.is_some() && is_on_the_identity(op) => identity.clone(),
            None => Ok(rows.apply(op)),
        });
        held.complete(&1).wait();
        assert_says(&effect().store(&idem).reserve_blocking().unwrap_err(), LOST);
    }
}

#[test]
fn no_body_runs_while_the_identity_has_no_row_and_an_idle_process_stops_asking() {
    let (rig, ledger, asked) = (Rig::new(), Ledger::default(), Arc::new(AtomicUsize::new(0)));
    let count = asked.clone();
    rig.hook(move |op, rows| {
        count.fetch_add(usize::from(is_on_the_identity(op) && op.write.is_some()), SeqCst);
        Ok(if is_on_the_identity(op) { Reply::found(START, None) } else { rows.apply(op) })
    });
    let idem = rig.open();
    let outcome = effect().store(&idem).run(|_| Ok::<_, Fail>(ledger.act("pay")));
    assert_eq!((kind(outcome), ledger.count()), (ErrorKind::Store, 0));

    let before = asked.load(SeqCst);
    for _ in 0..10 {
        idem.effects().unwrap();
    }
    assert_eq!(asked.load(SeqCst), before);
}
