//! What a flag takes, in words.

use super::{ByteSize, FlagInfo, Kind, Value};
use crate::diagnostic::text::listed;

impl FlagInfo {
    /// What the flag takes, such as "a number from 0 to 2".
    pub fn expected(&self) -> String {
        self.syntax
            .map_or_else(|| self.describe(self.kind()), str::to_owned)
    }

    fn describe(&self, kind: &Kind) -> String {
        let unit = self
            .unit()
            .map_or_else(String::new, |unit| format!(" of {unit}"));
        match kind {
            Kind::Bool => "`true` or `false`".to_owned(),
            Kind::Integer { .. } => format!("a whole number{unit}{}", self.range()),
            Kind::Float => format!("a number{unit}{}", self.range()),
            Kind::Text => "text".to_owned(),
            Kind::Bytes => format!("a size{}", self.range()),
            Kind::Mask => format!("a bit mask{}", self.range()),
            Kind::Choice(names) => listed(*names, "or"),
            Kind::List(item) => format!("a list, each item {}", self.describe(item)),
            Kind::Optional(inner) => format!("{}, or `none`", self.describe(inner)),
        }
    }

    /// The declared bounds, or else those of the type.
    pub(crate) fn bounds(&self) -> [Option<Value>; 2] {
        let of_type = match *self.kind().element() {
            Kind::Integer { min, max } => [Some(min), Some(max)],
            Kind::Bytes | Kind::Mask => [Some(0), Some(u64::MAX.into())],
            _ => [None, None],
        };
        let [min, max] = of_type.map(|bound| bound.map(Value::Integer));
        [self.min().cloned().or(min), self.max().cloned().or(max)]
    }

    fn range(&self) -> String {
        // A bound that only keeps the arithmetic from overflowing is not worth showing.
        let is_shown = |bound: &Value| match self.kind().element() {
            Kind::Bytes => ![Value::Integer(0), Value::Integer(u64::MAX.into())].contains(bound),
            _ => bound.as_float().is_some_and(|number| number.abs() < 2e9),
        };
        match self
            .bounds()
            .map(|bound| bound.filter(is_shown).map(|bound| self.print_bound(&bound)))
        {
            [Some(min), Some(max)] => format!(" from {min} to {max}"),
            [Some(min), None] => format!(", {min} or more"),
            [None, Some(max)] => format!(", {max} or less"),
            [None, None] => String::new(),
        }
    }

    pub(super) fn print_bound(&self, bound: &Value) -> String {
        match (self.kind().element(), bound) {
            (Kind::Bytes, &Value::Integer(bytes)) if bytes >= 0 => {
                ByteSize(bytes as u64).to_string()
            }
            _ => bound.to_string().trim_end_matches(".0").to_owned(),
        }
    }

    /// The meaning of each bit of a mask, such as "1 totals, 2 allocations".
    pub(crate) fn bit_legend(&self) -> Option<String> {
        let bits: Vec<String> = self
            .bits
            .iter()
            .zip(0..64)
            .map(|(name, bit)| format!("{} {name}", 1_u64 << bit))
            .collect();
        (!bits.is_empty()).then(|| bits.join(", "))
    }
}
