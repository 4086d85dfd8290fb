//! What must hold of every diagnostic, tried on the case files and on seeded typos.

mod releases;

use std::collections::BTreeMap;

use super::row::{Place, Reading};
use super::*;
use crate::allocators::device::DeviceInfo;
use crate::diagnostic::Diagnostic;
use crate::diagnostic::{Diagnostics, Severity};
use crate::settings::flag::Registry;
use crate::settings::source::Environment;

type Variables = BTreeMap<String, String>;

#[derive(Clone, Debug, serde::Deserialize)]
struct Case {
    target: Option<String>,
    #[serde(default)]
    env: Variables,
}

impl Case {
    fn check(&self) -> Diagnostics {
        let target = self.target.as_ref().map(|name| name.parse().unwrap());
        check_variables(
            &self.env.iter().collect(),
            &Readers::named(Option::as_slice(&target)),
            &DeviceInfo::new("test", 16 << 30),
        )
    }

    fn fixed(&self, diagnostic: &Diagnostic) -> Self {
        let mut fixed = self.clone();
        let fix = diagnostic
            .fix()
            .unwrap_or_else(|| panic!("no fix in {self:?}:\n{diagnostic}"));
        for (name, value) in fix.variables() {
            match value {
                Some(value) => fixed.env.insert(name, value),
                None => fixed.env.remove(&name),
            };
        }
        fixed
    }

    /// Follows the help of the worst diagnostic until none is left.
    fn assert_converges(&self) {
        let mut case = self.clone();
        for _ in 0..24 {
            let diagnostics = case.check();
            let worst = diagnostics
                .iter()
                .min_by_key(|diagnostic| std::cmp::Reverse(diagnostic.severity()));
            match worst.filter(|diagnostic| diagnostic.severity() > Severity::Note) {
                Some(diagnostic) => case = case.fixed(diagnostic),
                None => return,
            }
        }
        panic!(
            "the fixes for {self:?} never end: {case:?}{:?}",
            case.check()
        );
    }
}

