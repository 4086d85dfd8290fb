//! YAML as [data](super::data).

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle};

use super::context::{ReadContext, ReadError};
use super::data::{self, DataNode};
use super::template::without_templates;
use crate::scan::script::Step;
use crate::scan::syntax::Syntax;
use crate::scan::text::MappedText;
use crate::settings::MAX_NESTING;

/// A list or a mapping whose end has not come yet.
struct OpenCollection {
    is_map: bool,
    anchor: usize,
    items: Vec<Rc<DataNode>>,
}

pub(super) fn read(context: &mut ReadContext, file: &MappedText) -> Vec<Step> {
    let text = without_templates(file);
    let mut offsets = ByteOffsets::new(&text);
    // Anchors are dropped last to first, so that a long chain of aliases does not unwind by recursion.
    let mut anchored: Vec<Rc<DataNode>> = Vec::new();
    let mut anchors: HashMap<usize, usize> = HashMap::new();
    let mut open: Vec<OpenCollection> = Vec::new();
    let mut steps = Vec::new();
    for event in Parser::new_from_str(&text) {
        let (event, span) = match event {
            Ok(event) => event,
            Err(error) => {
                let at = offsets.of(error.marker().index());
                context.stop(if error.info().contains("recursion") {
                    ReadError::TooDeep(at..at)
                } else if *text != **file && is_template(file) {
                    ReadError::Template(at..at)
                } else {
                    ReadError::Malformed("YAML", at..at, error.info().to_owned())
                });
                break;
            }
        };
        let (node, anchor) = match event {
            Event::Scalar(parsed, style, anchor, tag) => {
                let range = offsets.of(span.start.index())..offsets.of(span.end.index());
                let is_custom = tag.is_some_and(|tag| !tag.is_yaml_core_schema());
                let node = if is_custom {
                    DataNode::Unknown
                } else {
                    scalar(&text, range, &parsed, style)
                };
                (node, anchor)
            }
            Event::Alias(anchor) => {
                let node = anchors
                    .get(&anchor)
                    .map(|&index| Rc::clone(&anchored[index]));
                (node.map_or(DataNode::Unknown, DataNode::Alias), 0)
            }
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() == MAX_NESTING => {
                let at = offsets.of(span.start.index());
                context.stop(ReadError::TooDeep(at..at));
                break;
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                let is_map = matches!(event, Event::MappingStart(..));
                open.push(OpenCollection {
                    is_map,
                    anchor,
                    items: Vec::new(),
                });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => match open.pop() {
                Some(closed) => (closed.node(), closed.anchor),
                None => continue,
            },
            _ => continue,
        };
        let node = Rc::new(node);
        if anchor > 0 {
            anchors.insert(anchor, anchored.len());
            anchored.push(Rc::clone(&node));
        }
        match open.last_mut() {
            Some(parent) => parent.items.push(node),
            None => steps.push(data::read(context, &node, Syntax::YamlKey)),
        }
    }
    // What came before an error is still worth checking, though the rest of its variables are missing.
    let mut inner = None;
    while let Some(mut unfinished) = open.pop() {
        unfinished.items.extend(inner);
        inner = Some(Rc::new(unfinished.node()));
    }
    steps.extend(
        inner.map(|root| Step::Unordered(vec![data::read(context, &root, Syntax::YamlKey)])),
    );
    while anchored.pop().is_some() {}
    // A template's blocks are alternatives, which look like one mapping once their lines are blank.
    let has_blocks = file.lines().any(|line| {
        let line = line.trim_start();
        line.starts_with("{%") || line.starts_with("{{") && line.contains("if ")
    });
    if has_blocks {
        vec![Step::Unordered(steps)]
    } else {
        steps
    }
}

/// Whether what is filled in may be why the file is not YAML. The `${{ }}` of a CI service is
/// filled in only after parsing.
fn is_template(file: &str) -> bool {
    file.contains("{%")
        || file.matches("{{").count() > file.matches("${{").count()
        || Parser::new_from_str(file).all(|event| event.is_ok())
}

impl OpenCollection {
    fn node(&self) -> DataNode {
        if !self.is_map {
            return DataNode::List(self.items.clone());
        }
        let entries = self
            .items
            .chunks_exact(2)
            .filter_map(|pair| match &*pair[0] {
                DataNode::Scalar(key) => Some((key.clone(), Rc::clone(&pair[1]))),
                _ => None,
            });
        DataNode::Map(entries.collect())
    }
}

fn scalar(text: &MappedText, range: Range<usize>, parsed: &str, style: ScalarStyle) -> DataNode {
    let written = text.slice(range.start..range.end.max(range.start));
    DataNode::Scalar(match (style, parsed) {
        (ScalarStyle::Plain, "" | "~" | "null" | "Null" | "NULL") => return DataNode::Unknown,
        // Compose and the CI services read these as booleans, and write them out in lower case.
        (ScalarStyle::Plain, "True" | "TRUE" | "False" | "FALSE") => {
            let mut boolean = MappedText::default();
            boolean.push_as(&parsed.to_ascii_lowercase(), &written, 0..written.len());
            boolean
        }
        (ScalarStyle::DoubleQuoted, _) if written.starts_with('"') => {
            written.after(1).unescaped().aligned(parsed)
        }
        (ScalarStyle::SingleQuoted, _) if written.starts_with('\'') => {
            written.after(1).aligned(parsed)
        }
        _ => written.aligned(parsed),
    })
}

/// The parser counts characters, and mostly moves forward.
struct ByteOffsets<'a> {
    text: &'a str,
    characters: usize,
    bytes: usize,
}

impl<'a> ByteOffsets<'a> {
    fn new(text: &'a str) -> Self {
        Self {
            text,
            characters: 0,
            bytes: 0,
        }
    }

    fn of(&mut self, index: usize) -> usize {
        while self.characters > index {
            self.bytes = self.text.floor_char_boundary(self.bytes - 1);
            self.characters -= 1;
        }
        while self.characters < index && self.bytes < self.text.len() {
            self.bytes = self.text.ceil_char_boundary(self.bytes + 1);
            self.characters += 1;
        }
        self.bytes
    }
}
