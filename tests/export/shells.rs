//! Values stay text in each shell, or are refused.

use crate::support::binary::{Run, Sandbox};
use crate::{diagnostics, report, setup};

const NAME: &str = "TF_BFC_MEMORY_DUMP";
const SHELLS: [(&str, &str); 6] = [
    ("sh", "env.sh"),
    ("fish", "env.fish"),
    ("powershell", "env.ps1"),
    ("cmd", "env.bat"),
    ("dotenv", ".env"),
    ("dockerfile", "Dockerfile"),
];

fn export(shell: &str, value: &str) -> Run {
    let set = format!("jax.bfc_memory_dump={value}");
    Sandbox::new().run(&["export", "--target", "jax", "--shell", shell, "--set", &set])
}

#[test]
fn each_shell_has_its_own_quoting() {
    for (shell, value, line) in [
        ("sh", "it's $x", r"export N='it'\''s $x'"),
        ("sh", "=ls", "export N='=ls'"),
        ("fish", "it's\\\n$x", r"set -gx N 'it\'s\\'\n'$x'"),
        ("powershell", "it's $x", "$env:N = 'it''s $x'"),
        (
            "powershell",
            "\u{2019}$x\n\"",
            "$env:N = \"\u{2019}`$x`n`\"\"",
        ),
        ("cmd", "a & b > c", "set \"N=a & b > c\""),
        ("dotenv", "a #b $x", "N='a #b $x'"),
        ("dotenv", "it's", "N=\"it's\""),
        ("dockerfile", r#"a "$x" \"#, r#"ENV N="a \"\$x\" \\""#),
    ] {
        assert_eq!(
            export(shell, value).stdout.replace(NAME, "N"),
            format!("{line}\n")
        );
    }
}

#[test]
fn what_a_format_cannot_hold_is_refused() {
    let everywhere = SHELLS.map(|(shell, _)| (shell, "a\x1b[31m"));
    let particular = [
        ("cmd", "a\nb"),
        ("cmd", "%PATH%"),
        ("cmd", "\" & b"),
        ("powershell", ""),
        ("dotenv", "a\nb"),
        ("dotenv", "${x}"),
        ("dotenv", "'$x"),
        ("dockerfile", "a\nRUN b"),
    ];
    for (shell, value) in everywhere.into_iter().chain(particular) {
        let run = export(shell, value);
        assert!(
            run.status == 1 && run.stdout.is_empty() && run.stderr.contains("cannot hold"),
            "{shell}: {run:?}"
        );
    }
}

#[test]
fn a_format_that_cannot_unset_says_so() {
    let sandbox = setup("", &[("PYTORCH_MPS_HIGH_WATERMARK_RATIO", "0.9")]);
    for (shell, _) in SHELLS {
        let run = sandbox.run(&["export", "--shell", shell]);
        let is_file = matches!(shell, "dotenv" | "dockerfile");
        assert_eq!(run.stderr.contains("cannot unset"), is_file, "{run:?}");
        assert_eq!(
            run.stdout.contains("PYTORCH_MPS_HIGH_WATERMARK_RATIO"),
            !is_file,
            "{run:?}"
        );
    }
}

#[cfg(unix)]
#[test]
fn a_real_sh_gets_each_value_as_text() {
    let marks: Vec<char> = " \t\n'\"`$\\(){};&|<>*?~#!=é".chars().collect();
    let mut random = fastrand::Rng::with_seed(6);
    let noise = (0..30).map(|_| (0..8).map(|_| marks[random.usize(..marks.len())]).collect());
    for value in ["$(echo no)", "`echo no`", ""]
        .map(String::from)
        .into_iter()
        .chain(noise)
    {
        let folder = Sandbox::new();
        let output = std::process::Command::new("/bin/sh")
            .args([
                "-c",
                &format!("eval \"$1\" && printf %s \"${{{NAME}?}}\""),
                "sh",
            ])
            .arg(export("sh", &value).stdout)
            .current_dir(folder.path())
            .output()
            .unwrap();
        assert!(
            output.status.success() && output.stdout == value.as_bytes(),
            "{value:?}: {output:?}"
        );
    }
}

#[cfg(feature = "scan")]
#[test]
fn the_scanner_reads_each_format_back() {
    let config = "[pytorch_cuda]\nroundup_power2_divisions = '[256:1,>:4]'\npinned_use_background_threads = true";
    let sandbox = setup(
        config,
        &[("PYTORCH_ALLOC_CONF", "pinned_num_register_threads:8")],
    );
    for (shell, name) in SHELLS {
        let text = sandbox
            .run(&["export", "--target", "pytorch-cuda", "--shell", shell])
            .stdout;
        let scan = |text: &str| {
            diagnostics(&report(
                &Sandbox::new().file(name, text),
                &format!("check {name}"),
            ))
        };
        assert_eq!(scan(&text), [""; 0], "{text}");
        // So it did look at the value.
        assert_eq!(scan(&text.replace("True", "true")).len(), 1, "{text}");
    }
}
