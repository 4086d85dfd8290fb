//! The memory limit of the process's control group, which is how a container or Slurm sets one.

use std::fs;
use std::path::Path;

/// The lowest limit on this process's memory, if it has any.
pub(super) fn memory_limit() -> Option<u64> {
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    lowest_limit(&membership, Path::new("/sys/fs/cgroup"))
}

/// Each line of `membership` is `ID:CONTROLLERS:PATH`, and version 2 names no controller.
///
/// The limits of a group's ancestors hold too. In a container the group may be mounted as the root,
/// whatever its path says, and the walk upwards finds it there.
fn lowest_limit(membership: &str, mount: &Path) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group| fs::read_to_string(root.join(group).join(file)).ok();
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        (groups.filter_map(|group| read(group)?.trim().parse::<u64>().ok())).min()
    };
    membership.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_of_the_group_and_its_ancestors_holds() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("job/memory.max", "4096\n"),
            ("job/step/memory.max", "max\n"),
            ("job/step/task/memory.max", "8192\n"),
            ("free/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "1024\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        for (membership, limit) in [
            ("0::/job/step/task\n", Some(4096)),
            ("0::/free\n", None),
            ("5:cpu:/job\n4:memory:/docker/1f2e\n0::/\n", Some(1024)),
            ("", None),
        ] {
            assert_eq!(lowest_limit(membership, mount.path()), limit);
        }
    }
}