fn cases() -> Vec<Case> {
    let sets = [
        "pytorch-cuda",
        "pytorch-cuda-slips",
        "pytorch-read",
        "tensorflow",
        "jax",
        "no-target",
        "field",
    ];
    let read = |set| {
        std::fs::read_to_string(format!(
            "{}/tests/data/cases/{set}.jsonl",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap()
    };
    let text = sets.map(read).concat();
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn warnings_and_errors(diagnostics: &Diagnostics) -> impl Iterator<Item = &Diagnostic> {
    diagnostics
        .iter()
        .filter(|diagnostic| diagnostic.severity() > Severity::Note)
}

#[test]
fn every_diagnostic_names_its_target_and_underlines_what_its_fix_clears() {
    let mut checked = 0;
    for case in cases() {
        let diagnostics = case.check();
        for diagnostic in warnings_and_errors(&diagnostics) {
            let at = diagnostic.location().unwrap();
            let named = case
                .target
                .as_ref()
                .and_then(|target| target.split('@').next());
            let is_for_another = diagnostic
                .notes()
                .iter()
                .any(|it| it.contains("not among the targets"));
            assert!(
                named.is_none_or(|name| (name != diagnostic.target()) == is_for_another),
                "{diagnostic}"
            );
            assert!(
                diagnostic.target().parse::<Target>().is_ok(),
                "{diagnostic}"
            );
            assert!(
                case.env.contains_key(at.source()) && !at.text().is_empty(),
                "{diagnostic}"
            );

            // The token is the offending one: the fix changes it or its own pair, or else adds a variable.
            let is_near = |edit: &crate::Edit| {
                let edited = &edit.location;
                let (first, second) = if edited.span.start < at.span.start {
                    (edited, at)
                } else {
                    (at, edited)
                };
                let is_in_same_pair = || {
                    first.span.end >= second.span.start || !first.until(second).text().contains(',')
                };
                edited.source.text.is_empty() || edited.shares_source(at) && is_in_same_pair()
            };
            let fixed = case.fixed(diagnostic);
            assert!(
                diagnostic.fix().unwrap().edits.iter().any(is_near),
                "{diagnostic}"
            );

            let is_same = |other: &&Diagnostic| {
                other.message() == diagnostic.message()
                    && other.location().map(|at| at.text()) == Some(at.text())
            };
            let after = fixed.check();
            assert!(
                after.iter().filter(is_same).count() < diagnostics.iter().filter(is_same).count(),
                "{diagnostic}\nis still there in {fixed:?}"
            );
            checked += 1;
        }
        case.assert_converges();
    }
    assert!(checked > 500, "only {checked} diagnostics");
}

#[test]
fn any_typo_in_any_setting_is_fixed_by_following_the_help() {
    const JUNK: [&str; 24] = [
        ",", ",", ":", ":", "[", "]", "=", ";", " ", "\"", "'", "0", "9", ".", "-", "x", "G", "%",
        "_", ">", "\n", "é", "：", "",
    ];
    let mut random = fastrand::Rng::with_seed(5);
    let mut seeds = cases();
    seeds.retain(|case| !case.env.is_empty());
    for runtime in foreign_runtimes() {
        for (name, value) in runtime
            .variables()
            .flat_map(|name| ["0", "1", "true", "0.5", "4G", ""].map(|value| (name, value)))
        {
            seeds.push(Case {
                target: Some(runtime.name.to_owned()),
                env: [(name.to_owned(), value.to_owned())].into(),
            });
        }
    }
    for _ in 0..3000 {
        let mut case = random.choice(&seeds).unwrap().clone();
        if random.u8(..3) == 0 {
            case.env.extend(random.choice(&seeds).unwrap().env.clone());
        }
        case.target = match (random.u8(..6), case.target) {
            (0, _) => None,
            (1, _) => Some(
                (*random
                    .choice(&[
                        "pytorch-mps",
                        "pytorch-mps@2.4",
                        "pytorch-cuda@2.1",
                        "pytorch-cuda@2.9",
                        "jax@0.10",
                    ])
                    .unwrap())
                .to_owned(),
            ),
            (_, target) => target,
        };
        for value in case.env.values_mut() {
            for _ in 0..random.usize(..3) {
                let start = value.floor_char_boundary(random.usize(..=value.len()));
                let end = value.ceil_char_boundary(start + random.usize(..2));
                value.replace_range(start..end, JUNK[random.usize(..JUNK.len())]);
            }
        }
        let diagnostics = case.check();
        assert!(
            !diagnostics
                .render(false)
                .contains(|c: char| c.is_control() && c != '\n')
        );
        let target: Option<Target> = case.target.as_ref().map(|name| name.parse().unwrap());
        let sources = Sources::new().environment(Environment::from_iter(&case.env));
        let device = DeviceInfo::new("test", 1 << 30);
        let starts = target.is_none_or(|it| it.resolve(&sources, Delivery::AsIs, &device).starts);
        assert!(
            starts || diagnostics.has_errors(),
            "{case:?} fails without an error"
        );
        case.assert_converges();
    }
}

#[test]
fn the_groups_make_a_registry_with_one_row_for_each_flag() {
    let shared: Vec<_> = RUNTIMES
        .iter()
        .filter_map(|runtime| runtime.shared)
        .collect();
    Registry::new(&shared).unwrap();
    assert_eq!(registry().groups().len(), 8);
    for runtime in foreign_runtimes() {
        assert_eq!(runtime.rows.len(), runtime.flags().count());
        assert!(runtime.flags().all(|flag| runtime.row_of(flag).is_some()));
    }
}

#[test]
fn a_default_that_can_be_written_reads_back_as_itself() {
    for row in RUNTIMES
        .iter()
        .flat_map(|runtime| runtime.rows)
        .filter(|row| row.place == Place::Variable)
    {
        let default = row.flag().default();
        let text = row.reader.spell(row.flag(), default);
        let is_unwritable =
            *default == crate::Value::Null || row.name() == "PYTORCH_MPS_PREFER_METAL";
        let reads_back =
            matches!(row.read(&text), Reading::Takes { value, .. } if value == *default);
        assert!(reads_back || is_unwritable, "{}", row.name());
    }
}

#[test]
fn every_name_of_interest_holds_a_marker() {
    let known = RUNTIMES.iter().flat_map(|runtime| runtime.variables());
    for name in known.chain([
        "PYTROCH_CUDA_ALLOC_CONF",
        "pytorch_alloc_conf",
        "JAX_MEM_FRACTION",
        "TF_GPU_ALOCATOR",
    ]) {
        let upper = name.to_ascii_uppercase();
        assert!(
            is_of_interest(name) && name_markers().any(|marker| upper.contains(marker)),
            "{name}"
        );
    }
    assert_eq!(
        framework_of("PYTORCH_HIP_ALLOC_CONF"),
        Some(&pytorch::FRAMEWORK)
    );
    assert_eq!(
        framework_of("XLA_PYTHON_CLIENT_MEM_FRACTION"),
        Some(jax::RUNTIME.framework)
    );
    assert_eq!(framework_of("PYTORCH_MPS_ALLOC_CONF"), None);
}

#[test]
fn real_variables_that_are_not_ours_are_of_no_interest() {
    let names = "PATH MALLOC_CONF CUDA_VISIBLE_DEVICES PYTORCH_CUDA_MEMCHECK PYTORCH_TEST_CUDA_MEM_LEAK_CHECK \
        PYTORCH_NPU_ALLOC_CONF PYTORCH_XPU_ALLOC_CONF PYTORCH_ENABLE_XPU_FALLBACK PYTORCH_NVML_BASED_CUDA_CHECK \
        TORCH_CUDA_ARCH_LIST TORCH_SYMMMEM TORCH_SYMM_MEM_DISABLE_MULTICAST \
        TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK TF_CPP_MIN_LOG_LEVEL TF_GPU_THREAD_MODE \
        TF_MKL_OPTIMIZE_PRIMITIVE_MEMUSE TF_VAR_MEMORY TF_TEAM_MEMBERS XLA_FLAGS JAX_PLATFORMS \
        JAX_MEMORY_FITTING_LEVEL torch_memory";
    for name in names.split_whitespace() {
        assert!(!is_of_interest(name), "{name}");
    }
}

#[test]
fn targets_print_as_they_are_parsed() {
    for (text, printed) in [
        ("allocconf", "allocconf"),
        ("pytorch-cuda@2.16.0", "pytorch-cuda"),
        ("pytorch-cuda@v2.6.0+cu124", "pytorch-cuda@2.6"),
        ("jax@0.10", "jax@0.10"),
    ] {
        assert_eq!(text.parse::<Target>().unwrap().to_string(), printed);
    }
    for text in [
        "",
        "torch",
        "allocconf@1.0",
        "jax@",
        "jax@1",
        "jax@+1.2",
        "jax@1.2.x",
        "pytorch-cuda@2.6+rcom6.2",
    ] {
        assert!(text.parse::<Target>().is_err(), "{text}");
    }
}
