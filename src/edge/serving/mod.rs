//! What runs on each core's pinned thread. A redirect takes no lock, allocates nothing and never blocks.
//!
//! A request passes through these stages, in order:
//!
//! | stage | job |
//! |---|---|
//! | `driver` | moves bytes to and from the kernel, with io_uring or epoll |
//! | `transport` | removes what wraps HTTP on a connection: the PROXY header and TLS |
//! | `connection` | cuts the bytes into HTTP requests, keeps the responses in order and applies timeouts |
//! | `resolve` | finds what the host and path name, in the hot cache or the table |
//! | `decide` | chooses the response, from the link's state, the time and the method |
//! | `respond` | writes the response and records the click |
//!
//! `handler` runs the last three for one request. `event_loop` joins the driver to the connections, and parks a
//! request that has to wait for the feed, the writer or a fetch.

mod buffers;
mod connection;
mod decide;
mod driver;
mod event_loop;
mod handler;
mod limits;
mod parked_fetches;
mod resolve;
mod respond;
#[cfg(test)]
mod testing;
mod transport;

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use super::shared::Shared;
use super::threads::spawn;
use crate::config::{Cores, Io, pin_this_thread};
use crate::uring::{Ring, explain_refusal};
pub use connection::{Connection, ConnectionSnapshot, Context, Wait};
pub use decide::Page;
use driver::{Driver, Epoll};
use event_loop::EventLoop;
pub use event_loop::Sockets;
pub use handler::{Fetched, Freshness};
pub use limits::Limits;
pub use parked_fetches::ParkedFetches;
pub use respond::Pages;
pub use transport::Layers;

/// Fails if `--io uring` was given and the kernel refuses io_uring.
pub fn check_driver(io: Io) -> anyhow::Result<()> {
    if io == Io::Uring { Ring::new(0).map(drop).map_err(|error| refused(&error)) } else { Ok(()) }
}

fn refused(error: &std::io::Error) -> anyhow::Error {
    anyhow::anyhow!("{}; or use --io epoll", explain_refusal(error))
}

/// Shares the sockets among the cores, starts a loop on each core, and returns once all of them are serving.
pub fn start(
    shared: &Arc<Shared>,
    cores: &Cores,
    io: Io,
    limits: Limits,
    sockets: Sockets,
) -> anyhow::Result<Vec<JoinHandle<Sockets>>> {
    let count = cores.numbers().len();
    let mut shares: Vec<Sockets> = (0..count).map(|_| Sockets::default()).collect();
    for (index, listener) in by_address(sockets.listeners).enumerate() {
        shares[index % count].listeners.push(listener);
    }
    for (index, listener) in by_address(sockets.tls_listeners).enumerate() {
        shares[index % count].tls_listeners.push(listener);
    }
    for (index, connection) in sockets.connections.into_iter().enumerate() {
        shares[index % count].connections.push(connection);
    }

    let (report, started) = mpsc::channel();
    let mut loops = Vec::new();
    for (number, (&core, share)) in cores.numbers().iter().zip(shares).enumerate() {
        shared.cores[number].connections.store(share.connections.len(), Ordering::Relaxed);
        let starter = LoopStarter { shared: shared.clone(), number, limits, share, report: report.clone() };
        loops.push(spawn(format!("serve-{core}"), move || {
            let report = starter.report.clone();
            pin_this_thread(&[core]).and_then(|()| starter.run(io)).unwrap_or_else(|error| {
                // Nobody is listening if another loop has failed first.
                let _ = report.send(Err(error));
                Sockets::default()
            })
        })?);
    }

    for result in started.iter().take(count) {
        result?;
    }
    Ok(loops)
}

/// Puts each address's listeners side by side, so that dealing them out gives every core one for each address.
fn by_address(mut listeners: Vec<OwnedFd>) -> impl Iterator<Item = OwnedFd> {
    listeners.sort_by_cached_key(|listener| rustix::net::getsockname(listener).ok());
    listeners.into_iter()
}

/// What a loop's thread needs to choose a driver and start serving.
struct LoopStarter {
    shared: Arc<Shared>,
    number: usize,
    limits: Limits,
    share: Sockets,
    report: mpsc::Sender<anyhow::Result<()>>,
}

impl LoopStarter {
    fn run(self, io: Io) -> anyhow::Result<Sockets> {
        let sockets = self.limits.connections_max;
        if io == Io::Epoll {
            return self.serve(Epoll::new(sockets)?, "epoll, as --io asks".into());
        }
        match Ring::new(sockets) {
            Ok(ring) => self.serve(ring, "io_uring, which the kernel allows".into()),
            Err(error) if io == Io::Auto => {
                self.serve(Epoll::new(sockets)?, format!("epoll, because {}", explain_refusal(&error)))
            }
            Err(error) => Err(refused(&error)),
        }
    }

    fn serve(self, mut driver: impl Driver, choice: String) -> anyhow::Result<Sockets> {
        let Sockets { mut listeners, tls_listeners, connections } = self.share;
        let tls_ids = listeners.len()..listeners.len() + tls_listeners.len();
        listeners.extend(tls_listeners);
        driver.watch(listeners, self.shared.cores[self.number].waker.try_clone()?)?;

        let mut event_loop = EventLoop::new(driver, self.shared, self.number, self.limits, tls_ids);
        for (socket, snapshot) in connections {
            event_loop.attach(socket, Connection::from_snapshot(snapshot));
        }

        tracing::info!("loop {} uses {choice}", self.number);
        self.report.send(Ok(()))?;
        Ok(event_loop.run())
    }
}
