//! A runtime's own flags.

use std::ptr::{null, null_mut};

use super::*;

const DECLARATIONS: &CStr = cr#"
format = 1
shipped = []
[[group]]
table = "e"
doc = "An engine."
argument_prefix = ""
flag = [
    { key = "workers", doc = "Threads.", type = "integer", default = 4, live = true },
    { key = "sizes", doc = "Sizes.", type = "list of size", default = ["1KiB", 2] },
    { key = "names", doc = "Names.", type = "list of string", default = ["a,b", ""] },
]
"#;

pub(super) fn registry() -> RegistryHandle {
    get(|out| allocconf_registry_create(c"e.toml".into(), DECLARATIONS.into(), out, None))
}

/// The status of a load from `line`, its config, and the words that stay in `argv`.
fn load(line: &[&CStr]) -> (Status, ConfigHandle, Vec<String>) {
    let (registry, sources) = (registry(), get(|out| allocconf_sources_create(out)));
    let words = line.iter().map(|word| word.as_ptr().cast_mut());
    let mut argv: Vec<_> = words.chain([null_mut()]).collect();
    let (mut argc, options) = (line.len() as i32, [c"--out".into(), InStr::NULL]);
    ok(unsafe {
        allocconf_sources_take_arguments(
            sources,
            registry,
            options.as_ptr(),
            Some(&mut argc),
            argv.as_mut_ptr(),
        )
    });
    assert!(argv[argc as usize].is_null());
    let (status, config) = try_call(|out| allocconf_config_load_from(registry, sources, out, None));
    ok(allocconf_registry_destroy(registry));
    (
        status,
        config,
        argv[..argc as usize]
            .iter()
            .map(|&word| string(word))
            .collect(),
    )
}

fn workers(config: ConfigHandle) -> i64 {
    get(|out| allocconf_config_get_int64(config, c"e.workers".into(), out))
}

#[test]
fn arguments_set_flags_and_the_rest_stay_in_order() {
    let (status, config, rest) = load(&[
        c"e",
        c"--workers",
        c"8",
        c"--out",
        c"8",
        c"--",
        c"--workers",
    ]);
    ok(status);
    assert_eq!(rest, ["e", "--out", "8", "--", "--workers"]);
    assert_eq!(workers(config), 8);
    fails(
        load(&[c"e", c"--wokers=8"]).0,
        Status::InvalidSettings,
        "`--workers`",
    );
}

#[test]
fn bad_arguments_are_refused() {
    let (registry, sources) = (registry(), get(|out| allocconf_sources_create(out)));
    let take = |mut argc, argv| unsafe {
        allocconf_sources_take_arguments(sources, registry, null(), Some(&mut argc), argv)
    };
    let mut argv = [c"e".as_ptr().cast_mut(), null_mut()];
    ok(take(1, argv.as_mut_ptr()));
    fails(take(2, argv.as_mut_ptr()), Status::NullArgument, "argv");
    fails(take(1, null_mut()), Status::NullArgument, "argv");
    fails(take(-1, argv.as_mut_ptr()), Status::InvalidArgument, "argc");
}

#[test]
fn lists_are_read_as_numbers_or_text() {
    let config = load(&[c"e"]).1;
    let (mut sizes, mut names) = ([0; 2], [null(); 2]);
    let count = get(|out| unsafe {
        allocconf_config_get_int64s(config, c"e.sizes".into(), sizes.as_mut_ptr(), 2, out)
    });
    assert_eq!((count, sizes), (2, [1024, 2]));
    let mut texts = |key: &CStr| {
        try_call(|out| unsafe {
            allocconf_config_get_texts(config, key.into(), names.as_mut_ptr(), 2, out)
        })
    };
    fails(texts(c"e.workers").0, Status::WrongType, "a list");
    assert_eq!(texts(c"e.names"), (Status::Ok, 2));
    assert_eq!(names.map(string), ["a,b", ""]);
}

#[test]
fn an_update_makes_a_new_config() {
    let config = load(&[c"e"]).1;
    let update = |table: &CStr, text: &CStr| {
        try_call(|out| allocconf_config_update(config, table.into(), text.into(), out, None))
    };
    assert_eq!(
        (workers(update(c"e", c"workers:2").1), workers(config)),
        (2, 4)
    );
    fails(
        update(c"e", c"sizes:1").0,
        Status::InvalidSettings,
        "cannot change",
    );
    fails(update(c"mps", c"").0, Status::UnknownKey, "\"mps\"");
}

#[test]
fn a_registry_gives_its_texts_or_its_errors() {
    assert!(string(get(|out| allocconf_registry_help(registry(), out))).contains("--sizes=LIST"));
    let text = string(get(|out| allocconf_registry_declarations(registry(), out)));
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = CString::new(file.path().to_str().unwrap()).unwrap();
    let create =
        || try_call(|out| allocconf_registry_create_from_file((&*path).into(), out, None)).0;
    std::fs::write(&file, &text).unwrap();
    ok(create());
    std::fs::write(&file, text.replace("live", "lve")).unwrap();
    fails(create(), Status::InvalidSettings, "did you mean `live`?");
}
