//! The declarations file: flags as data. The C, C++ and Python interfaces declare flags through it too.

mod fields;
mod flag;
mod write;

use std::sync::Arc;

use toml::de::DeTable;

use self::fields::Fields;
use crate::diagnostic::text::{listed, quoted};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Location, SourceText};
use crate::settings::flag::{FieldPath, Group, GroupData, GroupSpec, Registry, join_key, validate};
use crate::settings::source::{RUNTIME_TABLE, SHIPPED_TABLES, parser_error};

/// The version of the file's format.
const FORMAT: &str = "1";
const FILE_FIELDS: &[&str] = &["format", "shipped", "group"];
const GROUP_FIELDS: &[&str] = &["table", "doc", "conf_variable", "argument_prefix", "flag"];
const RENAMED_GROUP_FIELDS: &[&str] = &["table", "renames", "conf_variable"];

/// The registry that `files` declare together. They may select and rename the `shipped` groups.
pub(crate) fn read(
    files: &[Arc<SourceText>],
    shipped: &[&'static Group],
) -> Result<Registry, Diagnostics> {
    let mut reader = Reader {
        shipped,
        selected: None,
        groups: Vec::new(),
        errors: Diagnostics::default(),
    };
    files.iter().for_each(|file| reader.file(file));
    reader.finish()
}

struct Reader<'a> {
    shipped: &'a [&'static Group],
    /// The shipped groups that the files ask for, if any of them has a list.
    selected: Option<Vec<&'static Group>>,
    groups: Vec<(GroupData, Places)>,
    errors: Diagnostics,
}

/// Where the fields of a group and of each of its flags are written.
struct Places {
    group: fields::Places,
    flags: Vec<fields::Places>,
}

