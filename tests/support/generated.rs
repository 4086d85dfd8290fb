//! Committed files that follow from the code. The C interface's tests use this too.

use std::path::{Path, PathBuf};

pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Asserts that a committed file is current, or rewrites it under `UPDATE_GENERATED=1`.
pub fn assert_generated(path: &str, current: &str) {
    let file = project_file(path);
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&file, current).unwrap();
    }
    let committed = std::fs::read_to_string(&file).unwrap_or_default();
    let difference = committed
        .lines()
        .zip(current.lines())
        .find(|(old, new)| old != new);
    assert!(
        committed == current,
        "{path} is stale at {difference:#?}\nrun `UPDATE_GENERATED=1 cargo test -p {}`, and read the diff",
        env!("CARGO_PKG_NAME")
    );
}
