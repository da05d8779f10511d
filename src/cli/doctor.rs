//! `carom doctor`: checks this machine against what an edge needs, and suggests fixes. It changes nothing.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use clap::Args;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;

use super::output;
use crate::config::{Cores, DataDir, memory_limit_bytes};
use crate::uring::{Ring, explain_refusal};

const SYSCTL: &str = include_str!("../../tuning/sysctl.conf");
/// The settings in `SYSCTL` that may be lower than recommended. All the others may be higher.
const LESS_IS_FINE: [&str; 3] = ["net.ipv4.tcp_wmem", "vm.dirty_background_ratio", "kernel.io_uring_disabled"];
const RING_LOCKED_BYTES: u64 = 160 * 1024;

#[derive(Args)]
pub struct Doctor {
    /// The data directory to check
    #[arg(long, value_name = "DIR", env = "CAROM_DATA_DIR", hide_env_values = true)]
    data_dir: Option<PathBuf>,

    /// Exit with status 1 if any check suggests a fix
    #[arg(long)]
    strict: bool,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Check {
    name: String,
    found: String,
    /// `None` if all is well.
    fix: Option<String>,
}

fn check(name: &str, found: impl ToString, is_fine: bool, fix: impl Into<String>) -> Check {
    Check { name: name.into(), found: found.to_string(), fix: (!is_fine).then(|| fix.into()) }
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    read_to_string(path).ok().map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn entries(dir: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl Doctor {
    pub fn run(self) -> anyhow::Result<()> {
        let cores = Cores::choose(None)?.numbers().len();
        let mut checks = vec![io_uring(), postgres()];
        checks.extend(limits(cores));
        checks.extend(storage(&DataDir::choose(self.data_dir.as_deref())?));
        checks.extend(sysctls(|name| read(format!("/proc/sys/{}", name.replace('.', "/")))));
        checks.extend(processors(cores));
        if self.json {
            output::json(&checks)?;
        } else {
            for Check { name, found, fix } in &checks {
                output::line(format_args!("{:4}  {name}: {found}", if fix.is_some() { "fix" } else { "ok" }))?;
                fix.iter().try_for_each(|fix| output::line(format_args!("      {fix}")))?;
            }
        }
        let to_fix = checks.iter().filter(|check| check.fix.is_some()).count();
        anyhow::ensure!(!self.strict || to_fix == 0, "{to_fix} of {} checks found something to fix", checks.len());
        Ok(())
    }
}

fn io_uring() -> Check {
    match Ring::new(0) {
        Ok(_) => check("io_uring", "allowed", true, ""),
        Err(error) => check(
            "io_uring",
            "refused, so the edge will use epoll",
            false,
            explain_refusal(&error) + " (for Docker: tuning/seccomp.json)",
        ),
    }
}

fn postgres() -> Check {
    let found =
        crate::supervisor::find_postgres().first().map(|(dir, version)| format!("{version} in {}", dir.display()));
    let fix = "`carom serve` needs Postgres 15 or later unless it has --database-url: apt-get install postgresql";
    check("Postgres", found.as_deref().unwrap_or("not found"), found.is_some(), fix)
}

fn limits(cores: usize) -> [Check; 2] {
    let show = |limit: Option<u64>, unit: u64, name: &str| {
        limit.map_or("unlimited".into(), |limit| format!("{}{name}", limit / unit))
    };
    let (files, locked) = (getrlimit(Resource::Nofile).maximum, getrlimit(Resource::Memlock).current);
    let rings_fit = locked.is_none_or(|bytes| bytes >= cores as u64 * RING_LOCKED_BYTES);
    [
        check(
            "open files",
            show(files, 1, ""),
            files.is_none_or(|files| files >= 110_000),
            "Each connection needs a file descriptor. Set LimitNOFILE=1048576 in the systemd unit, or raise `ulimit -Hn`.",
        ),
        check(
            "locked memory",
            show(locked, 1024, " KiB"),
            rings_fit,
            "io_uring needs locked memory for each core. Set LimitMEMLOCK=64M in the systemd unit, or raise `ulimit -l`.",
        ),
    ]
}

fn storage(data_dir: &DataDir) -> Vec<Check> {
    let table_bytes: u64 = entries(data_dir.table()).filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    let (memory_bytes, mb) = (memory_limit_bytes(), |bytes: u64| bytes / 1_000_000);
    let found = format!("{} MB, for a table of {} MB", mb(memory_bytes), mb(table_bytes));
    let advice = "The table does not fit in memory, so only popular links are served from memory, and the others wait for \
        the disk. Put --data-dir on a fast SSD. For full speed, add memory or raise the cgroup's limit; or give the edge a \
        --table-bytes-max that fits, and it fetches the other links from a writer.";
    let memory = check("memory", found, table_bytes < memory_bytes / 10 * 9, advice);
    let disk = data_dir.path().ancestors().find_map(|dir| rustix::fs::statvfs(dir).ok()).map(|disk| {
        let free_bytes = disk.f_bavail * disk.f_frsize;
        let found = format!("{} MB free for {}", mb(free_bytes), data_dir.path().display());
        check(
            "disk",
            found,
            free_bytes > table_bytes / 10 + (1 << 30),
            "The table and the spool need room to grow. Keep 1 GB free, plus a tenth of the table's size.",
        )
    });
    let file_system = data_dir.path().ancestors().find_map(|dir| rustix::fs::statfs(dir).ok());
    [memory].into_iter().chain(disk).chain(file_system.map(|facts| file_system_kind(facts.f_type as u32))).collect()
}

/// Judges a file system by the number that `statfs` gives for its type.
fn file_system_kind(magic: u32) -> Check {
    const COPIES_ON_WRITE: &str = "It copies on write, so when it is full even overwriting fails. The edge then keeps \
        its indexes in memory and starts slowly, and Postgres may stop. Prefer ext4 or XFS, or reserve space with a quota.";
    const REMOTE: &str = "A redirect waits whenever its page must be fetched again, and for ever if the server hangs. \
        Put --data-dir on a local disk.";
    const TEMPORARY: &str = "Data here is lost on a reboot, or when the container is removed: unsent clicks, and under \
        `carom serve` every link. Put --data-dir on a disk or a volume.";

    let (name, fix) = match magic {
        0xef53 => ("ext4", None),
        0x5846_5342 => ("XFS", None),
        0x9123_683e => ("btrfs", Some(COPIES_ON_WRITE)),
        0x2fc1_2fc1 => ("ZFS", Some(COPIES_ON_WRITE)),
        0xca45_1a4e => ("bcachefs", Some(COPIES_ON_WRITE)),
        0x6969 => ("NFS", Some(REMOTE)),
        0xff53_4d42 | 0xfe53_4d42 => ("SMB", Some(REMOTE)),
        0x00c3_6400 => ("CephFS", Some(REMOTE)),
        0x0102_1997 => ("9p", Some(REMOTE)),
        0x6573_5546 => ("FUSE", Some(REMOTE)),
        0x0102_1994 => ("tmpfs", Some(TEMPORARY)),
        0x794c_7630 => ("overlayfs", Some(TEMPORARY)),
        _ => return check("file system", format!("type {magic:#x}"), true, ""),
    };
    check("file system", name, fix.is_none(), fix.unwrap_or_default())
}

/// Settings that this kernel lacks are left out.
fn sysctls(current: impl Fn(&str) -> Option<String>) -> Vec<Check> {
    let last_number = |text: &str| text.rsplit(' ').next().and_then(|number| number.parse::<u64>().ok());
    let mut checks = Vec::new();

    // In the file, each setting follows a comment that gives its reason.
    for (reason, line) in SYSCTL.lines().zip(SYSCTL.lines().skip(1)) {
        if line.starts_with('#') {
            continue;
        }
        let Some((name, wanted)) = line.trim_start_matches('-').split_once(" = ") else { continue };
        let Some(found) = current(name) else { continue };

        let is_fine = if LESS_IS_FINE.contains(&name) {
            last_number(&found) <= last_number(wanted)
        } else {
            last_number(&found) >= last_number(wanted)
        };
        checks.push(check(name, &found, is_fine, format!("sysctl -w {name}='{wanted}'  {reason}")));
    }
    checks
}

fn processors(cores: usize) -> Vec<Check> {
    let mut checks = Vec::new();
    if let Some(governor) = read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor") {
        checks.push(check(
            "frequency governor",
            &governor,
            governor == "performance",
            "A core that lowers its clock speed responds later. Run: cpupower frequency-set -g performance",
        ));
    }
    if entries("/proc").any(|process| read(process.join("comm")).as_deref() == Some("irqbalance")) {
        checks.push(check(
            "irqbalance",
            "running",
            false,
            "irqbalance moves network interrupts off the edge's cores. Run: systemctl disable --now irqbalance",
        ));
    }
    for card in entries("/sys/class/net").filter(|card| card.join("device").exists()) {
        let name = card.file_name().unwrap_or_default().to_string_lossy();
        let queues = entries(card.join("queues"))
            .filter(|queue| queue.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"rx-")))
            .count();
        let fix = format!(
            "With fewer queues than cores, a few cores handle every packet. See the fix with: tuning/irq-affinity --dry-run {name} 0-{}",
            cores - 1
        );
        checks.push(check(&name, format!("{queues} receive queues for {cores} cores"), queues >= cores, fix));
    }
    checks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_judged_in_its_own_direction() {
        let to_fix = |value: &str| {
            sysctls(|_| Some(value.into()))
                .into_iter()
                .filter(|check| check.fix.is_some())
                .map(|check| check.name)
                .collect::<Vec<_>>()
        };
        assert_eq!(to_fix("1 1 99999999"), LESS_IS_FINE);
        assert!(
            to_fix("0").contains(&"net.core.somaxconn".into())
                && to_fix("0").iter().all(|name| !LESS_IS_FINE.contains(&name.as_str()))
        );
        assert!(
            sysctls(|_| Some("0".into()))[0]
                .fix
                .as_ref()
                .unwrap()
                .starts_with("sysctl -w net.core.somaxconn='65535'  # A burst")
        );
    }
}
