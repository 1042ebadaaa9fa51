//! The command line, and its help.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use idem_core::State;

const HELP: &str = "\
Examples:
  export IDEM_URL=sqlite:///var/lib/app/effects.db
  idem list --field customer=ana
  idem show 3fa9c1
  idem resolve 3fa9c1 --not-happened --reason 'no charge at the gateway'

Exit codes:
  0  done
  1  the store failed, or does not exist
  2  bad input
  3  there is no such record (an empty list is 0)
  4  refused: the lease is live, the record changed, or it was not confirmed
  5  there are doubts (stats --fail-on-doubt)";

/// Find, inspect and settle the effects in an idem store.
#[derive(Parser)]
#[command(name = "idem", version, after_help = HELP)]
pub(crate) struct Cli {
    /// The store's URL, as the application opens it. Only `init` and `mcp` create it.
    #[arg(long, global = true, value_name = "URL", env = "IDEM_URL", hide_env_values = true)]
    pub(crate) store: Option<String>,

    /// Print JSON. A list prints one record to a line.
    #[arg(long, global = true)]
    pub(crate) json: bool,

    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List records, with the time since each one's first attempt.
    #[command(
        after_help = "Examples:\n  idem list --state in-doubt\n  idem list --effect charge --field customer=ana --since 2h"
    )]
    List(List),

    /// Show one record: its fields, state, result and history.
    #[command(after_help = "Example:\n  idem show 3fa9c1")]
    Show {
        /// The key, or a unique prefix of it.
        key: String,
    },

    /// Record whether an in-doubt effect happened, or correct a stored result.
    #[command(
        after_help = "Examples:\n  idem resolve 3fa9c1 --happened '{\"id\":\"ch_1\"}' --reason 'found at the gateway'\n  idem resolve 3fa9c1 --happened @receipt.json --reason 'the id was wrong'\n  idem resolve 3fa9c1 --not-happened --reason 'no charge at the gateway'\n  idem resolve --all --effect charge --since 2h --not-happened --reason 'the gateway was down'\n  idem resolve --from verdicts.jsonl --reason 'from the gateway export'"
    )]
    Resolve(Resolve),

    /// Count records by effect and state, and name the oldest doubt.
    #[command(after_help = "Example:\n  idem stats --fail-on-doubt || page-someone")]
    Stats {
        /// Exit with 5 if any effect is in doubt. With an AGE, such as 15m, count only the doubts
        /// whose first attempt is at least that old.
        #[arg(long, value_name = "AGE", num_args = 0..=1, default_missing_value = "0s", value_parser = humantime::parse_duration)]
        fail_on_doubt: Option<Duration>,
    },

    /// Let a done effect run once more, because it has been undone.
    #[command(after_help = "Example:\n  idem reopen 3fa9c1 --reason 'the charge was refunded'")]
    Reopen {
        /// The key, or a unique prefix of it.
        key: String,

        /// Why the effect may run again. This is kept in the record's history.
        #[arg(long, value_name = "TEXT")]
        reason: String,

        /// Your name, which is kept in the record's history.
        #[arg(long, value_name = "NAME", env = "USER", default_value = "operator")]
        by: String,

        /// Do not ask for confirmation.
        #[arg(long)]
        yes: bool,
    },

    /// Run a command once, and replay its output to every retry.
    #[cfg(unix)]
    #[command(
        after_help = "Example:\n  idem run --effect report --field day=mon --ttl 6d --on-error doubt -- ./send-report"
    )]
    Run(Run),

    /// Guard the tools of an MCP server that speaks over stdio.
    #[command(
        after_help = "Example:\n  idem mcp --scope ana --on-error doubt --key refund=order --undoes remove=add -- python server.py"
    )]
    Mcp(Mcp),

    /// Create the store, unless it exists.
    Init,

    /// Print a completion script for a shell.
    #[command(
        after_help = "Example:\n  idem completions bash > ~/.local/share/bash-completion/completions/idem"
    )]
    Completions { shell: clap_complete::Shell },

    /// Remove results and readable fields. The keys stay, so nothing runs again.
    #[command(after_help = "Example:\n  idem erase --field customer=ana")]
    Erase {
        /// Only records whose key has this field. If repeated, all must match.
        #[arg(long = "field", value_name = "NAME=VALUE", value_parser = field, required = true)]
        fields: Vec<(String, String)>,

        /// Only records of this effect.
        #[arg(long, value_name = "NAME")]
        effect: Option<String>,
    },

    /// Remove records that are past their ttl, or forget an effect's old ones.
    #[command(
        after_help = "Examples:\n  idem purge\n  idem purge --effect send_email --older-than 90d"
    )]
    Purge(Purge),

    /// List each effect's shape (its name, its key fields and how they are written), or retire one.
    #[command(after_help = "Examples:\n  idem effects\n  idem effects --retire 5f3a9c01")]
    Effects {
        /// Retire the shape with this id. Builds that use other keys are then no longer refused,
        /// and can repeat the effects that were done under this shape.
        #[arg(long, value_name = "ID")]
        retire: Option<String>,

        /// Do not ask before retiring.
        #[arg(long, requires = "retire")]
        yes: bool,
    },

    /// Record effects that happened before idem as done, from JSON Lines.
    #[command(
        after_help = "Each line:\n  {\"effect\":\"charge\",\"fields\":{\"order\":7},\"result\":{\"id\":\"ch_1\"},\"done_at\":1767225600}\n\nExample:\n  idem import --dry-run charges.jsonl"
    )]
    Import {
        /// The file, or - for standard input.
        file: PathBuf,

        /// Check every line, and write nothing.
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Args)]
pub(crate) struct List {
    /// Only records that are running, done, in-doubt or free.
    #[arg(long)]
    pub(crate) state: Option<State>,

