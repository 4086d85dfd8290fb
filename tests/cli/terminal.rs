//! Colours, pipes, completions and man pages.

use crate::support::binary::Sandbox;
use crate::support::project_file;

const MPS_CONF: &str = "PYTORCH_MPS_ALLOC_CONF";

#[test]
fn colours_come_only_when_asked_for_and_never_from_the_user() {
    let sandbox = Sandbox::new().env(MPS_CONF, "\u{1b}[5m\u{9b}:1");
    for format in ["text", "json"] {
        assert!(
            !sandbox
                .run(&["check", "--format", format])
                .stdout
                .contains(['\u{1b}', '\u{9b}'])
        );
    }
    let coloured = sandbox.run(&["check", "--color", "always"]).stdout;
    assert!(coloured.contains("\u{1b}[") && !coloured.contains("\u{1b}[5m"));
}

#[test]
fn no_color_beats_a_forced_colour_but_not_the_option() {
    let is_coloured =
        |sandbox: &Sandbox, arguments: &[&str]| sandbox.run(arguments).stdout.contains('\u{1b}');
    let forced = Sandbox::new().env("CLICOLOR_FORCE", "1");
    assert!(is_coloured(&forced, &["check"]) && is_coloured(&forced, &["--help"]));
    let plain = forced.env("NO_COLOR", "1");
    assert!(!is_coloured(&plain, &["check"]) && !is_coloured(&plain, &["--help"]));
    assert!(is_coloured(&plain, &["check", "--color", "always"]));
}

#[test]
fn a_closed_pipe_ends_the_output_quietly() {
    let trace = project_file("tests/data/traces/cnn-train-a.csv.gz");
    let trace = trace.to_str().unwrap();
    let sandbox = Sandbox::new();
    for (arguments, status) in [
        (&["check", "--set", "x=1"][..], 1),
        (&["--help"], 0),
        (&["flags"], 0),
        (&["schema"], 0),
        (&["completions", "zsh"], 0),
        (&["man"], 0),
        (&["replay", trace], 0),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = sandbox.command(arguments).stdout(writer).output().unwrap();
        let ending = (output.status.code(), output.stderr.as_slice());
        assert_eq!(ending, (Some(status), &b""[..]), "{arguments:?}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn bash_completes_commands_options_and_values() {
    let script = Sandbox::new().run(&["completions", "bash"]).stdout;
    let sandbox = Sandbox::new().file("script.bash", script);
    let complete = |line: &str| {
        let program = format!(
            r#"source script.bash; COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _allocconf allocconf "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        let mut bash = std::process::Command::new("bash");
        let output = bash.args(["-c", &program]).current_dir(sandbox.path());
        String::from_utf8(output.output().unwrap().stdout).unwrap()
    };
    assert_eq!(complete("allocconf ch"), "check\n");
    assert_eq!(complete("allocconf check --str"), "--strict\n");
    assert_eq!(
        complete("allocconf show --target py"),
        "pytorch-mps pytorch-cuda\n"
    );
    assert_eq!(complete("allocconf replay --device mac-6"), "mac-64gb\n");
}

#[test]
fn every_command_has_a_man_page() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run(&["man", "--output", "man/man1"]).status, 0);
    let help = sandbox.run(&["--help"]).stdout;
    let commands = help.split_once("Commands:\n").unwrap().1.lines();
    let names: Vec<_> = commands
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert!(names.contains(&"check"), "{help}");
    for name in names {
        let path = sandbox.path().join(format!("man/man1/allocconf-{name}.1"));
        let page = std::fs::read_to_string(path).unwrap();
        assert!(page.contains(&format!(".TH allocconf-{name} 1")), "{page}");
        assert_eq!(page, sandbox.run(&["man", name]).stdout);
    }
    assert!(sandbox.run(&["man", "chek"]).stderr.contains("`check`"));
}
