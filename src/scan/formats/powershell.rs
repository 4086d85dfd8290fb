//! PowerShell: `$env:NAME = ...`, and the blocks around it.

use super::context::ReadContext;
use super::{later_steps, program};
use crate::scan::script::{
    AssignedTo, Loss, Step, ValueExpr, ValuePart, is_name_character, local_key, name_length,
};
use crate::scan::syntax::Syntax;
use crate::scan::text::MappedText;

enum Token {
    /// A command, a keyword, a number or a bare argument.
    Word(MappedText),
    String(ValueExpr),
    /// With its scope, as in `env:NAME`.
    Variable(MappedText),
    Sign(char),
}

pub(super) fn read(context: &mut ReadContext, text: &MappedText) -> Vec<Step> {
    let mut parser = PowerShellParser {
        context,
        text,
        at: 0,
    };
    let mut steps = Vec::new();
    while parser.at < text.len() {
        steps.append(&mut parser.block());
    }
    steps
}

struct PowerShellParser<'a> {
    context: &'a mut ReadContext,
    text: &'a MappedText,
    at: usize,
}

impl<'a> PowerShellParser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn skip_past(&mut self, closer: &str) {
        self.at += self
            .rest()
            .find(closer)
            .map_or(self.rest().len(), |at| at + closer.len());
    }

    /// The statements up to the closing brace.
    fn block(&mut self) -> Vec<Step> {
        let (mut steps, mut tokens) = (Vec::new(), Vec::new());
        let mut parentheses = 0_usize;
        let mut start = self.at;
        loop {
            if tokens.is_empty() {
                start = self.at;
            }
            match self.token() {
                None | Some(Token::Sign('}')) => {
                    self.note_uses(start, &tokens, &mut steps);
                    self.statement(&tokens, &mut steps);
                    return steps;
                }
                Some(Token::Sign('{')) => {
                    if !self.context.descend(self.text, self.at) {
                        self.at = self.text.len();
                        return steps;
                    }
                    // Nothing may come between an `if` and its `elseif`.
                    if keyword(tokens.first()) != "elseif" {
                        self.note_uses(start, &tokens, &mut steps);
                    }
                    let body = self.block();
                    self.context.ascend();
                    self.attach(&std::mem::take(&mut tokens), body, &mut steps);
                }
                // The brace of a block may be on the next line.
                Some(Token::Sign('\n'))
                    if tokens.is_empty() || self.rest().trim_start().starts_with('{') => {}
                Some(Token::Sign('\n' | ';')) if parentheses == 0 => {
                    self.note_uses(start, &tokens, &mut steps);
                    self.statement(&std::mem::take(&mut tokens), &mut steps);
                }
                Some(Token::Sign('\n')) => {}
                Some(token) => {
                    match token {
                        Token::Sign('(') => parentheses += 1,
                        Token::Sign(')') => parentheses = parentheses.saturating_sub(1),
                        _ => {}
                    }
                    tokens.push(token);
                }
            }
        }
    }

    /// The statement since `start` may run a command in parentheses, or save a setting to a file.
    fn note_uses(&self, start: usize, tokens: &[Token], steps: &mut Vec<Step>) {
        let written = &self.text[start..self.at];
        let is_command = |pair: &[Token]| match pair {
            [Token::Sign('('), Token::Word(_) | Token::Sign('&')] => true,
            [_, Token::Word(_)] => keyword(pair.first()) == "in",
            _ => false,
        };
        let uses = written.contains("$(")
            || tokens.windows(2).any(is_command)
            || later_steps::passes_setting_on(written);
        if uses && !tokens.is_empty() {
            steps.push(Step::ReadExports);
        }
    }

    fn attach(&mut self, head: &[Token], body: Vec<Step>, steps: &mut Vec<Step>) {
        match (&*keyword(head.first()), steps.last_mut()) {
            ("else" | "elseif", Some(Step::Branch(arms))) => arms.push(body),
            ("function" | "filter", _) => steps.push(Step::Function(body)),
            _ => {
                if let [Token::Variable(name), Token::Sign('='), ..] = head {
                    steps.push(assign(name, ValueExpr::unknown()));
                }
                steps.push(Step::optional(body));
            }
        }
    }

    fn statement(&mut self, tokens: &[Token], steps: &mut Vec<Step>) {
        let first = keyword(tokens.first());
        match (&*first, tokens) {
            (_, []) => {}
            (_, [Token::Variable(name), Token::Sign('='), value @ ..]) => {
                if matches!(value.first(), Some(Token::Word(_) | Token::Sign('&' | '(')))
                    && value.len() > 1
                {
                    steps.push(Step::MayRead);
                }
                steps.push(assign(name, expression(value)));
            }
            (
                _,
                [
                    Token::Variable(name),
                    Token::Sign('+'),
                    Token::Sign('='),
                    value @ ..,
                ],
            ) => {
                let earlier = ValueExpr::variable(key(name), None);
                steps.push(assign(name, earlier.followed_by(expression(value))));
            }
            ("set" | "export", [_, Token::Word(name), Token::Sign('='), ..]) => {
                let command = if first == "set" { "set" } else { "export" };
                let value = match &tokens[3..] {
                    [Token::Word(word)] => ValueExpr::literal(word.clone()),
                    value => expression(value),
                };
                steps.push(Step::lost(
                    name.clone(),
                    value,
                    Loss::OtherShell(command),
                    Syntax::PowerShell,
                ));
            }
            ("exit" | "return" | "throw", _) => steps.push(Step::Exit),
            (".", _) => steps.extend(Step::unknown_code()),
            (_, [Token::Variable(name), Token::Sign('+'), Token::Sign('+')]) => {
                steps.push(assign(name, ValueExpr::unknown()));
            }
            (_, [Token::Variable(name), Token::Word(operator), ..])
                if ["*", "/", "-", "%", "--"].contains(&&**operator) =>
            {
                steps.push(assign(name, ValueExpr::unknown()));
            }
            (_, [_, Token::Sign('('), name, Token::Sign(','), value, ..])
                if first.ends_with("::setenvironmentvariable") =>
            {
                let name = argument(name).as_text().cloned();
                steps.push(Step::MayRead);
                steps.extend(
                    name.map(|name| Step::export(name, argument(value), Syntax::PowerShell)),
                );
            }
            ("remove-item" | "set-item", _) => {
                let mut words = tokens[1..]
                    .iter()
                    .map(argument)
                    .filter(|word| !word.head().starts_with('-'));
                let path = words.next().unwrap_or_default();
                let Some(name) = path.as_text().and_then(in_environment) else {
                    return;
                };
                steps.push(match words.next().filter(|_| first == "set-item") {
                    Some(value) => Step::export(name, value, Syntax::PowerShell),
                    None => Step::Unset(name.to_ascii_uppercase()),
                });
            }
            _ => {
                let words = tokens
                    .iter()
                    .filter(|token| !matches!(token, Token::Sign(_)));
                let line: Vec<ValueExpr> = words.map(argument).collect();
                steps.extend(program::run_words(self.context, &line));
            }
        }
    }

    fn token(&mut self) -> Option<Token> {
        loop {
            let rest = self.rest();
            let c = rest.chars().next()?;
            match c {
                '`' if rest[1..].starts_with('\n') => self.at += 2,
                '<' if rest[1..].starts_with('#') => self.skip_past("#>"),
                '#' => self.at += rest.find('\n').unwrap_or(rest.len()),
                '@' if rest[1..].starts_with(['"', '\'']) => {
                    self.skip_past(&format!("\n{}@", &rest[1..2]));
                    return Some(Token::String(ValueExpr::unknown()));
                }
                _ if c != '\n' && c.is_whitespace() => self.at += c.len_utf8(),
                _ if is_single_quote(c) || is_double_quote(c) => {
                    return Some(Token::String(self.string(c)));
                }
                '$' => return Some(self.variable_or_boolean()),
                '\n' => {
                    self.at = self.text.len() - rest.trim_start().len();
                    return Some(Token::Sign(c));
                }
                _ if is_sign(c) => {
                    self.at += 1;
                    return Some(Token::Sign(c));
                }
                _ => {
                    let ends = |c: char| {
                        is_sign(c) || c.is_whitespace() || is_single_quote(c) || is_double_quote(c)
                    };
                    let start = self.at;
                    self.at += rest.find(ends).unwrap_or(rest.len());
                    return Some(Token::Word(self.text.slice(start..self.at)));
                }
            }
        }
    }

    fn variable_or_boolean(&mut self) -> Token {
        let start = self.at;
        let name = self.variable();
        let Some(word) = ["True", "False"]
            .into_iter()
            .find(|word| word.eq_ignore_ascii_case(&name))
        else {
            return Token::Variable(name);
        };
        let mut text = MappedText::default();
        text.push_as(word, self.text, start..self.at);
        Token::String(ValueExpr::literal(text))
    }

    fn variable(&mut self) -> MappedText {
        let is_braced = self.rest().starts_with("${");
        let start = self.at + 1 + usize::from(is_braced);
        let rest = &self.text[start..];
        let mut length = name_length(rest);
        if rest[length..].starts_with(':') && rest[length + 1..].starts_with(is_name_character) {
            length += 1 + name_length(&rest[length + 1..]);
        }
        self.at = start + length + usize::from(is_braced && rest[length..].starts_with('}'));
        self.text.slice(start..start + length)
    }

    fn string(&mut self, opener: char) -> ValueExpr {
        let expands = is_double_quote(opener);
        let closes = if expands {
            is_double_quote
        } else {
            is_single_quote
        };
        self.at += opener.len_utf8();
        let mut value = ValueExpr::literal(self.text.slice(self.at..self.at));
        while let Some(c) = self.rest().chars().next() {
            let next = self.rest()[c.len_utf8()..].chars().next();
            if expands && c == '$' {
                value
                    .0
                    .push(ValuePart::Variable(key(&self.variable()), None));
                continue;
            }
            let is_escape = closes(c) && next.is_some_and(closes) || expands && c == '`';
            let kept = match next {
                Some(next) if is_escape => {
                    self.at += c.len_utf8();
                    next
                }
                _ => c,
            };
            self.at += kept.len_utf8();
            if is_escape && kept.is_alphanumeric() {
                value.0.push(ValuePart::Unknown);
            } else if closes(c) && !is_escape {
                return value;
            } else {
                value.push_text(self.text, self.at - kept.len_utf8()..self.at);
            }
        }
        ValueExpr::unknown()
    }
}

