//! How much memory this process may use.

use std::fs::read_to_string;
use std::path::PathBuf;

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
        let limit_in =
            |group: &std::path::Path| read_to_string(group.join(file.file_name()?)).ok()?.trim().parse().ok();
        file.ancestors().skip(1).filter_map(limit_in).collect::<Vec<u64>>()
    });
    limits.fold(machine.totalram as u64 * u64::from(machine.mem_unit), u64::min)
}
