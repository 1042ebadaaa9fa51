//! The `import` command.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::iter;
use std::path::Path;

use idem_core::Idem;
use idem_core::admin::Imported;
use serde_json::json;

use crate::failure::{Code, Failure};
use crate::output::{Output, harmless, progress};

/// Room for a value at the library's default limit, and its key.
const MAX_LINE: u64 = 17 << 20;

pub(crate) fn import(
    idem: &Idem,
    file: &Path,
    dry_run: bool,
    out: &mut Output,
) -> Result<(), Failure> {
    let unreadable =
        |error| Code::Input.because(format!("cannot read `{}`: {error}", file.display()));
    let source: Box<dyn Read> = if file == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(file).map_err(unreadable)?)
    };
    let (mut source, mut fault, mut number) = (BufReader::new(source), None, 0);
    let lines = iter::from_fn(|| {
        number += 1;
        let line = read_line(&mut source);
        line.map_err(|error| fault = Some(io::Error::other(format!("line {number}: {error}"))))
            .ok()?
    });

    let (progress, is_json) = (progress("lines"), out.json);
    let (mut recorded, mut present, mut refused) = (0_u64, 0_u64, 0_u64);
    idem.import(lines, dry_run, |line, result| {
        progress.inc(1);
        match result {
            Ok(Imported::Recorded) => recorded += 1,
            Ok(Imported::Present) => present += 1,
            Err(error) => {
                refused += 1;
                let text = if is_json {
                    json!({ "line": line, "error": error.to_string() }).to_string()
                } else {
                    format!("line {line}: {error}")
                };
                progress.suspend(|| eprintln!("{}", harmless(&text)));
            }
        }
    })?;
    progress.finish_and_clear();

    if is_json {
        out.json_line(&json!({ "recorded": recorded, "present": present, "refused": refused, "dry_run": dry_run }))?;
    } else {
        let verb = if dry_run { "would be recorded" } else { "recorded" };
        out.line(&format!("{recorded} {verb}, {present} present already, {refused} refused"))?;
    }
    match fault {
        Some(error) => Err(unreadable(error)),
        None if refused > 0 => {
            Err(Code::Input.because("some lines were refused. Fix them, and import the file again"))
        }
        None => Ok(()),
    }
}

fn read_line(source: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut line = String::new();
    match source.take(MAX_LINE).read_line(&mut line)? as u64 {
        0 => Ok(None),
        MAX_LINE => Err(io::Error::other("it is over 17 MiB")),
        _ => Ok(Some(line)),
    }
}
