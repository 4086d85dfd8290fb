//! The JSON Schema of a registry's TOML file.

use serde_json::{Map, Value as Json, json};

use super::containers::NONE;
use super::{FlagInfo, Kind, Registry, Value};

const SIZE_PATTERN: &str = r"^\s*\+?([0-9]+\.?[0-9]*|\.[0-9]+) *([KkMmGgTtPpEe][Ii]?)?[Bb]?\s*$";

impl Registry {
    /// The schema of the registry's own tables, with any key allowed in `other_tables`.
    pub(crate) fn schema_beside(&self, other_tables: &[&str]) -> Json {
        // Draft 7 is the newest that the TOML plug-ins of editors all read.
        let mut root = json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "allocconf.toml"});
        close(&mut root);
        for table in other_tables {
            root["properties"][table] = json!({"type": "object", "description": "Settings for another reader of this file."});
        }
        for group in self.groups() {
            let mut table = &mut root;
            for name in group.table().split('.') {
                table = &mut table["properties"][name];
                if table.is_null() {
                    close(table);
                }
            }
            close(table);
            table["description"] = group.doc().into();
            for flag in group.flags() {
                table["properties"][flag.name()] = flag_schema(flag);
            }
        }
        root
    }
}

/// Makes `table` an object that refuses unknown keys.
fn close(table: &mut Json) {
    table["type"] = "object".into();
    table["additionalProperties"] = false.into();
}

fn flag_schema(flag: &FlagInfo) -> Json {
    let legend = flag
        .bit_legend()
        .map_or_else(String::new, |legend| format!(" Bits: {legend}."));
    let default = if *flag.default() == Value::Null {
        json!(NONE)
    } else if flag.syntax.is_some() {
        json!(flag.print(flag.default()))
    } else {
        json!(flag.default())
    };
    let mut schema = Map::new();
    schema.insert(
        "description".to_owned(),
        format!("{}\n\nTakes {}.{legend}", flag.doc(), flag.expected()).into(),
    );
    schema.insert("default".to_owned(), default);
    if let Json::Object(shape) = kind_schema(flag, flag.kind()) {
        schema.extend(shape);
    }
    schema.into()
}

fn kind_schema(flag: &FlagInfo, kind: &Kind) -> Json {
    let bounded = |name: &str| {
        let mut schema = json!({"type": name});
        for (keyword, bound) in ["minimum", "maximum"].into_iter().zip(flag.bounds()) {
            // Editors hold numbers as doubles, and would misquote anything larger.
            if let Some(bound) =
                bound.filter(|bound| bound.as_float().is_some_and(|number| number.abs() < 9e15))
            {
                schema[keyword] = json!(bound);
            }
        }
        schema
    };
    match kind {
        _ if flag.syntax.is_some() => json!({"type": ["string", "number"]}),
        Kind::Bool => json!({"type": "boolean"}),
        Kind::Integer { .. } | Kind::Mask => bounded("integer"),
        Kind::Float => bounded("number"),
        Kind::Text => json!({"type": "string"}),
        Kind::Bytes => {
            json!({"anyOf": [bounded("integer"), {"type": "string", "pattern": SIZE_PATTERN}]})
        }
        Kind::Choice(names) => json!({"enum": names}),
        Kind::List(item) => {
            json!({"anyOf": [{"type": "array", "items": kind_schema(flag, item)}, {"type": "string"}]})
        }
        Kind::Optional(inner) => json!({"anyOf": [kind_schema(flag, inner), {"const": NONE}]}),
    }
}
