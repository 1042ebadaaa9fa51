//! Loads and obstacles that must slow only the calls that meet them.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use idem_core::{Effect, ErrorKind, Idem, Key, Reserved};
use sqlx::{Connection, PgConnection};
use support::{Fail, Ledger, assert_says, fresh_store};
use tokio::task::JoinSet;

use crate::pay;
use crate::postgres::{database, execute, require_standby};
use crate::proxy::{Link, Proxy};
use crate::server::Server;

fn effect(idem: &Idem, id: usize) -> Effect {
    Effect::new(Key::builder("load").field("id", &id).build().unwrap()).store(idem)
}

#[tokio::test(flavor = "multi_thread")]
async fn large_replays_over_a_narrow_link_are_slow_and_then_over() {
    for server in ["POSTGRES", "MYSQL", "REDIS"] {
        let url = fresh_store(server);
        let (near, value) = (Idem::open(&url).unwrap(), "x".repeat(1 << 20));
        for id in 0..70 {
            effect(&near, id).run(|_| Ok::<_, Fail>(value.clone())).unwrap();
        }
        // 100 Mbit/s, at which these take longer than a call waits for a silent store.
        let proxy =
            Proxy::over(Link { per_byte: Duration::from_nanos(80), ..Link::default() }, &url);
        let (idem, ledger) = (Idem::open(&proxy.url).unwrap(), Ledger::default());
        let replay = |id| effect(&idem, id).run_async::<String, Fail, _>(async |_| unreachable!());
        let mut replays: JoinSet<_> = (0..70).map(replay).collect();

        assert!(
            replays.join_next().await.unwrap().unwrap().unwrap().value == value,
            "it was changed"
        );
        assert_eq!([1, 2].map(|id| pay(&idem, &ledger, id).unwrap()), [1, 2]);
        let waiting = replays.len() - std::iter::from_fn(|| replays.try_join_next()).count();
        assert!(waiting > 20, "the small calls waited for all but {waiting} of the large ones");
        assert!(replays.join_all().await.into_iter().all(|replay| replay.unwrap().value == value));
        idem.flush_async().await.unwrap();
    }
}

#[tokio::test]
async fn a_locked_row_holds_up_only_its_own_key() {
    let (url, ledger) = (database(), Ledger::default());
    let idem = Idem::open(&url).unwrap();
    let Reserved::Held(reservation) = effect(&idem, 1).reserve().await.unwrap() else {
        panic!("it is new")
    };
    let mut rival = PgConnection::connect(&url).await.unwrap();
    sqlx::raw_sql("BEGIN; SELECT FROM idem_records WHERE unsettled FOR UPDATE")
        .execute(&mut rival)
        .await
        .unwrap();
    drop(reservation.complete(&7));

    let waiting = "SELECT query FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()";
    for id in 1..=20 {
        assert_eq!(pay(&idem, &ledger, id).unwrap(), id as usize);
        assert_eq!(execute(&url, waiting), [""; 0]);
    }
    sqlx::raw_sql("COMMIT").execute(&mut rival).await.unwrap();
    assert_eq!(effect(&idem, 1).run::<u8, Fail>(|_| unreachable!()).unwrap().value, 7);
}

#[test]
fn an_absent_standby_fails_calls_in_time_and_leaves_no_backend_behind() {
    let (server, ledger) = (Server::start("postgres"), Ledger::default());
    let idem = Idem::open(&server.url).unwrap();
    require_standby(&server.url, "absent");
    let backends = "SELECT query FROM pg_stat_activity WHERE application_name = 'idem'";
    thread::scope(|scope| {
        for id in 0..26 {
            let (idem, ledger) = (&idem, &ledger);
            scope.spawn(move || {
                let start = Instant::now();
                let error = support::refusal(pay(idem, ledger, id));
                assert_eq!(error.kind(), ErrorKind::Store);
                assert!(
                    start.elapsed() < Duration::from_secs(5),
                    "{id} took {:?}: {error}",
                    start.elapsed()
                );
            });
            thread::sleep(Duration::from_millis(500));
            // One may be on its way out as its successor comes in.
            assert!(execute(&server.url, backends).len() <= 5);
        }
    });
    require_standby(&server.url, "");
    idem.flush().unwrap();
    assert_eq!((ledger.count(), pay(&idem, &ledger, 0).unwrap()), (0, 1));
}

#[test]
fn a_flood_of_calls_to_a_distant_server_is_served_or_refused_and_none_times_out() {
    let _busy = crate::processors();
    let proxy = Proxy::over(
        Link { one_way: Duration::from_millis(10), ..Link::default() },
        &fresh_store("POSTGRES"),
    );
    let (idem, ledger) = (Idem::open(&proxy.url).unwrap(), Arc::new(Ledger::default()));
    let call = |id| {
        let ledger = ledger.clone();
        effect(&idem, id).run_async(async move |_| Ok::<_, Fail>(ledger.act("")))
    };
    let flood = async { (0..100_000).map(call).collect::<JoinSet<_>>().join_all().await };
    let results = tokio::runtime::Runtime::new().unwrap().block_on(flood);
    let refusals: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    assert_eq!(ledger.count() + refusals.len(), 100_000);
    assert!(ledger.count() > 1000);
    for refusal in refusals {
        assert_says(&refusal, "Nothing was done");
    }
}
