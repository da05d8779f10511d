//! Upgrading: replacing the running edge with the binary that is now on disk.
//!
//! The process keeps its id and calls `exec`, so supervisors and containers notice nothing. Its listeners, connections
//! and lock file stay open, and a memory file describes them to the new binary. The new binary is first run as a check.
//! If it passes and then fails to start, it rolls back by calling `exec` on the old binary.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Serialize};

use super::serving::{ConnectionSnapshot, Sockets};
use super::threads::block_control_signals;

const HANDOVER_VARIABLE: &str = "CAROM_INHERITANCE";
const CHECK_VARIABLE: &str = "CAROM_UPGRADE_CHECK";
/// What a binary prints when it passes the upgrade check. The number changes whenever the layout of `InheritedFds` or
/// `ConnectionSnapshot` does.
pub const CHECK_PASSED: &str = "carom can take over: 1";
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// The descriptors that one binary hands to the next, with each connection's state. A value owns its descriptors, and
/// closes none until `claim`.
#[derive(Serialize, Deserialize)]
pub struct InheritedFds {
    lock: RawFd,
    listeners: Vec<RawFd>,
    admin: Option<RawFd>,
    connections: Vec<(RawFd, ConnectionSnapshot)>,
    /// The old binary, to roll back to. `None` after a rollback.
    previous: Option<RawFd>,
    arguments: Vec<OsString>,
    /// Encoded after the rest, and only if there are any, so that the layout is otherwise a released edge's.
    #[serde(skip)]
    tls_listeners: Vec<RawFd>,
}

/// Whether this process was started only as an upgrade check.
pub fn is_check() -> bool {
    std::env::var_os(CHECK_VARIABLE).is_some()
}

/// Checks that the binary at `path` can run with this process's arguments and take over.
pub async fn check(path: &Path) -> anyhow::Result<()> {
    let mut command = tokio::process::Command::new(path);
    command
        .args(std::env::args_os().skip(1))
        .env(CHECK_VARIABLE, "1")
        .env_remove(HANDOVER_VARIABLE)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = tokio::time::timeout(CHECK_TIMEOUT, command.output())
        .await
        .context("the new binary did not finish its check in 10 s")?
        .context("cannot run the new binary")?;
    ensure!(
        output.status.success(),
        "the new binary failed its check ({}): {}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    ensure!(
        output.stdout.trim_ascii() == CHECK_PASSED.as_bytes(),
        "the new binary cannot take over from this version; restart the edge instead"
    );
    Ok(())
}

/// Replaces this process with the binary at `path`. Returns only if neither that binary nor the current one can be
/// started.
pub fn hand_over(path: &Path, lock: File, admin: Option<OwnedFd>, sockets: Sockets) -> anyhow::Error {
    let Sockets { listeners, tls_listeners, connections } = sockets;
    let inherited = InheritedFds {
        lock: lock.into_raw_fd(),
        listeners: listeners.into_iter().map(OwnedFd::into_raw_fd).collect(),
        admin: admin.map(OwnedFd::into_raw_fd),
        connections: connections.into_iter().map(|(socket, connection)| (socket.into_raw_fd(), connection)).collect(),
        previous: File::open("/proc/self/exe").map(File::into_raw_fd).ok(),
        arguments: std::env::args_os().collect(),
        tls_listeners: tls_listeners.into_iter().map(OwnedFd::into_raw_fd).collect(),
    };
    let error = inherited.exec(path);
    inherited.roll_back(error)
}

/// Rolls back when the handover cannot be read. Runs the old binary with the descriptors and the environment untouched,
/// so that it receives its own handover. Returns only on failure.
fn roll_back_unread(error: anyhow::Error) -> anyhow::Error {
    let Some(previous) = find_previous_binary() else { return error };
    tracing::error!("the new binary did not start, so the old one carries on: {error:#}");
    let mut arguments = std::env::args_os();
    let failure = Command::new(previous).arg0(arguments.next().unwrap_or_default()).args(arguments).exec();
    error.context(format!("cannot run the old binary either ({failure})"))
}

/// Finds the old binary without reading the handover: it is the only inherited file that is an executable. The running
/// binary is skipped, or a binary that cannot read its own handover would restart forever.
fn find_previous_binary() -> Option<PathBuf> {
    let running = std::fs::metadata("/proc/self/exe").ok()?;
    for entry in std::fs::read_dir("/proc/self/fd").ok()?.flatten() {
        let Ok(facts) = std::fs::metadata(entry.path()) else { continue };
        if !facts.is_file() || (facts.dev(), facts.ino()) == (running.dev(), running.ino()) {
            continue;
        }
        let mut magic = [0; 4];
        let is_read = File::open(entry.path()).and_then(|file| file.read_exact_at(&mut magic, 0)).is_ok();
        if is_read && magic == *b"\x7fELF" {
            return Some(entry.path());
        }
    }
    None
}

