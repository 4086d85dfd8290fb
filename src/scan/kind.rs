//! Which reader a file is for.

use std::path::Path;

/// A syntax tree takes hundreds of times the memory of its text, so a larger text goes to the fallback reader.
pub(super) const MAX_PARSED_BYTES: usize = 1 << 20;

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
    /// Any other text, which is for the fallback reader.
    Other,
    /// Documents, logs and data, which may quote a setting but set nothing.
    Prose,
}

/// The pre-commit hook's `exclude` is generated from these lists.
const PROSE_EXTENSIONS: &[&str] = &[
    "adoc",
    "csv",
    "diff",
    "dockerignore",
    "err",
    "gitignore",
    "htm",
    "html",
    "ignore",
    "jsonl",
    "lock",
    "log",
    "map",
    "markdown",
    "md",
    "mdc",
    "mdx",
    "ndjson",
    "org",
    "out",
    "output",
    "patch",
    "po",
    "pot",
    "qmd",
    "rmd",
    "rst",
    "rtf",
    "sarif",
    "snap",
    "stderr",
    "stdout",
    "svg",
    "tex",
    "tsv",
    "txt",
];
/// Names that have no extension.
const PROSE_NAMES: &[&str] = &[
    ".bash_history",
    ".zsh_history",
    "changelog",
    "changes",
    "license",
    "log",
    "metadata",
    "news",
    "notes",
    "pkg-info",
    "readme",
    "stderr",
    "stdout",
    "todo",
];
/// The one `.txt` file that is a program.
const CMAKE_LISTS: &str = "cmakelists.txt";

/// What follows the real extension in the name of a template or a sample.
const TEMPLATE_SUFFIXES: [&str; 12] = [
    "dist", "envsubst", "erb", "example", "in", "j2", "jinja", "jinja2", "sample", "template",
    "tmpl", "tpl",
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

/// `name` without a suffix such as `.j2` or `-template`.
fn without_template_suffix(name: &str) -> Option<&str> {
    let (stem, suffix) = name.rsplit_once(['.', '-', '_'])?;
    TEMPLATE_SUFFIXES.contains(&suffix).then_some(stem)
}

pub(super) fn has_template_suffix(name: &str) -> bool {
    without_template_suffix(&name.to_ascii_lowercase()).is_some()
}

/// Whether the extension is a number, as for a rotated log or a manual page, or a batch system's `o123` or `e123`.
fn is_numbered(extension: &str) -> bool {
    let digits = extension.strip_prefix(['o', 'e']).unwrap_or(extension);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

impl FileKind {
    pub(super) fn of_name(path: &Path) -> Self {
        let lower = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_ascii_lowercase();
        let name = without_template_suffix(&lower).unwrap_or(&lower);
        let is_container = |word: &str| word == "dockerfile" || word == "containerfile";
        let first_word = name.split(['.', '-', '_']).next().unwrap_or_default();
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
            "go" | "rs" | "js" | "ts" | "json" => Self::Other,
            _ if name == CMAKE_LISTS => Self::Other,
            extension if PROSE_EXTENSIONS.contains(&extension) || PROSE_NAMES.contains(&name) => {
                Self::Prose
            }
            extension if is_container(extension) || is_container(first_word) => Self::Dockerfile,
            _ if START_UP_FILES.contains(&name) => Self::Shell,
            _ if name.starts_with(".env") || name == "env" && lower != name => Self::Dotenv,
            extension if is_numbered(extension) => Self::Prose,
            _ => Self::Other,
        }
    }

    /// The kind once the start of the file is known: its `#!` line, or the directives of Slurm.
    pub(super) fn with_start(self, start: &[u8]) -> Self {
        if !matches!(self, Self::Dotenv | Self::Shell | Self::Other | Self::Prose) {
            return self;
        }
        let start = String::from_utf8_lossy(&start[..start.len().min(128)]);
        let line = start
            .trim_start_matches('\u{feff}')
            .lines()
            .next()
            .unwrap_or_default();
        if line.starts_with("#SBATCH") {
            return Self::Shell;
        }
        let mut words = line
            .strip_prefix("#!")
            .unwrap_or_default()
            .split(['/', ' ', '\t']);
        let by_interpreter = words.find_map(|word| match word {
            "sh" | "bash" | "zsh" | "dash" | "ksh" => Some(Self::Shell),
            "csh" | "tcsh" | "fish" => Some(Self::LineShell),
            "pwsh" => Some(Self::PowerShell),
            _ => (word == "uv" || word.starts_with("python")).then_some(Self::Python),
        });
        by_interpreter.unwrap_or(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The paths that the pre-commit hook leaves out.
    fn hook_pattern() -> String {
        let extensions = PROSE_EXTENSIONS.join("|");
        let [names, cmake] = [&PROSE_NAMES.join("|"), CMAKE_LISTS].map(|it| it.replace('.', r"\."));
        let suffixes = TEMPLATE_SUFFIXES.join("|");
        format!(
            r"(?i)(^|/)(?!{cmake})([^/]*\.({extensions})|(?!\.env|dockerfile|containerfile)[^/]*\.[oe]?\d+|{names})([._-]({suffixes}))?$"
        )
    }

    #[test]
    fn the_pre_commit_hook_skips_what_the_scanner_skips() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(".pre-commit-hooks.yaml");
        let hooks = std::fs::read_to_string(&path).unwrap();
        let line = hooks
            .lines()
            .find(|line| line.starts_with("  exclude: "))
            .unwrap();
        let wanted = hooks.replace(line, &format!("  exclude: '{}'", hook_pattern()));
        snapbox::assert_data_eq!(wanted, snapbox::Data::read_from(&path, None).raw());
    }
}
