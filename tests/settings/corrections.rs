//! Every error underlines the offending token, and its fix clears it.

use std::collections::BTreeMap;
use std::fmt::Write;

use allocconf::{Config, Diagnostic, Diagnostics, Environment, Severity, Sources};

use crate::engine::{ENGINE, MPS_CONF};
use crate::support::cases::{self, WORKING_SET};

#[derive(Clone, Debug, Default, PartialEq)]
struct Input {
    file: String,
    variables: BTreeMap<String, String>,
}

impl Input {
    fn diagnostics(&self) -> Diagnostics {
        let sources = Sources::new()
            .toml_text("allocconf.toml", &self.file)
            .environment(Environment::from_iter(self.variables.clone()));
        let diagnostics = match Config::load_with(&[&ENGINE], &sources) {
            Ok(config) => config
                .heap_limits(WORKING_SET)
                .err()
                .unwrap_or_else(|| config.warnings().clone()),
            Err(errors) => errors,
        };
        diagnostics
            .into_iter()
            .filter(|diagnostic| diagnostic.severity() > Severity::Note)
            .collect()
    }

    /// Applies the fix by line and column, as an editor would.
    fn fixed(&self, diagnostic: &Diagnostic) -> Self {
        let fix = diagnostic
            .fix()
            .unwrap_or_else(|| panic!("no fix for {self:?}:\n{diagnostic}"));
        let mut fixed = self.clone();
        let mut edits: Vec<_> = fix.edits().collect();
        edits.sort_by_key(|edit| {
            std::cmp::Reverse((edit.location().line(), edit.location().column()))
        });
        for edit in edits {
            let at = edit.location();
            let line: usize = self
                .file
                .split_inclusive('\n')
                .take(at.line() - 1)
                .map(str::len)
                .sum();
            let start = line
                + self.file[line..]
                    .chars()
                    .take(at.column() - 1)
                    .map(char::len_utf8)
                    .sum::<usize>();
            assert!(self.file[start..].starts_with(at.text()));
            fixed
                .file
                .replace_range(start..start + at.text().len(), edit.replacement());
        }
        for (name, value) in fix.variables() {
            match value {
                Some(value) => fixed.variables.insert(name, value),
                None => fixed.variables.remove(&name),
            };
        }
        fixed
    }

    /// Fixes one error after another. Returns what each underlined, and the input without errors.
    fn mend(&self) -> (Vec<String>, Self) {
        let (mut tokens, mut input) = (Vec::new(), self.clone());
        while let Some(error) = input
            .diagnostics()
            .iter()
            .find(|diagnostic| diagnostic.severity() == Severity::Error)
        {
            let fixed = input.fixed(error);
            let repeats = |input: &Self| {
                input
                    .diagnostics()
                    .iter()
                    .filter(|other| other.message() == error.message())
                    .count()
            };
            assert!(
                repeats(&fixed) < repeats(&input),
                "the fix gave {fixed:?}, and left:\n{error}"
            );
            assert!(
                tokens.len() < 5,
                "the fixes of {self:?} go round in circles"
            );
            tokens.push(error.location().unwrap().text().to_owned());
            input = fixed;
        }
        (tokens, input)
    }

