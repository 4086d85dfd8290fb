//! Which shell gets a script that another format holds.

use crate::scan::script::name_length;

#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub(super) enum Dialect {
    Posix,
    Cmd,
    PowerShell,
    Python,
    /// It depends on the machine, so the script's own words decide.
    #[default]
    Unknown,
}

impl Dialect {
    /// The shell that a command line such as `bash -el {0}` starts.
    pub(super) fn named(line: &str) -> Self {
        let program = line.split_whitespace().next().unwrap_or_default();
        let name = program.rsplit(['/', '\\']).next().unwrap_or(program);
        match name.to_ascii_lowercase().trim_end_matches(".exe") {
            "bash" | "sh" | "zsh" => Self::Posix,
            "cmd" => Self::Cmd,
            "pwsh" | "powershell" => Self::PowerShell,
            "python" => Self::Python,
            _ => Self::Unknown,
        }
    }

    /// The usual shell of an image or a runner, which is `on_windows` if its name says Windows.
    pub(super) fn of_machine(name: &str, on_windows: Self) -> Self {
        let name = name.to_ascii_lowercase();
        let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
        if has_any(&["windows", "servercore", "nanoserver"]) {
            on_windows
        } else if has_any(&[
            "ubuntu", "linux", "debian", "alpine", "macos", "cuda", "pytorch", "slim",
        ]) {
            Self::Posix
        } else {
            Self::Unknown
        }
    }
}

/// Whether a script has `set NAME=`, and no `export`.
pub(super) fn is_for_cmd(text: &str) -> bool {
    let sets = |command: &str| {
        command
            .trim_start_matches([' ', '\t', '@'])
            .split_once(' ')
            .is_some_and(|(word, rest)| {
                let pair = rest.trim_start_matches([' ', '"']);
                word.eq_ignore_ascii_case("set") && pair[name_length(pair)..].starts_with('=')
            })
    };
    text.split(['\n', '&', '(']).any(sets) && !text.contains("export ")
}