    /// Only records of this effect.
    #[arg(long, value_name = "NAME")]
    pub(crate) effect: Option<String>,

    /// Only records whose key has this field, as text or as a number. If repeated, all must match.
    #[arg(long = "field", value_name = "NAME=VALUE", value_parser = field)]
    pub(crate) fields: Vec<(String, String)>,

    /// Only records that changed within this time, such as 2h.
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    pub(crate) since: Option<Duration>,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("verdict").required(true))]
#[command(group = clap::ArgGroup::new("subject").required(true))]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub(crate) struct Resolve {
    /// The key, or a unique prefix of it.
    #[arg(group = "subject", conflicts_with = "List")]
    pub(crate) key: Option<String>,

    /// Settle every doubt that the filters match.
    #[arg(long, group = "subject")]
    pub(crate) all: bool,

    #[command(flatten)]
    pub(crate) filters: List,

    /// A file of verdicts, or - for standard input. Each line is a JSON object with a `key`, and either
    /// `happened` with the value, or `not_happened` with true.
    #[arg(long, value_name = "FILE", groups = ["subject", "verdict"], conflicts_with = "List")]
    pub(crate) from: Option<PathBuf>,

    /// Do not ask before settling --all.
    #[arg(long)]
    pub(crate) yes: bool,

    /// Accept --not-happened although the provider may still be working on the effect.
    #[arg(long)]
    pub(crate) force: bool,

    /// The effect happened, and later calls replay this value. @FILE reads the value from a file.
    #[arg(long, value_name = "JSON", group = "verdict", allow_negative_numbers = true)]
    pub(crate) happened: Option<String>,

    /// The effect did not happen, so the next call runs it.
    #[arg(long, group = "verdict")]
    not_happened: bool,

    /// How you know what happened. This is kept in the record's history.
    #[arg(long, value_name = "TEXT")]
    pub(crate) reason: String,

    /// Your name, which is kept in the record's history.
    #[arg(long, value_name = "NAME", env = "USER", default_value = "operator")]
    pub(crate) by: String,

    /// Refuse if the record has changed since `show` printed this revision. This option is required
    /// to replace a result that the effect stored itself.
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["all", "from"])]
    pub(crate) revision: Option<u64>,
}

#[derive(Args)]
pub(crate) struct Purge {
    /// Forget this effect's done records, so that they can run again.
    #[arg(long, value_name = "NAME", requires = "older_than")]
    pub(crate) effect: Option<String>,

