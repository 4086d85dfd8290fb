//! One setting, as C sees it.

use allocconf::Value;

use crate::diagnostics::Location;
use crate::strings::{OutStr, StringPool};

/// Where a value came from. Later releases may add layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Layer {
    /// Nobody set it.
    Default = 0,
    /// TOML, in a file or in memory.
    File = 1,
    /// A deprecated variable.
    LegacyVariable = 2,
    /// A current variable or conf string.
    Variable = 3,
    /// allocconf_sources_add_override, or an argument.
    Override = 4,
    /// A change to a live allocator, or allocconf_config_update.
    Update = 5,
}

/// The type of a setting's value, which says what reads it. Later releases may add types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Type {
    /// No limit, or not set.
    None = 0,
    /// allocconf_config_get_bool.
    Bool = 1,
    /// allocconf_config_get_int64 or allocconf_config_get_uint64.
    Integer = 2,
    /// allocconf_config_get_double.
    Double = 3,
    /// The setting's `text`.
    Text = 4,
    /// allocconf_config_get_doubles, allocconf_config_get_int64s or allocconf_config_get_texts.
    List = 5,
}

/// One setting, owned by its config. Later releases may add fields at the end.
#[repr(C)]
pub struct Setting {
    /// The full key, such as "mps.high_watermark_ratio".
    pub key: OutStr,
    /// The value, as an override would give it.
    pub text: OutStr,
    /// Where the value is written, or NULL, as for a default.
    pub location: Option<Box<Location>>,
    pub layer: Layer,
    pub value_type: Type,
}

impl Setting {
    pub(crate) fn new(setting: &allocconf::Setting, strings: &mut StringPool) -> Self {
        Self {
            key: strings.add(setting.flag().key()),
            text: strings.add(&setting.flag().print(setting.value())),
            location: setting.location().map(|at| Location::new(at, strings)),
            layer: match setting.layer() {
                allocconf::Layer::Default => Layer::Default,
                allocconf::Layer::File => Layer::File,
                allocconf::Layer::LegacyVariable => Layer::LegacyVariable,
                allocconf::Layer::Variable => Layer::Variable,
                allocconf::Layer::Update => Layer::Update,
                _ => Layer::Override,
            },
            value_type: match setting.value() {
                Value::Null => Type::None,
                Value::Bool(_) => Type::Bool,
                Value::Integer(_) => Type::Integer,
                Value::Float(_) => Type::Double,
                Value::List(_) => Type::List,
                _ => Type::Text,
            },
        }
    }
}
