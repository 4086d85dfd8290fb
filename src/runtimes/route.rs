//! Where a key of the config file ends up, for the reference.

use super::release::Release;
use super::row::Place;
use super::runtimes;
use crate::settings::flag::FlagInfo;

/// How `export` hands a key of the config file to another runtime.
pub(crate) struct Route {
    pub(crate) target: &'static str,
    pub(crate) variable: &'static str,
    /// Whether it is a key of that variable's conf string.
    pub(crate) is_key: bool,
    /// What the runtime takes, which may be less than the flag does.
    pub(crate) takes: Option<&'static str>,
    /// The releases that read it, unless all are taken to.
    pub(crate) releases: Option<String>,
}

impl Route {
    pub(crate) fn of(key: &FlagInfo) -> Option<Self> {
        runtimes().find_map(|runtime| {
            let row = runtime.row_for_config_key(key)?;
            let conf_variable = super::Target::newest(runtime)
                .conf_variable()
                .filter(|_| row.place != Place::Variable);
            Some(Self {
                target: runtime.name,
                variable: conf_variable.unwrap_or(row.name()),
                is_key: conf_variable.is_some(),
                takes: row.constraint.map(|(_, words)| words),
                releases: (row.lifetime.first_seen > Release::ANY)
                    .then(|| row.lifetime.to_string()),
            })
        })
    }
}
