//! How a body says what happened, and the keys that it gives a provider.

use std::assert_matches;
use std::time::Duration;

use idem_core::testing::Sandbox;
use idem_core::{Attempt, Conclusion, ErrorKind, Idem, effect_starts, idempotent};
use support::{Fail, File, Ledger, kind};

#[tokio::test]
async fn one_error_frees_the_key_before_the_mark_and_leaves_a_doubt_after_it() {
    fn query(fails: bool) -> Result<(), Fail> {
        if fails { Err(Fail::Timeout) } else { Ok(()) }
    }
    #[idempotent(key = fields(id), skip(failing), on_error = doubt)]
    fn marked(id: u8, failing: u8) -> Result<(), Fail> {
        query(failing == 1)?;
        effect_starts!();
        query(failing == 2)
    }
    #[idempotent(key = fields(id), skip(failing), detach)]
    async fn detached(id: u8, failing: u8) -> Result<(), Fail> {
        query(failing == 1)?;
        idem_core::effect_starts!();
        tokio::task::yield_now().await;
        query(failing == 2)
    }
    let _sandbox = Sandbox::new();
    for failing in [1, 1, 2] {
        assert_matches!(
            [marked(7, failing), detached(7, failing).await],
            [Err(Fail::Timeout), Err(Fail::Timeout)]
        );
    }
    assert_eq!([marked(7, 0), detached(7, 0).await].map(kind), [ErrorKind::InDoubt; 2]);
}

#[test]
fn a_mark_that_is_compiled_out_frees_no_key() {
    #[idempotent(key = fields(id), on_error = doubt)]
    fn pay(id: u8) -> Result<(), Fail> {
        #[cfg(false)]
        effect_starts!();
        Err(Fail::Timeout)
    }
    let _sandbox = Sandbox::new();
    pay(1).unwrap_err();
    assert_eq!(kind(pay(1)), ErrorKind::InDoubt);
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "`outcome` passes a reference")]
fn by_status(status: &u16) -> Conclusion {
    match status {
        ..400 => Conclusion::Done,
        400..500 => Conclusion::Released,
        _ => Conclusion::InDoubt,
    }
}

#[test]
fn an_ok_that_is_a_failure_is_returned_and_not_stored() {
    #[idempotent(key = fields(id), skip(status), outcome = by_status)]
    fn post(id: u8, status: u16) -> Result<u16, Fail> {
        Ok(status)
    }
    let _sandbox = Sandbox::new();
    assert_eq!([429, 201, 200].map(|status| post(1, status).unwrap()), [429, 201, 201]);
    assert_eq!((post(2, 503).unwrap(), kind(post(2, 200))), (503, ErrorKind::InDoubt));
}

#[test]
fn under_tx_an_ok_that_is_a_failure_is_rolled_back() {
    #[idempotent(key = fields(id), skip(status), outcome = by_status, tx = tx, store = idem)]
    fn post(idem: &Idem, tx: &rusqlite::Connection, id: u8, status: u16) -> anyhow::Result<u16> {
        tx.execute("INSERT INTO posts VALUES (?1)", [status])?;
        Ok(status)
    }
    let file = File::new();
    let (idem, tx) = (file.open(), file.connect());
    tx.execute_batch("BEGIN; CREATE TABLE posts (status)").unwrap();
    assert_eq!(
        [429, 503, 201, 200].map(|status| post(&idem, &tx, 1, status).unwrap()),
        [429, 503, 201, 201]
    );
    assert_eq!(
        tx.query_row("SELECT group_concat(status) FROM posts", [], |row| row.get(0)),
        Ok("201".to_owned())
    );
}

#[test]
fn the_fresh_key_lasts_through_a_doubt_and_is_new_after_an_attempt_that_did_nothing() {
    #[idempotent(key = fields(id), skip(ledger, error), attempt = attempt, rerun_within = "1d")]
    fn pay(ledger: &Ledger, id: u8, error: Option<Fail>) -> Result<(), Fail> {
        let attempt: Attempt = attempt;
        ledger.act(
            [attempt.key().into(), attempt.uuid(), attempt.fresh_key(), attempt.fresh_uuid()]
                .join(" "),
        );
        error.map_or(Ok(()), Err)
    }
    let (sandbox, ledger) = (Sandbox::new(), Ledger::default());
    for error in
        [Some(Fail::Rejected), Some(Fail::Timeout), Some(Fail::Rejected), Some(Fail::Timeout), None]
    {
        drop(pay(&ledger, 1, error));
        sandbox.advance(Duration::from_mins(1));
    }
    let entries = ledger.entries();
    assert_eq!(entries[1..], [&*entries[1]; 4]);
    let [declined, next] = [0, 1].map(|at| entries[at].split(' ').collect::<Vec<_>>());
    assert_eq!([0, 1, 2, 3].map(|at| declined[at] == next[at]), [true, true, false, false]);
    for text in [next[1], next[3]] {
        let uuid: uuid::Uuid = text.parse().unwrap();
        assert_eq!(
            (text.len(), uuid.get_version_num(), uuid.get_variant()),
            (36, 8, uuid::Variant::RFC4122)
        );
    }
}
