//! What is set once for a whole process: the installed store and the log subscriber.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use idem_core::testing::{Fault, Sandbox};
use idem_core::{ErrorKind, idempotent};
use support::{Fail, File, assert_says, kind, memory};

#[idempotent(key = fields(card), rerun_within = "1h", skip(body))]
fn charge(
    card: &str,
    note: &str,
    body: &dyn Fn() -> Result<Option<SystemTime>, Fail>,
) -> Result<(String, Option<SystemTime>), Fail> {
    Ok(("secret receipt".into(), body()?))
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    /// What was logged since the last time.
    fn take(&self) -> String {
        let text = String::from_utf8(std::mem::take(&mut self.0.lock().unwrap())).unwrap();
        assert!(!text.contains("secret"), "a value was logged: {text}");
        text
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One test, since these share the process.
#[test]
fn a_store_is_installed_once_and_logs_name_everything_but_values() {
    let log = Log::default();
    let writer = log.clone();
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .with_writer(move || writer.clone())
        .init();
    installing();
    assert_says(&log.take(), r#"outcome="replayed" attempt=1"#);
    logging(&log);
}

fn installing() {
    let call = || charge("secret 0", "secret", &|| Ok(None));
    assert_eq!(kind(call()), ErrorKind::NoStore);
    let idem = memory();
    assert!(idem.install().is_ok() && idem.install().is_ok());
    assert_says(&memory().install().unwrap_err(), "installed already");
    assert_eq!(std::thread::spawn(call).join().unwrap().unwrap(), call().unwrap());
}

fn logging(log: &Log) {
    let file = File::new();
    drop(file.open());
    assert_says(
        &log.take(),
        &format!("created a new, empty store path={:?}", file.path.to_str().unwrap()),
    );

    let sandbox = Sandbox::new();
    let call = |card, body: &dyn Fn() -> _| charge(card, "secret", body);
    let line = |level: &str, text: &str| {
        let logged = log.take();
        let found = logged.lines().find(|line| line.contains(level) && line.contains(text));
        assert_says(
            &found.unwrap_or_else(|| panic!("no {level} about {text:?} in {logged}")),
            r#"effect="charge" key="#,
        );
    };
    call("secret 1", &|| Ok(None)).unwrap();
    line("DEBUG", r#"outcome="ran" attempt=1"#);
    let error = support::refusal(charge("secret 1", "secret too", &|| Ok(None)));
    tracing::info!("{error} {error:?} {:?}", error.record());
    line("DEBUG", r#"outcome="mismatch""#);
    call("secret 2", &|| Err(Fail::Timeout)).unwrap_err();
    line("WARN", "effect in doubt");
    call("secret 3", &|| Ok(Some(SystemTime::UNIX_EPOCH - Duration::from_secs(1)))).unwrap();
    line("ERROR", "result not stored");

    sandbox.inject(Fault::DieAfterBody);
    call("secret 4", &|| Ok(None)).unwrap();
    sandbox.advance(Duration::from_hours(2));
    call("secret 4", &|| Ok(None)).unwrap_err();
    line("WARN", "lease lapsed");

    sandbox.inject(Fault::FailCompletion);
    call("secret 5", &|| Ok(None)).unwrap();
    line("WARN", "retrying in the background");
    sandbox.heal();

    let overtaken = || {
        sandbox.advance(Duration::from_mins(1));
        let idem = sandbox.idem();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let _default = idem.set_default();
                charge("secret 6", "secret", &|| Ok(None)).unwrap();
            });
        });
        Ok(None)
    };
    call("secret 6", &overtaken).unwrap();
    line("ERROR", "another attempt");
}
