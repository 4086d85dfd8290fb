//! Each fix and each export passes `check`, for every release and build.

use super::*;
use crate::runtimes::export::{Destination, Export};

fn targets() -> Vec<String> {
    let pytorch = (0..=16)
        .map(|minor| format!("2.{minor}"))
        .chain(["1.13".to_owned()]);
    let builds = |release: String| {
        ["cuda@{}", "cuda@{}+rocm6.2", "mps@{}"]
            .map(|name| format!("pytorch-{}", name.replace("{}", &release)))
    };
    let jax = [
        "0.4.13", "0.4.26", "0.4.33", "0.7", "0.9", "0.10", "0.11", "0.12",
    ];
    pytorch
        .flat_map(builds)
        .chain(jax.map(|release| format!("jax@{release}")))
        .collect()
}

/// Right and wrong values for a setting of this kind.
fn values(row: &row::Row) -> &'static [&'static str] {
    match (row.name(), row.flag().kind().required()) {
        ("roundup_power2_divisions", _) => &[
            "4",
            "3",
            "[256:1,512:2,>:4]",
            "[256:0,>:4]",
            "[2:4,16:2]",
            "[256:1,512:2",
        ],
        (_, crate::Kind::Bool) => &["true", "false", "0", "1"],
        (_, crate::Kind::Choice(names)) => names,
        (_, crate::Kind::Float) => &["0.8", "0,8"],
        _ => &["1", "20", "64", "1G", "3000000000"],
    }
}

#[test]
fn every_fix_passes_check() {
    let (mut fixed, mut turn, mut harmful) = (0, 0, Vec::new());
    for name in targets() {
        let runtime = name.parse::<Target>().unwrap().runtime;
        for (row, value) in runtime
            .rows
            .iter()
            .flat_map(|row| values(row).iter().map(move |it| (row, it)))
        {
            let variables: Vec<(&str, String)> = match row.place {
                Place::Variable => row.names().map(|name| (name, value.to_string())).collect(),
                Place::Key(_) => {
                    let names = runtime.other_variables.iter().copied();
                    let pairs = [": ", ":", "="].map(|sign| format!("{}{sign}{value}", row.name()));
                    // Each spelling meets each variable, in turn.
                    turn += 1;
                    let pair = pairs[turn % 3].clone();
                    names
                        .cycle()
                        .nth(turn / 3 % 3)
                        .map(|name| (name, pair))
                        .into_iter()
                        .collect()
                }
            };
            for (variable, text) in variables {
                let case = Case {
                    target: Some(name.clone()),
                    env: [(variable.to_owned(), text)].into(),
                };
                let before = case.check();
                let Some(diagnostic) = warnings_and_errors(&before).next() else {
                    continue;
                };
                // A value that was ignored under another name is checked once it has moved.
                let after = case.fixed(diagnostic);
                if after.env.contains_key(variable) && warnings_and_errors(&before).count() == 1 {
                    harmful.extend(
                        after
                            .check()
                            .has_errors()
                            .then(|| format!("{case:?} became {after:?}")),
                    );
                }
                after.assert_converges();
                fixed += 1;
            }
        }
    }
    assert!(harmful.is_empty(), "{}", harmful.join("\n"));
    assert!(fixed > 1500, "only {fixed} fixes");
}

#[test]
fn every_export_passes_check_and_arrives() {
    let device = DeviceInfo::new("test", 16 << 30);
    let mut arrived = 0;
    for name in targets() {
        let target: Target = name.parse().unwrap();
        let rows = target.runtime.rows.iter();
        for (row, value) in rows.flat_map(|row| values(row).iter().map(move |it| (row, it))) {
            let assignment = format!("{}={value}", row.file_key().key());
            let sources = Sources::new().set(&assignment);
            let export = Export::new(&sources, Some(&target), &device, Destination::Text);
            if export.diagnostics.has_errors() {
                continue;
            }
            let exported =
                Sources::new().environment(export.changes.applied_to(&Environment::default()));
            let read = target.resolve(&exported, Delivery::AsIs, &device);
            let case = format!(
                "{name} {assignment} {:?}{:?}",
                export.changes, read.diagnostics
            );
            let warnings = warnings_and_errors(&export.diagnostics).count();
            assert!(
                read.starts && warnings_and_errors(&read.diagnostics).count() <= warnings,
                "{case}"
            );
            let given = row.flag().parse(value).unwrap();
            if warnings == 0 {
                assert_eq!(read.find(row.flag()).unwrap().value, given, "{case}");
                arrived += 1;
            }
        }
    }
    assert!(arrived > 1000, "only {arrived} values");
}
