//! One-off readers, for a variable that has no flag.

use super::Environment;
use super::entry::Entry;
use crate::diagnostic::Diagnostics;
use crate::settings::flag::{FlagSpec, FlagValue, Layer};

impl Environment {
    /// Reads one variable as any flag type, as TensorFlow's `Read*FromEnvVar` functions do.
    ///
    /// A variable that is unset or empty gives `default`. A bad value is an error that names the
    /// variable and the value: `4G` is never read as 4.
    ///
    /// ```
    /// let environment = allocconf::Environment::from_iter([("RETRIES", "3"), ("LIMIT", "4G")]);
    /// assert_eq!(environment.read::<u8>("RETRIES", 1), Ok(3));
    /// assert_eq!(environment.read_bool("VERBOSE", false), Ok(false));
    /// assert!(environment.read_i64("LIMIT", 0).is_err());
    /// ```
    pub fn read<T: FlagValue>(&self, name: &str, default: T) -> Result<T, Diagnostics> {
        let Some(source) = self.source(name)? else {
            return Ok(default);
        };
        let flag = FlagSpec::new("", "", "", default.clone()).info;
        let entry = Entry::of_variable(&flag, &source, Layer::Variable);
        if entry.text.is_empty() {
            return Ok(default);
        }
        Ok(T::from_value(&entry.evaluate(&flag)?).unwrap_or(default))
    }

    /// [`read`](Self::read) for `true` and `false` in any letter case, `1` and `0`.
    pub fn read_bool(&self, name: &str, default: bool) -> Result<bool, Diagnostics> {
        self.read(name, default)
    }

    /// [`read`](Self::read) for a decimal integer.
    pub fn read_i64(&self, name: &str, default: i64) -> Result<i64, Diagnostics> {
        self.read(name, default)
    }

    /// [`read`](Self::read) for a finite number.
    pub fn read_f64(&self, name: &str, default: f64) -> Result<f64, Diagnostics> {
        self.read(name, default)
    }

    /// [`read`](Self::read) for text, which is kept as it was typed.
    pub fn read_string(&self, name: &str, default: &str) -> Result<String, Diagnostics> {
        self.read(name, default.to_owned())
    }
}
