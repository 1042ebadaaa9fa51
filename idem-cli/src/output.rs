//! Prints to the terminal. Control characters are escaped, so that stored text cannot control it.

use std::fmt::Write as _;
use std::io::{self, BufWriter, Stdout, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

pub(crate) struct Output {
    pub(crate) json: bool,
    stdout: BufWriter<Stdout>,
}

impl Output {
    pub(crate) fn new(json: bool) -> Self {
        Self { json, stdout: BufWriter::new(io::stdout()) }
    }

    pub(crate) fn line(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.stdout, "{}", harmless(text.trim_end()))
    }

    pub(crate) fn json_line(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.line(&serde_json::to_string(value)?)
    }

    /// Prints rows in columns. `widths` only grows, so the pages of a long table line up.
    pub(crate) fn table<const N: usize>(
        &mut self,
        widths: &mut [usize; N],
        rows: &[[String; N]],
    ) -> io::Result<()> {
        let rows: Vec<_> =
            rows.iter().map(|row| row.each_ref().map(|cell| harmless(cell))).collect();
        for row in &rows {
            for (width, cell) in widths.iter_mut().zip(row).take(N - 1) {
                *width = cell.chars().count().clamp(*width, 200);
            }
        }
        for row in rows {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(*widths) {
                write!(line, "{cell:width$}  ").expect("a String takes any write");
            }
            writeln!(self.stdout, "{}", line.trim_end())?;
        }
        self.flush()
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}

/// Escapes control characters, and those that reorder text, in the form `\u001b`. JSON reads such
/// an escape as the same character, so JSON output keeps its meaning.
pub(crate) fn harmless(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control()
            || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            write!(out, "\\u{:04x}", u32::from(c)).expect("a String takes any write");
        } else {
            out.push(c);
        }
    }
    out
}

/// A spinner with a count, on standard error. It draws only on a terminal, and clears when dropped.
pub(crate) fn progress(verb: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {human_pos} {msg} ({elapsed})");
    let bar = ProgressBar::new_spinner()
        .with_style(style.expect("the template is valid"))
        .with_message(verb);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

/// The age in its largest whole unit.
pub(crate) fn age(age: Duration) -> String {
    match age.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
