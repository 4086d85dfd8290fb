//! How each format writes an assignment.

use crate::diagnostic::text::shell_word;
use crate::runtimes::export::Shell;

#[derive(Clone, Debug, Eq, PartialEq)]
pub(super) enum Syntax {
    Export,
    /// Before a command, or as one of several arguments.
    Prefix,
    /// The argument of an option, as in `-e NAME=value`.
    Argument,
    CShell,
    Fish,
    Launchctl,
    /// An item of the mapping with this name.
    Python(String),
    PythonItem,
    Magic,
    Docker,
    Dotenv,
    YamlKey,
    YamlItem,
    NameAndValue,
    Toml,
    Batch,
    PowerShell,
    /// The argument of the function with this name, which takes a conf string at run time.
    Call(String),
    /// A format that only the fallback reader knows.
    AsWritten {
        /// The text from the name to the value, which starts with a quote if the name is quoted.
        sign: String,
        /// The quote around the value.
        quote: String,
        /// Whether the value has no quotes in a language where a word would need them.
        takes_only_numbers: bool,
    },
}

impl Syntax {
    pub(super) fn environ() -> Self {
        Self::Python("os.environ".to_owned())
    }

    pub(super) fn spell(&self, name: &str, value: &str) -> String {
        let string = serde_json::Value::from(value);
        let word = shell_word(value);
        // A value that the shell cannot represent is left for the user to write.
        let in_shell = |shell: Shell| {
            let line = shell.assignment(name, value);
            line.or_else(|_| shell.assignment(name, "..."))
                .unwrap_or_default()
        };
        match self {
            Self::Export => in_shell(Shell::Sh),
            Self::Fish => in_shell(Shell::Fish),
            Self::Docker => in_shell(Shell::Dockerfile),
            Self::Dotenv => in_shell(Shell::Dotenv),
            Self::Batch => in_shell(Shell::Cmd),
            Self::PowerShell => in_shell(Shell::Powershell),
            Self::Prefix | Self::Argument => format!("{name}={word}"),
            Self::CShell => format!("setenv {name} {word}"),
            Self::Launchctl => format!("launchctl setenv {name} {word}"),
            Self::Python(mapping) => format!("{mapping}[\"{name}\"] = {string}"),
            Self::PythonItem => format!("\"{name}\": {string}"),
            Self::Magic => format!("%env {name}={value}"),
            Self::YamlKey => format!("{name}: {string}"),
            Self::YamlItem => format!("- {name}={value}"),
            Self::NameAndValue => format!("- {{name: {name}, value: {string}}}"),
            Self::Call(callee) => format!("{callee}({string})"),
            Self::AsWritten { sign, quote, .. } => {
                let opener = &sign[..sign.find(['"', '\'']).map_or(0, |at| at + 1)];
                format!("{opener}{name}{sign}{quote}{value}{quote}")
            }
            Self::Toml => format!("{name} = {string}"),
        }
    }

    /// Where and what to insert to set one more variable, given the text of a line up to a name.
    ///
    /// The place is an offset into `lead`. There is none where the line's shape is not a plain one.
    pub(super) fn addition(&self, lead: &str, name: &str, value: &str) -> Option<(usize, String)> {
        let statement = lead.trim_start();
        let indent = &lead[..lead.len() - statement.len()];
        let spelled = self.spell(name, value);
        let usual = match self {
            Self::NameAndValue => "- name: ",
            _ => spelled.split(name).next()?,
        };
        let unquoted = |text: &'_ str| text.trim_end_matches(['"', '\'']).to_owned();
        let is_beside = lead.is_empty() || lead.ends_with([' ', '\t']);
        match self {
            Self::Argument | Self::PythonItem | Self::Call(_) | Self::AsWritten { .. } => None,
            Self::Prefix => is_beside.then(|| (lead.len(), spelled + " ")),
            _ if unquoted(statement) == unquoted(usual) => {
                Some((indent.len(), format!("{spelled}\n{indent}")))
            }
            _ => None,
        }
    }
}