fn is_sign(c: char) -> bool {
    "\n;{}(),=+&|".contains(c)
}

// PowerShell takes typographic quotes for plain ones.
fn is_single_quote(c: char) -> bool {
    matches!(c, '\'' | '\u{2018}' | '\u{2019}')
}

fn is_double_quote(c: char) -> bool {
    matches!(c, '"' | '\u{201c}' | '\u{201d}')
}

fn keyword(token: Option<&Token>) -> String {
    match token {
        Some(Token::Word(word)) => word.to_ascii_lowercase(),
        _ => String::new(),
    }
}

/// The name in `env:NAME` or `Env:\NAME`.
fn in_environment(path: &MappedText) -> Option<MappedText> {
    path.get(..4)
        .filter(|drive| drive.eq_ignore_ascii_case("env:"))?;
    Some(path.after(path.len() - path[4..].trim_start_matches(['\\', '/']).len()))
}

fn key(variable: &MappedText) -> String {
    in_environment(variable).map_or_else(|| local_key(variable), |name| name.to_ascii_uppercase())
}

fn assign(variable: &MappedText, value: ValueExpr) -> Step {
    let is_empty = match &value.0[..] {
        [ValuePart::Literal(text)] => text.is_empty(),
        [ValuePart::Variable(key, _)] => key.eq_ignore_ascii_case("$null"),
        _ => false,
    };
    match in_environment(variable) {
        Some(name) if is_empty => Step::Unset(name.to_ascii_uppercase()),
        Some(name) => Step::export(name, value, Syntax::PowerShell),
        None => Step::set(
            variable.clone(),
            value,
            AssignedTo::Local,
            Syntax::PowerShell,
        ),
    }
}

fn argument(token: &Token) -> ValueExpr {
    match token {
        Token::Word(word) => ValueExpr::literal(word.clone()),
        Token::String(value) => value.clone(),
        Token::Variable(name) => ValueExpr::variable(key(name), None),
        Token::Sign(_) => ValueExpr::unknown(),
    }
}

/// A number, or strings and variables joined by `+`.
fn expression(tokens: &[Token]) -> ValueExpr {
    if let [Token::Word(number)] = tokens
        && number.chars().all(|c| c.is_ascii_digit() || c == '.')
    {
        return ValueExpr::literal(number.clone());
    }
    let terms = tokens.split(|token| matches!(token, Token::Sign('+')));
    terms.fold(ValueExpr::default(), |sum, term| match term {
        [token @ (Token::String(_) | Token::Variable(_))] => sum.followed_by(argument(token)),
        _ => sum.followed_by(ValueExpr::unknown()),
    })
}
