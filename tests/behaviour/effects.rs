//! The closure and future API.

use std::io;
use std::time::Duration;

use futures_lite::future::block_on;
use idem_core::testing::{Fault, Sandbox};
use idem_core::{Effect, ErrorKind, Key, OnError, idempotent};
use support::{Fail, Ledger};

fn effect(id: u8) -> Effect {
    Effect::new(Key::builder("tool").field("id", &id).build().unwrap())
}

#[test]
fn a_closure_a_future_and_the_attribute_share_one_effect() {
    #[idempotent(key = fields(id))]
    fn tool(id: u8) -> Result<u8, Fail> {
        Ok(3)
    }
    let _sandbox = Sandbox::new();
    let first = effect(1).run(|_| Ok::<u8, Fail>(1)).unwrap();
    let second = block_on(effect(1).run_async(async |_| Ok::<u8, Fail>(2))).unwrap();
    assert_eq!(
        [(first.replayed(), first.value), (second.replayed(), second.value)],
        [(false, 1), (true, 1)]
    );
    assert_eq!((second.replay.unwrap().effect(), tool(1).unwrap()), ("tool", 1));
}

#[test]
fn on_error_and_doubt_if_stand_in_for_failure() {
    let _sandbox = Sandbox::new();
    let fail = |_| io::Result::<()>::Err(io::ErrorKind::TimedOut.into());
    effect(1).on_error(OnError::Release).run(fail).unwrap_err();
    effect(2).on_error(OnError::Doubt).run(fail).unwrap_err();
    effect(3)
        .doubt_if(|error: &io::Error| error.kind() == io::ErrorKind::NotFound)
        .run(fail)
        .unwrap_err();
    effect(4)
        .doubt_if(|error: &io::Error| error.kind() == io::ErrorKind::TimedOut)
        .run(fail)
        .unwrap_err();
    let retry =
        |id| effect(id).run(|_| Ok::<_, idem_core::Error>(())).err().map(|error| error.kind());
    assert_eq!(
        [1, 2, 3, 4].map(retry),
        [None, Some(ErrorKind::InDoubt), None, Some(ErrorKind::InDoubt)]
    );
}

#[test]
fn recover_works_sync_and_async_and_is_not_a_replay() {
    let sandbox = Sandbox::new();
    for id in [1, 2] {
        sandbox.inject(Fault::DieAfterBody);
        effect(id).run(|_| Ok::<u32, Fail>(0)).unwrap();
    }
    let sync =
        effect(1).recover(|attempt| Ok::<_, Fail>(Some(attempt.number()))).run(|_| unreachable!());
    let later =
        effect(2).recover(async |_| Ok::<_, Fail>(Some(7))).run_async(async |_| unreachable!());
    let outcomes = [sync, block_on(later)].map(Result::unwrap);
    assert_eq!(
        outcomes.map(|outcome| (outcome.replayed(), outcome.value)),
        [(false, 2), (false, 7)]
    );
}

#[tokio::test]
async fn a_detached_future_finishes_after_its_caller_is_dropped() {
    let (sandbox, ledger) = (Sandbox::new(), std::sync::Arc::new(Ledger::default()));
    let shared = ledger.clone();
    let call = effect(1).run_detached(async move |_| {
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok::<_, Fail>(shared.act("tool"))
    });
    assert!(futures_lite::future::poll_once(call).await.is_none());
    sandbox.idem().flush_async().await.unwrap();
    assert_eq!((effect(1).run(|_| Ok::<usize, Fail>(0)).unwrap().value, ledger.count()), (1, 1));
}
