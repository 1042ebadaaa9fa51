//! The seams that front ends and stores are built on, used as another crate would.

use std::sync::Arc;

use idem_core::effect::{Judges, Recovers};
use idem_core::store::{self, Limits, Op, Page, Reply, Scan, Store, StoreError};
use idem_core::tx::Table;
use idem_core::{
    Effect, ErrorKind, EventKind, Idem, Key, KeyHash, OnError, Reservation, Reserved, State,
};
use support::{Fail, File, assert_says, kind, memory, refusal};

fn effect(idem: &Idem, id: u8) -> Effect {
    Effect::new(Key::builder("pay").field("id", &id).build().unwrap()).store(idem)
}

fn held(idem: &Idem, id: u8) -> Reservation {
    match effect(idem, id).reserve_blocking().unwrap() {
        Reserved::Held(reservation) => reservation,
        Reserved::Replay(replay) => panic!("{replay:?} is done"),
    }
}

#[test]
fn each_ending_of_a_reservation_leaves_its_state_even_if_it_is_not_awaited() {
    let file = File::new();
    for idem in [&memory(), &file.open()] {
        drop(held(idem, 1).release());
        drop(held(idem, 1).complete(&"receipt".to_owned()));
        let Reserved::Replay(replay) = effect(idem, 1).reserve_blocking().unwrap() else {
            panic!("it is done")
        };
        assert_eq!(
            (replay.value::<String>().unwrap(), replay.record().state()),
            ("receipt".into(), State::Done)
        );

        held(idem, 2).doubt().wait();
        drop(held(idem, 3));
        let doubt = |id| effect(idem, id).reserve_blocking().unwrap_err().record().unwrap().doubt();
        assert_eq!([2, 3].map(doubt), [Some(EventKind::Failed), Some(EventKind::Dropped)]);

        held(idem, 4).complete_oversized().wait();
        assert_eq!(kind(effect(idem, 4).run::<(), _>(|_| unreachable!())), ErrorKind::Unreadable);
    }
}

#[test]
fn a_helper_can_name_an_effects_bounds_and_doubt_if_can_capture() {
    fn fail<J: Judges<Fail>, R: Recovers<u8, Fail>>(effect: Effect<J, R>) -> Fail {
        effect.run(|_| Err(Fail::Rejected)).unwrap_err()
    }
    let (idem, risky) = (memory(), ["rejected".to_owned()]);
    fail(effect(&idem, 1).doubt_if(|error: &Fail| risky.contains(&error.to_string())));
    assert_eq!(kind::<()>(Err(fail(effect(&idem, 1)))), ErrorKind::InDoubt);
}

#[test]
fn names_and_hashes_parse() {
    let key = Key::builder("pay").field("id", &1).build().unwrap();
    assert_eq!(key.to_string().parse::<KeyHash>().unwrap(), key.hash());
    assert_eq!(
        (" In Doubt".parse::<State>().unwrap(), "Release".parse::<OnError>().unwrap()),
        (State::InDoubt, OnError::Release)
    );
    assert_eq!("3f".parse::<KeyHash>().unwrap_err().kind(), ErrorKind::InvalidInput);
}

struct Wrapper(Box<dyn Store>);

impl Store for Wrapper {
    fn apply(&mut self, op: &Op) -> Result<Reply, StoreError> {
        self.0.apply(op)
    }

    fn scan(&mut self, scan: &Scan) -> Result<Page, StoreError> {
        self.0.scan(scan)
    }

    fn purge(&mut self, limit: usize) -> Result<usize, StoreError> {
        self.0.purge(limit)
    }

    fn limits(&self) -> Limits {
        self.0.limits().with_value_size(10)
    }

    fn table(&self) -> Option<Arc<dyn Table>> {
        self.0.table()
    }
}

#[test]
fn a_wrapped_store_keeps_tx_and_states_its_own_limits() {
    let file = File::new();
    let (idem, connection) = (Idem::new(Wrapper(store::open(&file.url).unwrap())), file.connect());
    connection.execute_batch("BEGIN").unwrap();
    let order = || effect(&idem, 1).run_in(&connection, |_| Ok::<_, Fail>(7)).unwrap();
    assert_eq!(
        [order(), order()].map(|outcome| (outcome.value, outcome.replayed())),
        [(7, false), (7, true)]
    );
    connection.execute_batch("COMMIT").unwrap();

    let long = || effect(&idem, 2).run(|_| Ok::<_, Fail>("x".repeat(10)));
    long().unwrap();
    assert_says(&refusal(long()), "size limit");
}
