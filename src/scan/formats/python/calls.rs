//! What the calls and dictionaries inside a Python expression do.

use tree_sitter::Node;

use super::names::has_env_word;
use super::{PythonWalker, Store};
use crate::scan::formats::dialect::Dialect;
use crate::scan::formats::program;
use crate::scan::formats::tree::children;
use crate::scan::init_points::SETTERS;
use crate::scan::script::{AssignedTo, Assignment, Scope, ShellHost, Step, ValueExpr, may_read};
use crate::scan::syntax::Syntax;
use crate::scan::text::MappedText;

/// Words in the name of a call that starts another process, or hands it the environment.
const STARTS_CHILD: &[&str] = &[
    "subprocess",
    "multiprocessing",
    "Popen",
    "Process",
    "Pool",
    "spawn",
    "launch",
    "os.system",
    "os.exec",
    "os.fork",
    "os.popen",
    "ray.",
    "joblib",
    "submitit",
    "allocator_settings",
    "allocatorsettings",
    "AllocatorSettings",
    "environ.copy",
    "clear_backends",
    "vllm.",
];
const SHELL_CALLS: &[&str] = &[
    ".system",
    "os.system",
    "os.popen",
    "subprocess.run",
    "subprocess.call",
    "subprocess.Popen",
    "subprocess.check_call",
    "subprocess.check_output",
    "subprocess.getoutput",
];

