//! Whatever `export` prints passes `check` for that target, and shows the values that were given.
//! The settings are drawn from the schema, so a new one is covered at once.

use std::cell::Cell;
use std::collections::BTreeMap;

use proptest::prelude::{BoxedStrategy, Just, Strategy, any};
use proptest::sample::{select, subsequence};
use proptest::{prop_oneof, proptest};
use serde_json::{Value, json};

use crate::support::binary::Sandbox;
use crate::support::seeded;
use crate::{diagnostics, report};

const CASES: u32 = 9;
/// The exports of one case share an environment, so that they pile up as they do in a shell.
const EXPORTS_PER_CASE: usize = 3;

/// A setting that is given in the config file or by `--set`.
#[derive(Clone, Debug)]
struct Given {
    key: String,
    value: Value,
    is_argument: bool,
}

fn values_of(name: &str, schema: &Value) -> BoxedStrategy<Value> {
    let one_of = |values: &Value| select(values.as_array().unwrap().clone()).boxed();
    let bound = |name, or: f64| schema[name].as_f64().unwrap_or(or);
    match (name, schema["type"].as_str()) {
        ("roundup_power2_divisions", _) => {
            one_of(&json!([4, "[]", "[256:1,1024:2,>:8]", "[1:2,2:0]"]))
        }
        ("expandable_segments_reserve", _) => one_of(&json!([0.5, 2, "40G", "none"])),
        ("expandable_segments_reserve_by_class", _) => one_of(&json!(["[a:0.5,b:4G]"])),
        _ if schema["anyOf"].is_array() => {
            let [usual, other] = [0, 1].map(|index| values_of(name, &schema["anyOf"][index]));
            prop_oneof![4 => usual, 1 => other].boxed()
        }
        _ if schema["enum"].is_array() => one_of(&schema["enum"]),
        (_, Some("boolean")) => one_of(&json!([false, true])),
        (_, Some("integer")) => {
            let (min, max) = (bound("minimum", 0.0), bound("maximum", 1e6));
            let power = move |bits| json!(2_f64.powi(bits).clamp(min, max) as u64);
            (0..9).prop_map(power).boxed()
        }
        (_, Some("number")) => {
            let max = bound("maximum", 1.0);
            let scale = move |(unit, power): (f64, i32)| json!(unit.powi(power) * max);
            (0.0..1.0, 1..9).prop_map(scale).boxed()
        }
        (_, Some("string")) => one_of(&json!(["/tmp/it's a $dump"])),
        _ => Just(schema["const"].clone()).boxed(),
    }
}

/// Up to four of `flags`, each with a value that its schema allows.
fn settings_from(flags: &[&Value]) -> impl Strategy<Value = Vec<Given>> + Clone + use<> {
    let schema = Sandbox::new().run(&["schema"]).json();
    let given = |flag: &&Value| {
        let key = flag["key"].as_str().unwrap().to_owned();
        let (table, name) = key.split_once('.').unwrap();
        let values = values_of(name, &schema["properties"][table]["properties"][name]);
        (values, any::<bool>()).prop_map(move |(value, is_argument)| Given {
            key: key.clone(),
            value,
            is_argument,
        })
    };
    let all: Vec<_> = flags.iter().map(|flag| given(flag).boxed()).collect();
    let count = all.len().min(4);
    subsequence(all, count).prop_flat_map(|chosen| chosen)
}

/// The name under which `show` has a key of the config file.
fn shown_name(flag: &Value, settings: &Value) -> String {
    let key = flag["key"].as_str().unwrap();
    let names = [
        key,
        key.split_once('.').unwrap().1,
        flag["exported_in"].as_str().unwrap_or(""),
    ];
    let name = names.into_iter().find(|name| settings.get(name).is_some());
    name.unwrap_or_else(|| panic!("{key} is not among {settings}"))
        .to_owned()
}

fn values(shown: &Value) -> BTreeMap<&String, &Value> {
    let settings = shown["settings"].as_object().unwrap().iter();
    settings
        .map(|(name, setting)| (name, &setting["value"]))
        .collect()
}

fn with_variables(variables: &BTreeMap<String, String>) -> Sandbox {
    (variables.iter()).fold(Sandbox::new(), |sandbox, (name, value)| {
        sandbox.env(name, value)
    })
}

