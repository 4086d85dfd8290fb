//! The flags of the program that embeds allocconf: the shipped ones, or those of `--declarations`.

use std::sync::OnceLock;

use super::foreign_runtimes;
use crate::allocators::config::{self, SHIPPED_GROUPS};
use crate::settings::flag::{Group, Registry};

/// It is set once, because the tables of names that the scanner searches are built from it once.
static REGISTRIES: OnceLock<Registries> = OnceLock::new();

pub(super) struct Registries {
    /// The groups that are not shipped ones.
    #[cfg(feature = "scan")]
    declared: Registry,
    /// The groups that the program loads.
    pub(super) own: Registry,
    /// Those, and the tables of the other runtimes.
    pub(super) own_and_foreign: Registry,
    /// Every table that the config file can hold. The declared ones come first.
    pub(super) all: Registry,
    /// The first and last words of the declared variables, in upper case.
    pub(super) markers: Vec<String>,
}

impl Registries {
    fn new(own: &Registry) -> Self {
        let is_shipped = |group: &Group| SHIPPED_GROUPS.iter().any(|&it| std::ptr::eq(it, group));
        let mut declared = own.groups().to_vec();
        declared.retain(|group| !is_shipped(group));
        let foreign: Vec<_> = foreign_runtimes()
            .flat_map(|it| it.tables)
            .copied()
            .collect();
        let words = |name: &'static str| name.split('_').take(1).chain(name.rsplit('_').take(1));
        let names = Registry::unchecked(&declared);
        let markers = names
            .variables()
            .flat_map(words)
            .filter(|word| !word.is_empty());
        Self {
            #[cfg(feature = "scan")]
            declared: names.clone(),
            own: own.clone(),
            own_and_foreign: Registry::unchecked(&[own.groups(), &foreign].concat()),
            all: Registry::unchecked(&[&declared, SHIPPED_GROUPS, &foreign].concat()),
            markers: markers.map(str::to_ascii_uppercase).collect(),
        }
    }
}

pub(super) fn registries() -> &'static Registries {
    REGISTRIES.get_or_init(|| Registries::new(config::registry()))
}

/// Makes `own` the groups of the `allocconf` target. It fails if other groups are already in use.
pub(crate) fn declare(own: &Registry) -> Result<(), &'static str> {
    let in_use = REGISTRIES.get_or_init(|| Registries::new(own)).own.groups();
    let address = |group: &&Group| std::ptr::from_ref(*group);
    match in_use
        .iter()
        .map(address)
        .eq(own.groups().iter().map(address))
    {
        true => Ok(()),
        false => Err("this process has already used other declarations"),
    }
}

/// `value` with the valid values of declared flags replaced by zeros and spaces, byte for byte.
///
/// A declared string may hold any words, so the scanner must not take them for unrelated text.
#[cfg(feature = "scan")]
pub(crate) fn mask_declared_values(variable: &str, value: &str) -> String {
    use crate::diagnostic::SourceText;
    use crate::settings::source::conf_syntax::split;

    let mut masked = value.to_owned();
    for group in registries().declared.groups() {
        let whole = SourceText::new(variable, value).whole();
        let own = group.flags().find(|flag| {
            flag.variable() == Some(variable) || flag.legacy_variables().any(|it| it == variable)
        });
        let mut values = Vec::from_iter(own.map(|flag| (flag, whole.clone())));
        if group.conf_variable() == Some(variable) {
            let (pairs, _) = split(&whole, &|key| Some(group.flag(key)?.kind()));
            values.extend(
                pairs
                    .into_iter()
                    .filter_map(|it| Some((group.flag(it.key.text())?, it.value))),
            );
        }
        for (flag, at) in values {
            if !at.span.is_empty() && flag.parse(at.text()).is_ok() {
                let filler = format!("0{}", " ".repeat(at.span.len() - 1));
                masked.replace_range(at.span.clone(), &filler);
            }
        }
    }
    masked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_of_all_runtimes_are_valid_together() {
        Registry::new(registries().all.groups()).unwrap();
    }
}
