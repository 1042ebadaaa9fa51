//! The `import` command.

use std::path::Path;

use idem_core::Idem;
use idem_core::admin::Imported;
use serde_json::json;

use crate::failure::Failure;
use crate::lines::{self, Lines};
use crate::output::{Output, progress};

pub(crate) fn import(
    idem: &Idem,
    file: &Path,
    dry_run: bool,
    out: &mut Output,
) -> Result<(), Failure> {
    let (mut lines, progress, is_json) = (Lines::open(file)?, progress("lines"), out.json);
    let (mut recorded, mut present, mut refused) = (0_u64, 0_u64, 0_u64);
    idem.import(&mut lines, dry_run, |line, result| {
        progress.inc(1);
        match result {
            Ok(Imported::Recorded) => recorded += 1,
            Ok(Imported::Present) => present += 1,
            Err(error) => {
                refused += 1;
                progress.suspend(|| lines::report(line, &error.to_string(), is_json));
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
    lines.close(refused)
}
