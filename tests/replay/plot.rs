//! `replay --plot`.

use std::fs;

use crate::support::binary::Sandbox;

/// 600 MiB, then 300 MiB.
const TRACE: &str = "op,id,bytes\nalloc,1,629145600\nfree,1,\nalloc,2,314572800\n";

struct Picture {
    texts: Vec<String>,
    /// The highest point of each filled area, the first drawn first. Lower numbers are higher up.
    area_tops: Vec<i32>,
    dash_heights: Vec<i32>,
}

fn plot(sandbox: &Sandbox, arguments: &[&str]) -> Picture {
    let run = sandbox.run(&[&["replay", "--plot", "plot.svg"], arguments].concat());
    assert!(run.status <= 1, "{run:?}");
    let svg = fs::read_to_string(sandbox.path().join("plot.svg")).unwrap();
    let document = roxmltree::Document::parse(&svg).unwrap();
    let named = |tag| (document.descendants()).filter(move |node| node.has_tag_name(tag));
    assert_eq!(named("script").count(), 0);
    let top = |node: roxmltree::Node| {
        let points = node.attribute("points")?.split_whitespace();
        (points.map(|point| point.split_once(',').unwrap().1.parse().unwrap())).min()
    };
    let dashes = named("polyline").filter(|node| node.attribute("stroke-width") == Some("2"));
    let mut dash_heights: Vec<i32> = dashes.filter_map(top).collect();
    dash_heights.dedup();
    Picture {
        texts: (named("text").map(|node| node.text().unwrap().trim().to_owned())).collect(),
        area_tops: named("polygon").filter_map(top).collect(),
        dash_heights,
    }
}

impl Picture {
    fn says(&self, text: &str) -> bool {
        self.texts.iter().any(|own| own.contains(text))
    }
}

#[test]
fn areas_and_watermarks_share_one_scale() {
    let sandbox = Sandbox::new().file("trace.csv", TRACE).env(
        "PYTORCH_MPS_ALLOC_CONF",
        "high_watermark_ratio:1,low_watermark_ratio:0.25",
    );
    let picture = plot(&sandbox, &["trace.csv", "--device", "sim:1GiB"]);
    assert!(picture.says("live, peak 600.00 MiB"), "{:?}", picture.texts);
    assert!(picture.says("low watermark 256.00 MiB") && picture.says("high watermark 1.00 GiB"));
    let (&[reserved, live], &[low, high]) = (&picture.area_tops[..], &picture.dash_heights[..])
    else {
        panic!("{:?} {:?}", picture.area_tops, picture.dash_heights);
    };
    assert!(high < reserved && reserved <= live && live < low);
    // (600 - 256) / (1024 - 256) of the way up.
    let share = f64::from(low - live) / f64::from(low - high);
    assert!((share - 0.448).abs() < 0.01, "{share}");
}

#[test]
fn a_far_watermark_is_named_but_not_drawn() {
    let picture = plot(&Sandbox::new().file("trace.csv", TRACE), &["trace.csv"]);
    assert!(picture.dash_heights.is_empty());
    assert!(picture.says("high watermark 36.27 GiB \u{2191}"));
}

#[test]
fn empty_failed_and_enormous_replays_are_drawn() {
    let sandbox = Sandbox::new()
        .file("empty.csv", "op,id,bytes\n")
        .file("huge.csv", format!("op,id,bytes\nalloc,1,{}\n", u64::MAX));
    assert!(plot(&sandbox, &["empty.csv"]).says("live, peak 0 B"));
    assert!(plot(&sandbox, &["huge.csv"]).says("fails at the cross"));
    assert!(plot(&sandbox, &["empty.csv", "--allocator", "pool"]).says("low watermark off"));
}

#[cfg(unix)]
#[test]
fn a_file_name_stays_text() {
    let name = "<script>&\"\x1b\u{ffff}.csv";
    let picture = plot(&Sandbox::new().file(name, TRACE), &[name]);
    assert!(
        picture.says("<script>&\"\\u{1b}.csv"),
        "{:?}",
        picture.texts
    );
}

#[test]
fn a_plot_replaces_no_input_and_no_other_output() {
    let sandbox = (Sandbox::new().file("trace.csv", TRACE))
        .file("bad.csv", "op,id,bytes\nfree,1,\n")
        .file("old.svg", "old");
    for (arguments, cause) in [
        (&["trace.csv", "--plot", "trace.csv"][..], "over the input"),
        (&["trace.csv", "--plot", "plot.PNG"], "plot.svg"),
        (
            &["trace.csv", "--plot", "a", "--events", "./a"],
            "same file",
        ),
        (&["bad.csv", "--plot", "old.svg"], "line 2"),
    ] {
        let run = sandbox.run(&[&["replay"], arguments].concat());
        assert!(run.status == 2 && run.stderr.contains(cause), "{run:?}");
    }
    let read = |name| fs::read_to_string(sandbox.path().join(name)).unwrap();
    assert_eq!([read("trace.csv"), read("old.svg")], [TRACE, "old"]);
    assert_eq!(fs::read_dir(sandbox.path()).unwrap().count(), 3);
}