    fn describe(&self) -> String {
        let variables = self.variables.iter().map(|(name, value)| {
            if name == MPS_CONF {
                format!("{value:?}")
            } else {
                format!("{name}={value:?}")
            }
        });
        variables
            .chain((!self.file.is_empty()).then(|| format!("file {:?}", self.file)))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

fn case_inputs() -> impl Iterator<Item = (Input, Vec<String>)> {
    let all = ["conf-string", "layers"].into_iter().flat_map(cases::load);
    all.map(|case| {
        (
            Input {
                file: case.config.unwrap_or_default(),
                variables: case.env,
            },
            case.expect,
        )
    })
}

#[test]
fn every_error_case_underlines_its_token_and_is_fixed() {
    let mut record = "# input  ^ what is underlined  => the input after the fixes\n".to_owned();
    for (input, _) in case_inputs().filter(|(_, expect)| *expect == ["error"]) {
        let (tokens, mended) = input.mend();
        assert!(!tokens.is_empty(), "{input:?}");
        writeln!(
            record,
            "{}  ^ {tokens:?}  => {}",
            input.describe(),
            mended.describe()
        )
        .unwrap();
    }
    crate::support::assert_generated("tests/data/corrections.txt", &record);
}

#[test]
fn every_warning_is_cleared_by_its_fix() {
    let mut count = 0;
    for (input, _) in case_inputs().filter(|(_, expect)| *expect == ["warning"]) {
        for warning in input.diagnostics() {
            let left = input.fixed(&warning).diagnostics();
            assert!(
                !left.has_errors() && left.iter().all(|other| other.code() != warning.code()),
                "{warning}"
            );
            count += 1;
        }
    }
    assert!(count >= 15);
}

/// `marked` has the offending token between « and ».
fn assert_corrects(make: impl Fn(&str) -> Input, marked: &str, corrected: &str) {
    let (before, rest) = marked.split_once('«').unwrap();
    let (token, after) = rest.split_once('»').unwrap();
    let input = make(&[before, token, after].concat());
    let diagnostics = input.diagnostics();
    assert_eq!(diagnostics.len(), 1, "{marked}: {diagnostics}");
    let at = diagnostics[0].location().unwrap();
    let place = (
        1 + before.matches('\n').count(),
        1 + before.rsplit('\n').next().unwrap().chars().count(),
    );
    assert_eq!(
        (at.text(), (at.line(), at.column())),
        (token, place),
        "{diagnostics}"
    );
    assert_eq!(input.mend().1, make(corrected), "{diagnostics}");
}

fn variable(name: &str) -> impl Fn(&str) -> Input {
    move |value| Input {
        variables: [(name.to_owned(), value.to_owned())].into(),
        ..Input::default()
    }
}

fn file(text: &str) -> Input {
    Input {
        file: text.to_owned(),
        ..Input::default()
    }
}

#[test]
fn values_of_every_type_are_corrected() {
    for (marked, corrected) in [
        ("fuse:«yes»", "fuse:true"),
        ("fuse:«OFF»", "fuse:false"),
        ("fuse:«flase»", "fuse:false"),
        ("«fuse»,shift:1", "fuse:true,shift:1"),
        ("shift:«−3»", "shift:-3"),
        ("shift:«128»", "shift:0"),
        ("limit_mb:«4G»", "limit_mb:4096"),
        ("limit_mb:«1.5 GiB»", "limit_mb:1536"),
        ("limit_mb:«65,536»", "limit_mb:65536"),
        ("limit_mb:«1<<16»", "limit_mb:65536"),
        ("limit_mb:«１２»", "limit_mb:12"),
        ("cache:«1,5GiB»", "cache:1536MiB"),
        ("cache:«2TiB»", "cache:1GiB"),
        ("precision:«Half»", "precision:half"),
        ("precision:«bfloat»", "precision:bfloat16"),
        ("trace:«kernels|copies»", "trace:3"),
        ("quantiles:[0.5,«99»],fuse:1", "quantiles:[0.5,0.99],fuse:1"),
        ("quantiles:0.5:«90%»", "quantiles:[0.5,0.9]"),
        ("seed:«null»", "seed:none"),
        ("label:é,«wokers»:2", "label:é,workers:2"),
        ("label:a b« »workers:2", "label:a b,workers:2"),
        ("«{»workers:2}", "workers:2"),
        ("«ENGINE_CONF=»workers:2", "workers:2"),
        ("workers:2,\n  shift«=»1", "workers:2,\n  shift:1"),
        ("workers:2«，»shift:1", "workers:2,shift:1"),
        ("workers:2,«debug_verbosity»:1", "workers:2"),
    ] {
        assert_corrects(variable("ENGINE_CONF"), marked, corrected);
    }
    assert_corrects(
        variable(MPS_CONF),
        "high_watermark_ratio:«80»",
        "high_watermark_ratio:0.8",
    );
    assert_corrects(
        variable(MPS_CONF),
        "fence_timeout_ms:«2.5s»",
        "fence_timeout_ms:2500",
    );
    assert_corrects(variable("ENGINE_LIMIT_MB"), " «4GB»\n", " 4096\n");
    assert_corrects(variable("PYTORCH_DEBUG_MPS_ALLOCATOR"), "«09»", "9");
}

#[test]
fn lines_of_toml_are_corrected() {
    for (marked, corrected) in [
        ("workers = «\"8\"»", "workers = 8"),
        ("workers = «8.0» # all", "workers = 8 # all"),
        ("workers«:» 8", "workers = 8"),
        ("workers« »8", "workers = 8"),
        ("«workers» = ", "workers = 4 "),
        ("«fuse»", "fuse = true"),
        ("workers«\u{a0}»= 8", "workers = 8"),
        ("«//» eight", "# eight"),
        ("fuse = «True»", "fuse = true"),
        ("fuse = «1»", "fuse = true"),
        ("cache = «4GiB»", "cache = \"4GiB\""),
        ("precision = «half»", "precision = \"half\""),
        ("label = «“a # b”» # c", "label = \"a # b\" # c"),
        ("label = «7»", "label = \"7\""),
        (
            "quantiles = [\n  0.5, # median\n  «99»,\n]",
            "quantiles = [0.5, 0.99]",
        ),
        ("seed = «-1»", "seed = \"none\""),
        ("shift = 1\n«shift» = 2", "shift = 1\n# shift = 2"),
        (
            "shift = 1\n«shfit» = 2\nfuse = true",
            "shift = 1\nfuse = true",
        ),
        ("«colour» = 2\nfuse = true", "fuse = true"),
    ] {
        assert_corrects(
            file,
            &format!("[runtime.engine]\n{marked}\n"),
            &format!("[runtime.engine]\n{corrected}\n"),
        );
    }
}

#[test]
fn tables_and_misplaced_keys_are_corrected() {
    for (marked, corrected) in [
        ("[«MPS»]\ndebug_verbosity = 1", "[mps]\ndebug_verbosity = 1"),
        (
            "[mps]\n«mps».debug_verbosity = 1",
            "[mps]\ndebug_verbosity = 1",
        ),
        ("«[mps»\ndebug_verbosity = 1", "[mps]\ndebug_verbosity = 1"),
        ("[«engine»]\nworkers = 1", "[runtime.engine]\nworkers = 1"),
        ("«debug_verbosity» = 1", "mps.debug_verbosity = 1"),
        (
            "«PYTORCH_MPS_LOW_WATERMARK_RATIO» = 0.5",
            "mps.low_watermark_ratio = 0.5",
        ),
        (
            "«debug_verbosity» = 1\n[mps]\n",
            "[mps]\ndebug_verbosity = 1\n",
        ),
        (
            "[mps]\n«workers» = 1\n",
            "[mps]\n\n[runtime.engine]\nworkers = 1\n",
        ),
        (
            "mps = { «debug_verbosty» = 1 }",
            "mps = { debug_verbosity = 1 }",
        ),
    ] {
        assert_corrects(file, marked, corrected);
    }
}

#[test]
fn errors_after_a_broken_line_are_still_found() {
    let text = "[mps]\nlow_watermark_ratio = 0,9\nsmall_heap_divisor: 3\nlarge_heap_divisor = -4\n[runtime.engine\nwokers = 1\n[msp]\ndebug_verbosity = 99\n";
    let diagnostics = file(text).diagnostics();
    let lines: Vec<usize> = diagnostics
        .iter()
        .map(|diagnostic| diagnostic.location().unwrap().line())
        .collect();
    assert_eq!(lines, [2, 3, 4, 5, 7, 8], "{diagnostics}");
}

#[test]
fn a_quantity_is_converted_or_not_guessed_at() {
    for (written, corrected) in [
        ("5secs", "5000"),
        ("2 mins", "120000"),
        ("1 second", "1000"),
        ("20ms", "20"),
    ] {
        assert_corrects(
            variable(MPS_CONF),
            &format!("fence_timeout_ms:«{written}»"),
            &format!("fence_timeout_ms:{corrected}"),
        );
    }
    for pair in [
        "max_split_size_mb:4gigs",
        "high_watermark_ratio:1.5GB",
        "small_heap_divisor:1/8",
        "small_heap_divisor:64k",
        "high_watermark_ratio:0.5:low_watermark_ratio:0.3",
    ] {
        let diagnostics = variable(MPS_CONF)(pair).diagnostics();
        assert!(
            diagnostics[0]
                .help()
                .unwrap()
                .starts_with("choose a valid value"),
            "{diagnostics}"
        );
    }
}

#[test]
fn a_rename_that_would_change_the_meaning_has_no_fix() {
    for (input, help) in [
        (
            file("[cpu]\nbfc_mem_limit_gb = 16"),
            "`bfc_mem_limit_mb`? Its unit differs",
        ),
        (
            variable("TF_CPU_BFC_MEM_LIMIT_IN_GB")("16"),
            "`TF_CPU_BFC_MEM_LIMIT_IN_MB`? Its unit differs",
        ),
        (
            variable(MPS_CONF)("fence_timeout_s:10"),
            "`fence_timeout_ms`? Its unit differs",
        ),
        (
            variable(MPS_CONF)("disable_hazard_tracking:true"),
            "`hazard_tracking`? It says the opposite",
        ),
        (
            file("[mps]\n[MPS]\ndebug_verbosity = 1"),
            "which the file has already",
        ),
    ] {
        let diagnostics = input.diagnostics();
        assert!(
            diagnostics[0].help().unwrap().contains(help) && diagnostics[0].fix().is_none(),
            "{diagnostics}"
        );
    }
}
