//! One turn of the loop: the driver's events go to the connections, and their output goes back to the driver.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use rustix::net::Shutdown;

use super::state::{EventLoop, Slot, slot};
use crate::admission::SMALL_BYTES;
use crate::edge::serving::connection::Ending;
use crate::edge::serving::driver::Driver;
use crate::uring::{Event, SocketId};

/// How often clicks are sent to the collector. Each tick also checks a quarter of the connections for timeouts.
const TICK_MS: u64 = 250;
/// A turn of the loop that takes longer than this is counted as a stall.
const STALL: Duration = Duration::from_millis(20);

impl<D: Driver> EventLoop<D> {
    /// One turn of the loop: waits for events, and handles them and whatever else is due.
    #[inline]
    pub(super) fn turn(&mut self) {
        if !self.fetches.is_empty() {
            self.fetches.wake_fetchers();
        }
        let has_work = !self.handshakes.waiting.is_empty();
        let timeout_ms = if has_work { 0 } else { self.next_wake_ms.saturating_sub(self.cx.now_ms) };
        self.driver.wait(Duration::from_millis(timeout_ms)).expect("cannot wait for sockets");
        let woke = Instant::now();
        self.cx.now_ms = (woke - self.started).as_millis() as u64;
        self.cx.handler.set_time(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64);

        if self.shared.sinks_want_addresses.load(Relaxed) != self.sinks_want_addresses {
            self.toggle_addresses_for_sinks();
        }

        self.cx.responded = 0;
        self.cx.handler.prefetch_batch(self.driver.preview());
        self.handle_events();
        if !self.handshakes.waiting.is_empty() {
            self.run_handshakes();
        }
        if self.cx.responded > 0 {
            let took = woke.elapsed();
            self.cx.stats.turn_latency.record(took, self.cx.responded);
            self.cx.stats.stalls.add(u64::from(took > STALL));
        }

        self.read_mailbox();
        self.release_misses();
        if self.cx.now_ms >= self.next_tick_ms {
            self.tick();
        }
        self.next_wake_ms = self.next_tick_ms;
    }

    fn handle_events(&mut self) {
        while let Some(event) = self.driver.next_event() {
            match event {
                Event::Received(id, bytes) => {
                    slot(&mut self.slots, id).connection.receive(bytes, &mut self.cx);
                    self.update(id);
                }
                Event::Sent(id, buffer) => {
                    self.cx.buffers.give_back(buffer);
                    let Slot { connection, account, .. } = slot(&mut self.slots, id);
                    connection.sent(&mut self.cx);
                    if let Some(open) = account
                        && !connection.has_unsent_output()
                    {
                        open.permits.clear();
                        // The next request's body may have begun to arrive.
                        if connection.upload_bytes().is_none() {
                            *account = None;
                        }
                    }
                    self.update(id);
                }
                Event::Ended(id) => {
                    slot(&mut self.slots, id).connection.receive_end();
                    self.update(id);
                }
                Event::Failed(id) => self.close(id),
                Event::Unsent(id, buffer) => {
                    self.cx.buffers.give_back(buffer);
                    if let Some(id) = id {
                        self.close(id);
                    }
                }
                Event::Accepted(listener, socket) => self.assign(listener, socket),
                // The next tick tries again.
                Event::AcceptFailed(_) => {}
            }
        }
    }

    /// Acts on a change in a connection's state: parks its request, sends its output, pauses or resumes reading, or
    /// closes it.
    #[inline]
    pub(super) fn update(&mut self, id: SocketId) {
        let may_proxy = self.cx.run_state.allows_proxying(slot(&mut self.slots, id).connection.transport.is_tls());
        while let Some(wait) = slot(&mut self.slots, id).connection.take_wait(may_proxy) {
            self.park(id, wait);
        }
        if self.is_over_budget() || slot(&mut self.slots, id).connection.held_bytes() > SMALL_BYTES {
            self.limit_growth(id);
        }

        let slot = slot(&mut self.slots, id);
        let connection = &mut slot.connection;
        if let Some(bytes) = connection.take_output(&mut self.cx) {
            self.driver.send(id, bytes, connection.is_closing());
        }
        self.buffered_bytes = self.buffered_bytes + connection.buffered_bytes() - slot.buffered_bytes;
        slot.buffered_bytes = connection.buffered_bytes();

        if slot.is_receiving != connection.wants_input() {
            slot.is_receiving = !slot.is_receiving;
            self.driver.receive(id, slot.is_receiving);
        }

        if connection.can_continue_handshake() && connection.ending().is_none() {
            return self.queue_handshake(id);
        }
        match connection.ending() {
            Some(Ending::Close) => self.close(id),
            Some(Ending::Linger) if !slot.is_shut => {
                slot.is_shut = true;
                // If this fails the peer is gone, and the receive says so.
                let _ = rustix::net::shutdown(self.driver.fd(id), Shutdown::Write);
            }
            _ => {}
        }
    }

    #[inline]
    fn read_mailbox(&mut self) {
        while let Some(accepted) = self.mailbox().sockets.pop() {
            self.adopt(accepted);
        }
        self.release_proxied();
        if !self.fetches.is_empty() {
            self.release_fetches();
        }
    }

    fn tick(&mut self) {
        (self.ticks, self.next_tick_ms) = (self.ticks + 1, self.cx.now_ms + TICK_MS);
        self.cx.handler.flush();
        self.update_listeners();
        if !self.fetches.is_empty() {
            self.fail_overdue_fetches();
        }
        for id in (self.ticks % 4..self.slots.len()).step_by(4) {
            let is_over_budget = self.is_over_budget() && !self.reserve_bytes(id);
            match self.slots[id].as_mut().map(|slot| slot.connection.check_timeouts(is_over_budget, &mut self.cx)) {
                Some(true) => self.close(id),
                Some(false) => self.update(id),
                None => {}
            }
        }
    }

    pub(super) fn close(&mut self, id: SocketId) {
        let slot = self.slots[id].take().expect("the connection is open");
        self.buffered_bytes -= slot.buffered_bytes;
        slot.connection.release(&mut self.cx);
        self.driver.close(id);
        self.mailbox().connections.fetch_sub(1, Relaxed);
    }
}
