//! Batch files of cmd.exe, which takes `set` literally: quotes and spaces stay in the value.

use super::context::ReadContext;
use super::{later_steps, program};
use crate::scan::script::{Loss, Step, ValueExpr, ValuePart, name_length};
use crate::scan::syntax::Syntax;
use crate::scan::text::MappedText;

pub(super) fn read(context: &mut ReadContext, text: &MappedText) -> Vec<Step> {
    let mut parser = BatchParser {
        context,
        text,
        at: 0,
        parentheses: 0,
        body_start: None,
    };
    let mut steps = parser.block();
    // Any `goto` or `call` may lead to a label.
    while parser.at < text.len() {
        parser.skip_line();
        steps.push(Step::Function(parser.block()));
    }
    // So the part before the labels does not end the file.
    steps.retain(|step| !matches!(step, Step::Exit));
    steps
}

struct BatchParser<'a> {
    context: &'a mut ReadContext,
    text: &'a MappedText,
    at: usize,
    parentheses: usize,
    /// A parenthesis here opens no level beyond that of its `if` or `for`.
    body_start: Option<usize>,
}

impl<'a> BatchParser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn skip(&mut self, characters: &[char]) {
        self.at = self.text.len() - self.rest().trim_start_matches(characters).len();
    }

    fn skip_line(&mut self) {
        self.at += self.rest().find('\n').unwrap_or(self.rest().len());
    }

    /// Moves past `keyword` if it is the next word.
    fn keyword(&mut self, keyword: &str) -> bool {
        self.skip(&[' ', '\t', '@']);
        let is_next = self.rest()[..name_length(self.rest())].eq_ignore_ascii_case(keyword)
            && !self.rest()[keyword.len()..].starts_with(['.', '-']);
        self.at += if is_next { keyword.len() } else { 0 };
        is_next
    }

    /// The commands up to a closing parenthesis or a label.
    fn block(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        loop {
            self.skip(&[' ', '\t', '\n', '@']);
            match self.rest().as_bytes() {
                [] => return steps,
                [b')', ..] if self.parentheses > 0 => return steps,
                [b':', next, ..] if next.is_ascii_alphanumeric() && self.parentheses == 0 => {
                    return steps;
                }
                [b':', ..] => self.skip_line(),
                _ => self.line(&mut steps),
            }
        }
    }

    /// Commands joined by `&`, `&&`, `||` or `|`.
    fn line(&mut self, steps: &mut Vec<Step>) {
        self.command(steps);
        loop {
            self.skip(&[' ', '\t']);
            let is_conditional = self.rest().starts_with("||");
            if !self.rest().starts_with(['&', '|']) {
                break;
            }
            self.skip(&['&', '|']);
            if is_conditional {
                let mut own = Vec::new();
                self.command(&mut own);
                steps.push(Step::optional(own));
            } else {
                self.command(steps);
            }
        }
    }

    /// What `read` makes of the text one level deeper, unless that passes the limit.
    fn deeper(&mut self, read: impl FnOnce(&mut Self) -> Vec<Step>) -> Vec<Step> {
        if !self.context.descend(self.text, self.at) {
            self.at = self.text.len();
            return Vec::new();
        }
        let steps = read(self);
        self.context.ascend();
        steps
    }

    /// What an `if` or a `for` runs.
    fn body(&mut self) -> Vec<Step> {
        self.deeper(|parser| {
            parser.skip(&[' ', '\t', '@']);
            parser.body_start = Some(parser.at);
            let mut steps = Vec::new();
            parser.line(&mut steps);
            steps
        })
    }

    fn command(&mut self, steps: &mut Vec<Step>) {
        if self.keyword("rem") || self.rest().starts_with("::") {
            self.skip_line();
        } else if self.rest().starts_with('(') {
            let is_body = self.body_start == Some(self.at);
            self.at += 1;
            self.parentheses += 1;
            steps.append(&mut match is_body {
                true => self.block(),
                false => self.deeper(Self::block),
            });
            self.parentheses -= 1;
            self.at += usize::from(self.rest().starts_with(')'));
        } else if self.keyword("if") {
            self.conditional(steps);
        } else if self.keyword("for") {
            let start = self.at;
            while !self.keyword("do") && !self.word().is_empty() {}
            // `for /f` runs what is in these quotes.
            if self.text[start..self.at].contains(['\'', '`']) {
                steps.push(Step::ReadExports);
            }
            steps.push(Step::optional(self.body()));
        } else if self.keyword("set") {
            steps.extend(set(&self.arguments()));
        } else if self.keyword("export") {
            let pair = expand(&self.arguments()).as_assignment();
            steps.extend(pair.map(|(name, value)| {
                Step::lost(name, value, Loss::OtherShell("export"), Syntax::Batch)
            }));
        } else if self.keyword("setx") {
            let (name, value) = (self.word(), self.word());
            self.arguments();
            steps.push(Step::Unordered(vec![Step::export(
                name,
                expand(&unquoted(&value)),
                Syntax::Batch,
            )]));
        } else if self.keyword("exit") || self.keyword("goto") {
            self.arguments();
            steps.push(Step::Exit);
        } else if self.keyword("setlocal") {
            self.arguments();
        } else if self.keyword("endlocal") {
            self.arguments();
            steps.push(Step::MayRead);
        } else {
            let from = self.at;
            let line = self.arguments();
            if later_steps::passes_setting_on(&self.text[from..self.at]) {
                steps.push(Step::ReadExports);
            }
            let is_word = |c: char| !c.is_whitespace() && c != '"';
            let mut start = 0;
            let mut words = Vec::new();
            while let Some(gap) = line[start..].find(is_word) {
                let length = line[start + gap..]
                    .find(|c| !is_word(c))
                    .unwrap_or(line.len() - start - gap);
                words.push(expand(&line.slice(start + gap..start + gap + length)));
                start += gap + length;
            }
            steps.extend(program::run_words(self.context, &words));
            // A batch file that is called shares this one's variables.
            if words
                .first()
                .is_some_and(|word| word.head().eq_ignore_ascii_case("call"))
            {
                steps.push(Step::InvalidateLocals);
            }
        }
    }

    fn conditional(&mut self, steps: &mut Vec<Step>) {
        let mut arms = Vec::new();
        loop {
            self.condition();
            arms.push(self.body());
            if !self.keyword("else") {
                break;
            }
            if !self.keyword("if") {
                arms.push(self.body());
                break;
            }
        }
        steps.push(Step::Branch(arms));
    }

    fn condition(&mut self) {
        let mut word = self.word();
        while word.eq_ignore_ascii_case("not") || word.eq_ignore_ascii_case("/i") {
            word = self.word();
        }
        let is_unary = ["defined", "exist", "errorlevel"]
            .iter()
            .any(|test| word.eq_ignore_ascii_case(test));
        if is_unary || word.ends_with("==") {
            self.word();
        } else if !word.contains("==") {
            // An operator, with or without what follows it.
            let operator = self.word();
            if !operator.starts_with("==") || operator.len() == 2 {
                self.word();
            }
        }
    }

    fn word(&mut self) -> MappedText {
        self.skip(&[' ', '\t']);
        let mut is_quoted = false;
        let length = self.rest().find(|c| {
            is_quoted ^= c == '"';
            c == '\n' || !is_quoted && (c == ' ' || c == '\t')
        });
        let start = self.at;
        self.at += length.unwrap_or(self.rest().len());
        self.text.slice(start..self.at)
    }

    /// The rest of a command, without its carets and its redirections.
    fn arguments(&mut self) -> MappedText {
        self.skip(&[' ', '\t']);
        let mut plain = MappedText::default();
        let (mut is_quoted, mut is_escaped, mut is_redirected) = (false, false, false);
        while let Some(c) = self.rest().chars().next() {
            let is_special = !is_quoted && !is_escaped;
            let is_duplication = c == '&' && self.text[..self.at].ends_with('>');
            let ends = c == '&' && !is_duplication || c == '|' || c == ')' && self.parentheses > 0;
            if c == '\n' && !is_escaped || is_special && ends {
                break;
            }
            is_quoted ^= c == '"' && !is_escaped;
            is_redirected |= is_special && (c == '>' || c == '<');
            is_escaped = is_special && c == '^';
            if !is_escaped && !is_redirected && c != '\n' {
                plain.push(self.text, self.at..self.at + c.len_utf8());
            }
            self.at += c.len_utf8();
        }
        plain
    }
}

