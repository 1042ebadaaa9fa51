//! The `run` command: another program as an effect.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::thread;

use idem_core::{Effect, Idem, Key, OnError, Reserved};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use crate::args::{Run, Ttl};
use crate::failure::{Code, Failure};

/// A shell script that leads the child's process group, and kills the group when its own input
/// closes. The input closes however this process ends, even by `SIGKILL`. The script prints a line
/// once it ignores the signals that are passed on to the group.
const WATCHDOG: &str = "trap '' HUP INT QUIT TERM USR1 USR2; echo; read _; kill -KILL 0";

/// What the command printed.
#[derive(Serialize, Deserialize)]
struct Printed {
    stdout: Stream,
    stderr: Stream,
}

/// Text is kept as text, so that `show` can print it.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stream {
    Text(String),
    Bytes(Vec<u8>),
}

impl Stream {
    fn of(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Text)
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

pub(crate) fn run(idem: &Idem, run: &Run) -> Result<ExitCode, Failure> {
    let key = run
        .fields
        .iter()
        .fold(Key::builder(&run.effect), |key, (name, value)| key.field(name, value));
    let effect = Effect::new(key.build()?).store(idem).check("command", &run.command);
    let effect = match run.ttl {
        None => effect,
        Some(Ttl(None)) => effect.forever(),
        Some(Ttl(Some(ttl))) => effect.ttl(ttl),
    };
    let reservation = match effect.reserve_blocking()? {
        Reserved::Held(reservation) => reservation,
        Reserved::Replay(replay) => {
            let Printed { stdout, stderr } = replay.value()?;
            io::stdout().write_all(stdout.bytes()).and(io::stderr().write_all(stderr.bytes()))?;
            return Ok(ExitCode::SUCCESS);
        }
    };
    let job = match Job::start(&run.command, reservation.attempt().key()) {
        Ok(job) => job,
        Err(error) => {
            reservation.release().wait();
            return Err(Code::Input
                .because(format!("cannot start `{}`: {error}", run.command[0].display())));
        }
    };
    let (status, printed) = job.finish(idem.max_value_size())?;
    match (status.code(), run.on_error) {
        (Some(0), _) => reservation.complete(&printed),
        (Some(_), OnError::Release) => reservation.release(),
        // Death by a signal is a doubt even under `release`, because a signal can come at any
        // point.
        _ => reservation.doubt(),
    }
    .wait();
    idem.flush()?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}

struct Job {
    child: Child,
    watchdog: Child,
}

impl Job {
    fn start(command: &[OsString], provider_key: &str) -> io::Result<Self> {
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
        let mut watchdog = Command::new("/bin/sh");
        watchdog
            .args(["-c", WATCHDOG])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0);
        let mut watchdog = watchdog.spawn()?;
        watchdog.stdout.take().expect("it is piped").read_exact(&mut [0])?;
        let group = Pid::from_child(&watchdog);

        // A process outside the terminal's group would be stopped if it read from the terminal.
        let stdin = if io::stdin().is_terminal() { Stdio::null() } else { Stdio::inherit() };
        let mut child = Command::new(&command[0]);
        child.args(&command[1..]).env("IDEM_KEY", provider_key).process_group(group.as_raw_pid());
        let child = child.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        thread::spawn(move || {
            for signal in signals.forever().filter_map(Signal::from_named_raw) {
                // The group may have ended already.
                let _ = kill_process_group(group, signal);
            }
        });
        Ok(Self { child, watchdog })
    }

    fn finish(mut self, limit: usize) -> io::Result<(ExitStatus, Printed)> {
        let (stdout, stderr) =
            self.child.stdout.take().zip(self.child.stderr.take()).expect("they are piped");
        thread::scope(|scope| {
            let stdout = scope.spawn(|| tee(stdout, io::stdout(), limit));
            let stderr = scope.spawn(|| tee(stderr, io::stderr(), limit));
            let status = self.child.wait();
            // `wait` closes the watchdog's input. The watchdog then kills whatever the child left
            // running, which closes the pipes.
            self.watchdog.wait()?;
            let [stdout, stderr] =
                [stdout, stderr].map(|reader| reader.join().expect("copying does not panic"));
            Ok((status?, Printed { stdout, stderr }))
        })
    }
}

/// Copies `source` to `sink` as it arrives. Returns a copy, which stops growing once it is over
/// `limit` bytes.
fn tee(mut source: impl Read, mut sink: impl Write, limit: usize) -> Stream {
    let (mut kept, mut buffer) = (Vec::new(), [0; 8192]);
    while let Ok(length @ 1..) = source.read(&mut buffer) {
        // The command must finish even if nobody is reading.
        drop(sink.write_all(&buffer[..length]).and_then(|()| sink.flush()));
        if kept.len() <= limit {
            kept.extend_from_slice(&buffer[..length]);
        }
    }
    Stream::of(kept)
}
