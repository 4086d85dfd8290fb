//! `allocconf check` on an environment, as a whole process, with and without a Python to detect.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

const PACKAGES: usize = 400;
const ROUNDS: usize = 201;
const GOAL_MS: f64 = 10.0;
const MISTAKES: [(&str, &str); 4] = [
    ("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb=128"),
    ("PYTORCH_MPS_HIGH_WATERMARK_RATIO", "0,8"),
    ("TF_FORCE_GPU_ALLOW_GROWTH", "1"),
    ("XLA_PYTHON_CLIENT_PREALLOCATE", "no"),
];

fn main() {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("check-bench");
    let project = write_project(&root);
    let command = |arguments: &[&str], folder: &Path| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_allocconf"));
        command.args(arguments).current_dir(folder).envs(MISTAKES);
        command.env_remove("VIRTUAL_ENV").env_remove("CONDA_PREFIX");
        command
    };
    let mut commands = [
        ("`--version`", command(&["--version"], &root)),
        ("`check`, nothing to detect", command(&["check"], &root)),
        ("`check`, with detection", command(&["check"], &project)),
    ];
    let detecting = commands[2].1.env("VIRTUAL_ENV", project.join(".venv"));
    let printed = detecting.output().expect("allocconf runs").stdout;
    assert!(String::from_utf8_lossy(&printed).contains("Detected PyTorch 2.6"));

    // The commands take turns, so that a busy moment slows them all.
    let mut times = [const { Vec::new() }; 3];
    for _ in 0..ROUNDS {
        for ((_, command), times) in commands.iter_mut().zip(&mut times) {
            let start = Instant::now();
            command.output().expect("allocconf runs");
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
    }
    println!("| Command (the goal is {GOAL_MS} ms) | Fastest | Median |\n|---|--:|--:|");
    for ((name, _), mut times) in commands.into_iter().zip(times) {
        times.sort_by(f64::total_cmp);
        let (fastest, median) = (times[0], times[ROUNDS / 2]);
        println!("| {name} | {fastest:.1} ms | {median:.1} ms |");
    }
}

/// A project with settings of its own, and a virtual environment with three frameworks.
fn write_project(root: &Path) -> std::path::PathBuf {
    let project = root.join("project");
    let packages = project.join(".venv/lib/python3.12/site-packages");
    let others = (0..PACKAGES).map(|index| (format!("package_{index}"), "1.0"));
    let frameworks = [
        ("torch", "2.6.0+cu124"),
        ("jaxlib", "0.4.38"),
        ("tensorflow", "2.22.0"),
    ];
    for (name, version) in others.chain(frameworks.map(|(name, it)| (name.to_owned(), it))) {
        let metadata = packages.join(format!("{name}-{version}.dist-info"));
        fs::create_dir_all(packages.join(&name)).expect("a folder");
        fs::create_dir_all(&metadata).expect("a folder");
        fs::write(metadata.join("METADATA"), format!("Version: {version}\n")).expect("a file");
    }
    let settings = "[tool.allocconf.check]\nallow = [\"no-limit\"]\n";
    fs::write(project.join("pyproject.toml"), settings).expect("a file");
    project
}
