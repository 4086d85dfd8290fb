//! Random and enormous input: nothing panics, and the output stays small and safe to print.

use allocconf::{Code, Diagnostics};
use fastrand::Rng;

use crate::engine::{MPS_CONF, diagnostics, toml, variables};

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "high_watermark_ratio", "low_watermark_ratio", "debug_verbosity", "label", "quantiles", "plugins", "cache", "limit_mb", "seed",
    "fuse", "precision", "[mps]\n", "[runtime.engine]\n", "mps", "runtime", ":", ":", "=", " = ", " = ", ",", ",", ";", " ", "\n", "\n",
    "\r", "\t", "[", "]", "{", "}", "\"", "\"\"\"", "'", "“", "#", ".", "0", "1", "0.5", "-", "e9", "0x", "%", "GiB", "/", "<<", "|", "\\",
    "none", "é", "１", "\u{1b}[31m", "\u{9b}", "\u{202e}", "\u{200b}", "\u{feff}", "\u{a0}", "\u{fffd}", "🙂", "99999999999999999999999",
    "                                                                                                                    ",
];

fn assert_printable(diagnostics: &Diagnostics, input: &str) {
    let text = diagnostics.render(false);
    assert!(
        !text.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'),
        "{input:?} gave {text:?}"
    );
    assert_eq!(
        serde_json::to_value(diagnostics)
            .unwrap()
            .as_array()
            .unwrap()
            .len(),
        diagnostics.len()
    );
}

#[test]
fn random_text_in_any_source_gives_printable_diagnostics() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..1500 {
        let text: String = (0..rng.usize(1..12))
            .map(|_| PIECES[rng.usize(..PIECES.len())])
            .collect();
        let key = PIECES[rng.usize(..11)];
        for sources in [
            toml(&text).set(&text),
            toml(&format!("[runtime.engine]\n{key} = {text}"))
                .set(&format!("runtime.engine.{key}={text}")),
            variables(&[
                (MPS_CONF, &text),
                ("ENGINE_CONF", &format!("{key}:{text}")),
                ("PYTORCH_DEBUG_MPS_ALLOCATOR", &text),
            ]),
            variables(&[
                ("ENGINE_OLD_LABEL", &text),
                (&format!("PYTORCH_MPS_ALLOC{text}"), "1"),
            ]),
        ] {
            assert_printable(&diagnostics(&sources), &text);
        }
    }
}

#[test]
fn too_many_errors_are_truncated_with_a_notice() {
    let keys: String = (0..2000).map(|index| format!("k{index} = 1\n")).collect();
    for sources in [
        variables(&[(MPS_CONF, &"x=1;".repeat(4000))]),
        toml(&keys),
        toml(&"x y\n".repeat(150)),
    ] {
        let errors = diagnostics(&sources);
        assert!(errors.len() <= 101 && errors.last().unwrap().code() == Code::TooManyFindings);
        assert!(errors.render(false).len() < 100_000);
    }
}

#[test]
fn a_long_line_is_shown_around_the_error() {
    let padding = "debug_verbosity:1,".repeat(500);
    let errors = diagnostics(&variables(&[(
        MPS_CONF,
        &format!("{padding}high_watermark_ratio:80%,{padding}"),
    )]))
    .to_string();
    let lines: Vec<&str> = errors.lines().collect();
    assert_eq!(lines[1], " --> PYTORCH_MPS_ALLOC_CONF:1:9022");
    assert!(
        lines[3].len() < 120 && lines[3].find("80%") == lines[4].find("^^^"),
        "{errors}"
    );
}
