//! Which reader a file is for.

use std::path::Path;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum FileKind {
    Python,
    Notebook,
    Shell,
    /// csh or fish.
    LineShell,
    Dockerfile,
    Dotenv,
    Yaml,
    Toml,
    Batch,
    PowerShell,
    /// Our own `allocconf.toml`.
    Config,
}

pub(super) const KINDS: &str = "Python, notebooks, shell and Slurm scripts, Dockerfiles, .env, YAML, TOML, batch files and PowerShell";

/// What follows the real extension in the name of a template or a sample.
const SUFFIXES: [&str; 8] = [
    "example", "sample", "template", "tmpl", "tpl", "j2", "jinja", "in",
];
const START_UP_FILES: [&str; 9] = [
    ".bashrc",
    ".bash_profile",
    ".bash_login",
    ".profile",
    ".zshrc",
    ".zshenv",
    ".zprofile",
    ".envrc",
    "bashrc",
];

impl FileKind {
    pub(super) fn of_name(path: &Path) -> Option<Self> {
        let lower = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        let name = match lower.rsplit_once('.') {
            Some((stem, suffix)) if SUFFIXES.contains(&suffix) => stem,
            _ => &lower,
        };
        let is_container = |word: &str| word == "dockerfile" || word == "containerfile";
        let first_word = name.split(['.', '-', '_']).next().unwrap_or_default();
        Some(
            match name.rsplit_once('.').map_or("", |(_, extension)| extension) {
                "toml" if name == "allocconf.toml" => Self::Config,
                "py" | "pyw" => Self::Python,
                "ipynb" => Self::Notebook,
                "sh" | "bash" | "zsh" | "ksh" | "command" | "slurm" | "sbatch" | "sl" | "slrm"
                | "pbs" | "lsf" | "sge" | "qsub" | "job" => Self::Shell,
                "csh" | "tcsh" | "fish" | "cshrc" | "tcshrc" => Self::LineShell,
                "yaml" | "yml" => Self::Yaml,
                "toml" => Self::Toml,
                "bat" | "cmd" => Self::Batch,
                "ps1" | "psm1" => Self::PowerShell,
                "env" => Self::Dotenv,
                "md" | "rst" | "txt" | "dockerignore" | "go" | "rs" | "js" | "ts" | "json" => {
                    return None;
                }
                extension if is_container(extension) || is_container(first_word) => {
                    Self::Dockerfile
                }
                _ if START_UP_FILES.contains(&name) => Self::Shell,
                _ if name.starts_with(".env") || name == "env" && lower != name => Self::Dotenv,
                _ => return None,
            },
        )
    }

    /// By the `#!` line, or by the directives of Slurm.
    pub(super) fn of_start(start: &[u8]) -> Option<Self> {
        let start = String::from_utf8_lossy(&start[..start.len().min(128)]);
        let line = start.trim_start_matches('\u{feff}').lines().next()?;
        if line.starts_with("#SBATCH") {
            return Some(Self::Shell);
        }
        line.strip_prefix("#!")?
            .split(['/', ' ', '\t'])
            .find_map(|word| match word {
                "sh" | "bash" | "zsh" | "dash" | "ksh" => Some(Self::Shell),
                "csh" | "tcsh" | "fish" => Some(Self::LineShell),
                "pwsh" => Some(Self::PowerShell),
                _ => (word == "uv" || word.starts_with("python")).then_some(Self::Python),
            })
    }
}
