//! The committed header follows from the code. `SNAPSHOTS=overwrite` rewrites it.

use std::path::{Path, PathBuf};

fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[test]
fn the_header_is_current() {
    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(project_file("cbindgen.toml")).unwrap())
        .with_src(project_file("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut header);
    // `InStr` and `OutStr` are renamed to `const char *`, which cbindgen takes for a plain name.
    let header = (String::from_utf8(header).unwrap())
        .replace("const const char * *", "const char *const *")
        .replace("const char * ", "const char *")
        // It has no `const` for a box, and repeats `struct` at each use of a type that has a tag.
        .replace("struct allocconf_location *", "const allocconf_location *")
        .replace("struct allocconf_", "allocconf_")
        .replace("typedef allocconf_", "typedef struct allocconf_");
    snapbox::assert_data_eq!(header, snapbox::file!["../include/allocconf.h": Text].raw());
}

#[test]
fn the_version_is_the_rust_librarys() {
    let manifest = std::fs::read_to_string(project_file("../../Cargo.toml")).unwrap();
    let version = manifest.lines().find(|line| line.starts_with("version = "));
    let ours = format!("version = {:?}", env!("CARGO_PKG_VERSION"));
    assert_eq!(version, Some(ours.as_str()));
}
