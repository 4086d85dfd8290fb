//! Python expressions whose text can be known without running them.

use tree_sitter::Node;

use super::{PythonWalker, Store};
use crate::scan::formats::tree::children;
use crate::scan::script::{ValueExpr, ValuePart, local_key};
use crate::scan::text::MappedText;
use crate::settings::MAX_NESTING;

/// Marks the local that holds the items of a list, joined by commas.
pub(super) const LIST_SUFFIX: &str = "[]";
/// A dotted name that is longer is unknown.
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
        (node.kind() == "string").then(|| self.string(node, MAX_NESTING).as_text().cloned())?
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
    pub(super) fn value(&self, root: Node<'_>, depth: usize) -> ValueExpr {
        let mut value = ValueExpr::default();
        // A chain of `+` nests as deeply as it is long, so it is not followed by recursion.
        let mut pending = vec![(root, depth)];
        while let Some((node, depth)) = pending.pop() {
            let is_bracket = node.kind() == "parenthesized_expression";
            let is_sum = node
                .child_by_field_name("operator")
                .is_some_and(|it| it.kind() == "+")
                && node.kind() == "binary_operator";
            if depth == MAX_NESTING && (is_bracket || node.kind() == "call") {
                value
                    .0
                    .push(ValuePart::TooDeep(self.text.place(node.byte_range()).start));
            }
            if (is_bracket || is_sum || node.kind() == "concatenated_string") && !node.has_error() {
                let parts = children(node).into_iter().rev();
                pending.extend(parts.map(|part| (part, depth + usize::from(is_bracket))));
                continue;
            }
            let next = self
                .operand(node, depth + 1)
                .unwrap_or_else(ValueExpr::unknown);
            match next.as_text() {
                Some(text) => value.push_text(text, 0..text.len()),
                None => value.0.extend(next.0),
            }
        }
        value
    }

    fn operand(&self, node: Node<'_>, depth: usize) -> Option<ValueExpr> {
        let written = self.written(node);
        match node.kind() {
            _ if node.has_error() => None,
            "string" => Some(self.string(node, depth)),
            _ if depth > MAX_NESTING => None,
            "identifier" if self.names.is_simple(written) => {
                Some(ValueExpr::variable(local_key(written), None))
            }
            "subscript" | "attribute"
                if ["sys.argv[", "argv[", "args."]
                    .iter()
                    .any(|it| written.starts_with(it)) =>
            {
                Some(ValueExpr(vec![ValuePart::Argument]))
            }
            "subscript" => {
                let (store, name) = self.subscript(node)?;
                Some(self.current_value(&store, &name?, None))
            }
            "binary_operator" if node.child_by_field_name("operator")?.kind() == "%" => {
                self.format_string(node.child_by_field_name("left")?, '%')
            }
            "call" => self.call_value(node, depth),
            _ => None,
        }
    }

    /// The string before `%` or `.format`, with a gap for each field that `opener` starts.
    fn format_string(&self, node: Node<'_>, opener: char) -> Option<ValueExpr> {
        let string = (node.kind() == "string").then(|| self.string(node, MAX_NESTING))?;
        let text = string.as_text()?;
        let (mut value, mut at) = (ValueExpr::default(), 0);
        while let Some(start) = text[at..].find(opener).map(|found| at + found) {
            let closes = |c: char| {
                if opener == '{' {
                    c == '}'
                } else {
                    "%dfgirs".contains(c)
                }
            };
            let field = &text[start + 1..];
            let name = field
                .strip_prefix('(')
                .map_or(Some(0), |_| field.find(')'))?;
            value.push_text(text, at..start);
            at = start + 1 + name + field[name..].find(closes)? + 1;
            match &text[start..at] {
                "%%" => value.push_text(text, start..start + 1),
                _ => value.0.push(ValuePart::Unknown),
            }
        }
        value.push_text(text, at..text.len());
        Some(value)
    }

    /// The items of a list or a tuple, with `separator` between them.
    pub(super) fn joined(
        &self,
        list: Node<'_>,
        separator: &MappedText,
        depth: usize,
    ) -> Option<ValueExpr> {
        let items = matches!(list.kind(), "list" | "tuple").then(|| children(list))?;
        let values = items.into_iter().map(|item| self.value(item, depth));
        values.reduce(|sum, next| {
            sum.followed_by(ValueExpr::literal(separator.clone()))
                .followed_by(next)
        })
    }

    /// The value of an expression once `str` or an f-string has made it text.
    fn as_string(&self, node: Node<'_>, depth: usize) -> ValueExpr {
        let constant =
            (node.kind() == "identifier").then(|| self.names.constant(self.written(node)));
        let literal = constant.flatten().unwrap_or(node);
        let Some(number) = self.scalar(literal) else {
            return self.value(node, depth);
        };
        // Python writes `1_0` and `1e3` in other ways than the file does.
        let is_respelled = number.head().contains(['_', 'x'])
            || literal.kind() == "float" && number.head().contains('e');
        if is_respelled {
            ValueExpr::unknown()
        } else {
            number
        }
    }

    fn call_value(&self, node: Node<'_>, depth: usize) -> Option<ValueExpr> {
        let callee = node.child_by_field_name("function")?;
        let arguments = children(node.child_by_field_name("arguments")?);
        if let Some(object) = callee
            .child_by_field_name("object")
            .filter(|it| it.kind() == "string")
        {
            let separator = self.string(object, MAX_NESTING);
            return match (
                self.written(callee.child_by_field_name("attribute")?),
                &arguments[..],
            ) {
                ("format", _) => self.format_string(object, '{'),
                ("join", &[list]) if list.kind() != "identifier" => {
                    self.joined(list, separator.as_text()?, depth)
                }
                // Code that is not followed may have added to a list that has a name.
                ("join", &[list])
                    if separator.head() == "," && self.names.is_simple(self.written(list)) =>
                {
                    let items =
                        ValueExpr::variable(local_key(self.written(list)) + LIST_SUFFIX, None);
                    Some(
                        items
                            .followed_by(separator)
                            .followed_by(ValueExpr::unknown()),
                    )
                }
                _ => None,
            };
        }
        let method = callee
            .child_by_field_name("attribute")
            .map(|name| self.written(name));
        if let Some("strip" | "lstrip" | "rstrip") = method {
            // Only the ends change, so the options stay as they are.
            let strips_commas = matches!(&arguments[..], &[characters] if self.value(characters, depth).head().trim() == ",");
            let options = strips_commas.then(|| callee.child_by_field_name("object"))??;
            let comma = ValueExpr::literal(self.comma(node));
            return Some(
                self.value(options, depth)
                    .followed_by(comma)
                    .followed_by(ValueExpr::unknown()),
            );
        }
        let path = self.names.resolve(self.dotted(callee)?);
        if let ("str", &[argument]) = (&*path, &arguments[..]) {
            return Some(self.as_string(argument, depth));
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
                    [inner] if depth < MAX_NESTING => {
                        value.0.extend(self.as_string(inner, depth).0)
                    }
                    _ => value.0.push(ValuePart::Unknown),
                },
                _ => {}
            }
        }
        value
    }
}
