use crate::{diagnostics, expand_names, offset};

/// The file after the fix for its first diagnostic.
fn fixed(name: &str, text: &str) -> Option<String> {
    let found = diagnostics(name, text);
    let [edit] = &found[0]["fix"]["edits"].as_array()?[..] else {
        panic!("{found:?}")
    };
    let at = offset(text, edit);
    let end = at + edit["text"].as_str().unwrap().len();
    let replacement = edit["replacement"].as_str().unwrap();
    Some([&text[..at], replacement, &text[end..]].concat())
}

fn in_full(text: &str) -> String {
    expand_names(&text.replace("SHARE", "XLA_PYTHON_CLIENT_MEM_FRACTION"))
        .replace("GROWTH", "TF_FORCE_GPU_ALLOW_GROWTH")
}

#[test]
fn a_fix_is_in_the_files_own_syntax_and_clears_the_problem() {
    for (name, lead, old, new) in [
        ("a.ps1", "$env:GROWTH = ", "1", "'true'"),
        ("a.ps1", "$env:GROWTH = ", "\"1\"", "\"true\""),
        ("a.yml", "env:\n- name: SHARE\n  value: ", "75%", "'0.75'"),
        ("a.yml", "env:\n- name: GROWTH\n  value: ", "1", "'true'"),
        ("a.yml", "env:\n  GROWTH: ", "\"1\"", "\"true\""),
        ("a.yml", "env:\n  GROWTH: >-\n    ", "1", "true"),
        ("a.yml", "env:\n  CONF: ", "BAD", "GOOD"),
        ("a.yml", "env:\n- GROWTH=", "1", "true"),
        ("a.toml", "[env]\nGROWTH = ", "1", "'true'"),
        ("a.sh", "export GROWTH=", "${G:-1}", "${G:-true}"),
        ("a.py", "os.environ['GROWTH'] = ", "str(1)", "str('true')"),
        ("a.py", "os.environ['GROWTH'] = ", "True", "'true'"),
        ("a.py", "os.environ['SHARE'] = ", "75", "'0.75'"),
        ("a.py", "os.environ['SHARE'] = ", "0.5", "'0.5'"),
    ] {
        let wanted = in_full(&[lead, new].concat());
        assert_eq!(
            fixed(name, &in_full(&[lead, old].concat())).as_ref(),
            Some(&wanted)
        );
        assert!(diagnostics(name, &wanted).is_empty(), "{wanted}");
    }
}

#[test]
fn no_fix_changes_what_has_other_uses_or_leaves_an_error() {
    for (name, text) in [
        (
            "a.sh",
            "PCT=75\nexport SHARE=0.$PCT CONF=garbage_collection_threshold:$PCT",
        ),
        ("a.py", "on = '1'\nos.environ['GROWTH'] = on\nuse(on)"),
        ("a.yml", "env:\n  GROWTH: &on '1'\n  DEBUG: *on"),
        ("a.py", "os.environ['CONF'] = 128"),
    ] {
        assert_eq!(fixed(name, &in_full(text)), None, "{text}");
    }
}