/// # Safety
/// `fd` must be open, and stay open for `'a`.
unsafe fn borrow<'a>(fd: RawFd) -> BorrowedFd<'a> {
    // SAFETY: the caller guarantees that `fd` stays open.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

/// # Safety
/// `fd` must be open, and nothing else may own it.
unsafe fn own(fd: RawFd) -> OwnedFd {
    // SAFETY: the caller guarantees that `fd` is open and has no other owner.
    let fd = unsafe { OwnedFd::from_raw_fd(fd) };
    // The descriptor was kept open across the `exec`, and must not leak into the next upgrade check.
    let _ = fcntl_setfd(&fd, FdFlags::CLOEXEC);
    fd
}

impl InheritedFds {
    /// Reads what the previous binary handed over. Returns `None` if this process was not started by an upgrade.
    ///
    /// # Safety
    /// Call this at most once, while the process holds no descriptor that it has opened itself, and before it has closed
    /// or claimed an inherited one. The result owns the descriptors that the handover names, and this function closes
    /// the handover's own file.
    pub unsafe fn receive() -> anyhow::Result<Option<Self>> {
        // The variable names the process that it is meant for, so that a child which inherits the variable takes
        // nothing.
        let variable = std::env::var(HANDOVER_VARIABLE).unwrap_or_default();
        let Some(fd) = variable.strip_prefix(&format!("{} ", std::process::id())) else { return Ok(None) };
        let fd: RawFd = fd.parse()?;
        let inherited = std::fs::read(format!("/proc/self/fd/{fd}"))
            .map_err(anyhow::Error::from)
            .and_then(|bytes| Self::decode(&bytes))
            .map_err(|error| roll_back_unread(error.context("cannot read what the edge before this one passed on")))?;
        // SAFETY: the previous binary left the file open for this call, which the caller makes only once.
        drop(unsafe { own(fd) });
        Ok(Some(inherited))
    }

    /// The format does not describe itself, so bytes that are left over mean that the rest was misread.
    fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        let (mut inherited, rest): (Self, _) = postcard::take_from_bytes(bytes)?;
        if !rest.is_empty() {
            inherited.tls_listeners = postcard::from_bytes(rest)?;
        }
        let is_whole = inherited.encode()?.len() == bytes.len() && !inherited.arguments.is_empty();
        ensure!(is_whole, "the handover has another version's layout");
        Ok(inherited)
    }

    fn encode(&self) -> postcard::Result<Vec<u8>> {
        let mut bytes = postcard::to_stdvec(self)?;
        if self.has_tls_listeners() {
            bytes.extend(postcard::to_stdvec(&self.tls_listeners)?);
        }
        Ok(bytes)
    }

    pub fn has_tls_listeners(&self) -> bool {
        !self.tls_listeners.is_empty()
    }

    /// A copy of the admin port's listener, so that a start which fails can still pass everything back.
    pub fn admin(&self) -> std::io::Result<Option<OwnedFd>> {
        // SAFETY: `self` owns the descriptor, and keeps it open during this call.
        self.admin.map(|fd| unsafe { borrow(fd) }.try_clone_to_owned()).transpose()
    }

    /// Takes ownership of the lock file and the sockets. No rollback is possible after this.
    pub fn claim(self) -> (File, Sockets) {
        // SAFETY: each number is in `self` once, and `self` is consumed.
        let own = |fd| unsafe { own(fd) };
        drop((self.previous.map(own), self.admin.map(own)));
        let connections = self.connections.into_iter().map(|(fd, connection)| (own(fd), connection)).collect();
        let [listeners, tls_listeners] =
            [self.listeners, self.tls_listeners].map(|fds| fds.into_iter().map(own).collect());
        (own(self.lock).into(), Sockets { listeners, tls_listeners, connections })
    }

    /// Hands everything back to the previous binary, if there is one. Returns only on failure.
    pub fn roll_back(mut self, error: anyhow::Error) -> anyhow::Error {
        let Some(previous) = self.previous.take() else { return error };
        tracing::error!("the new binary did not start, so the old one carries on: {error:#}");
        // SAFETY: the descriptor has been taken out of `self`, which was its only owner.
        let previous = unsafe { own(previous) };
        self.exec(&PathBuf::from(format!("/proc/self/fd/{}", previous.as_raw_fd())))
    }

    fn exec(&self, path: &Path) -> anyhow::Error {
        let attempt = || -> anyhow::Result<std::convert::Infallible> {
            let mut file = File::from(rustix::fs::memfd_create("carom-inheritance", rustix::fs::MemfdFlags::empty())?);
            file.write_all(&self.encode()?)?;
            file.rewind()?;
            let fds = self
                .listeners
                .iter()
                .chain(self.connections.iter().map(|(fd, _)| fd))
                .chain(&self.tls_listeners)
                .chain(&self.admin)
                .chain(&self.previous)
                .chain([&self.lock]);
            for &fd in fds {
                // SAFETY: `self` owns the descriptor, and keeps it open during this call.
                fcntl_setfd(unsafe { borrow(fd) }, FdFlags::empty())?;
            }
            block_control_signals();

            let variable = format!("{} {}", std::process::id(), file.as_raw_fd());
            Err(Command::new(path)
                .arg0(&self.arguments[0])
                .args(&self.arguments[1..])
                .env(HANDOVER_VARIABLE, variable)
                .exec()
                .into())
        };
        let Err(error) = attempt();
        error.context(format!("cannot run {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Written by 0.1.0 with five connections: in a head, in a chunked body, in a sized body, idle, and refused.
    const RELEASED: &[u8] = include_bytes!("../../../tests/data/v1/handover.bin");

    /// If this fails, the layout has changed, and so must the number in `CHECK_PASSED`.
    #[test]
    fn a_released_edges_handover_is_read_and_can_be_passed_back_unchanged() {
        let inherited = InheritedFds::decode(RELEASED).unwrap();
        assert_eq!((inherited.lock, inherited.previous, inherited.connections.len()), (9, Some(79), 5));
        assert_eq!(inherited.encode().unwrap(), RELEASED);
        assert!(InheritedFds::decode(&[RELEASED, &[0]].concat()).is_err());
    }
}
