//! An explicit list of flags that share a table.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};

use super::doc_comment::unwrap_doc;
use super::handle::ErasedFlag;
use super::{FlagInfo, GroupView, Rules};

/// The options of a group, as [`define_flags!`](crate::define_flags) takes them.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GroupSpec {
    pub(crate) table: &'static str,
    pub(crate) doc: &'static str,
    pub(crate) conf_variable: Option<&'static str>,
    pub(crate) argument_prefix: Option<&'static str>,
    pub(crate) rules: Option<fn(&mut Rules<'_>)>,
    pub(crate) legacy_advice: Option<&'static str>,
    pub(crate) claims: Option<fn(&str) -> bool>,
    pub(crate) explain_key: Option<fn(&str) -> Option<&'static str>>,
    /// The group that this one renames.
    pub(crate) original: Option<&'static Group>,
}

// A spec never changes, and each flag of the group that it renames holds a whole value at all times.
impl UnwindSafe for GroupSpec {}
impl RefUnwindSafe for GroupSpec {}

impl GroupSpec {
    #[doc(hidden)]
    pub const fn new(table: &'static str, doc: &'static str) -> Self {
        Self {
            table,
            doc,
            conf_variable: None,
            argument_prefix: None,
            rules: None,
            legacy_advice: None,
            claims: None,
            explain_key: None,
            original: None,
        }
    }

    /// A variable that sets any of the group's flags, as `key:value,key:value`.
    pub const fn conf_variable(mut self, name: &'static str) -> Self {
        self.conf_variable = Some(name);
        self
    }

    /// Names each flag's command-line argument `--PREFIXname`. Without this it is `--table.name`.
    ///
    /// An unknown argument that starts with the prefix is an error, unless the prefix is empty.
    pub const fn argument_prefix(mut self, prefix: &'static str) -> Self {
        self.argument_prefix = Some(prefix);
        self
    }

    /// A function that checks the final values against each other.
    pub const fn rules(mut self, rules: fn(&mut Rules<'_>)) -> Self {
        self.rules = Some(rules);
        self
    }

    /// A caveat for the start of the help that a legacy variable's warning gives. A comma follows it.
    pub(crate) const fn legacy_advice(mut self, advice: &'static str) -> Self {
        self.legacy_advice = Some(advice);
        self
    }

    /// Selects the unknown variables that were clearly meant for this group, even if they resemble
    /// no real name. They get a warning, as misspelt names do. It is given names in upper case.
    pub(crate) const fn claims_variables(mut self, claims: fn(&str) -> bool) -> Self {
        self.claims = Some(claims);
        self
    }

    /// Recognises keys that users bring over from other programs. Its sentence replaces the did-you-mean.
    pub(crate) const fn explains_keys(mut self, explain: fn(&str) -> Option<&'static str>) -> Self {
        self.explain_key = Some(explain);
        self
    }

    /// What the command-line arguments of its flags start with, dashes included.
    pub(crate) fn argument_start(&self) -> String {
        match self.argument_prefix {
            Some(prefix) => format!("--{prefix}"),
            None => format!("--{}.", self.table),
        }
    }
}

/// The flags of one TOML table, declared by [`define_flags!`](crate::define_flags).
///
/// A program names its groups when it makes a [`Registry`](crate::Registry), so the linker cannot
/// lose one. A runtime's own table should be `runtime.NAME`, which other readers of the file skip.
pub struct Group {
    pub(crate) spec: GroupSpec,
    pub(crate) members: &'static [ErasedFlag],
}

impl Group {
    #[doc(hidden)]
    pub const fn new(spec: GroupSpec, members: &'static [ErasedFlag]) -> Self {
        Self { spec, members }
    }

    /// The name of its table, which is also the prefix of its keys.
    pub fn table(&self) -> &'static str {
        self.spec.table
    }

    /// Its doc comment.
    pub fn doc(&self) -> String {
        unwrap_doc(self.spec.doc)
    }

    /// The variable that holds its conf string.
    pub fn conf_variable(&self) -> Option<&'static str> {
        self.spec.conf_variable
    }

    pub(crate) fn view(&self) -> GroupView<'_> {
        (&self.spec, self.flags().collect())
    }

    /// Its flags, in the order of their declarations.
    pub fn flags(&self) -> impl Iterator<Item = &'static FlagInfo> + Clone + use<> {
        self.members.iter().map(|member| member.0.info())
    }

    /// The flag with this key in the group's table.
    pub(crate) fn flag(&self, name: &str) -> Option<&'static FlagInfo> {
        self.flags().find(|flag| flag.name() == name)
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(&self.table()).finish()
    }
}
