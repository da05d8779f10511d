//! Taking new connections: which core gets one, and whether there is room for it.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;

use super::state::{BUSY, EventLoop, Slot, peer_of};
use crate::edge::serving::connection::Connection;
use crate::edge::serving::driver::Driver;
use crate::edge::serving::transport::Layers;
use crate::edge::shared::{Accepted, Mailbox};
use crate::http::response::{Persistence, Prepared};
use crate::http::{Rejection, is_trusted};
use crate::uring::ListenerId;

/// At the limit on connections, a new one evicts the longest stalled of a sample of this many, provided that one has
/// stalled for `EVICTION_STALL_MS`.
const EVICTION_SAMPLE: usize = 32;
const EVICTION_STALL_MS: u64 = 1_000;

const UNTRUSTED: Rejection =
    Rejection { status: 403, detail: "this port takes connections only from the balancers in --trusted-proxy" };

/// What a TLS client gets in place of an HTTP error: a record that holds the fatal alert `internal_error`.
const INTERNAL_ERROR_ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 80];

impl<D: Driver> EventLoop<D> {
    /// Starts or stops accepting on each listener, as the run state asks.
    pub(super) fn update_listeners(&mut self) {
        let (run_state, tls_listeners) = (self.cx.run_state, &self.tls_listeners);
        self.driver.accept(|listener| run_state.accepts(tls_listeners.contains(&listener)));
    }

    /// Gives a new connection to the core that has the fewest, unless this core is within an eighth of that number. The
    /// kernel assigns connections by hash, which spreads a balancer's few long-lived connections badly.
    pub(super) fn assign(&mut self, listener: ListenerId, socket: OwnedFd) {
        let mut accepted = Accepted { socket, is_tls: self.tls_listeners.contains(&listener) };
        let count = |core: &Mailbox| core.connections.load(Relaxed);
        let least = self.shared.cores.iter().min_by_key(|core| count(core)).expect("there is a core");
        if count(self.mailbox()) > count(least) + count(least) / 8 && self.cx.run_state.accepts(accepted.is_tls) {
            least.connections.fetch_add(1, Relaxed);
            match least.sockets.push(accepted) {
                Ok(()) => return least.wake(),
                Err(back) => accepted = back,
            }
            least.connections.fetch_sub(1, Relaxed);
        }
        self.mailbox().connections.fetch_add(1, Relaxed);
        self.adopt(accepted);
    }

    /// Starts serving a connection that has been added to this core's count.
    pub(super) fn adopt(&mut self, Accepted { socket, is_tls }: Accepted) {
        let expects_proxy_header = self.limits.proxy_protocol;
        let is_allowed = !expects_proxy_header
            || peer_of(&socket).is_some_and(|peer| is_trusted(peer, &self.shared.settings.trusted_proxy));
        let rejection = if !is_allowed {
            UNTRUSTED
        } else if self.mailbox().connections.load(Relaxed) > self.limits.connections_max && !self.evict() {
            BUSY
        } else {
            let layers = Layers { proxy_header: expects_proxy_header, tls: is_tls };
            let (settings, mut connection) = (&self.shared.settings, Connection::new(self.cx.now_ms, layers));
            if !expects_proxy_header
                && (settings.cdn.is_some() || settings.geoip.is_some() || self.sinks_want_addresses)
            {
                connection.transport.client = peer_of(&socket);
            }
            return self.attach(socket, connection);
        };

        let (problem, mut response) = (Prepared::problem(rejection), Vec::new());
        problem.write(&mut response, self.cx.handler.date(), Persistence::Close, true);
        self.cx.stats.visits.count(&response);
        let response = if is_tls { &INTERNAL_ERROR_ALERT[..] } else { &response };
        // Best effort: the socket closes whether or not the response arrives. Read first, because closing with unread
        // input would reset the connection.
        let _ = rustix::net::recv(&socket, &mut [0; 4096], rustix::net::RecvFlags::empty());
        let _ = rustix::net::send(&socket, response, rustix::net::SendFlags::NOSIGNAL);
        self.mailbox().connections.fetch_sub(1, Relaxed);
    }

    /// Finding a connection's peer takes a system call, so it is done only while something needs the address. When a sink
    /// begins to, the connections that are open get theirs.
    #[cold]
    pub(super) fn toggle_addresses_for_sinks(&mut self) {
        self.sinks_want_addresses = !self.sinks_want_addresses;
        if !self.sinks_want_addresses || self.limits.proxy_protocol {
            return;
        }
        for (id, slot) in self.slots.iter_mut().enumerate() {
            if let Some(Slot { connection, .. }) = slot {
                connection.transport.client = connection.transport.client.or_else(|| peer_of(&self.driver.fd(id)));
            }
        }
    }

    pub fn attach(&mut self, socket: OwnedFd, connection: Connection) {
        let Ok(id) = self.driver.attach(socket) else {
            self.mailbox().connections.fetch_sub(1, Relaxed);
            return;
        };
        if id >= self.slots.len() {
            self.slots.resize_with(id + 1, || None);
        }
        self.generation += 1;
        let slot = self.slots[id].insert(Slot {
            connection,
            generation: self.generation,
            buffered_bytes: 0,
            is_receiving: true,
            is_shut: false,
            is_queued: false,
            is_proxied: false,
            account: None,
        });
        // A connection that was handed over in an upgrade may have input waiting.
        slot.connection.resume(&mut self.cx);
        self.update(id);
    }

    /// Closes a stalled connection, so that clients that do nothing cannot keep everyone else out. Returns false if the
    /// sample has none.
    #[cold]
    fn evict(&mut self) -> bool {
        self.next_to_evict = (self.next_to_evict + EVICTION_SAMPLE) % self.slots.len().max(1);
        let sample = (self.next_to_evict..self.slots.len()).chain(0..self.next_to_evict).take(EVICTION_SAMPLE);
        let stalled =
            sample.filter_map(|id| Some((self.slots[id].as_ref()?.connection.stalled_ms(self.cx.now_ms)?, id))).max();

        let Some((_, id)) = stalled.filter(|&(ms, _)| ms >= EVICTION_STALL_MS) else { return false };
        self.close(id);
        true
    }
}