impl Reader<'_> {
    fn file(&mut self, file: &Arc<SourceText>) {
        let root = match DeTable::parse(&file.text) {
            Ok(root) => root,
            Err(error) => {
                let at = file.at(error.span().unwrap_or_default());
                return self.errors.push(parser_error(&at, &error));
            }
        };
        let mut fields = Fields::new(root.get_ref(), file.at(0..0), "the file");
        // The fields of another format would only cause misleading errors.
        if has_known_format(&mut fields) {
            fields.refuse_others(FILE_FIELDS);
            if let Some(names) = fields.texts("shipped") {
                let groups = names
                    .iter()
                    .filter_map(|(name, at)| self.shipped_group(name, at));
                let groups: Vec<_> = groups.collect();
                self.selected.get_or_insert_default().extend(groups);
            }
            for mut group in fields.tables("group", "group", "this group") {
                let data = self.group(&mut group);
                self.groups.extend(data);
                self.errors.extend(group.errors);
            }
        }
        self.errors.extend(fields.errors);
    }

    fn shipped_group(&mut self, name: &str, at: &Location) -> Option<&'static Group> {
        let group = self.shipped.iter().find(|group| group.table() == name);
        if group.is_none() {
            let names: Vec<_> = self.shipped.iter().map(|group| group.table()).collect();
            self.errors
                .push(fields::unknown("shipped group", name, at, &names));
        }
        group.copied()
    }

    fn group(&mut self, fields: &mut Fields<'_>) -> Option<(GroupData, Places)> {
        let table = fields.required_text("table");
        if let Some(table) = table.filter(|table| is_reserved(table)) {
            let message = format!("the table {} is reserved", quoted(table));
            let help = format!(
                "name it `{RUNTIME_TABLE}.NAME`, which other readers of the config file skip"
            );
            let at = fields.place("table");
            fields
                .errors
                .push(invalid(message, &at, "allocconf uses this name").with_help(help));
        }
        let conf_variable = fields.variable("conf_variable");
        let mut places = Places {
            group: fields.places(),
            flags: Vec::new(),
        };
        if fields.get("renames").is_some() {
            fields.refuse_others(RENAMED_GROUP_FIELDS);
            let original = self.shipped_group(fields.text("renames")?, &fields.place("renames"))?;
            return Some((GroupData::renamed(original, table?, conf_variable), places));
        }
        fields.refuse_others(GROUP_FIELDS);
        let (doc, argument_prefix) = (fields.doc(), fields.text("argument_prefix"));
        let mut flags = Vec::new();
        for mut flag in fields.tables("flag", "group.flag", "this flag") {
            if let Some(info) = flag::read(&mut flag, table.unwrap_or_default()) {
                flags.push(info);
                places.flags.push(flag.places());
            }
            // C++ and Python generate the text, so its line numbers do not lead their authors to the flag.
            let key = flag.get("key").and_then(|key| key.get_ref().as_str());
            let note = key.map(|key| {
                format!(
                    "in the flag {}",
                    quoted(&join_key(table.unwrap_or_default(), key))
                )
            });
            for mut error in flag.errors {
                error.notes.extend(note.clone());
                fields.errors.push(error);
            }
        }
        let spec = GroupSpec {
            conf_variable,
            argument_prefix,
            ..GroupSpec::new(table?, doc?)
        };
        Some((GroupData { spec, flags }, places))
    }

    fn finish(mut self) -> Result<Registry, Diagnostics> {
        let mut groups = self.shipped.to_vec();
        groups.retain(|&group| {
            let is_it = |other: &Group| std::ptr::eq(group, other);
            let mut renamed = self
                .groups
                .iter()
                .filter_map(|(data, _)| data.spec.original);
            let selected = self.selected.as_deref().unwrap_or(self.shipped);
            selected.iter().any(|it| is_it(it)) && !renamed.any(is_it)
        });
        let declared = self.groups.iter().map(|(data, _)| data.view());
        let views: Vec<_> = groups
            .iter()
            .map(|group| group.view())
            .chain(declared)
            .collect();
        let place = |path: FieldPath| {
            let (_, places) = &self.groups[path.group.checked_sub(groups.len())?];
            let flag = path.flag.and_then(|index| places.flags.get(index));
            Some(flag.unwrap_or(&places.group).of(path.field))
        };
        for error in validate(&views) {
            let mut places = [Some(error.at), error.first]
                .into_iter()
                .flatten()
                .filter_map(place);
            let (at, first) = (places.next(), places.next());
            let mut diagnostic = Diagnostic::error(Code::InvalidDeclaration, error.message)
                .at(at, "")
                .with_related(first, "first declared here");
            if error.first.is_some() && first.is_none() {
                let names = listed(groups.iter().map(|group| group.table()), "and");
                diagnostic = diagnostic.with_help(format!(
                    "a shipped group has it: choose another name, or choose among {names} with `shipped = [...]`"
                ));
            }
            self.errors.push(diagnostic);
        }
        self.errors.tidy();
        self.errors.into_result(())?;
        groups.extend(self.groups.into_iter().map(|(data, _)| data.intern()));
        Ok(Registry::unchecked(&groups))
    }
}

fn invalid(message: String, at: &Location, label: &str) -> Diagnostic {
    Diagnostic::error(Code::InvalidDeclaration, message).at(at, label)
}

fn has_known_format(fields: &mut Fields<'_>) -> bool {
    let at = fields.place("format");
    let error = match fields.get("format") {
        Some(_) if at.text() == FORMAT => return true,
        Some(_) => {
            let message = format!(
                "the format is {}, and this release reads {FORMAT}",
                quoted(at.text())
            );
            invalid(message, &at, "unknown format")
                .with_help(format!("upgrade allocconf, or write `format = {FORMAT}`"))
        }
        None => invalid(
            "this is not a declarations file: it has no `format`".into(),
            &at,
            "",
        )
        .with_help(format!(
            "start it with `format = {FORMAT}`; settings go in the config file"
        )),
    };
    fields.errors.push(error);
    false
}

fn is_reserved(table: &str) -> bool {
    let first = table.split('.').next().unwrap_or_default();
    table == RUNTIME_TABLE || SHIPPED_TABLES.contains(&first)
}
