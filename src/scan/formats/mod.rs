//! One reader for each format. Each turns text into [steps](Step), and runs nothing.

mod batch;
mod command;
mod cuts;
mod data;
mod dialect;
mod docker;
mod dotenv;
mod handover;
mod notebook;
mod powershell;
mod program;
mod python;
mod shell;
mod thinning;
mod toml;
mod words;
mod yaml;

use std::ops::Range;

use tree_sitter::{Language, Node, Parser, Tree};

use self::thinning::thinned;
use super::kind::Kind;
use super::script::{Destination, Loss, Scope, Script, Shell, Step};
use super::syntax::Syntax;
use super::text::Text;

/// How deeply blocks, lists and scripts inside scripts may nest.
pub(super) const DEEPEST_NESTING: usize = 64;
/// The parser gets its text in pieces, so that the work of going back over it can be counted.
const PIECE: usize = 256;
/// It may go over a text this many times, and over this many bytes besides.
const MOST_PASSES: usize = 32;
const SPARE_BYTES: usize = 4 << 20;

/// Why the rest of a file was not read.
pub(super) enum Obstacle {
    TooDeep(Range<usize>),
    TooCostly(Range<usize>),
    /// The format, the place, and what is wrong there in words that quote no value.
    Malformed(&'static str, Range<usize>, String),
    Template(Range<usize>),
}

#[derive(Default)]
struct Reader {
    script: Script,
    obstacle: Option<Obstacle>,
    depth: usize,
}

pub(super) fn read(kind: Kind, file: &str) -> (Script, Option<Obstacle>) {
    let mut reader = Reader::default();
    let text = Text::of_file(file);
    reader.script.steps = match kind {
        Kind::Python => python::read(&mut reader, &thinned(&text), python::Magics::new()),
        Kind::Notebook => notebook::read(&mut reader, &text),
        Kind::Shell => shell::read(&mut reader, &thinned(&text)),
        Kind::LineShell => shell::read_lines(&mut reader, &text),
        Kind::Dockerfile => docker::read(&mut reader, &text),
        Kind::Dotenv => dotenv::read(&text),
        Kind::Yaml => yaml::read(&mut reader, &text),
        Kind::Toml => toml::read(&mut reader, &text),
        Kind::Batch => batch::read(&mut reader, &text),
        Kind::PowerShell => powershell::read(&mut reader, &text),
        Kind::Config => Vec::new(),
    };
    advise_lasting(&mut reader.script.steps, None);
    (reader.script, reader.obstacle)
}

/// In a shell that does not last, the cure for a botched assignment is the host's `syntax`, not `export`.
fn advise_lasting(steps: &mut [Step], syntax: Option<&Syntax>) {
    for step in steps {
        match step {
            Step::Set(assignment) => {
                if let Some(syntax) = syntax
                    && let Destination::Nowhere(Loss::Foreign(_) | Loss::Spaces) =
                        assignment.destination
                {
                    assignment.syntax = syntax.clone();
                }
            }
            Step::Scope(Scope::Throwaway(shell), inner) => {
                let lasting = match shell {
                    Shell::Notebook => Some(Syntax::Magic),
                    Shell::Python => Some(Syntax::environ()),
                    Shell::DockerRun => Some(Syntax::Docker),
                    Shell::PipelineStep => None,
                };
                advise_lasting(inner, lasting.as_ref());
            }
            Step::Branch(arms) => arms.iter_mut().for_each(|arm| advise_lasting(arm, syntax)),
            Step::Scope(_, inner) | Step::Function(inner) | Step::Loose(inner) => {
                advise_lasting(inner, syntax)
            }
            _ => {}
        }
    }
}

impl Reader {
    fn stop(&mut self, obstacle: Obstacle) {
        self.obstacle.get_or_insert(obstacle);
    }

    /// Goes one level deeper, unless that passes the limit. `at` is the offset in `text` where it starts.
    fn descend(&mut self, text: &Text, at: usize) -> bool {
        if self.depth == DEEPEST_NESTING {
            self.stop(Obstacle::TooDeep(text.place(at..at)));
            return false;
        }
        self.depth += 1;
        true
    }

    fn ascend(&mut self) {
        self.depth -= 1;
    }
}

fn parse(reader: &mut Reader, language: impl Into<Language>, text: &Text) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&language.into()).ok()?;
    let mut budget = text.len() * MOST_PASSES + SPARE_BYTES;
    let mut stopped_at = None;
    let mut piece = |at: usize, _| {
        let rest = text.as_bytes().get(at..).unwrap_or_default();
        let length = rest.len().min(PIECE);
        if stopped_at.is_some() || length > budget {
            stopped_at.get_or_insert(text.floor_char_boundary(at));
            return &rest[..0];
        }
        budget -= length;
        &rest[..length]
    };
    let tree = parser.parse_with_options(&mut piece, None, None);
    let Some(at) = stopped_at else { return tree };
    reader.stop(Obstacle::TooCostly(text.place(at..at)));
    None
}

/// The named children, without comments.
fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk())
        .filter(|child| child.is_error() || !child.is_extra())
        .collect()
}

/// Notes that something ran, unless that is what the last step says.
fn may_read(steps: &mut Vec<Step>) {
    if !matches!(steps.last(), Some(Step::MayRead)) {
        steps.push(Step::MayRead);
    }
}

/// Turns what a template engine fills in into an unknown variable, and blanks its control lines.
fn without_templates(text: &Text) -> Text {
    let mut plain = text.clone();
    for line in text.line_ranges() {
        let mut at = line.start;
        while let Some(open) = text[at..line.end].find('{').map(|found| at + found) {
            let closer = match text.as_bytes().get(open + 1) {
                Some(b'{') => "}}",
                Some(b'%') => "%}",
                _ => {
                    at = open + 1;
                    continue;
                }
            };
            let Some(length) = text[open + 2..line.end].find(closer) else {
                break;
            };
            at = open + 2 + length + 2;
            let start = open - usize::from(text[..open].ends_with('$'));
            if closer == "%}" || text[line.clone()].trim().len() == at - open {
                plain.overwrite(open..at, ' ', ' ');
            } else {
                plain.overwrite(start..at, '$', '_');
            }
        }
    }
    plain
}
