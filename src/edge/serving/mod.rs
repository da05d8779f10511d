//! What runs on each core's pinned thread. A redirect takes no lock, allocates nothing and never blocks.

mod buffers;
mod connection;
mod counter;
mod driver;
mod epoll;
mod event_loop;
mod hot;
mod pages;
mod redirect;
mod responder;

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use anyhow::{Context as _, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Shared;
use crate::config::{Cores, EdgeSettings, Io, pin_this_thread};
use crate::ring::Ring;
pub use connection::{Connection, Context};
use driver::Driver;
use epoll::Epoll;
use event_loop::EventLoop;

/// Descriptors kept for the table, the spool and connections to writers.
const RESERVED_FILES: usize = 448;

/// One core's share of the edge's caps.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections_max: usize,
    pub parked_max: usize,
    pub buffered_bytes_max: usize,
}

impl Limits {
    /// Also raises the soft limit on open files to the hard one.
    pub fn new(settings: &EdgeSettings, cores: usize) -> anyhow::Result<Self> {
        let hard = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard })
            .context("cannot raise the limit on open files")?;
        let reserved = RESERVED_FILES + cores * (2 + settings.listen.len());
        let spare = hard.map_or(usize::MAX, |files| (files as usize).saturating_sub(reserved));
        ensure!(spare > 0, "the edge needs more than {reserved} open files; raise `ulimit -Hn`");
        Ok(Self {
            connections_max: spare.min(settings.connections_max as usize).div_ceil(cores),
            parked_max: settings.parked_max as usize,
            buffered_bytes_max: settings.buffered_bytes_max,
        })
    }
}

/// Starts a loop on each core, and returns once all are serving. They end when they have drained.
pub fn start(
    shared: &Arc<Shared>,
    cores: &Cores,
    io: Io,
    limits: Limits,
    listeners: Vec<Vec<OwnedFd>>,
) -> anyhow::Result<Vec<JoinHandle<()>>> {
    let mut loops = Vec::new();
    for (number, (&core, listeners)) in cores.numbers().iter().zip(listeners).enumerate() {
        let (shared, (report, started)) = (shared.clone(), mpsc::channel());
        loops.push(super::spawn(format!("serve-{core}"), move || {
            let begin = Begin { shared, number, limits, listeners, report: report.clone() };
            if let Err(error) = pin_this_thread(&[core]).and_then(|()| begin.with(io)) {
                assert!(report.send(Err(error)).is_ok(), "a serving loop has failed");
            }
        })?);
        started.recv()??;
    }
    Ok(loops)
}

struct Begin {
    shared: Arc<Shared>,
    number: usize,
    limits: Limits,
    listeners: Vec<OwnedFd>,
    report: mpsc::Sender<anyhow::Result<()>>,
}

impl Begin {
    fn with(self, io: Io) -> anyhow::Result<()> {
        let sockets = self.limits.connections_max;
        if io == Io::Epoll {
            return self.serve(Epoll::new(sockets)?, "epoll, as --io asks".into());
        }
        match Ring::new(sockets) {
            Ok(ring) => self.serve(ring, "io_uring, which the kernel allows".into()),
            Err(error) if io == Io::Auto => {
                self.serve(Epoll::new(sockets)?, format!("epoll, because {}", crate::ring::explain_refusal(&error)))
            }
            Err(error) => anyhow::bail!("{}; or use --io epoll", crate::ring::explain_refusal(&error)),
        }
    }

    fn serve(self, mut driver: impl Driver, choice: String) -> anyhow::Result<()> {
        driver.watch(self.listeners, self.shared.cores[self.number].waker.try_clone()?)?;
        tracing::info!("loop {} uses {choice}", self.number);
        let event_loop = EventLoop::new(driver, self.shared, self.number, self.limits);
        self.report.send(Ok(()))?;
        event_loop.run();
        Ok(())
    }
}
