//! Puts the result of a search into the text of a config file.

use toml_edit::{DocumentMut, Item, Table};

use super::key::{Tunable, UNSET};
use super::result::Tuning;
use super::runtime::TunedRuntime;
use crate::runtimes::Delivery;
use crate::settings::flag::{FlagInfo, Layer, Spelling, Value};
use crate::settings::source::{Environment, Sources};

/// A config file with a search's result in it.
pub(crate) struct UpdatedConfig {
    pub(crate) text: String,
    /// The variables that are set now, and would override what was written.
    pub(crate) overriding_variables: Vec<String>,
}

impl TunedRuntime {
    /// `text`, which is a config file called `name`, with the settings of `tuning`. Its comments and
    /// its other keys stay. `environment` is the user's own.
    pub(crate) fn updated_config(
        &self,
        tuning: &Tuning,
        name: &str,
        text: &str,
        environment: &Environment,
    ) -> Result<UpdatedConfig, String> {
        let entries = self.entries(tuning);
        let mut document: DocumentMut = text.parse().map_err(|error| format!("{error}"))?;
        for (flag, value) in &entries {
            set(&mut document, flag, value.as_ref())
                .ok_or_else(|| format!("`{}` is not a table", flag.table()))?;
        }
        let text = document.to_string();

        let file = Sources::new().toml_text(name, text.as_str());
        let alone = self.target.resolve(&file, Delivery::Exported, &self.device);
        let mut errors = alone.diagnostics.iter().filter(|_| !alone.starts);
        if let Some(error) = errors.find(|it| it.severity() == crate::diagnostic::Severity::Error) {
            return Err(format!(
                "the result would not be valid: {}",
                error.message()
            ));
        }
        let sources = file.environment(environment.clone());
        let resolved = (self.target).resolve(&sources, Delivery::Exported, &self.device);
        let mut overriding_variables: Vec<String> = (resolved.settings.iter())
            .filter(|setting| {
                let key = resolved.config_key(setting);
                (entries.iter()).any(|(flag, value)| {
                    std::ptr::eq(*flag, key) && value.as_ref() != Some(setting.value())
                })
            })
            .filter_map(|setting| setting.location().filter(|at| at.source.is_variable))
            .map(|at| at.source().to_owned())
            .collect();
        overriding_variables.dedup();
        Ok(UpdatedConfig {
            text,
            overriding_variables,
        })
    }

    /// The keys to write, where `None` removes one. Besides the changes, these are the allocator's
    /// settings from variables, arguments and a snapshot, since the result was measured with them.
    fn entries(&self, tuning: &Tuning) -> Vec<(&'static FlagInfo, Option<Value>)> {
        let resolved = self.resolve();
        let shapes_memory = |flag: &FlagInfo| {
            self.is_cuda()
                || Tunable::OF_MACS
                    .iter()
                    .any(|it| std::ptr::eq(it.flag(), flag))
        };
        let given = (resolved
            .settings
            .iter()
            .filter(|it| it.layer() > Layer::File))
        .map(|it| (resolved.config_key(it), Some(it.value().clone())))
        .filter(|(flag, _)| shapes_memory(flag));
        let held = (self.held.iter()).map(|(flag, value)| (*flag, Some(value.clone())));
        let changed = tuning.changes.iter().map(|(key, text)| {
            (
                key.flag(),
                key.flag().parse(text).ok().filter(|_| text != UNSET),
            )
        });
        let mut entries: Vec<(&FlagInfo, _)> = Vec::new();
        for (flag, value) in given.chain(held).chain(changed) {
            entries.retain(|(other, _)| !std::ptr::eq(*other, flag));
            entries.push((flag, value));
        }
        entries
    }
}

/// Sets or removes one key. `None` if its table is something else.
fn set(document: &mut DocumentMut, flag: &FlagInfo, value: Option<&Value>) -> Option<()> {
    let Some(value) = value else {
        remove(document, flag);
        return Some(());
    };
    let mut new: toml_edit::Value = Spelling::Toml.value(flag, value).parse().ok()?;
    if !document.contains_key(flag.table()) {
        // Comments at the end of the file stay above the new table, where they were written.
        let mut table = Table::new();
        let comments = document.trailing().as_str().unwrap_or_default().trim_end();
        if !comments.is_empty() {
            table.decor_mut().set_prefix(format!("{comments}\n\n"));
            document.set_trailing("");
        }
        document.insert(flag.table(), Item::Table(table));
    }
    let table = document.get_mut(flag.table())?.as_table_like_mut()?;
    match table.get_mut(flag.name()).and_then(Item::as_value_mut) {
        Some(old) => {
            *new.decor_mut() = old.decor().clone();
            *old = new;
        }
        None => drop(table.insert(flag.name(), Item::Value(new))),
    }
    Some(())
}

/// Removes one key. The comments above it and beside it move to the end of the file.
fn remove(document: &mut DocumentMut, flag: &FlagInfo) -> Option<()> {
    let table = document.get_mut(flag.table())?.as_table_like_mut()?;
    let (key, item) = table.get_key_value(flag.name())?;
    let decorations = [key.leaf_decor().prefix(), item.as_value()?.decor().suffix()];
    let comments: String = (decorations.into_iter().flatten())
        .filter_map(|text| Some(text.as_str()?.trim()).filter(|text| !text.is_empty()))
        .flat_map(|text| [text, "\n"])
        .collect();
    table.remove(flag.name());
    let trailing = document.trailing().as_str().unwrap_or_default();
    document.set_trailing(comments + trailing);
    Some(())
}
