//! A snapshot as figment sees it.

use figment::providers::Serialized;
use figment::value::{Dict, Empty, Map};
use figment::{Figment, Metadata, Profile, Provider, Source};

use super::Snapshot;
use crate::settings::flag::{Setting, Value};
use crate::settings::source::OWN_PROVIDER;

impl Snapshot {
    /// The values as a [`Figment`], which is itself a [`Provider`].
    ///
    /// Each key's metadata has the key's origin as its source: `default`, or `source:line:column`.
    pub fn to_figment(&self) -> Figment {
        self.settings()
            .iter()
            .fold(Figment::new(), |figment, setting| {
                figment.merge(OneSetting(setting))
            })
    }
}

/// figment keeps one origin for each provider, so each setting is a provider of its own.
struct OneSetting<'a>(&'a Setting);

impl Provider for OneSetting<'_> {
    fn metadata(&self) -> Metadata {
        let origin = self
            .0
            .location()
            .map_or_else(|| "default".to_owned(), ToString::to_string);
        Metadata::from(OWN_PROVIDER, Source::Custom(origin)).interpolater(|_, keys| keys.join("."))
    }

    fn data(&self) -> figment::Result<Map<Profile, Dict>> {
        Serialized::default(self.0.flag().key(), convert(self.0.value())).data()
    }
}

/// Integers take 64 bits, since serde's own types do not all accept 128.
fn convert(value: &Value) -> figment::value::Value {
    match value {
        Value::Null => Empty::None.into(),
        Value::Bool(value) => (*value).into(),
        Value::Integer(number) => {
            u64::try_from(*number).map_or_else(|_| (*number as i64).into(), Into::into)
        }
        Value::Float(number) => (*number).into(),
        Value::Text(text) => text.as_str().into(),
        Value::List(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
    }
}
