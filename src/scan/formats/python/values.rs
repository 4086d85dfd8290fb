//! Python expressions whose text can be known without running them.

use tree_sitter::Node;

use super::{PythonWalker, Store};
use crate::scan::formats::tree::children;
use crate::scan::script::{ValueExpr, ValuePart, local_key};
use crate::scan::text::MappedText;

/// An expression that is nested more deeply, or a dotted name that is longer, is unknown.
const MAX_EXPRESSION_DEPTH: usize = 16;
const MAX_PATH_BYTES: usize = 120;

impl<'a> PythonWalker<'a> {
    /// The text of `a.b.c`.
    pub(super) fn dotted(&self, node: Node<'_>) -> Option<&'a str> {
        let written = self.written(node);
        let is_path = written.len() <= MAX_PATH_BYTES
            && matches!(node.kind(), "identifier" | "attribute")
            && written
                .chars()
                .all(|c| c.is_alphanumeric() || c == '_' || c == '.');
        is_path.then_some(written)
    }

    /// A variable's name, written out or kept in a constant.
    pub(super) fn key(&self, node: Node<'_>) -> Option<MappedText> {
        let node = match node.kind() {
            "identifier" => self.names.constant(self.written(node))?,
            _ => node,
        };
        (node.kind() == "string")
            .then(|| self.string(node, MAX_EXPRESSION_DEPTH).as_text().cloned())?
    }

    /// A number or a boolean, as `str` would write it.
    pub(super) fn scalar(&self, node: Node<'_>) -> Option<ValueExpr> {
        matches!(node.kind(), "integer" | "float" | "true" | "false")
            .then(|| ValueExpr::literal(self.text.slice(node.byte_range())))
    }

    /// Whether a value only reports a variable, as `os.getenv(name)` or "unset" does.
    pub(super) fn is_report(&self, node: Node<'_>) -> bool {
        const ABSENT: [&str; 6] = ["unset", "not set", "n/a", "none", "unknown", "-"];
        let written = self.written(node);
        let is_absent = |word: &&str| written.trim_matches(['"', '\'']).eq_ignore_ascii_case(word);
        written.contains("getenv") || written.contains("environ") || ABSENT.iter().any(is_absent)
    }

    /// Whether an assignment adds to what a variable of the environment holds.
    pub(super) fn extends(&self, target: Node<'_>, value: Node<'_>, is_augmented: bool) -> bool {
        let Some((Store::Environment | Store::Mapping(_), Some(name))) = self.subscript(target)
        else {
            return false;
        };
        is_augmented || self.value(value, 0).continues(&name)
    }

    /// The value of an expression that gives a string.
    pub(super) fn value(&self, node: Node<'_>, depth: usize) -> ValueExpr {
        self.known_value(node, depth + 1)
            .unwrap_or_else(ValueExpr::unknown)
    }

    fn known_value(&self, node: Node<'_>, depth: usize) -> Option<ValueExpr> {
        if depth > MAX_EXPRESSION_DEPTH || node.has_error() {
            return None;
        }
        let joined = || {
            let parts = children(node)
                .into_iter()
                .map(|part| self.value(part, depth));
            parts.reduce(|mut sum, next| {
                match next.as_text() {
                    Some(text) => sum.push_text(text, 0..text.len()),
                    None => sum.0.extend(next.0),
                }
                sum
            })
        };
        match node.kind() {
            "string" => Some(self.string(node, depth)),
            "concatenated_string" | "parenthesized_expression" => joined(),
            "binary_operator" if node.child_by_field_name("operator")?.kind() == "+" => joined(),
            "identifier" if self.names.is_simple(self.written(node)) => {
                Some(ValueExpr::variable(local_key(self.written(node)), None))
            }
            "subscript" => {
                let (store, name) = self.subscript(node)?;
                Some(self.current_value(&store, &name?, None))
            }
            "call" => self.call_value(node, depth),
            _ => None,
        }
    }

    fn call_value(&self, node: Node<'_>, depth: usize) -> Option<ValueExpr> {
        let callee = node.child_by_field_name("function")?;
        let arguments = children(node.child_by_field_name("arguments")?);
        let path = self.names.resolve(self.dotted(callee)?);
        if path == "str" {
            // Python writes `1_0` and `1e3` in other ways than the file does.
            let [argument] = arguments[..] else {
                return None;
            };
            return self.scalar(argument).filter(|number| {
                !number.head().contains(['_', 'x'])
                    && !number.head().contains("e-")
                    && (argument.kind() != "float" || !number.head().contains('e'))
            });
        }
        let store = match &*path {
            "os.getenv" => Store::Environment,
            _ if path.ends_with(".get") => self.store(callee.child_by_field_name("object")?),
            _ => return None,
        };
        let fallback = arguments
            .get(1)
            .map(|&fallback| self.value(fallback, depth));
        Some(self.current_value(&store, &self.key(*arguments.first()?)?, fallback))
    }

    fn string(&self, node: Node<'_>, depth: usize) -> ValueExpr {
        let mut value = ValueExpr::default();
        let mut is_raw = false;
        for part in children(node) {
            match part.kind() {
                "string_start" => {
                    is_raw = self.written(part).contains(['r', 'R']);
                    value.push_text(self.text, part.end_byte()..part.end_byte());
                }
                "string_content" => {
                    let written = self.text.slice(part.byte_range());
                    let content = if is_raw { written } else { written.unescaped() };
                    value.push_text(&content, 0..content.len());
                }
                "interpolation" => match children(part)[..] {
                    [inner] => value.0.extend(self.value(inner, depth).0),
                    _ => value.0.push(ValuePart::Unknown),
                },
                _ => {}
            }
        }
        value
    }
}
