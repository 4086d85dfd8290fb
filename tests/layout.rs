//! The folders of `src` import each other only in the order that docs/architecture.md gives.

use std::fs;
use std::path::{Path, PathBuf};

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    entries
        .flat_map(|path| match path.is_dir() {
            true => rust_files(&path),
            false => vec![path],
        })
        .filter(|path| path.extension().is_some_and(|it| it == "rs"))
        .collect()
}

#[test]
fn a_folder_imports_only_from_those_before_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let table = include_str!("../docs/architecture.md")
        .split("\n\n")
        .find(|paragraph| paragraph.starts_with("| Folder |"));
    let rows = table.unwrap().lines();
    let folders: Vec<&str> = rows.filter_map(|row| row.split('`').nth(1)).collect();
    let entries = fs::read_dir(&source).unwrap();
    let directories = entries.filter(|it| it.as_ref().unwrap().path().is_dir());
    assert_eq!(folders.len(), directories.count());

    for (index, folder) in folders.iter().enumerate() {
        for file in rust_files(&source.join(folder)) {
            let code = fs::read_to_string(&file).unwrap();
            let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
            for later in &folders[index + 1..] {
                let imports = code.contains(&format!("crate::{later}::"));
                assert!(!imports, "{} imports from {later}", file.display());
            }
        }
    }
}

/// A forked child could inherit any other kind of lock from a thread that it does not have.
#[test]
fn the_embedded_library_uses_only_locks_that_survive_fork() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = [
        "src/diagnostic",
        "src/settings",
        "src/allocators",
        "bindings/c/src",
    ];
    let files = folders.iter().flat_map(|it| rust_files(&root.join(it)));
    for file in files.filter(|file| !file.parent().unwrap().ends_with("tests")) {
        let code = fs::read_to_string(&file).unwrap();
        let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for lock in [
            ".lock().unwrap",
            "PoisonError",
            "RwLock",
            "OnceLock",
            "LazyLock",
            "once_cell::sync",
        ] {
            assert!(
                !code.contains(lock),
                "{} has {lock}; use src/sync.rs",
                file.display()
            );
        }
    }
}
