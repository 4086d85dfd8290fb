//! The case files of `tests/data/cases`, whose README describes the fields.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

pub const WORKING_SET: u64 = 22_906_503_168;

#[derive(Clone, Debug, Deserialize)]
pub struct Case {
    pub id: String,
    pub target: Option<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub config: Option<String>,
    pub file: Option<CaseFile>,
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    #[serde(default)]
    pub args: Vec<String>,
    pub expect: Vec<String>,
    #[serde(default)]
    pub mentions: Vec<String>,
    #[serde(default)]
    pub never_mentions: Vec<String>,
    pub fixed: Option<String>,
    pub line: Option<u64>,
    #[serde(default)]
    pub values: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct CaseFile {
    pub name: String,
    pub text: String,
}

pub fn load(set: &str) -> Vec<Case> {
    let text = std::fs::read_to_string(super::project_file(&format!(
        "tests/data/cases/{set}.jsonl"
    )))
    .unwrap();
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Runs each case through the binary, and fails with all those that go wrong.
#[cfg(feature = "cli")]
pub fn assert_all_pass(cases: &[Case]) {
    assert!(!cases.is_empty());
    let failures: Vec<String> = cases
        .iter()
        .filter_map(|case| Some(format!("{}: {}", case.id, case.failure()?)))
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[cfg(feature = "cli")]
impl Case {
    /// Runs `check` or `show` on this case, for JSON.
    pub fn run(&self, command: &str) -> super::binary::Run {
        let device = format!("sim:{WORKING_SET}");
        let mut arguments = vec![command, "--device", &device, "--format", "json"];
        let mut sandbox = self
            .env
            .iter()
            .fold(super::binary::Sandbox::new(), |sandbox, (name, value)| {
                sandbox.env(name, value)
            });
        for (name, text) in &self.files {
            sandbox = sandbox.file(name, text);
        }
        arguments.extend(self.args.iter().map(String::as_str));
        if let Some(target) = &self.target {
            arguments.extend(["--target", target]);
        }
        if let Some(config) = &self.config {
            sandbox = sandbox.file("allocconf.toml", config);
            arguments.extend(["--config", "allocconf.toml"]);
        }
        if let Some(file) = &self.file {
            sandbox = sandbox.file(&file.name, &file.text);
            arguments.push(&file.name);
        }
        sandbox.run(&arguments)
    }

    fn failure(&self) -> Option<String> {
        let check = self.run("check");
        let diagnostics = check.json()["diagnostics"].clone();
        let problems: Vec<&Value> = diagnostics
            .as_array()
            .unwrap()
            .iter()
            .filter(|diagnostic| diagnostic["severity"] != "note")
            .collect();
        let worst = ["error", "warning"]
            .into_iter()
            .find(|&severity| {
                problems
                    .iter()
                    .any(|diagnostic| diagnostic["severity"] == severity)
            })
            .unwrap_or("ok");
        let text = diagnostics.to_string();
        let is_right = self.expect.iter().any(|expected| expected == worst)
            && check.status == i32::from(worst == "error")
            && problems
                .iter()
                .all(|diagnostic| diagnostic["source"].is_string() && diagnostic["line"].is_u64())
            && self
                .line
                .is_none_or(|line| problems.iter().any(|diagnostic| diagnostic["line"] == line))
            && self.mentions.iter().all(|mention| text.contains(mention))
            && !self
                .never_mentions
                .iter()
                .any(|mention| text.contains(mention));
        if !is_right {
            return Some(format!("status {} with {text}, for {self:?}", check.status));
        }
        if let (Some(file), Some(wanted)) = (&self.file, &self.fixed) {
            let sandbox = super::binary::Sandbox::new().file(&file.name, &file.text);
            sandbox.run(&["check", "--fix", &file.name]);
            let fixed = std::fs::read_to_string(sandbox.path().join(&file.name)).unwrap();
            if fixed != *wanted {
                return Some(format!("--fix leaves {fixed:?}"));
            }
        }
        let shown = (!self.values.is_empty()).then(|| self.run("show").json())?;
        self.values.iter().find_map(|(key, wanted)| {
            let got = shown["settings"][key]
                .get("value")
                .or(shown["derived"].get(key));
            let is_same = |got: &Value| {
                got == wanted
                    || (got.is_f64() || wanted.is_f64()) && got.as_f64() == wanted.as_f64()
            };
            (!got.is_some_and(is_same)).then(|| format!("{key} is {got:?}, not {wanted}"))
        })
    }
}