fn holds_for(targets: &[&str]) {
    let listed = report(&Sandbox::new(), "flags");
    let is_read = |flag: &&Value| match targets[0] {
        "allocconf" => flag["variable"].is_string() || flag["conf_variable"].is_string(),
        target => flag["exported_to"] == target,
    };
    let flags: Vec<&Value> = listed["flags"]
        .as_array()
        .unwrap()
        .iter()
        .filter(is_read)
        .collect();
    let exports = vec![settings_from(&flags); EXPORTS_PER_CASE];
    let accepted = Cell::new(0);
    for target in targets {
        proptest!(seeded(CASES / targets.len() as u32), |(exports in &exports)| {
            accepted.set(accepted.get() + check_exports(target, &flags, exports));
        });
    }
    let total = CASES as usize * EXPORTS_PER_CASE;
    assert!(
        accepted.get() > total / 3,
        "only {accepted:?} were accepted"
    );
}

/// Applies the exports in turn to one environment, and returns how many had valid settings.
fn check_exports(target: &str, flags: &[&Value], exports: Vec<Vec<Given>>) -> usize {
    let mut variables = BTreeMap::new();
    let mut accepted = 0;
    for settings in exports {
        let (mut config, mut sets, mut winners) = (String::new(), Vec::new(), Vec::new());
        for Given {
            key,
            value,
            is_argument,
        } in settings
        {
            let flag = flags.iter().find(|flag| flag["key"] == key).unwrap();
            match value.as_str() {
                _ if !is_argument => config += &format!("{key} = {value}\n"),
                Some(text) => sets.push(format!("--set={key}={text}")),
                None => sets.push(format!("--set={key}={value}")),
            }
            // The lists have more than one spelling.
            let is_plain = !key.contains("roundup") && !key.contains("_reserve");
            winners.extend(
                (is_plain && (is_argument || variables.is_empty())).then_some((flag, value)),
            );
        }
        let before = with_variables(&variables).file("file.toml", &config);
        let run = |command| {
            let words = [
                command,
                "--target",
                target,
                "--config",
                "file.toml",
                "--format",
                "json",
            ];
            before.run(
                &words
                    .into_iter()
                    .chain(sets.iter().map(String::as_str))
                    .collect::<Vec<_>>(),
            )
        };
        let case = format!("{target} {variables:?} {sets:?}\n{config}");
        let export = run("export");
        let exported = export.json();
        if export.status != 0 {
            assert!(export.status == 1 && exported["env"] == json!({}), "{case}");
            continue;
        }
        accepted += 1;
        let promised = run("show").json();
        for name in exported["unset"].as_array().unwrap() {
            variables.remove(name.as_str().unwrap());
        }
        variables.extend(
            serde_json::from_value::<BTreeMap<String, String>>(exported["env"].clone()).unwrap(),
        );

        let after = with_variables(&variables);
        let checked = diagnostics(&report(&after, &format!("check --target {target}")));
        let warnings = |diagnostics: &[String]| {
            diagnostics
                .iter()
                .filter(|it| !it.starts_with("note"))
                .count()
        };
        assert!(
            !checked
                .iter()
                .any(|diagnostic| diagnostic.starts_with("error")),
            "{case}{checked:?}"
        );
        assert!(
            warnings(&checked) <= warnings(&diagnostics(&exported)),
            "{case}{checked:?}"
        );
        let shown = report(&after, &format!("show --target {target}"));
        assert_eq!(values(&shown), values(&promised), "{case}");
        for (flag, given) in winners {
            if export.stdout.contains(&format!(
                "cannot express `{}`",
                flag["key"].as_str().unwrap()
            )) {
                continue;
            }
            let value = &shown["settings"][shown_name(flag, &shown["settings"])]["value"];
            assert!(
                *value == given || given == "none" && (value.is_null() || target == "jax@0.4"),
                "{case}{given} is {value}"
            );
        }
    }
    accepted
}

#[test]
fn for_allocconf() {
    holds_for(&["allocconf"]);
}

#[test]
fn for_pytorch_mps() {
    holds_for(&["pytorch-mps", "pytorch-mps@2.14", "pytorch-mps@2.2"]);
}

#[test]
fn for_pytorch_cuda() {
    holds_for(&["pytorch-cuda", "pytorch-cuda@2.9", "pytorch-cuda@2.2"]);
}

#[test]
fn for_tensorflow() {
    holds_for(&["tensorflow"]);
}

#[test]
fn for_jax() {
    holds_for(&["jax", "jax@0.4"]);
}
