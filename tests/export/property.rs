//! Whatever `export` prints passes `check` for that target, and shows the values that were given.
//! The settings are drawn from the schema, so a new one is covered at once.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::binary::Sandbox;
use crate::{findings, report};

const ROUNDS: usize = 24;

fn draw(name: &str, schema: &Value, random: &mut Rng) -> Value {
    let pick = |values: &Value, random: &mut Rng| {
        random.choice(values.as_array().unwrap()).unwrap().clone()
    };
    let bound = |name, or: f64| schema[name].as_f64().unwrap_or(or);
    match (name, schema["type"].as_str()) {
        ("roundup_power2_divisions", _) => {
            pick(&json!([4, "[]", "[256:1,1024:2,>:8]", "[1:2,2:0]"]), random)
        }
        ("expandable_segments_reserve", _) => pick(&json!([0.5, 2, "40G", "none"]), random),
        ("expandable_segments_reserve_by_class", _) => json!("[a:0.5,b:4G]"),
        _ if schema["anyOf"].is_array() => draw(
            name,
            &schema["anyOf"][usize::from(random.u8(..5) == 0)],
            random,
        ),
        _ if schema["enum"].is_array() => pick(&schema["enum"], random),
        (_, Some("boolean")) => json!(random.bool()),
        (_, Some("integer")) => json!(
            f64::from(1 << random.u8(..9)).clamp(bound("minimum", 0.0), bound("maximum", 1e6))
                as u64
        ),
        (_, Some("number")) => json!(random.f64().powi(random.i32(1..9)) * bound("maximum", 1.0)),
        (_, Some("string")) => json!("/tmp/it's a $dump"),
        _ => schema["const"].clone(),
    }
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

fn holds_for(targets: &[&str], seed: u64) {
    let schema = Sandbox::new().run(&["schema"]).json();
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
    let mut random = Rng::with_seed(seed);
    let mut variables = BTreeMap::new();
    let mut accepted = 0;
    for round in 0..ROUNDS {
        // Three rounds share an environment, so that exports pile up as they do in a shell.
        let target = targets[round / 3 % targets.len()];
        if round % 3 == 0 {
            variables.clear();
        }
        let (mut config, mut sets, mut winners) = (String::new(), Vec::new(), Vec::new());
        for flag in random.choose_multiple(flags.iter(), 4) {
            let key = flag["key"].as_str().unwrap();
            let (table, name) = key.split_once('.').unwrap();
            let value = draw(
                name,
                &schema["properties"][table]["properties"][name],
                &mut random,
            );
            let is_argument = random.bool();
            match value.as_str() {
                _ if !is_argument => config += &format!("{key} = {value}\n"),
                Some(text) => sets.push(format!("--set={key}={text}")),
                None => sets.push(format!("--set={key}={value}")),
            }
            // The lists have more than one spelling.
            let is_plain = !name.starts_with("roundup") && !name.contains("_reserve");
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
        let checked = findings(&report(&after, &format!("check --target {target}")));
        let warnings =
            |findings: &[String]| findings.iter().filter(|it| !it.starts_with("note")).count();
        assert!(
            !checked.iter().any(|finding| finding.starts_with("error")),
            "{case}{checked:?}"
        );
        assert!(
            warnings(&checked) <= warnings(&findings(&exported)),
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
    assert!(accepted > ROUNDS / 2, "only {accepted} were accepted");
}

#[test]
fn for_allocconf() {
    holds_for(&["allocconf"], 1);
}

#[test]
fn for_pytorch_mps() {
    holds_for(&["pytorch-mps", "pytorch-mps@2.14", "pytorch-mps@2.2"], 2);
}

#[test]
fn for_pytorch_cuda() {
    holds_for(&["pytorch-cuda", "pytorch-cuda@2.9", "pytorch-cuda@2.2"], 3);
}

#[test]
fn for_tensorflow() {
    holds_for(&["tensorflow"], 4);
}

#[test]
fn for_jax() {
    holds_for(&["jax", "jax@0.4"], 5);
}
