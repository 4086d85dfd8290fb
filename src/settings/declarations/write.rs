//! Writes a registry as a declarations file.

use super::FORMAT;
use super::flag::SIGNED;
use crate::settings::flag::{FlagInfo, Group, Kind, Registry, Spelling, Value, json_string};

impl Registry {
    /// The declarations file, which names the `shipped` groups instead of listing their flags.
    pub(crate) fn declarations_beside(&self, shipped: &[&Group]) -> String {
        let is_shipped = |group: &Group| shipped.iter().any(|&it| std::ptr::eq(it, group));
        let (kept, own): (Vec<&Group>, Vec<&Group>) =
            self.groups().iter().partition(|it| is_shipped(it));
        let kept = array(kept.iter().map(|group| group.table()));
        let mut text = format!("format = {FORMAT}\nshipped = {kept}\n");
        for group in own {
            let original = group.spec.original.filter(|it| is_shipped(it));
            let fields = [
                ("table", Some(json_string(group.table()))),
                ("renames", original.map(|it| json_string(it.table()))),
                ("doc", original.is_none().then(|| json_string(&group.doc()))),
                ("conf_variable", group.conf_variable().map(json_string)),
                (
                    "argument_prefix",
                    group.spec.argument_prefix.map(json_string),
                ),
            ];
            text += &section("group", fields);
            text.extend(
                group
                    .flags()
                    .filter(|_| original.is_none())
                    .map(flag_section),
            );
        }
        text
    }
}

fn section<const N: usize>(header: &str, fields: [(&str, Option<String>); N]) -> String {
    let lines = fields
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name} = {}\n", value?)));
    format!("\n[[{header}]]\n{}", lines.collect::<String>())
}

fn array<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.into_iter().map(json_string).collect();
    format!("[{}]", names.join(", "))
}

fn flag_section(flag: &FlagInfo) -> String {
    let element = flag.kind().element();
    // The file has one integer type, so the range of a narrower one is written as bounds.
    let implied = match element {
        Kind::Integer { .. } => FlagInfo::new("", "", "", SIGNED),
        _ => FlagInfo::new("", "", "", element.clone()),
    };
    let [min, max] = [0, 1].map(|side| {
        let bound = flag.bounds()[side].take();
        let bound = bound.filter(|bound| Some(bound) != implied.bounds()[side].as_ref())?;
        let bound = match element {
            Kind::Float => Value::Float(bound.as_float()?),
            _ => bound,
        };
        Some(Spelling::Toml.value(&implied, &bound))
    });
    let choices = match element {
        Kind::Choice(names) => Some(array(names.iter().copied())),
        _ => None,
    };
    let has_bits = *element == Kind::Mask && !flag.bits.is_empty();
    let max = match element {
        Kind::Mask if !has_bits => max.or(Some(u64::MAX.to_string())),
        _ => max,
    };
    let fields = [
        ("key", Some(json_string(flag.name()))),
        ("doc", Some(json_string(&flag.doc()))),
        ("type", Some(json_string(&type_name(flag.kind())))),
        ("choices", choices),
        ("bits", has_bits.then(|| array(flag.bits.iter().copied()))),
        ("default", Some(Spelling::Toml.value(flag, flag.default()))),
        (
            "min",
            min.or((*element == Kind::Mask && !has_bits).then(|| "0".to_owned())),
        ),
        ("max", max),
        ("unit", flag.unit().map(json_string)),
        ("variable", flag.variable().map(json_string)),
        (
            "legacy",
            (!flag.legacy.is_empty()).then(|| array(flag.legacy_variables())),
        ),
        ("live", flag.is_live().then(|| true.to_string())),
    ];
    section("group.flag", fields)
}

fn type_name(kind: &Kind) -> String {
    match kind {
        Kind::Bool => "bool".to_owned(),
        Kind::Integer { .. } | Kind::Mask => "integer".to_owned(),
        Kind::Float => "float".to_owned(),
        Kind::Text => "string".to_owned(),
        Kind::Bytes => "size".to_owned(),
        Kind::Choice(_) => "choice".to_owned(),
        Kind::List(item) => format!("list of {}", type_name(item)),
        Kind::Optional(inner) => format!("optional {}", type_name(inner)),
    }
}
