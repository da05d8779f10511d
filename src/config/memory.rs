//! How much memory this process may use.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// The file that holds the memory limit of this process's cgroup, in either version of cgroups.
pub fn memory_cgroup() -> Option<PathBuf> {
    let groups = read_to_string("/proc/self/cgroup").ok()?;
    let files = groups.lines().filter_map(|line| match line.splitn(3, ':').skip(1).collect::<Vec<_>>()[..] {
        ["memory", group] => Some(format!("/sys/fs/cgroup/memory{group}/memory.limit_in_bytes")),
        ["", group] => Some(format!("/sys/fs/cgroup{group}/memory.max")),
        _ => None,
    });
    files.map(PathBuf::from).find(|file| file.exists())
}

/// The machine's memory, or the lowest limit of this process's cgroup and those above it.
pub fn memory_limit_bytes() -> u64 {
    let machine = rustix::system::sysinfo();
    let limits = memory_cgroup().into_iter().flat_map(|file| {
        let limit_in = |group: &Path| read_to_string(group.join(file.file_name()?)).ok()?.trim().parse().ok();
        file.ancestors().skip(1).filter_map(limit_in).collect::<Vec<u64>>()
    });
    limits.fold(machine.totalram as u64 * u64::from(machine.mem_unit), u64::min)
}

/// How much more memory this process could take if the kernel dropped its page cache: the least that the machine, this
/// process's cgroup or a cgroup above it has left.
pub fn memory_available_bytes() -> u64 {
    let meminfo = read_to_string("/proc/meminfo").unwrap_or_default();
    let machine = field(&meminfo, "MemAvailable:").map_or_else(memory_limit_bytes, |kilobytes| kilobytes * 1024);

    let own = memory_cgroup();
    let groups = own.iter().flat_map(|file| file.ancestors().skip(1));
    groups.filter_map(available_in_cgroup).fold(machine, u64::min)
}

/// `None` if the directory is not a cgroup with a limit.
fn available_in_cgroup(group: &Path) -> Option<u64> {
    let number = |name: &str| read_to_string(group.join(name)).ok()?.trim().parse::<u64>().ok();
    // Above `memory.high` a process is not killed, but it is slowed almost to a stop.
    let limit = ["memory.max", "memory.high", "memory.limit_in_bytes"].into_iter().filter_map(number).min()?;
    let usage = number("memory.current").or_else(|| number("memory.usage_in_bytes"))?;

    // In version 1, only the fields that begin with `total_` include the cgroups below this one.
    let stat = read_to_string(group.join("memory.stat")).ok()?;
    let bytes = |name: &str| field(&stat, &format!("total_{name}")).or_else(|| field(&stat, name)).unwrap_or(0);
    let reclaimable = bytes("active_file") + bytes("inactive_file") + bytes("slab_reclaimable");
    Some(limit.saturating_sub(usage.saturating_sub(reclaimable)))
}

/// The number that follows `name` at the start of a line.
fn field(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find(|words| words.clone().next() == Some(name))?.nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroups_page_cache_counts_as_available_in_either_version() {
        let available = |files: &[(&str, &str)]| {
            let group = tempfile::tempdir().unwrap();
            files.iter().for_each(|(name, text)| std::fs::write(group.path().join(name), text).unwrap());
            available_in_cgroup(group.path())
        };

        let stat = ("memory.stat", "anon 300\ninactive_file 400\nactive_file 100\nslab_reclaimable 10\n");
        let usage = ("memory.current", "900\n");
        assert_eq!(available(&[("memory.max", "1000\n"), ("memory.high", "max\n"), usage, stat]), Some(610));
        assert_eq!(available(&[("memory.max", "max\n"), ("memory.high", "300\n"), usage, stat]), Some(0));
        assert_eq!(available(&[("memory.max", "max\n"), ("memory.high", "max\n"), usage, stat]), None);

        let stat = ("memory.stat", "inactive_file 1\nactive_file 1\ntotal_inactive_file 400\ntotal_active_file 100\n");
        assert_eq!(
            available(&[("memory.limit_in_bytes", "1000\n"), ("memory.usage_in_bytes", "900\n"), stat]),
            Some(600)
        );
    }
}
