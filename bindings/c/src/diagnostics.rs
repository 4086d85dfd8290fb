//! Findings about settings.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use allocconf::Diagnostics;

use crate::argument::{item_at, output};
use crate::status::{Result, Status, boundary};
use crate::table::{Kind, Table};
use crate::text::{Lent, Strings};

/// A list of findings about settings, which may be empty. It never changes.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct DiagnosticsHandle {
    pub id: u64,
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Severity {
    /// Worth knowing.
    Note = 0,
    /// A setting is ignored, deprecated or dangerous.
    Warning = 1,
    /// The settings were refused.
    Error = 2,
}

/// A place in the input, lent with what points to it. Later releases may add fields at the end.
#[repr(C)]
pub struct Location {
    /// A path, a variable's name, the name of some TOML, "--set" for an override, or "run-time update".
    pub source: Lent,
    /// From 1.
    pub line: usize,
    /// In characters, from 1. In a variable it counts from the start of the value.
    pub column: usize,
}

/// One finding, lent by its list. Later releases may add fields at the end.
#[repr(C)]
pub struct Diagnostic {
    /// Its kind, such as "unknown-key", which stays the same from release to release.
    pub code: Lent,
    /// What is wrong, in one line.
    pub message: Lent,
    /// What to do about it, or NULL.
    pub help: Lent,
    /// All of it, with the offending text underlined, and no newline at the end.
    pub rendered: Lent,
    /// The offending text, or NULL.
    pub location: Option<Box<Location>>,
    pub severity: Severity,
}

impl Location {
    pub(crate) fn new(at: &allocconf::Location, strings: &mut Strings) -> Box<Self> {
        Box::new(Self {
            source: strings.keep(at.source()),
            line: at.line(),
            column: at.column(),
        })
    }
}

impl Diagnostic {
    fn new(finding: &allocconf::Diagnostic, strings: &mut Strings) -> Self {
        Self {
            code: strings.keep(finding.code().name()),
            message: strings.keep(finding.message()),
            help: finding.help().map_or(Lent::NULL, |help| strings.keep(help)),
            rendered: strings.keep(&finding.render(false)),
            location: finding.location().map(|at| Location::new(at, strings)),
            severity: match finding.severity() {
                allocconf::Severity::Note => Severity::Note,
                allocconf::Severity::Warning => Severity::Warning,
                allocconf::Severity::Error => Severity::Error,
            },
        }
    }
}

struct List {
    items: Vec<Diagnostic>,
    plain: Lent,
    colored: Lent,
    _strings: Strings,
}

static LISTS: Table<List> = Table::new(Kind::Diagnostics);

/// The optional `diagnostics` output of a call.
pub(crate) struct Report<'a>(Option<&'a mut DiagnosticsHandle>);

impl<'a> Report<'a> {
    pub(crate) fn to(place: Option<&'a mut MaybeUninit<DiagnosticsHandle>>) -> Self {
        Self(place.map(|place| place.write(DiagnosticsHandle::default())))
    }

    /// Hands over the errors of a failure, or the `warnings` of a success.
    pub(crate) fn of<T>(
        self,
        outcome: std::result::Result<T, Diagnostics>,
        warnings: impl FnOnce(&T) -> Diagnostics,
    ) -> Result<T> {
        if let Some(handle) = self.0 {
            let findings = outcome.as_ref().map_or_else(Clone::clone, warnings);
            let mut strings = Strings::default();
            handle.id = LISTS.insert(List {
                items: (findings.iter())
                    .map(|finding| Diagnostic::new(finding, &mut strings))
                    .collect(),
                plain: strings.keep(&findings.render(false)),
                colored: strings.keep(&findings.render(true)),
                _strings: strings,
            })?;
        }
        outcome.map_err(|errors| Status::InvalidSettings.because(errors))
    }
}

/// The number of findings.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_diagnostics_count(
    diagnostics: DiagnosticsHandle,
    count: Option<&mut MaybeUninit<usize>>,
) -> Status {
    boundary(|| {
        let count = output(count, "count")?;
        *count = LISTS.get(diagnostics.id)?.items.len();
        Ok(())
    })
}

/// One finding, by an index from 0. `*diagnostic` lasts until the list is destroyed.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_diagnostics_at(
    diagnostics: DiagnosticsHandle,
    index: usize,
    diagnostic: Option<&mut MaybeUninit<*const Diagnostic>>,
) -> Status {
    boundary(|| {
        let diagnostic = output(diagnostic, "diagnostic")?;
        *diagnostic = item_at(&LISTS.get(diagnostics.id)?.items, index)?;
        Ok(())
    })
}

/// All the findings as `allocconf check` prints them, with ANSI colours if `color` is true.
/// `*text` is "" if there is none, and lasts until the list is destroyed.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_diagnostics_render(
    diagnostics: DiagnosticsHandle,
    color: bool,
    text: Option<&mut MaybeUninit<*const c_char>>,
) -> Status {
    boundary(|| {
        let text = output(text, "text")?;
        let list = LISTS.get(diagnostics.id)?;
        *text = if color { list.colored } else { list.plain }.0;
        Ok(())
    })
}

/// Destroys a list, and all that it lent.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_diagnostics_destroy(diagnostics: DiagnosticsHandle) -> Status {
    boundary(|| LISTS.destroy(diagnostics.id))
}
