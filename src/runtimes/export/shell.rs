//! The lines that set and unset a variable in each shell, with values that stay text.

use crate::diagnostic::text::{quoted, single_quoted};

/// A shell, or a file format that holds variables.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, clap::ValueEnum)]
#[allow(missing_docs)]
pub enum Shell {
    #[default]
    #[value(alias = "bash", alias = "zsh")]
    Sh,
    Fish,
    #[value(alias = "pwsh")]
    Powershell,
    Cmd,
    Dotenv,
    Dockerfile,
}

impl Shell {
    /// The line that sets `name`, or why this shell cannot hold `value`.
    pub(crate) fn assignment(self, name: &str, value: &str) -> Result<String, String> {
        if let Some(obstacle) = self.obstacle(value) {
            return Err(format!(
                "{} cannot hold the value of {}, which {obstacle}",
                self.title(),
                quoted(name)
            ));
        }
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+.,:/".contains(c);
        let word = |quote: fn(&str) -> String| match value {
            _ if !value.is_empty() && value.chars().all(is_plain) => value.to_owned(),
            _ => quote(value),
        };
        Ok(match self {
            Self::Sh => format!("export {name}={}", word(single_quoted)),
            Self::Fish => format!("set -gx {name} {}", word(fish_string)),
            Self::Powershell => format!("$env:{name} = {}", powershell_string(value)),
            Self::Cmd => format!("set \"{name}={value}\""),
            Self::Dotenv => format!("{name}={}", word(dotenv_string)),
            Self::Dockerfile => format!("ENV {name}={}", word(dockerfile_string)),
        })
    }

    /// The line that unsets `name`. The file formats have none.
    pub(crate) fn removal(self, name: &str) -> Option<String> {
        match self {
            Self::Sh => Some(format!("unset {name}")),
            Self::Fish => Some(format!("set -e {name}")),
            Self::Powershell => Some(format!("$env:{name} = $null")),
            Self::Cmd => Some(format!("set \"{name}=\"")),
            Self::Dotenv | Self::Dockerfile => None,
        }
    }

    /// What a sentence calls it.
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Sh => "a line of sh",
            Self::Fish => "a line of fish",
            Self::Powershell => "a line of PowerShell",
            Self::Cmd => "a line of cmd",
            Self::Dotenv => "a .env file",
            Self::Dockerfile => "a Dockerfile",
        }
    }

    /// Why this shell cannot represent the value, as a clause such as "has a line break".
    fn obstacle(self, value: &str) -> Option<&'static str> {
        let is_read_two_ways = || match value.contains('\'') {
            true => value.contains(['"', '$', '`', '\\']),
            false => value.contains("${") || value.contains(r"\\") || value.ends_with('\\'),
        };
        Some(match self {
            // These lines go to a terminal, which would act on it.
            _ if value.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t')) => {
                "has a control character"
            }
            Self::Cmd | Self::Dotenv | Self::Dockerfile if value.contains('\n') => {
                "has a line break"
            }
            Self::Cmd | Self::Powershell if value.is_empty() => "is empty, and would unset it",
            // No escape for these works both at the prompt and in a batch file.
            Self::Cmd if value.contains(['"', '%', '!']) => "has `\"`, `%` or `!`",
            Self::Dotenv if is_read_two_ways() => {
                "has a quote, `$` or `\\` that the readers of such files disagree on"
            }
            _ => return None,
        })
    }
}

/// `text` with `mark` before each character that `is_special`.
fn escaped(text: &str, mark: char, is_special: impl Fn(char) -> bool) -> String {
    text.chars()
        .flat_map(|c| is_special(c).then_some(mark).into_iter().chain([c]))
        .collect()
}

fn fish_string(text: &str) -> String {
    let inside = escaped(text, '\\', |c| matches!(c, '\\' | '\''));
    format!("'{}'", inside.replace('\n', r"'\n'"))
}

/// It stays on one line, since `Invoke-Expression` takes a pipe line by line.
fn powershell_string(text: &str) -> String {
    // PowerShell takes typographic quotes for straight ones.
    if text.contains(|c| matches!(c, '\n' | '\u{2018}'..='\u{201b}')) {
        let is_special = |c| matches!(c, '`' | '$' | '"' | '\u{201c}'..='\u{201e}');
        format!("\"{}\"", escaped(text, '`', is_special).replace('\n', "`n"))
    } else {
        format!("'{}'", text.replace('\'', "''"))
    }
}

fn dotenv_string(text: &str) -> String {
    let quote = if text.contains('\'') { '"' } else { '\'' };
    format!("{quote}{text}{quote}")
}

fn dockerfile_string(text: &str) -> String {
    let inside = escaped(text, '\\', |c| matches!(c, '\\' | '"' | '$'));
    format!("\"{inside}\"")
}
