//! Files of JSON Lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde_json::json;

use crate::failure::{Code, Failure};
use crate::output::harmless;

/// Room for a value at the library's default limit, and its key.
const MAX_LINE: u64 = 17 << 20;

/// The lines of a file, up to the first that cannot be read.
pub(crate) struct Lines {
    source: BufReader<Box<dyn Read>>,
    number: usize,
    fault: Option<Failure>,
}

impl Lines {
    /// `-` is standard input.
    pub(crate) fn open(path: &Path) -> Result<Self, Failure> {
        let unreadable =
            |error| Code::Input.because(format!("cannot read `{}`: {error}", path.display()));
        let source: Box<dyn Read> = if path == "-" {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path).map_err(unreadable)?)
        };
        Ok(Self { source: BufReader::new(source), number: 0, fault: None })
    }

    /// Fails if the file could not be read to its end, or if any line was `refused`.
    pub(crate) fn close(self, refused: u64) -> Result<(), Failure> {
        let refusal =
            || Code::Input.because("some lines were refused. Fix them, and give the file again");
        self.fault.or((refused > 0).then(refusal)).map_or(Ok(()), Err)
    }
}

impl Iterator for Lines {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let mut line = String::new();
        self.number += 1;
        let why = match self
            .source
            .by_ref()
            .take(MAX_LINE)
            .read_line(&mut line)
            .map(|length| length as u64)
        {
            Ok(0) => return None,
            Ok(MAX_LINE) => "it is over 17 MiB".into(),
            Ok(_) => return Some(line),
            Err(error) => error.to_string(),
        };
        self.fault = Some(Code::Input.because(format!("stopped at line {}: {why}", self.number)));
        None
    }
}

/// Says on standard error why a line was refused.
pub(crate) fn report(line: usize, why: &str, is_json: bool) {
    let text = if is_json {
        json!({ "line": line, "error": why }).to_string()
    } else {
        format!("line {line}: {why}")
    };
    eprintln!("{}", harmless(&text));
}
