//! Settings that a script saves for a later shell, as with `echo NAME=value >> "$GITHUB_ENV"`.

use super::dotenv;
use crate::runtimes::is_known;
use crate::scan::script::{Step, ValueExpr, name_length};
use crate::scan::syntax::Syntax;
use crate::scan::text::MappedText;

/// How CI services let a step set variables for the steps after it.
const CHANNELS: [&str; 4] = ["GITHUB_ENV", "BASH_ENV", "task.setvariable", "::set-env"];

pub(super) fn has_channel(text: &str) -> bool {
    CHANNELS.iter().any(|channel| text.contains(channel))
}

/// Whether a CI script may give later steps a setting: by name, or from a file or a program.
pub(super) fn may_set_for_later_steps(script: &str) -> bool {
    script.lines().filter(|line| has_channel(line)).any(|line| {
        !line.contains('=')
            || line
                .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .any(is_known)
    })
}

/// Whether what a command prints may hold the value of a setting.
pub(super) fn prints_setting(written: &str) -> bool {
    let mut references = written.split(['$', '%', '!']).skip(1).map(|rest| {
        rest.trim_start_matches('{')
            .trim_start_matches("env:")
            .trim_start_matches("Env:")
    });
    references.any(|rest| is_known(&rest[..name_length(rest)]))
        || ["printenv", "export -p", "declare -p"]
            .iter()
            .any(|command| written.contains(command))
}

/// Whether a statement of cmd.exe or PowerShell prints a setting into a file, a pipe or a CI service.
pub(super) fn passes_setting_on(written: &str) -> bool {
    (written.contains(['>', '|']) || has_channel(written)) && prints_setting(written)
}

/// What `line` sets once it is in `file`, if that is a file that sets variables.
pub(super) fn written_line(line: &MappedText, file: &str) -> Option<Vec<Step>> {
    let file = file.trim_end_matches(['"', '}']);
    if file.ends_with("GITHUB_ENV") {
        // The runner takes all that follows the `=`, quotes included.
        let pairs = line
            .line_ranges()
            .filter_map(|range| ValueExpr::literal(line.slice(range)).as_assignment());
        return Some(
            pairs
                .map(|(name, value)| Step::export(name, value, Syntax::Dotenv))
                .collect(),
        );
    }
    let is_read_later = ["BASH_ENV", "shrc", "profile", ".env"]
        .iter()
        .any(|name| file.ends_with(name));
    is_read_later.then(|| dotenv::read(line))
}
