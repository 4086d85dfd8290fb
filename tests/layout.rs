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
