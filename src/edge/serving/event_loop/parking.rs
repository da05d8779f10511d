//! Requests that wait for the feed, a writer or a fetch, while the core serves its other connections.

use std::time::{Duration, Instant};

use super::state::{BUSY, EventLoop, Miss, Slot, TOO_MANY_BYTES, find, peer_of, slot};
use crate::admission::{CallerId, SMALL_BYTES};
use crate::edge::serving::connection::Wait;
use crate::edge::serving::driver::Driver;
use crate::edge::serving::handler::{Fetched, Freshness};
use crate::edge::shared::fetch::{FetchRequest, Source};
use crate::edge::shared::{ConnectionToken, ProxyRequest};
use crate::http::response::Prepared;
use crate::http::{Rejection, is_trusted};
use crate::uring::SocketId;

/// How long a miss waits for the feed before it gets a 503.
const MISS_DEADLINE_MS: u64 = 1_500;

impl<D: Driver> EventLoop<D> {
    #[cold]
    pub(super) fn park(&mut self, id: SocketId, wait: Wait) {
        let token = ConnectionToken { socket: id, generation: slot(&mut self.slots, id).generation };
        match wait {
            Wait::Feed => {
                if self.park_miss(token).is_none() {
                    slot(&mut self.slots, id).connection.end_feed_wait(Freshness::Unconfirmable, &mut self.cx);
                }
            }
            Wait::Fetch(source) => self.park_for_fetch(token, source),
            Wait::Writer | Wait::Visit => {
                if let Err(rejection) = self.park_for_proxy(token) {
                    let response = if wait == Wait::Visit {
                        Prepared::page(503, Some(("Retry-After", "1")), "Try again in a moment", "The server is busy.")
                    } else {
                        Prepared::problem(rejection)
                    };
                    slot(&mut self.slots, id).connection.end_writer_wait(&response, wait == Wait::Visit, &mut self.cx);
                }
            }
        }
    }

    /// Queues a miss until the feed has been read. Returns `None` if there is no room.
    fn park_miss(&mut self, token: ConnectionToken) -> Option<()> {
        let mut reservation = None;
        if self.misses.len() >= self.limits.parked_max {
            let visitor = CallerId::anonymous(self.caller(token.socket)?.address);
            reservation = Some(self.reserved_misses.take(visitor, 1)?);
        }

        let (ticket, deadline_ms) = (self.shared.read_barrier.take_ticket(), self.cx.now_ms + MISS_DEADLINE_MS);
        self.misses.push_back(Miss { token, ticket, deadline_ms, _reservation: reservation });
        Some(())
    }

    fn park_for_fetch(&mut self, token: ConnectionToken, source: Source) {
        let caller = if self.fetches.needs_visitor(source) { self.caller(token.socket) } else { None };
        let visitor = caller.map(|caller| CallerId::anonymous(caller.address));

        let connection = &mut slot(&mut self.slots, token.socket).connection;
        let describe = |request: &mut FetchRequest| connection.describe_fetch(request, &mut self.cx);
        if !self.fetches.park(token, source, visitor, describe) {
            connection.end_fetch_wait(Fetched::Failed, &mut self.cx);
        }
    }

    pub(super) fn release_fetches(&mut self) {
        while let Some((token, request)) = self.fetches.next_answered() {
            self.end_fetch_wait(token, Fetched::Answered(&request));
            self.fetches.give_back(request);
        }
    }

    pub(super) fn fail_overdue_fetches(&mut self) {
        for token in self.fetches.take_overdue(Instant::now()) {
            self.end_fetch_wait(token, Fetched::Failed);
        }
    }

    fn end_fetch_wait(&mut self, token: ConnectionToken, fetched: Fetched) {
        if let Some(slot) = find(&mut self.slots, token) {
            slot.connection.end_fetch_wait(fetched, &mut self.cx);
            self.update(token.socket);
        }
    }

