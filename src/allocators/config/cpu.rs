//! The settings of the CPU allocators.

use super::mps::MAX_MIB;
use crate::diagnostic::{Code, Diagnostic};
use crate::settings::flag::{Rules, Setting};

crate::define_choice! {
    /// How the pool sizes its blocks.
    #[non_exhaustive]
    pub enum PoolRounding {
        /// A block has just the size that was asked for.
        Exact = "exact",
        /// A block's size is the next power of two.
        PowerOfTwo = "power-of-two",
    }
}

crate::define_flags! {
    /// The CPU allocators: BFC or a pool, one for each NUMA node. They read their settings once.
    pub static GROUP = group("cpu")
        .rules(rules)
        .claims_variables(is_cpu_memory_variable);

    /// Whether CPU memory comes from the BFC allocator, instead of the pool.
    ///
    /// BFC cuts requests out of large regions, which it keeps, and has a limit. The pool asks the
    /// system for each block, reuses freed blocks of the same size, and has no limit on the memory in use.
    pub static USE_BFC: bool = flag("use_bfc", false).variable("TF_CPU_ALLOCATOR_USE_BFC");

    /// The most memory that each BFC allocator may take from the system.
    ///
    /// It bounds the regions held, not the bytes in use. A request that would pass it gets an error.
    pub static BFC_MEM_LIMIT_MB: u64 = flag("bfc_mem_limit_mb", 65_536)
        .min(1)
        .max(MAX_MIB)
        .unit("MiB")
        .variable("TF_CPU_BFC_MEM_LIMIT_IN_MB");

    /// How many freed blocks the pool keeps for reuse.
    ///
    /// When it is full, the block freed longest ago goes back to the system. At 0 the pool keeps none.
    pub static POOL_CACHED_BLOCKS: u32 = flag("pool_cached_blocks", 100);

    /// The most memory that the pool keeps in freed blocks.
    ///
    /// If it is not set, the limit is the most that has been in use at once, and at least 64 MiB.
    pub static POOL_CACHED_MB: Option<u64> = flag("pool_cached_mb", None).max(MAX_MIB).unit("MiB");

    /// Whether the pool keeps a tenth more blocks each time that it has evicted too many.
    ///
    /// It never shrinks again. With a `pool_cached_blocks` of 0 this is off.
    pub static POOL_AUTO_RESIZE: bool = flag("pool_auto_resize", true);

    /// How the pool rounds a request. Powers of two reuse more blocks, and waste up to half of each.
    pub static POOL_ROUNDING: PoolRounding = flag("pool_rounding", PoolRounding::Exact);

    /// Whether each live allocation is recorded, with an id and its size, so that leaks can be listed.
    pub static TRACK_ALLOCATIONS: bool = flag("track_allocations", false);

    /// Whether each NUMA node has an allocator of its own. Without it, all nodes share one.
    ///
    /// On Linux, an allocator's memory is bound to its node.
    pub static NUMA: bool = flag("numa", false);
}

fn rules(rules: &mut Rules<'_>) {
    check_limit_is_used(rules);
    check_pool_is_used(rules);
    check_pool_can_resize(rules);
}

fn check_limit_is_used(rules: &mut Rules<'_>) {
    let (Some((false, switch)), Some((_, limit))) =
        (rules.get(&USE_BFC), rules.get(&BFC_MEM_LIMIT_MB))
    else {
        return;
    };
    let Some(at) = limit.location() else {
        return;
    };
    let warning = Diagnostic::warning(Code::NoEffect, "the BFC limit has no effect, as BFC is off")
        .at(at, "the pool allocator has no limit")
        .with_related(switch.location(), "BFC is turned off here");
    let lead = "remove the limit, or turn BFC on with";
    // A renamed group has no variable for the switch.
    let variable = switch.flag().variable();
    rules.report(match variable.filter(|_| switch.location().is_none()) {
        None => switch.suggest(warning, lead, true),
        Some(name) => {
            let in_file = if at.source.is_variable {
                ""
            } else {
                "`cpu.use_bfc = true` or "
            };
            let help = format!("{lead} {in_file}`{name}=true`");
            warning.with_help(help).with_suggestion(name, "true")
        }
    });
}

fn check_pool_is_used(rules: &mut Rules<'_>) {
    let Some((true, switch)) = rules.get(&USE_BFC) else {
        return;
    };
    let settings = [
        rules.get(&POOL_CACHED_BLOCKS).map(|(_, setting)| setting),
        rules.get(&POOL_CACHED_MB).map(|(_, setting)| setting),
        rules.get(&POOL_AUTO_RESIZE).map(|(_, setting)| setting),
        rules.get(&POOL_ROUNDING).map(|(_, setting)| setting),
    ];
    let unused = |setting: &Setting| {
        let message = format!("`{}` has no effect, as BFC is on", setting.flag().name());
        let warning = Diagnostic::warning(Code::NoEffect, message)
            .at(setting.location()?, "only the pool reads this")
            .with_related(switch.location(), "BFC is turned on here");
        Some(switch.suggest(warning, "remove it, or use the pool with", false))
    };
    let warnings: Vec<_> = settings.into_iter().flatten().filter_map(unused).collect();
    for warning in warnings {
        rules.report(warning);
    }
}

fn check_pool_can_resize(rules: &mut Rules<'_>) {
    let (Some((0, blocks)), Some((true, resize))) =
        (rules.get(&POOL_CACHED_BLOCKS), rules.get(&POOL_AUTO_RESIZE))
    else {
        return;
    };
    if resize.location().is_none() {
        return rules.set_default(&POOL_AUTO_RESIZE, false);
    }
    let error = Diagnostic::error(Code::Conflict, "a pool that keeps no blocks cannot resize")
        .at(resize.location(), "this would make it keep some")
        .with_related(blocks.location(), "it is told to keep none here");
    rules.report(resize.suggest(error, "raise `pool_cached_blocks`, or write", false));
}

fn is_cpu_memory_variable(name: &str) -> bool {
    let words = ["ALLOC", "BFC", "MEM"];
    name.starts_with("TF_CPU_") && words.iter().any(|word| name.contains(word))
}
