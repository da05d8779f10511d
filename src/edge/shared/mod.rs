//! The state that the serving loops share with the rest of the edge. Nothing that a loop calls here blocks.

pub mod buffer_channel;
pub mod callers;
pub mod country;
pub mod domains;
pub mod fetch;
pub mod inbox;
pub mod read_barrier;
pub mod reserve;
pub mod stats;
pub mod visit;

use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::time::Instant;

use arc_swap::ArcSwap;
use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::mpsc;

use crate::admission::{CallerId, Permit};
use crate::clicks::{EVENT_BUFFER_BYTES, TALLY_BYTES};
use crate::config::CommonSettings;
use crate::http::response::Prepared;
use crate::http::{BODY_BYTES_MAX, HEAD_BYTES_MAX};
use crate::table::{DomainStore, Manifest, Table};
use crate::tls::ServerTls;
use crate::uring::SocketId;
use buffer_channel::BufferChannel;
use callers::{Caller, KnownCallers};
use country::CountryFinder;
use domains::Domains;
use fetch::FetchQueues;
use inbox::Inbox;
use read_barrier::ReadBarrier;
use reserve::{Reservation, Reserve};
use stats::CoreStats;
use visit::{AdmittedVisit, GuardedLink};

const MOVED_SOCKETS_MAX: usize = 256;
/// Eight requests of the largest size.
const CALLER_REQUEST_BYTES_MAX: usize = 8 * (HEAD_BYTES_MAX + BODY_BYTES_MAX);

/// Whether the edge is serving, stopping or upgrading. To stop, it goes from `Serving` through `Unready` to `Draining`.
/// To upgrade, it goes through the remaining states in order, and skips the two about TLS if it has no TLS listener.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum RunState {
    #[default]
    Serving,
    /// `/readyz` fails, and the edge keeps serving until balancers have noticed.
    Unready,
    /// No connection is accepted, and the open ones are finished and closed.
    Draining,
    /// Each TLS connection is closed after its next response, or while it is idle. New ones are still accepted.
    ClosingTls,
    /// New requests for the writer on plain connections are held back, while those in flight finish.
    ProxyPaused,
    /// New TLS connections wait in the kernel for the next binary, while the last ones are closed.
    TlsPaused,
    /// All I/O is stopped, so that the sockets can be handed over.
    Freezing,
}

impl RunState {
    /// Whether the loops end in this state.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Draining | Self::Freezing)
    }

    pub fn accepts(self, is_tls: bool) -> bool {
        match self {
            Self::Serving | Self::Unready | Self::ClosingTls | Self::ProxyPaused => true,
            Self::TlsPaused => !is_tls,
            Self::Draining | Self::Freezing => false,
        }
    }

    /// Whether a connection's next response is its last.
    #[inline]
    pub fn closes_connections(self, is_tls: bool) -> bool {
        match self {
            Self::Serving => false,
            Self::Unready | Self::Draining => true,
            Self::ClosingTls | Self::TlsPaused | Self::ProxyPaused | Self::Freezing => is_tls,
        }
    }

    /// A request on a TLS connection is never held back, since the next binary could not answer it.
    #[inline]
    pub fn allows_proxying(self, is_tls: bool) -> bool {
        match self {
            Self::Serving | Self::Unready | Self::Draining | Self::ClosingTls => true,
            Self::ProxyPaused | Self::TlsPaused => is_tls,
            Self::Freezing => false,
        }
    }
}

pub struct Shared {
    pub table: Table,
    pub settings: CommonSettings,
    pub countries: Arc<CountryFinder>,
    pub tls: ServerTls,
    pub domains: Arc<ArcSwap<Domains>>,
    pub read_barrier: CachePadded<ReadBarrier>,
    pub cores: Box<[CachePadded<Mailbox>]>,
    proxy_queue: mpsc::Sender<ProxyRequest>,
    pub fetches: Arc<FetchQueues>,
    /// Whether the record cache is filling itself from the disk.
    pub is_warming: AtomicBool,
    pub callers: KnownCallers,
    /// The bytes of large API requests that are arriving or waiting, on all cores.
    pub large_requests: Reserve,
    pub totals: Arc<BufferChannel>,
    pub details: Arc<BufferChannel>,
    /// Whether any sink takes clicks.
    pub has_sinks: Arc<CachePadded<AtomicBool>>,
    /// Whether any sink includes visitors' addresses.
    pub sinks_want_addresses: CachePadded<AtomicBool>,
    /// Whether the table holds, or once held, all of the feed.
    pub synced: AtomicBool,
    run_state: AtomicU8,
    /// How many loops have not finished the current step of an upgrade.
    pub loops_pending: AtomicUsize,
    /// How many loops may still accept a TLS connection.
    pub loops_accepting_tls: AtomicUsize,
    /// How many loops may still move a new connection to another loop.
    pub loops_balancing: AtomicUsize,
}