    fn park_for_proxy(&mut self, token: ConnectionToken) -> Result<(), Rejection> {
        let (caller, is_exposed) = (self.caller(token.socket), self.is_exposed(token.socket));
        let Slot { connection, account, .. } = slot(&mut self.slots, token.socket);
        let (request, link) = connection.take_proxy_request(&mut self.cx);
        let (peer, is_visit) = (connection.transport.client, link.is_some());
        if let Some(account) = account {
            (account.upload, account.reserved) = (None, None);
        }
        let (caller, bytes) = (caller.ok_or(BUSY)?, request.len());

        let mut reservations = Vec::new();
        if bytes > SMALL_BYTES {
            reservations.push(self.shared.large_requests.take(caller.id, bytes).ok_or(TOO_MANY_BYTES)?);
        }
        if is_visit && self.visits >= self.limits.parked_max {
            reservations.push(self.reserved_visits.take(CallerId::anonymous(caller.address), 1).ok_or(BUSY)?);
        } else if !is_visit && self.proxied >= self.limits.parked_max {
            reservations.push(self.reserved_proxied.take(caller.id, 1).ok_or(BUSY)?);
        }
        if self.is_over_budget() {
            reservations.push(self.reserved_bytes.take(caller.id, bytes).ok_or(BUSY)?);
        }

        let request = ProxyRequest {
            core: self.number,
            token,
            caller,
            is_exposed,
            link,
            peer,
            has_tls_listener: !self.tls_listeners.is_empty(),
            arrived: Instant::now(),
            request,
            reservations,
        };
        if !self.shared.send_to_proxy(request) {
            return Err(BUSY);
        }
        slot(&mut self.slots, token.socket).is_proxied = true;
        *self.parked_count(is_visit) += 1;
        self.buffered_bytes += bytes;
        Ok(())
    }

    fn parked_count(&mut self, is_visit: bool) -> &mut usize {
        if is_visit { &mut self.visits } else { &mut self.proxied }
    }

    /// Whether a connection has crossed a network without TLS. It has not if it comes from this machine, or from a
    /// trusted proxy, which may have ended TLS.
    fn is_exposed(&self, id: SocketId) -> bool {
        let Some(Slot { connection, .. }) = &self.slots[id] else { return true };
        if connection.transport.is_tls() {
            return false;
        }
        // If the edge has TLS listeners, a balancer that sends the PROXY header only passes TCP, so its client counts.
        let client = connection.transport.client.filter(|_| !self.tls_listeners.is_empty());
        let Some(peer) = client.or_else(|| peer_of(&self.driver.fd(id))) else { return true };
        !peer.to_canonical().is_loopback() && !is_trusted(peer, &self.shared.settings.trusted_proxy)
    }

    #[inline]
    pub(super) fn release_proxied(&mut self) {
        while let Some(reply) = self.mailbox().proxy_responses.pop() {
            *self.parked_count(reply.is_visit) -= 1;
            // The writer has used a click, so it counts even if the visitor has hung up since.
            if let Some(click) = &reply.click {
                self.cx.handler.count_admitted(click);
            }
            self.cx.stats.proxy_latency.record(reply.arrived.elapsed(), 1);
            self.buffered_bytes -= reply.request_bytes;
            drop(reply.reservations);
            if let Some(slot) = find(&mut self.slots, reply.token) {
                slot.is_proxied = false;
                if let Some(permit) = reply.permit {
                    slot.account(reply.caller_id).permits.push(permit);
                }
                slot.connection.end_writer_wait(&reply.response, reply.is_visit, &mut self.cx);
                self.update(reply.token.socket);
            }
        }
    }

    #[inline]
    pub(super) fn release_misses(&mut self) {
        while let Some(&Miss { token, ticket, deadline_ms, .. }) = self.misses.front() {
            let read_barrier = &self.shared.read_barrier;
            let freshness = if read_barrier.has_passed(ticket) {
                Freshness::Confirmed
            } else if !read_barrier.is_open() {
                Freshness::Unconfirmable
            } else if self.cx.now_ms >= deadline_ms {
                // Close the barrier, so that later misses get their 503 without waiting.
                read_barrier.set_open(false);
                read_barrier.request_read();
                Freshness::Unconfirmable
            } else {
                return;
            };

            self.misses.pop_front();
            self.cx
                .stats
                .miss_latency
                .record(Duration::from_millis(self.cx.now_ms + MISS_DEADLINE_MS - deadline_ms), 1);
            if let Some(slot) = find(&mut self.slots, token) {
                slot.connection.end_feed_wait(freshness, &mut self.cx);
                self.update(token.socket);
            }
        }
    }
}