impl PythonWalker<'_> {
    pub(super) fn effects(&mut self, root: Node<'_>, steps: &mut Vec<Step>) {
        // Each node, and whether a dictionary there is an environment.
        let mut pending = vec![(root, false)];
        let mut calls = false;
        let before = self.text[..root.start_byte()].trim_end_matches(' ');
        let is_docstring = root.kind() == "string" && (before.is_empty() || before.ends_with('\n'));
        let is_report = self.written(root).starts_with("print(");
        while let Some((node, is_environment)) = pending.pop() {
            if node.kind() == "string" && !is_docstring && !is_report {
                self.string_literals(node);
            }
            let name_of = |field: &str| {
                node.child_by_field_name(field)
                    .map_or("", |name| self.written(name))
            };
            let is_short = |name: &&str| name.len() < 80;
            let kind = node.kind();
            let label = match kind {
                "lambda" | "string_content" | "identifier" => continue,
                "keyword_argument" => Some(name_of("name")),
                "pair" => Some(name_of("key")),
                "call" => Some(name_of("function")),
                _ => None,
            };
            let inside = label.filter(is_short).map_or(is_environment, has_env_word);
            if !is_report
                && matches!(kind, "call" | "subscript")
                && let Some(name) = self.variable_read(node)
            {
                self.context.script.read_by_file.insert(name.to_string());
            }
            // Other code runs while a generator or a coroutine waits.
            calls |= matches!(kind, "yield" | "await")
                || kind == "subscript" && self.variable_read(node).is_some();
            if self.is_dictionary(node) {
                self.dictionary(node, is_environment, steps);
            } else if kind == "call" {
                if self.environment_call(node, steps) {
                    continue;
                }
                calls |= self.call(node, steps);
            }
            pending.extend(
                children(node)
                    .into_iter()
                    .rev()
                    .map(|child| (child, inside)),
            );
        }
        if calls {
            may_read(steps);
        }
    }

    /// JSON in a string, or a word of a command line such as `["docker", "run", "-e", "NAME=1"]`.
    fn string_literals(&mut self, string: Node<'_>) {
        let content = self
            .written(string)
            .trim_start_matches(['f', 'r', '"', '\'']);
        let is_json = content.trim_start().starts_with('{') && content.contains("\":");
        let is_argument = content.contains('=') && !content.contains(' ') && {
            let before = self.text[..string.start_byte()]
                .trim_end()
                .trim_end_matches([',', '"', '\'']);
            ["-e", "-x", "env"]
                .iter()
                .any(|option| before.ends_with(option))
                || content.starts_with("--env")
        };
        if (is_json || is_argument) && self.expected_errors == 0 {
            self.context.read_literals(self.text, string.byte_range());
        }
    }

    /// The name in `os.environ[name]`, `os.environ.get(name)` or `os.getenv(name)`.
    fn variable_read(&self, node: Node<'_>) -> Option<MappedText> {
        if let Some((Store::Environment, name)) = self.subscript(node) {
            return name;
        }
        let callee = self.dotted(node.child_by_field_name("function")?)?;
        (callee.ends_with("getenv") || callee.ends_with("environ.get"))
            .then(|| self.key(*items(node).first()?))?
    }

    fn is_dictionary(&self, node: Node<'_>) -> bool {
        node.kind() == "dictionary"
            || self.written(node).starts_with("dict(")
                && node
                    .child_by_field_name("function")
                    .is_some_and(|callee| self.written(callee) == "dict")
    }

    /// The pairs of a dictionary, or of a call's arguments, and the other things that it takes in.
    fn entries<'t>(&self, nodes: &[Node<'t>]) -> (Vec<(MappedText, Node<'t>)>, Vec<Node<'t>>) {
        let (mut pairs, mut others) = (Vec::new(), Vec::new());
        for &node in nodes {
            let name = match node.kind() {
                "pair" => node
                    .child_by_field_name("key")
                    .and_then(|key| self.key(key)),
                "keyword_argument" => node
                    .child_by_field_name("name")
                    .map(|name| self.text.slice(name.byte_range())),
                _ => None,
            };
            match name.zip(node.child_by_field_name("value")) {
                Some(pair) => pairs.push(pair),
                None => others.push(node),
            }
        }
        (pairs, others)
    }

    fn is_environ(&self, node: Node<'_>) -> bool {
        let written = self.written(node).trim_start_matches('*');
        matches!(written, "os.environ" | "environ" | "os.environ.copy()")
    }

    fn dictionary(&mut self, node: Node<'_>, is_environment: bool, steps: &mut Vec<Step>) {
        let (pairs, others) = self.entries(&items(node));
        let is_copy = others.iter().any(|&other| self.is_environ(other));
        let before = self.text[..node.start_byte()].trim_end().strip_suffix('=');
        let is_passed_as_env =
            is_copy || before.is_some_and(|name| name.trim_end().ends_with("env"));
        let is_environment = is_environment || is_copy;
        let store = if is_environment {
            Store::Child
        } else {
            Store::Other
        };
        let mut own = Vec::new();
        if is_environment && !others.iter().all(|&other| self.is_environ(other)) {
            own.push(Step::Include);
        }
        for (name, value) in pairs {
            if is_passed_as_env || !self.is_report(value) {
                self.assign(&store, name, value, &mut own);
            } else {
                own.extend(self.set(&store, name, ValueExpr::unknown()));
            }
        }
        steps.extend((!own.is_empty()).then_some(Step::Scope(Scope::Nested, own)));
    }

    /// Writes dictionaries and keyword arguments to `store`. False if there is something else among them.
    pub(super) fn update(
        &mut self,
        store: &Store,
        arguments: &[Node<'_>],
        steps: &mut Vec<Step>,
    ) -> bool {
        let flat = |&node: &Node<'_>| self.is_dictionary(node);
        let nodes: Vec<Node<'_>> = arguments
            .iter()
            .flat_map(|node| {
                if flat(node) {
                    items(*node)
                } else {
                    vec![*node]
                }
            })
            .collect();
        let is_literal = arguments
            .iter()
            .all(|node| flat(node) || node.kind() == "keyword_argument");
        let (pairs, others) = self.entries(&nodes);
        let has_others = !others.iter().all(|&other| self.is_environ(other));
        // A name such as `env` is also given to what is no dictionary at all.
        if has_others && (is_literal || *store == Store::Environment) {
            steps.push(Step::Include);
        }
        for (name, value) in pairs {
            self.assign(store, name, value, steps);
        }
        is_literal
    }

    /// A call that writes to the environment or to a copy of it. False if it is none.
    fn environment_call(&mut self, node: Node<'_>, steps: &mut Vec<Step>) -> bool {
        let Some(callee) = node.child_by_field_name("function") else {
            return false;
        };
        let path = self.names.resolve(self.dotted(callee).unwrap_or_default());
        let method = callee
            .child_by_field_name("attribute")
            .map_or("", |name| self.written(name));
        let store = callee
            .child_by_field_name("object")
            .map_or(Store::Other, |object| self.store(object));
        let arguments = items(node);
        let name = arguments.first().and_then(|&name| self.key(name));
        match (method, name, &arguments[..]) {
            (_, Some(name), &[_, value]) if path == "os.putenv" => {
                self.assign(&Store::Environment, name, value, steps);
            }
            (_, Some(name), _) if path == "os.unsetenv" || path == "os.environ.pop" => {
                steps.push(Step::Unset(name.to_string()));
            }
            // A test sets one variable after another for code that it does not show.
            ("setenv", Some(name), &[_, value]) => {
                steps.push(Step::Unordered(Vec::from_iter(self.set(
                    &Store::Child,
                    name,
                    self.value(value, 0),
                ))));
            }
            _ if store == Store::Other => return false,
            ("setdefault", Some(name), &[_, value]) if self.scalar(value).is_some() => {
                self.assign(&store, name, value, steps);
            }
            ("setdefault", Some(name), &[_, value]) => {
                let value = self.current_value(&store, &name, Some(self.value(value, 0)));
                steps.extend(self.set(&store, name, value));
            }
            ("setdefault", None, _) => steps.push(Step::Include),
            ("update", _, &[source]) => {
                let source = self.names.used_once(self.written(source)).unwrap_or(source);
                return self.update(&store, &[source], steps);
            }
            ("update", ..) => return self.update(&store, &arguments, steps),
            _ => return false,
        }
        true
    }

    /// Any other call. Returns whether it may read the environment.
    fn call(&mut self, node: Node<'_>, steps: &mut Vec<Step>) -> bool {
        let Some(callee) = node.child_by_field_name("function") else {
            return true;
        };
        let path = match self.dotted(callee) {
            Some(path) => self.names.resolve(path),
            None => callee
                .child_by_field_name("attribute")
                .map_or_else(String::new, |name| format!(".{}", self.written(name))),
        };
        let arguments = items(node);
        if SHELL_CALLS.contains(&&*path)
            && let Some(&line) = arguments.first()
        {
            let line = self.value(line, 0);
            if line.0.len() > 1 || line.head().contains('=') {
                let script = program::script_in(Dialect::Unknown, self.context, &line);
                steps.push(Step::Scope(Scope::Temporary(ShellHost::Python), script));
            }
        }
        if let (Some(list), &[item]) = (callee.child_by_field_name("object"), &arguments[..])
            && list.kind() == "identifier"
        {
            let items = match path.rsplit('.').next() {
                Some("append") => Some(self.value(item, 0)),
                Some("extend") => self.joined(item, &self.comma(item), 0),
                _ => None,
            };
            steps.extend(items.and_then(|items| self.append(list, items, true)));
        }
        if let Some((_, variable)) = SETTERS.iter().find(|(name, _)| path.ends_with(name))
            && let [conf] = arguments[..]
            && self.expected_errors == 0
        {
            let name = callee.child_by_field_name("attribute").unwrap_or(callee);
            let syntax = Syntax::Call(self.written(name).to_owned());
            let conf = conf
                .child_by_field_name("value")
                .filter(|_| conf.kind() == "keyword_argument")
                .unwrap_or(conf);
            let mut call = Assignment::new(
                self.text.slice(name.byte_range()),
                self.value(conf, 0),
                AssignedTo::Environment,
                syntax,
            );
            call.key = (*variable).to_owned();
            steps.push(Step::Scope(
                Scope::Nested,
                vec![Step::Unordered(vec![Step::Set(Box::new(call))])],
            ));
        }
        if STARTS_CHILD.iter().any(|word| path.contains(word)) {
            // A function may be called after any line of the file.
            let end = if self.functions > 0 {
                usize::MAX
            } else {
                self.text.place(callee.byte_range()).end
            };
            self.context.script.last_child = self.context.script.last_child.max(end);
        }
        if path.ends_with("load_dotenv") {
            steps.push(Step::Include);
        }
        if let Some(point) = self.init_point_of_call(&path, &arguments) {
            // The rest of a chain of calls may hold anything.
            let shown = self
                .dotted(callee)
                .map(|_| callee)
                .or_else(|| callee.child_by_field_name("attribute"));
            let place = self.text.place(shown.unwrap_or(callee).byte_range());
            steps.extend([Step::Launch, Step::FrameworkInit(point, place)]);
        }
        !matches!(&*path, "print" | "str")
    }
}

/// The items of a dictionary, or the arguments of a call.
fn items(node: Node<'_>) -> Vec<Node<'_>> {
    children(node.child_by_field_name("arguments").unwrap_or(node))
}