fn unquoted(text: &MappedText) -> MappedText {
    match text.rfind('"') {
        Some(last) if text.starts_with('"') => {
            text.slice(1..if last > 0 { last } else { text.len() })
        }
        _ => text.clone(),
    }
}

fn set(arguments: &MappedText) -> Option<Step> {
    // `/a` computes arithmetic, and `/p` asks the user.
    let is_computed = arguments.starts_with('/') && arguments.is_char_boundary(2);
    let pair = unquoted(&if is_computed {
        arguments.after(2).trimmed()
    } else {
        arguments.clone()
    });
    let sign = pair.find('=')?;
    let (name, value) = (pair.slice(0..sign).trimmed(), pair.after(sign + 1));
    Some(if is_computed {
        Step::export(name, ValueExpr::unknown(), Syntax::Batch)
    } else if name.len() < sign {
        Step::lost(
            name,
            expand(&unquoted(&value.trimmed())),
            Loss::Spaces,
            Syntax::Batch,
        )
    } else if value.is_empty() {
        Step::Unset(name.to_ascii_uppercase())
    } else {
        Step::export(name, expand(&value), Syntax::Batch)
    })
}

/// Reads `%NAME%`, `!NAME!` and `%%`.
fn expand(text: &MappedText) -> ValueExpr {
    // The host of a script fills these in, as with `$(name)` in a pipeline.
    if let Some(gap) = text.find('$') {
        return expand(&text.slice(0..gap)).followed_by(ValueExpr::unknown());
    }
    let mut value = ValueExpr::default();
    let mut at = 0;
    while let Some(mark) = text[at..].find(['%', '!']).map(|found| at + found) {
        value.push_text(text, at..mark);
        let after = &text[mark + 1..];
        let name = &after[..name_length(after)];
        let is_closed = after[name.len()..].starts_with(&text[mark..=mark]);
        if !is_closed || name.is_empty() && after.len() > 1 {
            let is_argument = after.trim_start_matches('~').parse::<u8>().is_ok();
            value.0.push(if is_argument {
                ValuePart::Argument
            } else {
                ValuePart::Unknown
            });
            return value;
        }
        if name.is_empty() {
            value.push_text(text, mark..mark + 1);
        } else {
            value
                .0
                .push(ValuePart::Variable(name.to_ascii_uppercase(), None));
        }
        at = mark + name.len() + 2;
    }
    if at < text.len() || value.0.is_empty() {
        value.push_text(text, at..text.len());
    }
    value
}