    /// Forget only the records that were done at least this long ago, such as 90d.
    #[arg(long, value_name = "AGE", requires = "effect", value_parser = humantime::parse_duration)]
    pub(crate) older_than: Option<Duration>,

    /// Do not ask before forgetting.
    #[arg(long, requires = "effect")]
    pub(crate) yes: bool,
}

#[cfg(unix)]
#[derive(Args)]
pub(crate) struct Run {
    /// The effect's name.
    #[arg(long, value_name = "NAME")]
    pub(crate) effect: String,

    /// A field of the key, as text. It may be repeated.
    #[arg(long = "field", value_name = "NAME=VALUE", value_parser = field, required = true)]
    pub(crate) fields: Vec<(String, String)>,

    /// How long until the command may run again, such as 30d, or forever. Without this option, a
    /// retry after 24 hours is refused.
    #[arg(long, value_name = "AGE", value_parser = ttl)]
    pub(crate) ttl: Option<Ttl>,

    /// What a non-zero exit code means: release (the command did nothing) or doubt (it may have
    /// acted).
    #[arg(long, value_name = "release|doubt")]
    pub(crate) on_error: idem_core::OnError,

    /// The program and its arguments.
    #[arg(last = true, required = true)]
    pub(crate) command: Vec<std::ffi::OsString>,
}

#[derive(Args)]
pub(crate) struct Mcp {
    /// The account that the server acts for. Calls in one scope never get the results of another.
    #[arg(long, value_name = "NAME", value_parser = scope)]
    pub(crate) scope: String,

    /// What a tool's error means: release (the tool did nothing) or doubt (it may have acted).
    #[arg(long, value_name = "release|doubt")]
    pub(crate) on_error: idem_core::OnError,

    /// The arguments that identify a tool's effect. By default they all do.
    #[arg(long = "key", value_name = "TOOL=ARGUMENT,..", value_parser = field)]
    pub(crate) keys: Vec<(String, String)>,

    /// For how long an equal call counts as a retry, for one tool or for all. The default is 24h.
    #[arg(long = "ttl", value_name = "[TOOL=]AGE", value_parser = tool_ttl)]
    pub(crate) ttls: Vec<(Option<String>, Duration)>,

    /// TOOL undoes OTHER, so after either has run, the other can run again. Both must have the same
    /// key arguments.
    #[arg(long, value_name = "TOOL=OTHER", value_parser = field)]
    pub(crate) undoes: Vec<(String, String)>,

    /// Do not guard this tool, so that every call to it runs.
    #[arg(long, value_name = "TOOL")]
    pub(crate) unguarded: Vec<String>,

    /// The server's program and its arguments.
    #[arg(last = true, required = true)]
    pub(crate) command: Vec<std::ffi::OsString>,
}

impl Mcp {
    /// The tools that `--key`, `--undoes` and `--ttl` name.
    pub(crate) fn tools(&self) -> impl Iterator<Item = &str> {
        let undoes = self.undoes.iter().flat_map(|(tool, other)| [tool, other]);
        let timed = self.ttls.iter().filter_map(|(tool, _)| tool.as_ref());
        self.keys.iter().map(|(tool, _)| tool).chain(undoes).chain(timed).map(|tool| tool.trim())
    }
}

fn scope(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned())
        .filter(|name| !name.is_empty())
        .ok_or("the scope must name an account")
}

fn tool_ttl(text: &str) -> Result<(Option<String>, Duration), humantime::DurationError> {
    let (tool, age) =
        text.rsplit_once('=').map_or((None, text), |(tool, age)| (Some(tool.trim().into()), age));
    Ok((tool, ttl(age)?.0.unwrap_or(Duration::MAX)))
}

/// The value of `--ttl`, where `None` means `forever`.
#[derive(Clone)]
pub(crate) struct Ttl(pub(crate) Option<Duration>);

fn ttl(text: &str) -> Result<Ttl, humantime::DurationError> {
    (text.trim() != "forever").then(|| humantime::parse_duration(text)).transpose().map(Ttl)
}

fn field(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() && name == name.trim() => {
            Ok((name.into(), value.into()))
        }
        _ => Err("write NAME=VALUE with no space around the `=`, as in customer=ana"),
    }
}
