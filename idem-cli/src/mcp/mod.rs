//! The `mcp` command: a proxy over stdio that guards another program's tools.

mod message;
mod relay;
mod session;
mod tools;

use std::process::{ExitCode, Stdio};
use std::rc::Rc;
use std::time::Duration;

use idem_core::agent::Guard;
use idem_core::agent::mcp::Calls;
use idem_core::{Builder, Idem};
use tokio::process::Command;
use tokio::time::timeout;
use tokio::{io, runtime, select, task};

use self::session::Session;
use crate::args::Mcp;
use crate::failure::{Code, Failure};

/// If the proxy is killed, a retry sees its calls as in doubt within this time.
const LEASE: Duration = Duration::from_secs(3);

/// Once the host has gone, how long its calls have to finish, and then how long the server has to exit.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) fn builder() -> Builder {
    Idem::builder().lease(LEASE)
}

pub(crate) fn proxy(idem: &Idem, options: &Mcp) -> Result<ExitCode, Failure> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(tracing::Level::WARN)
        .init();
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let code =
        task::LocalSet::new().block_on(&runtime, serve(Calls::new(guard(idem, options)), options));
    // Dropping the runtime would wait for a read of standard input.
    runtime.shutdown_background();
    idem.flush()?;
    code
}

fn guard(idem: &Idem, options: &Mcp) -> Guard {
    let mut guard = Guard::new(idem.clone(), &options.scope, options.on_error);
    for (name, fields) in &options.keys {
        guard = guard.tool(name, |tool| {
            tool.key(fields.split(',').map(str::trim).filter(|it| !it.is_empty()))
        });
    }
    for (name, ttl) in &options.ttls {
        guard = match name {
            Some(name) => guard.tool(name, |tool| tool.ttl(*ttl)),
            None => guard.ttl(*ttl),
        };
    }
    for (name, undone) in &options.undoes {
        guard = guard.tool(name, |tool| tool.undoes(undone.trim()));
    }
    options
        .unguarded
        .iter()
        .fold(guard, |guard, name| guard.tool(name, idem_core::agent::Tool::unguarded))
}

async fn serve(calls: Calls, options: &Mcp) -> Result<ExitCode, Failure> {
    let (program, terminated) = (&options.command[0], terminated()?);
    let mut server = Command::new(program);
    // The store's URL may hold a password, which the server must not see.
    server.args(&options.command[1..]).env_remove("IDEM_URL");
    let server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
    let mut server = server.map_err(|error| {
        Code::Input.because(format!("cannot start `{}`: {error}", program.display()))
    })?;
    let (input, output) = server.stdin.take().zip(server.stdout.take()).expect("they are piped");

    let ((to_host, written), (to_server, _)) = (relay::write(io::stdout()), relay::write(input));
    let session =
        Rc::new(Session::new(calls, options.tools().map(Into::into).collect(), to_host, to_server));
    let from_host = async {
        relay::read(io::stdin(), "host", |line| session.hear_host(line)).await;
        drop(timeout(PATIENCE, session.until_idle()).await);
        session.hang_up_on_server();
        tokio::time::sleep(PATIENCE).await;
    };
    select! {
        () = from_host => {}
        () = relay::read(output, "server", |line| session.hear_server(line)) => {}
        () = terminated => {}
    }
    session.close().await;
    drop(timeout(PATIENCE, written).await);
    let status = timeout(Duration::from_secs(1), server.wait()).await.ok().transpose()?;
    Ok(status
        .and_then(|status| u8::try_from(status.code()?).ok())
        .map_or(ExitCode::FAILURE, ExitCode::from))
}

#[cfg(unix)]
fn terminated() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn terminated() -> io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
