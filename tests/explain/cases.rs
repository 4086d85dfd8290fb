//! The messages of `tests/data/cases/explain.jsonl`.

use serde_json::Value;

use crate::explain_in;
use crate::support::binary::Sandbox;

#[test]
fn each_message_gets_its_cause_and_figures() {
    for line in include_str!("../data/cases/explain.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let pairs = |key: &str| case[key].as_object().into_iter().flatten();
        let texts = |key: &str| {
            case[key]
                .as_array()
                .into_iter()
                .flatten()
                .map(|it| it.as_str().unwrap())
        };
        let sandbox = pairs("env").fold(Sandbox::new(), |sandbox, (name, value)| {
            sandbox.env(name, value.as_str().unwrap())
        });
        let report = explain_in(sandbox, case["paste"].as_str().unwrap(), &[]);
        assert!(
            texts("cause").any(|cause| report.0["cause"] == cause),
            "{line}\n{:#}",
            report.0
        );
        for (key, bytes) in pairs("figures") {
            report.figure(key, bytes.as_u64().unwrap());
        }
        for words in texts("mentions") {
            report.says(words);
        }
        for words in texts("never_mentions").chain(["whole message"]) {
            report.never_says(words);
        }
    }
}
