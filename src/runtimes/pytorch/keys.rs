//! What to say about a key that the parsers do not use.

use super::parser::Parsers;
use super::{CUDA_CONF, HIP_CONF, cuda, mps};
use crate::allocators::config::mps as own;
use crate::diagnostic::similar::{help_beyond_renaming, similar};
use crate::diagnostic::text::{is_space, listed, quoted};
use crate::diagnostic::{Code, Diagnostic, Fix};
use crate::runtimes::table::{Parser, Place, Row};
use crate::runtimes::verdict::Written;
use crate::settings::flag::{FlagValue, Kind, Value};

/// An item that is no pair, or a key that this release lacks. It does not yet say what PyTorch makes of it.
pub(super) fn unknown(parsers: &Parsers, written: &Written, product: &str) -> Diagnostic {
    let key = written.key.text();
    if let Some(row) = parsers.runtime.key(key) {
        let error = Diagnostic::error(
            Code::UnknownKey,
            format!("{product} has no key {}", written.name()),
        )
        .at(&written.key, format!("read {}", row.lifetime));
        return written.suggest_removal(
            error,
            &format!("use PyTorch {} or later, or ", row.lifetime.first_seen),
        );
    }
    if let Some(row) = parsers.row(&key.replace(is_space, "")) {
        let error = Diagnostic::error(
            Code::Syntax,
            format!("the key {} has white space in it", written.name()),
        );
        return error.at(&written.key, "not one word").with_fix(
            format!("write {}", quoted(row.name())),
            Fix::replace(&written.key, row.name()),
        );
    }
    if !key.contains(char::is_alphabetic) || bool::parse(key).is_ok() {
        let item = written.key.through(&written.value);
        let error = Diagnostic::error(
            Code::Syntax,
            format!("expected `key:value`, found {}", quoted(item.text())),
        );
        return written.suggest_removal(error.at(&item, "has no key"), "give it a key, or ");
    }
    advise(
        parsers,
        written,
        Diagnostic::error(Code::UnknownKey, format!("unknown key {}", written.name())),
    )
}

/// A key that the MPS parser steps over.
pub(super) fn skipped(parsers: &Parsers, written: &Written) -> Diagnostic {
    let message = format!("{} is ignored on a Mac", written.name());
    advise(
        parsers,
        written,
        Diagnostic::warning(Code::NoEffect, message),
    )
}

fn advise(parsers: &Parsers, written: &Written, finding: Diagnostic) -> Diagnostic {
    let key = written.key.text();
    let is_mac = parsers.parsers == [Parser::Mps];
    let owner = match own::GROUP.flag(key) {
        _ if cuda::RUNTIME.key(key).is_some() => Some("a key of the CUDA allocator"),
        _ if mps::RUNTIME.key(key).is_some() => Some("a key of the MPS allocator"),
        Some(_) => Some("not a key of stock PyTorch"),
        None => None,
    };
    let names = parsers
        .runtime
        .keys()
        .map(Row::name)
        .filter(|name| parsers.row(name).is_some());
    let meant = if owner.is_some() {
        Vec::new()
    } else {
        similar(key, names.clone())
    };
    let finding = finding.at(&written.key, owner.unwrap_or("no such setting"));
    match meant[..] {
        [name] => match help_beyond_renaming(key, name) {
            Some(help) => written.suggest_removal(finding, &format!("{help}; or ")),
            None => finding.with_fix(
                format!("did you mean {}?", quoted(name)),
                Fix::replace(&written.key, name),
            ),
        },
        [] if is_mac => {
            let note = format!(
                "the only key here is {}; {}",
                listed(names, "and"),
                parsers.runtime.hint
            );
            written.suggest_removal(finding.with_note(note), "")
        }
        [] => written.suggest_removal(
            finding.with_note(format!("the keys are {}", listed(names, "and"))),
            "",
        ),
        _ => written.suggest_removal(finding, &format!("write {}, or ", listed(meant, "or"))),
    }
}

pub(super) fn without_value(row: &Row, written: &Written, has_colon: bool) -> Diagnostic {
    let error = Diagnostic::error(
        Code::InvalidValue,
        format!("{} has no value", written.name()),
    )
    .at(&written.key, "needs a value");
    // Naming a switch can only mean turning it on.
    match row
        .spell(&Value::Bool(true))
        .filter(|_| *row.flag().kind() == Kind::Bool)
    {
        Some(on) => {
            let addition = if has_colon {
                on.clone()
            } else {
                format!(":{on}")
            };
            let help = format!("write {}", quoted(&format!("{}:{on}", written.key.text())));
            error.with_fix(help, Fix::replace(&written.value, addition))
        }
        None => written.suggest_removal(error.with_note(row.flag().summary()), "give it one, or "),
    }
}

/// A real key whose parser reads another variable. Only the HIP name parts the two parsers.
pub(super) fn misplaced(row: &Row, written: &Written) -> Diagnostic {
    let (code, reason) = if row.place == Place::Key(Parser::Cuda) {
        (
            Code::NoEffect,
            format!("an NVIDIA build does not look for it in `{HIP_CONF}`"),
        )
    } else {
        (
            Code::HiddenVariable,
            format!("`{HIP_CONF}` is set, and is searched for it instead"),
        )
    };
    let warning = Diagnostic::warning(code, format!("{} is ignored: {reason}", written.name()))
        .at(&written.key, "has no effect");
    written.suggest_removal(
        warning,
        &format!("put all the settings in `{CUDA_CONF}`, or "),
    )
}
