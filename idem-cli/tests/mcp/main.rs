//! `idem mcp`, between real processes.
#![cfg(unix)]

mod sdk;
mod wire;

use std::ffi::OsString;
use std::process::Command;

use support::File;

/// The proxy's command line, up to and including that of `server`.
fn proxy(file: &File, options: &[&str], server: &Command) -> Vec<OsString> {
    let own = [env!("CARGO_BIN_EXE_idem"), "mcp", "--store", &file.url, "--scope", "ana"];
    let own = own.iter().chain(options).chain(&["--"]).map(Into::into);
    own.chain([server.get_program().into()]).chain(server.get_args().map(Into::into)).collect()
}

fn ledger(file: &File) -> Vec<String> {
    let text = std::fs::read_to_string(file.dir.path().join("ledger")).unwrap_or_default();
    text.lines().map(Into::into).collect()
}
