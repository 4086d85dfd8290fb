//! `allocconf check PATH...`.

use super::check::Check;
use super::console::Console;
use super::outcome::{Failure, Outcome};

#[cfg(feature = "scan")]
pub(super) fn run(check: &Check, console: &mut Console) -> Outcome {
    use super::check::{CheckReport, print_verdict};
    use super::console::Format;
    use super::outcome::Status;
    use super::table::counted;
    use crate::scan::ScanOptions;

    if check.settings.is_given() {
        return Err(Failure::message(
            "`--config` and `--set` go with the environment, not with files; name a config file as a PATH",
        ));
    }
    let device = check.settings.open_device()?;
    let scan = ScanOptions {
        target: check.target.as_ref(),
        device: device.info(),
        allowed: &check.allow,
    };
    let report = scan.run(&check.paths);
    let mut all = report.diagnostics.clone();
    all.extend(report.failures.iter().cloned());
    let status = if report.failures.is_empty() {
        check.status(&all)
    } else {
        console.stderr_line(report.failures.render(true));
        Status::Unusable
    };
    if console.format == Format::Json {
        console.json(&CheckReport {
            diagnostics: &all,
            files: Some(report.files),
        });
        return Ok(status);
    }
    console.diagnostics(if console.annotates {
        &all
    } else {
        &report.diagnostics
    });
    if report.files > 0 || report.failures.is_empty() {
        console.line(format_args!(
            "Read {}, {} with allocator settings",
            counted(report.files, "file"),
            report.files_with_settings
        ));
        print_verdict(console, &all, status);
    }
    Ok(status)
}

#[cfg(not(feature = "scan"))]
pub(super) fn run(_: &Check, _: &mut Console) -> Outcome {
    Err(Failure::message(
        "this build cannot check files, since it was made without the `scan` feature; leave out PATH to check the environment, or pass `--config FILE`",
    ))
}