/// How other threads reach one core.
pub struct Mailbox {
    pub waker: OwnedFd,
    pub stats: Arc<CoreStats>,
    pub proxy_responses: Inbox<ProxyResponse>,
    /// New connections from busier cores.
    pub sockets: ArrayQueue<Accepted>,
    pub connections: CachePadded<AtomicUsize>,
}

/// A new connection.
pub struct Accepted {
    pub socket: OwnedFd,
    pub is_tls: bool,
}

/// Identifies a connection. It never matches a later connection that reuses the socket id.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionToken {
    pub socket: SocketId,
    pub generation: u64,
}

/// A request for the writer.
pub struct ProxyRequest {
    pub core: usize,
    pub token: ConnectionToken,
    pub caller: Caller,
    /// The request has crossed a network without TLS.
    pub is_exposed: bool,
    /// Present if the request is a visit to this link, and is not for the API or the console.
    pub link: Option<Box<GuardedLink>>,
    /// The client or proxy that sent the request.
    pub peer: Option<IpAddr>,
    pub has_tls_listener: bool,
    pub arrived: Instant,
    /// The head as it arrived, then the body without its framing.
    pub request: Vec<u8>,
    /// What the request is charged to its caller, until the core has the response.
    pub reservations: Vec<Reservation>,
}

pub struct ProxyResponse {
    pub token: ConnectionToken,
    pub arrived: Instant,
    pub request_bytes: usize,
    pub response: Prepared,
    pub caller_id: CallerId,
    pub is_visit: bool,
    pub click: Option<Box<AdmittedVisit>>,
    /// Held for a large response, whose request counts as in progress until the client has read the response.
    pub permit: Option<Permit>,
    pub reservations: Vec<Reservation>,
}

impl Shared {
    pub fn new(
        table: Table,
        manifest: &Manifest,
        domains: &DomainStore,
        settings: CommonSettings,
        cores: usize,
        parked_max: usize,
    ) -> anyhow::Result<(Self, mpsc::Receiver<ProxyRequest>)> {
        // A core can park `parked_max` API requests and `parked_max` visits, and as many again from their reserves.
        let proxied_max = 4 * parked_max;
        let (proxy_queue, receiver) = mpsc::channel(cores * proxied_max);
        let shared = Self {
            table,
            countries: Arc::new(CountryFinder::new(&settings)?),
            settings,
            tls: ServerTls::default(),
            domains: Arc::new(ArcSwap::from_pointee(Domains::new(domains.all()))),
            read_barrier: CachePadded::default(),
            cores: (0..cores).map(|_| Mailbox::new(proxied_max).map(CachePadded::new)).collect::<Result<_, _>>()?,
            proxy_queue,
            fetches: Arc::new(FetchQueues::new(cores, 2 * parked_max)),
            is_warming: AtomicBool::new(false),
            callers: KnownCallers::default(),
            large_requests: Reserve::for_each_caller(CALLER_REQUEST_BYTES_MAX),
            totals: BufferChannel::new(cores, TALLY_BYTES),
            details: BufferChannel::new(cores, EVENT_BUFFER_BYTES),
            has_sinks: Arc::default(),
            sinks_want_addresses: CachePadded::default(),
            synced: AtomicBool::new(manifest.synced),
            run_state: AtomicU8::new(RunState::Serving as u8),
            loops_pending: AtomicUsize::new(cores),
            loops_accepting_tls: AtomicUsize::new(cores),
            loops_balancing: AtomicUsize::new(cores),
        };
        shared.read_barrier.set_open(manifest.synced);
        Ok((shared, receiver))
    }

    /// Queues a request for the proxy without waiting. Returns false if the queue is full.
    pub fn send_to_proxy(&self, request: ProxyRequest) -> bool {
        self.proxy_queue.try_send(request).is_ok()
    }

    pub fn is_synced(&self) -> bool {
        self.synced.load(Ordering::Acquire)
    }

    #[inline]
    pub fn run_state(&self) -> RunState {
        RunState::from_repr(self.run_state.load(Ordering::Acquire)).expect("only run states are stored")
    }

    pub fn enter(&self, run_state: RunState) {
        self.loops_pending.store(self.cores.len(), Ordering::SeqCst);
        self.run_state.store(run_state as u8, Ordering::Release);
        self.wake_cores();
    }

    pub fn wake_cores(&self) {
        self.cores.iter().for_each(|core| core.wake());
    }
}

impl Mailbox {
    fn new(proxied_max: usize) -> std::io::Result<Self> {
        Ok(Self {
            waker: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            stats: Arc::default(),
            proxy_responses: Inbox::new(proxied_max),
            sockets: ArrayQueue::new(MOVED_SOCKETS_MAX),
            connections: CachePadded::default(),
        })
    }

    pub fn wake(&self) {
        // Both drivers notice each write without reading the eventfd. Its counter would take 2^64 writes to fill.
        rustix::io::write(&self.waker, &1u64.to_ne_bytes()).expect("an eventfd takes a write");
    }
}
