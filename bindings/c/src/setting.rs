//! Reading a config's settings.

use std::mem::MaybeUninit;

use allocconf::Value;

use crate::argument::{fill, item_at, output, output_array};
use crate::config::{ConfigHandle, Loaded};
use crate::diagnostics::Location;
use crate::status::{Result, Status, boundary};
use crate::text::{Lent, Strings, Text};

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
    /// allocconf_sources_add_override.
    Override = 4,
    /// A change to a live allocator.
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
    /// allocconf_config_get_doubles.
    List = 5,
}

/// One setting, lent by its config. Later releases may add fields at the end.
#[repr(C)]
pub struct Setting {
    /// The full key, such as "mps.high_watermark_ratio".
    pub key: Lent,
    /// The value, as an override would give it.
    pub text: Lent,
    /// Where the value is written, or NULL, as for a default.
    pub location: Option<Box<Location>>,
    pub layer: Layer,
    pub value_type: Type,
}

impl Setting {
    pub(crate) fn new(setting: &allocconf::Setting, strings: &mut Strings) -> Self {
        Self {
            key: strings.keep(setting.flag().key()),
            text: strings.keep(&setting.flag().print(setting.value())),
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

fn index_of(loaded: &Loaded, key: &str) -> Result<usize> {
    let mut settings = loaded.config.snapshot().settings().iter();
    (settings.position(|setting| setting.flag().key() == key)).ok_or_else(|| {
        Status::UnknownKey.because(format!(
            "no setting has the key {key:?}; a key starts with its table, \
             as \"mps.high_watermark_ratio\" does"
        ))
    })
}

fn typed<T>(
    config: ConfigHandle,
    key: Text,
    wanted: &str,
    convert: impl FnOnce(&Value) -> Option<T>,
) -> Result<T> {
    let (loaded, key) = (config.get()?, key.read("key")?);
    match loaded.config.snapshot().settings()[index_of(&loaded, key)?].value() {
        Value::Null => Err(Status::NoValue.because(format!("`{key}` is `none`"))),
        value => convert(value).ok_or_else(|| {
            let text = value.to_string();
            Status::WrongType.because(format!("`{key}` is {text:?}, which is not {wanted}"))
        }),
    }
}

fn get<T: Default>(
    config: ConfigHandle,
    key: Text,
    value: Option<&mut MaybeUninit<T>>,
    wanted: &str,
    convert: fn(&Value) -> Option<T>,
) -> Status {
    boundary(|| {
        let value = output(value, "value")?;
        *value = typed(config, key, wanted, convert)?;
        Ok(())
    })
}

fn integer<T: TryFrom<i128>>(value: &Value) -> Option<T> {
    match *value {
        Value::Integer(number) => number.try_into().ok(),
        _ => None,
    }
}

fn double(value: &Value) -> Option<f64> {
    match *value {
        Value::Float(number) => Some(number),
        _ => None,
    }
}

/// Finds a setting by its full key: its value as text, its type and its origin. `*setting` lasts
/// until the config is destroyed.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_config_get(
    config: ConfigHandle,
    key: Text,
    setting: Option<&mut MaybeUninit<*const Setting>>,
) -> Status {
    boundary(|| {
        let setting = output(setting, "setting")?;
        let loaded = config.get()?;
        *setting = &loaded.settings[index_of(&loaded, key.read("key")?)?];
        Ok(())
    })
}

/// The number of settings.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_config_count(
    config: ConfigHandle,
    count: Option<&mut MaybeUninit<usize>>,
) -> Status {
    boundary(|| {
        let count = output(count, "count")?;
        *count = config.get()?.settings.len();
        Ok(())
    })
}

/// As allocconf_config_get, by an index from 0. The order may differ between releases.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_config_at(
    config: ConfigHandle,
    index: usize,
    setting: Option<&mut MaybeUninit<*const Setting>>,
) -> Status {
    boundary(|| {
        let setting = output(setting, "setting")?;
        *setting = item_at(&config.get()?.settings, index)?;
        Ok(())
    })
}

/// Reads a boolean. Like the functions below, it converts nothing: a value of another type is
/// ALLOCCONF_STATUS_WRONG_TYPE, and `none` is ALLOCCONF_STATUS_NO_VALUE.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_config_get_bool(
    config: ConfigHandle,
    key: Text,
    value: Option<&mut MaybeUninit<bool>>,
) -> Status {
    get(config, key, value, "a bool", |value| match *value {
        Value::Bool(value) => Some(value),
        _ => None,
    })
}

/// Reads a whole number that fits an int64_t.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_config_get_int64(
    config: ConfigHandle,
    key: Text,
    value: Option<&mut MaybeUninit<i64>>,
) -> Status {
    get(config, key, value, "an int64_t", integer)
}

/// Reads a whole number that fits a uint64_t.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_config_get_uint64(
    config: ConfigHandle,
    key: Text,
    value: Option<&mut MaybeUninit<u64>>,
) -> Status {
    get(config, key, value, "a uint64_t", integer)
}

/// Reads a ratio or another real number.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_config_get_double(
    config: ConfigHandle,
    key: Text,
    value: Option<&mut MaybeUninit<f64>>,
) -> Status {
    get(config, key, value, "a double", double)
}

/// Reads a list of real numbers. `*count` gets its whole length, and `values` as many as fit in
/// `capacity`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allocconf_config_get_doubles(
    config: ConfigHandle,
    key: Text,
    values: *mut f64,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> Status {
    boundary(|| {
        let count = output(count, "count")?;
        // SAFETY: the caller gives an array of this capacity.
        let places = unsafe { output_array(values, capacity, "values") }?;
        let list: Vec<_> = typed(config, key, "a list of doubles", |value| match value {
            Value::List(items) => items.iter().map(double).collect(),
            _ => None,
        })?;
        *count = list.len();
        fill(places, list);
        Ok(())
    })
}
