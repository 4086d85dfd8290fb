//! The files in `tests/data/released/VERSION` were made for that release, and never change.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::support::binary::Sandbox;
use crate::support::project_file;

/// Each release's folder, and the results that the release gave for its files.
fn releases() -> Vec<(PathBuf, Value)> {
    let entries = fs::read_dir(project_file("tests/data/released")).unwrap();
    let folders = (entries.map(|entry| entry.unwrap().path())).filter(|path| path.is_dir());
    let with_meaning = |folder: PathBuf| {
        let meaning = fs::read(folder.join("meaning.json")).unwrap();
        (folder, serde_json::from_slice(&meaning).unwrap())
    };
    let releases: Vec<_> = folders.map(with_meaning).collect();
    assert!(!releases.is_empty());
    releases
}

#[test]
fn a_released_config_file_keeps_its_values() {
    for (folder, meaning) in releases() {
        let file = folder.join("allocconf.toml");
        for (target, values) in meaning["show"].as_object().unwrap() {
            let config = file.to_str().unwrap();
            let arguments = [
                "show",
                "--format=json",
                "--target",
                target,
                "--config",
                config,
            ];
            let run = Sandbox::new().run(&arguments);
            assert_eq!(run.status, 0, "{run:?}");
            let settings = &run.json()["settings"];
            for (key, value) in values.as_object().unwrap() {
                assert_eq!(&settings[key]["value"], value, "{key} for {target}");
            }
        }
    }
}

#[test]
fn a_released_trace_opens_whole() {
    for (folder, meaning) in releases() {
        let trace = folder.join("trace.csv");
        let run = Sandbox::new().run(&["replay", "--format=json", trace.to_str().unwrap()]);
        for (field, value) in meaning["replay"].as_object().unwrap() {
            assert_eq!(&run.json()[field], value, "{field}");
        }
    }
}
