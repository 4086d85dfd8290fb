//! What a Python file's names stand for. Scopes are not told apart, so a name in doubt is unknown.

use std::collections::{HashMap, HashSet};

use tree_sitter::Node;

use crate::scan::formats::tree::children;
use crate::scan::text::MappedText;

const FRAMEWORKS: [&str; 4] = ["torch", "jax", "tensorflow", "transformers"];
/// With this many other constants and no framework, a file is a module of settings for others to import.
const CONSTANTS_OF_A_MODULE: usize = 3;

#[derive(Default)]
struct Usage<'a> {
    mentions: usize,
    assignments: usize,
    /// It is also bound in some other way: as a parameter, by a loop, by `*=`.
    is_rebound: bool,
    is_appended_to: bool,
    last_value: Option<Node<'a>>,
}

pub(super) struct NameTable<'a> {
    usage: HashMap<&'a str, Usage<'a>>,
    /// The full path of each imported name.
    imports: HashMap<&'a str, String>,
    mappings: HashSet<&'a str>,
    /// The file lists its own variables, and so may put any of them into the environment.
    is_reflective: bool,
    is_settings_module: bool,
}

/// Whether a name has `env` as one of its words.
pub(super) fn has_env_word(name: &str) -> bool {
    let mut words = name
        .rsplit('.')
        .next()
        .unwrap_or(name)
        .split(['_', '"', '\'']);
    words.any(|word| {
        ["env", "envs", "environ", "environment", "envvars"]
            .iter()
            .any(|known| word.eq_ignore_ascii_case(known))
    })
}

impl<'a> NameTable<'a> {
    pub(super) fn new(text: &'a MappedText, root: Node<'a>) -> Self {
        let mut names = Self {
            usage: HashMap::new(),
            imports: HashMap::new(),
            mappings: HashSet::new(),
            is_reflective: false,
            is_settings_module: false,
        };
        let written = |node: Node<'_>| &text[node.byte_range()];
        // Each node, and whether the names in it are being bound.
        let mut pending = vec![(root, false)];
        let mut cursor = root.walk();
        while let Some((node, is_bound)) = pending.pop() {
            let field = |name: &str| node.child_by_field_name(name);
            let mut bound = None;
            match node.kind() {
                "identifier" | "string_content" => {
                    let usage = names.usage.entry(written(node)).or_default();
                    usage.mentions += 1;
                    usage.is_rebound |= is_bound;
                    continue;
                }
                "import_statement" | "import_from_statement" => names.import(text, node),
                "assignment" => match (field("left"), field("right")) {
                    (Some(left), Some(right)) if left.kind() == "identifier" => {
                        let usage = names.usage.entry(written(left)).or_default();
                        usage.assignments += 1;
                        usage.last_value = Some(right);
                        if is_copy_of_environment(written(right)) {
                            names.mappings.insert(written(left));
                        }
                    }
                    (left, _) => bound = left,
                },
                "augmented_assignment" if field("operator").is_some_and(|it| it.kind() == "+=") => {
                    if let Some(left) = field("left").filter(|left| left.kind() == "identifier") {
                        names.usage.entry(written(left)).or_default().is_appended_to = true;
                    }
                }
                "augmented_assignment" | "for_statement" | "for_in_clause" => bound = field("left"),
                "named_expression" => bound = field("name"),
                "as_pattern" => bound = field("alias"),
                "function_definition" | "lambda" => bound = field("parameters"),
                "keyword_argument" if field("name").is_some_and(|name| written(name) == "env") => {
                    names.mappings.extend(field("value").map(written));
                }
                "call" => match field("function").map(written) {
                    // Printing a variable does not bring it to the environment.
                    Some("print") => continue,
                    Some("globals" | "locals" | "vars") => names.is_reflective = true,
                    Some("os.environ.update" | "environ.update") => {
                        let argument = field("arguments").and_then(|list| list.named_child(0));
                        names.mappings.extend(argument.map(written));
                    }
                    _ => {}
                },
                _ => {}
            }
            let binds_inside = is_bound && !matches!(node.kind(), "subscript" | "attribute");
            let default = field("value").filter(|_| binds_inside);
            pending.extend(node.named_children(&mut cursor).map(|child| {
                (
                    child,
                    binds_inside && Some(child) != default || Some(child) == bound,
                )
            }));
        }
        let is_constant = |(name, usage): &(&&str, &Usage<'_>)| {
            usage.assignments > 0
                && usage.mentions == usage.assignments
                && !name.contains(char::is_lowercase)
        };
        names.is_settings_module = names.usage.iter().filter(is_constant).count()
            > CONSTANTS_OF_A_MODULE
            && !names
                .imports
                .values()
                .any(|path| FRAMEWORKS.iter().any(|name| path.starts_with(name)));
        names
    }

    fn import(&mut self, text: &'a MappedText, node: Node<'_>) {
        let written = |node: Node<'_>| &text[node.byte_range()];
        let module = node.child_by_field_name("module_name");
        for item in children(node)
            .into_iter()
            .filter(|&item| Some(item) != module)
        {
            let name = written(item.child_by_field_name("name").unwrap_or(item));
            let alias = item.child_by_field_name("alias").map_or(name, written);
            let path = module.map_or_else(
                || name.to_owned(),
                |module| format!("{}.{name}", written(module)),
            );
            self.imports.insert(alias, path);
        }
    }

    /// A dotted name with its first part expanded, as in `jax.numpy.ones` for `jnp.ones`.
    pub(super) fn resolve(&self, path: &str) -> String {
        let (first, rest) = path.split_at(path.find('.').unwrap_or(path.len()));
        [self.imports.get(first).map_or(first, |full| full), rest].concat()
    }

    /// Whether plain assignments are all that gives the name a value.
    pub(super) fn is_simple(&self, name: &str) -> bool {
        self.usage
            .get(name)
            .is_some_and(|usage| usage.assignments > 0 && !usage.is_rebound)
    }

    /// The value of a name that is given one once.
    pub(super) fn constant(&self, name: &str) -> Option<Node<'a>> {
        self.usage
            .get(name)
            .filter(|usage| usage.assignments == 1 && !usage.is_rebound && !usage.is_appended_to)?
            .last_value
    }

    /// The value of a constant that nothing can have changed before its one use.
    pub(super) fn used_once(&self, name: &str) -> Option<Node<'a>> {
        self.constant(name)
            .filter(|_| self.usage[name].mentions == 2)
    }

    /// Whether the name is assigned and never read.
    pub(super) fn is_never_read(&self, name: &str) -> bool {
        !self.is_reflective
            && !self.is_settings_module
            && self
                .usage
                .get(name)
                .is_some_and(|usage| usage.mentions == usage.assignments)
    }

    /// Whether a dictionary holds environment variables.
    pub(super) fn is_mapping(&self, path: &str) -> bool {
        self.is_passed_as_env(path) || has_env_word(path)
    }

    /// Whether a dictionary is a copy of the environment, or is passed as one.
    pub(super) fn is_passed_as_env(&self, path: &str) -> bool {
        self.mappings.contains(path)
    }
}

fn is_copy_of_environment(value: &str) -> bool {
    let start = &value[..value.floor_char_boundary(40)];
    start == "os.environ"
        || [
            "environ.copy()",
            "dict(os.environ",
            "**os.environ",
            "copy(os.environ",
            "os.environ |",
        ]
        .iter()
        .any(|copy| start.contains(copy))
}
