//! A made-up runtime. It shows that one file and one line in `RUNTIMES` are enough to add one.

use super::framework::Framework;
use super::reader::Reader::{Unsigned, Words};
use super::release::Release;
use super::row::Row;
use super::runtime::Runtime;

crate::define_flags! {
    /// The toy's allocator.
    static GROUP = group("toybox");

    /// The size of its pool.
    static POOL: u64 = flag("pool_mb", 64).min(1).max(4096).unit("MiB");
    /// Whether it zeroes freed memory.
    static SCRUB: bool = flag("scrub", false);
}

static ROWS: &[Row] = &[
    (Row::variable("TOYBOX_POOL_MB", &POOL, Unsigned).checked()).fails("the toy aborts"),
    Row::variable("TOYBOX_SCRUB", &SCRUB, Words(["no", "yes"])),
];

static FRAMEWORK: Framework = Framework {
    name: "Toybox",
    module: "toybox",
    packages: &["toybox"],
    prefixes: &["TOYBOX"],
    markers: &["TOYBOX_"],
    unrelated_variables: &[],
};

pub(super) static RUNTIME: Runtime = Runtime {
    newest: Release::new(1, 0),
    tables: &[&GROUP],
    rows: ROWS,
    ..Runtime::new("toybox", &FRAMEWORK)
};
