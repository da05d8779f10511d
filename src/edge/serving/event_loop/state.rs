//! What a loop keeps: its driver, its connections, and the requests and handshakes that wait.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use crate::admission::{CallerId, Permit};
use crate::edge::serving::connection::{Connection, ConnectionSnapshot, Context};
use crate::edge::serving::driver::Driver;
use crate::edge::serving::limits::Limits;
use crate::edge::serving::parked_fetches::ParkedFetches;
use crate::edge::shared::read_barrier::Ticket;
use crate::edge::shared::reserve::{Reservation, Reserve};
use crate::edge::shared::{ConnectionToken, Mailbox, Shared};
use crate::http::Rejection;
use crate::uring::{ListenerId, SocketId};

pub(super) const BUSY: Rejection =
    Rejection { status: 503, detail: "the server is too busy to take this request; try again shortly" };

pub(super) const TOO_MANY_BYTES: Rejection =
    Rejection { status: 429, detail: "your requests in progress add up to more than 32 MiB; send fewer at once" };

/// A connection, and what the loop keeps about it.
pub(super) struct Slot {
    pub(super) connection: Connection,
    pub(super) generation: u64,
    /// The connection's part of `EventLoop::buffered_bytes`.
    pub(super) buffered_bytes: usize,
    pub(super) is_receiving: bool,
    pub(super) is_shut: bool,
    /// The connection is in `Handshakes::waiting`.
    pub(super) is_queued: bool,
    /// The proxy has the connection's request.
    pub(super) is_proxied: bool,
    pub(super) account: Option<Box<Account>>,
}

/// The caller that a connection's bytes are charged to. A connection has an account only while it holds a large API
/// request or response, or holds any request while the core is over its budget of buffered bytes.
pub(super) struct Account {
    pub(super) caller_id: CallerId,
    /// One for each large response that is not yet sent.
    pub(super) permits: Vec<Permit>,
    /// From `Shared::large_requests`.
    pub(super) upload: Option<Reservation>,
    /// From `EventLoop::reserved_bytes`.
    pub(super) reserved: Option<Reservation>,
}

impl Slot {
    pub(super) fn account(&mut self, caller_id: CallerId) -> &mut Account {
        self.account
            .get_or_insert_with(|| Box::new(Account { caller_id, permits: Vec::new(), upload: None, reserved: None }))
    }
}

/// A request for an unknown code, parked until the feed has been read.
pub(super) struct Miss {
    pub(super) token: ConnectionToken,
    pub(super) ticket: Ticket,
    pub(super) deadline_ms: u64,
    pub(super) _reservation: Option<Reservation>,
}

/// The TLS handshakes in progress. Either list may name connections that have since closed.
#[derive(Default)]
pub(super) struct Handshakes {
    /// Those that have bytes to work on, and wait for their share of the core.
    pub(super) waiting: VecDeque<ConnectionToken>,
    /// Those whose hello has been answered, oldest first. Some have since finished.
    pub(super) answered: VecDeque<ConnectionToken>,
}

/// The sockets that a loop starts with, or gives up in an upgrade.
#[derive(Default)]
pub struct Sockets {
    pub listeners: Vec<OwnedFd>,
    pub tls_listeners: Vec<OwnedFd>,
    pub connections: Vec<(OwnedFd, ConnectionSnapshot)>,
}

/// How far a loop has come in its current step of stopping.
#[derive(Default)]
pub(super) struct Stopping {
    pub(super) since_ms: u64,
    pub(super) next_sweep_ms: u64,
    /// The generation of the newest connection when the step began.
    pub(super) generation: u64,
    /// The loop has told the control thread that it has finished the step.
    pub(super) is_step_done: bool,
    /// The kernel will give the loop no more TLS connections.
    pub(super) has_stopped_accepting_tls: bool,
}

pub struct EventLoop<D> {
    pub(super) driver: D,
    pub(super) shared: Arc<Shared>,
    pub(super) number: usize,
    pub(super) limits: Limits,
    pub(super) cx: Context,
    pub(super) slots: Vec<Option<Slot>>,
    pub(super) generation: u64,
    /// The driver's listeners with these ids have TLS.
    pub(super) tls_listeners: Range<ListenerId>,
    pub(super) handshakes: Handshakes,
    pub(super) misses: VecDeque<Miss>,
    pub(super) fetches: ParkedFetches,
    pub(super) proxied: usize,
    /// Visits that wait for a writer. They are not among `proxied`, so neither kind can take the other's places.
    pub(super) visits: usize,
    pub(super) buffered_bytes: usize,
    pub(super) reserved_misses: Reserve,
    pub(super) reserved_proxied: Reserve,
    pub(super) reserved_visits: Reserve,
    pub(super) reserved_bytes: Reserve,
    pub(super) started: Instant,
    pub(super) ticks: usize,
    /// `Shared::sinks_want_addresses`, as this loop last saw it.
    pub(super) sinks_want_addresses: bool,
    pub(super) next_tick_ms: u64,
    /// The latest time for the next turn.
    pub(super) next_wake_ms: u64,
    pub(super) next_to_evict: usize,
    pub(super) stopping: Stopping,
}

impl<D: Driver> EventLoop<D> {
    pub fn new(
        driver: D,
        shared: Arc<Shared>,
        number: usize,
        limits: Limits,
        tls_listeners: Range<ListenerId>,
    ) -> Self {
        Self {
            driver,
            cx: Context::new(shared.clone(), number),
            fetches: ParkedFetches::new(&shared, number, limits.parked_max),
            shared,
            number,
            limits,
            slots: Vec::with_capacity(limits.connections_max),
            generation: 0,
            tls_listeners,
            handshakes: Handshakes::default(),
            misses: VecDeque::with_capacity(2 * limits.parked_max),
            proxied: 0,
            visits: 0,
            buffered_bytes: 0,
            reserved_misses: Reserve::beyond(limits.parked_max),
            reserved_proxied: Reserve::beyond(limits.parked_max),
            reserved_visits: Reserve::beyond(limits.parked_max),
            reserved_bytes: Reserve::beyond(limits.buffered_bytes_max),
            started: Instant::now(),
            ticks: 0,
            sinks_want_addresses: false,
            next_tick_ms: 0,
            next_wake_ms: 0,
            next_to_evict: 0,
            stopping: Stopping::default(),
        }
    }

    pub(super) fn mailbox(&self) -> &Mailbox {
        &self.shared.cores[self.number]
    }
}

#[inline]
pub(super) fn slot(slots: &mut [Option<Slot>], id: SocketId) -> &mut Slot {
    slots[id].as_mut().expect("the connection is open")
}

pub(super) fn peer_of(socket: &impl AsFd) -> Option<IpAddr> {
    let peer = rustix::net::getpeername(socket).ok()??;
    Some(SocketAddr::try_from(peer).ok()?.ip())
}

pub(super) fn find(slots: &mut [Option<Slot>], token: ConnectionToken) -> Option<&mut Slot> {
    slots[token.socket].as_mut().filter(|slot| slot.generation == token.generation)
}
