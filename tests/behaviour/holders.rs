//! On SQLite, a retry learns at once that the holder of its key has died.
#![cfg(unix)]

use std::process::Command;
use std::time::Duration;

use idem_core::admin::Filter;
use idem_core::{Effect, ErrorKind, Idem, Key, State};
use support::kills::Process;
use support::{Fail, File, kind};

fn hold(file: &File) -> Process {
    Process::start(Command::new(env!("CARGO_BIN_EXE_worker")).args(["hold", &file.url])).0
}

fn effect(idem: &Idem) -> Effect {
    Effect::new(Key::builder("hold").field("id", &1).build().unwrap()).store(idem)
}

fn retry(idem: &Idem) -> ErrorKind {
    kind(effect(idem).wait(Duration::ZERO).run::<u8, Fail>(|_| unreachable!()))
}

fn holders_files(file: &File) -> usize {
    let names = file.dir.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().contains("-holder-")).count()
}

#[test]
fn a_dead_holder_leaves_a_doubt_at_once_and_a_paused_one_does_not() {
    let file = File::new();
    let (holder, idem) = (hold(&file), file.open());
    assert!(
        Command::new("kill")
            .args(["-STOP", &holder.0.id().to_string()])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(retry(&idem), ErrorKind::InProgress);
    drop(holder);
    assert_eq!(retry(&idem), ErrorKind::InDoubt);
    let states: Vec<_> = idem.list(Filter::default()).map(|it| it.unwrap().state()).collect();
    assert_eq!(states, [State::InDoubt]);

    // The dead process's request may still be on its way to the provider.
    let unfound = effect(&idem).recover(|_| Ok(None)).run::<u8, Fail>(|_| unreachable!());
    assert_eq!(kind(unfound), ErrorKind::InDoubt);
    let doubt = idem.list(Filter::default()).next().unwrap().unwrap();
    assert!(doubt.settling_left().unwrap() > Duration::from_secs(15), "the lease was cut short");
    let found = effect(&idem).recover(|_| Ok(Some(7))).run::<u8, Fail>(|_| unreachable!());
    assert_eq!(found.unwrap().value, 7);
}

#[test]
fn an_operator_who_rewrites_a_running_record_and_leaves_does_not_end_its_lease() {
    let file = File::new();
    let _holder = hold(&file);
    file.open().erase(&Filter::default().effect("hold"), drop).unwrap();
    let mark = "SELECT max(unsettled) FROM idem_records";
    assert_eq!(file.connect().query_row(mark, [], |row| row.get(0)), Ok(1));
    assert_eq!(retry(&file.open()), ErrorKind::InProgress);
}

#[test]
fn a_dead_holders_file_stays_until_its_rows_are_settled() {
    let file = File::new();
    drop(hold(&file));
    let another_effect = |id: u8| {
        let key = Key::builder("other").field("id", &id).build().unwrap();
        Effect::new(key).store(&file.open()).run(|_| Ok::<_, Fail>(())).unwrap();
    };
    another_effect(1);
    assert_eq!((holders_files(&file), retry(&file.open())), (1, ErrorKind::InDoubt));
    effect(&file.open()).recover(|_| Ok(Some(7))).run::<u8, Fail>(|_| unreachable!()).unwrap();
    another_effect(2);
    assert_eq!(holders_files(&file), 0);
}
