//! The `idem` command: a thin front for the operator's calls on [`Idem`].

mod args;
mod change;
mod effects;
mod failure;
mod import;
mod inspect;
mod lines;
mod mcp;
mod output;
mod resolve;
#[cfg(unix)]
mod run;
mod view;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser};
use idem_core::Idem;

use crate::args::{Cli, Command};
use crate::failure::{Code, Failure};
use crate::output::{Output, harmless};

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| without_urls(error).exit());
    let mut out = Output::new(cli.json);
    let result = run(cli, &mut out);
    let flushed = out.flush().map_err(Failure::from);
    let Failure { code, message } = match result.and_then(|code| flushed.and(Ok(code))) {
        Ok(code) => return code,
        Err(failure) => failure,
    };
    if code != Code::ClosedPipe {
        let line = if out.json {
            serde_json::json!({ "error": message }).to_string()
        } else {
            format!("idem: {message}")
        };
        // If standard error is closed too, the exit code still reports the failure.
        drop(writeln!(io::stderr(), "{}", harmless(&line)));
    }
    ExitCode::from(code as u8)
}

fn run(cli: Cli, out: &mut Output) -> Result<ExitCode, Failure> {
    if let Command::Completions { shell } = cli.command {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "idem", &mut script);
        return Ok(io::stdout().write_all(&script).and(Ok(ExitCode::SUCCESS))?);
    }
    let url = cli.store.filter(|url| !url.is_empty());
    let url = url
        .ok_or_else(|| Code::Input.because("give the store's URL with --store, or in IDEM_URL"))?;
    let builder = match cli.command {
        Command::Mcp(_) => mcp::builder(),
        _ => Idem::builder().create(matches!(cli.command, Command::Init)),
    };
    let idem = &builder.open(url)?;
    match cli.command {
        Command::List(list) => inspect::list(idem, &list, out),
        Command::Show { key } => Ok(view::show(&inspect::find(idem, &key)?, out)?),
        Command::Stats { fail_on_doubt } => inspect::stats(idem, fail_on_doubt, out),
        Command::Resolve(resolve) => resolve::resolve(idem, &resolve, out),
        Command::Erase { fields, effect } => {
            change::erase(idem, &inspect::filter(effect, fields), out)
        }
        Command::Effects { retire: None, .. } => effects::list(idem, out),
        Command::Effects { retire: Some(id), yes } => effects::retire(idem, &id, yes, out),
        Command::Import { file, dry_run } => import::import(idem, &file, dry_run, out),
        Command::Purge(purge) => change::purge(idem, purge, out),
        Command::Reopen { key, reason, by, yes } => {
            change::reopen(idem, &key, &by, &reason, yes, out)
        }
        #[cfg(unix)]
        Command::Run(command) => return run::run(idem, &command),
        Command::Mcp(options) => return mcp::proxy(idem, &options),
        Command::Init | Command::Completions { .. } => Ok(()),
    }
    .and(Ok(ExitCode::SUCCESS))
}

/// Hides any URL in `error`. clap quotes a misplaced argument, and a URL can hold a password.
fn without_urls(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand]
    {
        if matches!(error.get(kind), Some(ContextValue::String(text)) if text.contains("://")) {
            error.insert(kind, ContextValue::String("<a URL, which goes after --store>".into()));
        }
    }
    error
}
