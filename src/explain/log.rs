//! What the text around a message shows: which programs run, and what is set already.

use once_cell::sync::Lazy;
use regex::Regex;

use super::format::Runtime;
use super::normalize::pattern;
use crate::settings::source::Environment;

/// PyTorch reads the keys of its allocator from any of these.
const CONF_VARIABLES: [&str; 3] = [
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_HIP_ALLOC_CONF",
    "PYTORCH_ALLOC_CONF",
];

pub(super) struct Log {
    lower_case: String,
    /// The environment, with the assignments that the text shows on top.
    pub(super) variables: Environment,
}

impl Log {
    /// `lines` are those of `plain`, without their prefixes.
    pub(super) fn new(plain: &str, lines: &[&str], environment: &Environment) -> Self {
        let mut variables = environment.clone();
        // PyTorch's old parser takes a whole pair for the key if its colon is wrong.
        static PAIR: Lazy<Regex> =
            Lazy::new(|| pattern(r"CachingAllocator option: ([a-z_]+=[A-Za-z0-9.]+)"));
        if let Some(found) = PAIR.captures(plain) {
            variables.set(CONF_VARIABLES[0], &found[1]);
        }
        for (name, value) in assignments(&lines.join("\n")) {
            variables.set(name, value);
        }
        Self {
            lower_case: plain.to_ascii_lowercase(),
            variables,
        }
    }

    pub(super) fn has(&self, source: &str) -> bool {
        pattern(source).is_match(&self.lower_case)
    }

    /// The groups of the first match of a pattern.
    pub(super) fn find<const N: usize>(&self, source: &str) -> Option<[&str; N]> {
        Some(pattern(source).captures(&self.lower_case)?.extract().1)
    }

    pub(super) fn shows(&self, runtime: &Runtime) -> bool {
        runtime
            .signature
            .is_some_and(|signature| self.has(signature))
    }

    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        Some(self.variables.get(name)?.to_str()?.trim())
    }

    /// The value of a key of PyTorch's allocator.
    pub(super) fn conf_key(&self, key: &str) -> Option<&str> {
        let conf = CONF_VARIABLES.iter().find_map(|name| self.variable(name))?;
        let pairs = conf.split(',').filter_map(|pair| pair.split_once(':'));
        let (_, value) = pairs.rev().find(|(name, _)| name.trim() == key)?;
        Some(value.trim())
    }

    /// Whether `name` has this value, or holds it as one of its pairs.
    pub(super) fn is_set(&self, name: &str, value: &str) -> bool {
        let is_same = |set: &str| {
            set.trim() == value
                || set
                    .parse::<f64>()
                    .is_ok_and(|number| value.parse() == Ok(number))
        };
        self.variable(name)
            .is_some_and(|set| set.split(',').any(is_same))
    }
}

/// The variables that commands, code and messages in `text` show to be set.
fn assignments(text: &str) -> Vec<(&str, &str)> {
    const NAME: &str = "((?:PYTORCH|TF|XLA)_[A-Z_]+)";
    static ASSIGNMENT: Lazy<Regex> = Lazy::new(|| {
        let forms = [
            r#"NAME['"\]]* *(?:=|['"] *[:,]|: ) *(?:"([^"\n]*)"|'([^'\n]*)'|([^ \n'"`]+))"#,
            r#"\$\{NAME\} into [a-z0-9]+: ([^\n]*?)\. Use"#,
            r#"NAME (?:environment variable is set but could not be parsed:|env var must be [^\n]* got) "([^"\n]*)""#,
        ];
        pattern(&forms.join("|").replace("NAME", NAME))
    });
    // Messages suggest settings too, and those are not set.
    static BEFORE_HINT: Lazy<Regex> =
        Lazy::new(|| pattern(r"(?:trysetting|Use|environmentvariable'|write`|1\+)$"));
    static AFTER_HINT: Lazy<Regex> = Lazy::new(|| pattern("^'?(?:toavoid|todisable|willimprove)"));
    let visible = |letter: &char| !letter.is_whitespace();
    let found = ASSIGNMENT.captures_iter(text).filter_map(|captures| {
        let range = captures.get_match().range();
        let mut before: Vec<char> = text[..range.start]
            .chars()
            .rev()
            .filter(visible)
            .take(24)
            .collect();
        before.reverse();
        let after: String = text[range.end..].chars().filter(visible).take(24).collect();
        let is_hint =
            BEFORE_HINT.is_match(&String::from_iter(before)) || AFTER_HINT.is_match(&after);
        let mut groups = captures
            .iter()
            .skip(1)
            .flatten()
            .map(|group| group.as_str());
        groups.next().zip(groups.next()).filter(|_| !is_hint)
    });
    found.collect()
}
