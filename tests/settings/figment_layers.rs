//! figment, in both directions.

use allocconf::{Code, Layer, Sources};
use figment::Figment;
use figment::providers::Serialized;
use serde_json::json;

use crate::engine::{self, MPS_CONF, codes, diagnostics, resolve, toml, variables};

#[test]
fn a_provider_is_a_layer_at_the_precedence_given() {
    let provider = || {
        Serialized::defaults(
            json!({"runtime": {"engine": {"workers": 8, "quantiles": [0.25, 1], "label": "a, b", "seed": null}}}),
        )
    };
    let workers = |layer| {
        resolve(&variables(&[("ENGINE_WORKERS", "2")]).provider(layer, provider()))
            .unwrap()
            .get(&engine::WORKERS)
    };
    assert_eq!((workers(Layer::File), workers(Layer::Argument)), (2, 8));

    let snapshot = resolve(&Sources::new().provider(Layer::File, provider())).unwrap();
    assert_eq!(
        (
            snapshot.get(&engine::QUANTILES),
            snapshot.get(&engine::LABEL).as_str()
        ),
        (vec![0.25, 1.0], "a, b")
    );
}

#[test]
fn a_figment_brings_its_selected_profile() {
    let figment = Figment::from(Serialized::default("runtime.engine.workers", 2))
        .merge(Serialized::default("runtime.engine.workers", 3).profile("ci"));
    let workers = |figment: Figment| {
        resolve(&Sources::new().provider(Layer::File, figment))
            .unwrap()
            .get(&engine::WORKERS)
    };
    assert_eq!(
        (
            workers(figment.clone().select("default")),
            workers(figment.select("ci"))
        ),
        (2, 3)
    );
}

#[test]
fn a_provider_is_checked_like_a_file() {
    let values = json!({"mps": {"debug_verbosity": 2.5, "high_watermak_ratio": 1}, "runtime": {"other": {"a": 1, "b": 2}}});
    let errors = diagnostics(&Sources::new().provider(Layer::File, Serialized::defaults(values)));
    assert_eq!(
        codes(&errors),
        [Code::InvalidValue, Code::UnknownKey, Code::SkippedTable]
    );
    assert!(
        errors[0]
            .location()
            .unwrap()
            .source()
            .contains("figment_layers.rs"),
        "{errors}"
    );

    let failing = Serialized::defaults("not a table");
    assert_eq!(
        codes(&diagnostics(&Sources::new().provider(Layer::File, failing))),
        [Code::UnreadableFile]
    );
}

#[test]
fn a_snapshot_is_a_provider_that_keeps_each_origin() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Mps {
        high_watermark_ratio: f64,
        debug_verbosity: u8,
        max_split_size_mb: Option<u64>,
    }
    let snapshot = resolve(
        &variables(&[(MPS_CONF, "debug_verbosity:3")])
            .toml_text("a.toml", "[mps]\nhigh_watermark_ratio = 1.2"),
    )
    .unwrap();
    let figment = Figment::from(("own", 1)).merge(snapshot.to_figment());
    assert_eq!(
        figment.extract_inner::<Mps>("mps").unwrap(),
        Mps {
            high_watermark_ratio: 1.2,
            debug_verbosity: 3,
            max_split_size_mb: None
        }
    );
    let origin = |key| {
        figment
            .find_metadata(key)
            .unwrap()
            .source
            .as_ref()
            .unwrap()
            .to_string()
    };
    assert_eq!(
        [
            "mps.high_watermark_ratio",
            "mps.debug_verbosity",
            "mps.hazard_tracking"
        ]
        .map(origin),
        ["a.toml:2:24", "PYTORCH_MPS_ALLOC_CONF:1:17", "default"]
    );
}

#[test]
fn values_round_trip_through_figment() {
    let out = resolve(&toml("[runtime.engine]\nshift = -3\ncache = \"3GiB\"\nplugins = [\"a,b\", \"\"]\nprecision = \"half\"\nseed = 9")).unwrap();
    let back = resolve(&Sources::new().provider(Layer::File, out.to_figment())).unwrap();
    assert!(
        out.settings()
            .iter()
            .zip(back.settings())
            .all(|(out, back)| out.value() == back.value())
    );
}

#[test]
fn text_takes_only_a_string() {
    let provided = |engine| {
        let values = json!({"$schema": "a.json", "mps": {}, "runtime": {"engine": engine}});
        diagnostics(&Sources::new().provider(Layer::File, Serialized::defaults(values)))
    };
    for wrong in [
        json!({"label": 7}),
        json!({"label": [1, "a b"]}),
        json!({"plugins": [{"a": 1}]}),
        json!({"workers": {}}),
    ] {
        assert_eq!(
            codes(&provided(wrong.clone())),
            [Code::InvalidValue],
            "{wrong}"
        );
    }
    let errors = provided(json!({"label": 7})).to_string();
    assert!(errors.contains(r#"label = "7""#), "{errors}");
    let right = json!({"label": "007", "plugins": "a,b", "workers": "8", "fuse": 1});
    assert_eq!(codes(&provided(right)), []);
}

#[test]
fn none_round_trips_through_figment() {
    let out = resolve(&Sources::new()).unwrap().to_figment();
    let back = resolve(&toml("runtime.engine.seed = 9").provider(Layer::Argument, out));
    assert_eq!(back.unwrap().get(&engine::SEED), None);
}
