//! One core's loop: it moves bytes between a driver and its connections, and parks those that must wait.

use std::collections::VecDeque;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant, SystemTime};

use socket2::SockRef;

use super::Limits;
use super::connection::{Connection, Context, Ending, Wait};
use super::driver::Driver;
use super::responder::Freshness;
use crate::edge::gate::Ticket;
use crate::edge::shared::{Call, Mailbox, Shared, Token};
use crate::http::Rejection;
use crate::http::response::{Persistence, Prepared};
use crate::ring::{Event, SocketId};

/// How often clicks are handed on, and a quarter of the connections checked for timeouts.
const TICK_MS: u64 = 250;
const STALL: Duration = Duration::from_millis(20);
const MISS_DEADLINE_MS: u64 = 1_500;
/// In a drain, a connection that has been idle this long is unlikely to have a request on its way.
const DRAIN_IDLE_MS: u64 = 200;
const DRAIN_DEADLINE_MS: u64 = 15_000;
/// A request no larger than this is let in even when the core is short of buffer space.
const ORDINARY_REQUEST_BYTES: usize = 8 * 1024;

const BUSY: Rejection =
    Rejection { status: 503, detail: "the server is too busy to take this request; try again shortly" };

struct Slot {
    connection: Connection,
    generation: u64,
    /// The connection's part of `EventLoop::buffered_bytes`.
    buffered_bytes: usize,
    is_receiving: bool,
    is_shut: bool,
}

struct Miss {
    token: Token,
    ticket: Ticket,
    deadline_ms: u64,
}

pub struct EventLoop<D> {
    driver: D,
    shared: Arc<Shared>,
    number: usize,
    limits: Limits,
    cx: Context,
    slots: Vec<Option<Slot>>,
    generation: u64,
    misses: VecDeque<Miss>,
    calls: usize,
    buffered_bytes: usize,
    started: Instant,
    ticks: usize,
    next_tick_ms: u64,
    drain_deadline_ms: u64,
}

impl<D: Driver> EventLoop<D> {
    pub fn new(driver: D, shared: Arc<Shared>, number: usize, limits: Limits) -> Self {
        Self {
            driver,
            cx: Context::new(shared.clone(), number),
            shared,
            number,
            limits,
            slots: Vec::with_capacity(limits.connections_max),
            generation: 0,
            misses: VecDeque::with_capacity(limits.parked_max),
            calls: 0,
            buffered_bytes: 0,
            started: Instant::now(),
            ticks: 0,
            next_tick_ms: 0,
            drain_deadline_ms: u64::MAX,
        }
    }

    /// Serves until the edge has drained.
    pub fn run(mut self) {
        loop {
            self.driver
                .wait(Duration::from_millis(self.next_tick_ms.saturating_sub(self.cx.now_ms)))
                .expect("cannot wait for sockets");
            let woke = Instant::now();
            self.cx.now_ms = (woke - self.started).as_millis() as u64;
            self.cx.responder.set_time(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64);
            self.cx.answered = 0;
            self.handle_events();
            if self.cx.answered > 0 {
                let took = woke.elapsed();
                self.cx.stats.turn_latency.record(took, self.cx.answered);
                self.cx.stats.stalls.add(u64::from(took > STALL));
            }
            self.read_mail();
            self.release_misses();
            if self.cx.now_ms >= self.next_tick_ms {
                self.tick();
            }
            if self.shared.draining.load(Relaxed) && self.drain() {
                return;
            }
        }
    }

    fn mailbox(&self) -> &Mailbox {
        &self.shared.cores[self.number]
    }

    fn handle_events(&mut self) {
        while let Some(event) = self.driver.next_event() {
            match event {
                Event::Received(id, bytes) => {
                    slot(&mut self.slots, id).connection.receive(bytes, &mut self.cx);
                    self.settle(id);
                }
                Event::Sent(id, buffer) => {
                    self.cx.buffers.give_back(buffer);
                    slot(&mut self.slots, id).connection.sent(&mut self.cx);
                    self.settle(id);
                }
                Event::Ended(id) => {
                    slot(&mut self.slots, id).connection.receive_end();
                    self.settle(id);
                }
                Event::Failed(id) => self.close(id),
                Event::Unsent(id, buffer) => {
                    self.cx.buffers.give_back(buffer);
                    id.into_iter().for_each(|id| self.close(id));
                }
                Event::Accepted(socket) => self.place(socket),
                // The next tick tries again.
                Event::AcceptFailed(_) => {}
            }
        }
    }

    /// Gives a new connection to the core with the fewest, unless this one is close to that. The kernel deals them
    /// out by hash, which spreads a balancer's few long-lived connections badly.
    fn place(&mut self, mut socket: OwnedFd) {
        let count = |core: &Mailbox| core.connections.load(Relaxed);
        let least = self.shared.cores.iter().min_by_key(|core| count(core)).expect("there is a core");
        if count(self.mailbox()) > count(least) + count(least) / 8 && !self.cx.draining {
            least.connections.fetch_add(1, Relaxed);
            match least.sockets.push(socket) {
                Ok(()) => return least.wake(),
                Err(back) => socket = back,
            }
            least.connections.fetch_sub(1, Relaxed);
        }
        self.mailbox().connections.fetch_add(1, Relaxed);
        self.adopt(socket);
    }

    /// Starts serving a connection that has been added to this core's count.
    fn adopt(&mut self, socket: OwnedFd) {
        if self.mailbox().connections.load(Relaxed) > self.limits.connections_max {
            let mut answer = Vec::new();
            Prepared::problem(BUSY).write(&mut answer, self.cx.responder.date(), Persistence::Close, true);
            // A courtesy: the socket closes whether or not this arrives.
            let _ = rustix::net::send(&socket, &answer, rustix::net::SendFlags::NOSIGNAL);
        } else if let Ok(id) = self.driver.attach(socket) {
            if id >= self.slots.len() {
                self.slots.resize_with(id + 1, || None);
            }
            self.generation += 1;
            let connection = Connection::new(self.cx.now_ms);
            self.slots[id] = Some(Slot {
                connection,
                generation: self.generation,
                buffered_bytes: 0,
                is_receiving: true,
                is_shut: false,
            });
            return;
        }
        self.mailbox().connections.fetch_sub(1, Relaxed);
    }

    /// Does whatever a connection now needs from the outside.
    #[inline]
    fn settle(&mut self, id: SocketId) {
        while let Some(wait) = slot(&mut self.slots, id).connection.take_wait() {
            self.park(id, wait);
        }
        let is_pressed = self.is_pressed();
        let slot = slot(&mut self.slots, id);
        let connection = &mut slot.connection;
        if is_pressed
            && connection.buffered_bytes() > slot.buffered_bytes
            && connection.unfinished_bytes() > ORDINARY_REQUEST_BYTES
        {
            connection.reject(BUSY, &mut self.cx);
        }
        if let Some(bytes) = connection.take_output(self.cx.now_ms) {
            self.driver.send(id, bytes, connection.is_closing());
        }
        self.buffered_bytes = self.buffered_bytes + connection.buffered_bytes() - slot.buffered_bytes;
        slot.buffered_bytes = connection.buffered_bytes();
        if slot.is_receiving != connection.wants_input() {
            slot.is_receiving = !slot.is_receiving;
            self.driver.receive(id, slot.is_receiving);
        }
        match connection.ending() {
            Some(Ending::Close) => self.close(id),
            Some(Ending::Linger) if !std::mem::replace(&mut slot.is_shut, true) => {
                // If this fails the peer is gone, and the receive says so.
                let _ = SockRef::from(&self.driver.fd(id)).shutdown(Shutdown::Write);
            }
            _ => {}
        }
    }

    #[inline]
    fn is_pressed(&self) -> bool {
        self.buffered_bytes > self.limits.buffered_bytes_max
    }

    #[cold]
    fn park(&mut self, id: SocketId, wait: Wait) {
        let is_pressed = self.is_pressed();
        let Slot { connection, generation, .. } = slot(&mut self.slots, id);
        let token = Token { socket: id, generation: *generation };
        match wait {
            Wait::Feed if self.misses.len() == self.limits.parked_max => {
                connection.hear_verdict(Freshness::Unconfirmable, &mut self.cx)
            }
            Wait::Feed => self.misses.push_back(Miss {
                token,
                ticket: self.shared.gate.take_ticket(),
                deadline_ms: self.cx.now_ms + MISS_DEADLINE_MS,
            }),
            Wait::Writer => {
                let request = connection.take_call(&mut self.cx);
                let peer = SockRef::from(&self.driver.fd(id)).peer_addr().ok().and_then(|address| address.as_socket());
                let (bytes, has_room) = (request.len(), self.calls < self.limits.parked_max && !is_pressed);
                let call = peer.as_ref().map(SocketAddr::ip).map(|peer| Call {
                    core: self.number,
                    token,
                    peer,
                    arrived: Instant::now(),
                    request,
                });
                if has_room && call.is_some_and(|call| self.shared.calls.try_send(call).is_ok()) {
                    self.calls += 1;
                    self.buffered_bytes += bytes;
                } else {
                    connection.hear_reply(&Prepared::problem(BUSY), &mut self.cx);
                }
            }
        }
    }

    #[inline]
    fn read_mail(&mut self) {
        while let Some(socket) = self.mailbox().sockets.pop() {
            self.adopt(socket);
        }
        while let Some(reply) = self.mailbox().replies.pop() {
            self.calls -= 1;
            self.cx.stats.call_latency.record(reply.arrived.elapsed(), 1);
            self.buffered_bytes -= reply.request_bytes;
            if let Some(connection) = find(&mut self.slots, reply.token) {
                connection.hear_reply(&reply.response, &mut self.cx);
                self.settle(reply.token.socket);
            }
        }
    }

    #[inline]
    fn release_misses(&mut self) {
        while let Some(&Miss { token, ticket, deadline_ms }) = self.misses.front() {
            let gate = &self.shared.gate;
            let freshness = if gate.admits(ticket) {
                Freshness::Confirmed
            } else if !gate.is_open() {
                Freshness::Unconfirmable
            } else if self.cx.now_ms >= deadline_ms {
                // Later misses need not wait as long to learn the same.
                gate.set_open(false);
                gate.ask_for_read();
                Freshness::Unconfirmable
            } else {
                return;
            };
            self.misses.pop_front();
            self.cx
                .stats
                .miss_latency
                .record(Duration::from_millis(self.cx.now_ms + MISS_DEADLINE_MS - deadline_ms), 1);
            if let Some(connection) = find(&mut self.slots, token) {
                connection.hear_verdict(freshness, &mut self.cx);
                self.settle(token.socket);
            }
        }
    }

    fn tick(&mut self) {
        (self.ticks, self.next_tick_ms) = (self.ticks + 1, self.cx.now_ms + TICK_MS);
        self.cx.responder.flush();
        self.driver.accept(!self.cx.draining);
        for id in (self.ticks % 4..self.slots.len()).step_by(4) {
            let is_pressed = self.is_pressed();
            match self.slots[id].as_mut().map(|slot| slot.connection.check_time(is_pressed, &mut self.cx)) {
                Some(true) => self.close(id),
                Some(false) => self.settle(id),
                None => {}
            }
        }
    }

    /// Takes a step towards stopping, and says whether the loop is done.
    #[cold]
    fn drain(&mut self) -> bool {
        if !std::mem::replace(&mut self.cx.draining, true) {
            self.drain_deadline_ms = self.cx.now_ms + DRAIN_DEADLINE_MS;
            self.driver.accept(false);
            self.shared.loops_placing.fetch_sub(1, SeqCst);
        }
        self.next_tick_ms = self.next_tick_ms.min(self.cx.now_ms + 10);
        let Some(listeners) = self.driver.take_listeners() else { return false };
        // Closing a listener resets the connections that wait in it.
        for listener in listeners {
            let flags = rustix::net::SocketFlags::CLOEXEC | rustix::net::SocketFlags::NONBLOCK;
            std::iter::from_fn(|| rustix::net::accept_with(&listener, flags).ok())
                .take(self.limits.connections_max)
                .for_each(|socket| self.place(socket));
        }
        let is_late = self.cx.now_ms >= self.drain_deadline_ms;
        for id in 0..self.slots.len() {
            if self.slots[id]
                .as_ref()
                .is_some_and(|slot| is_late || slot.connection.idle_ms(self.cx.now_ms) >= Some(DRAIN_IDLE_MS))
            {
                self.close(id);
            }
        }
        let is_empty = self.shared.loops_placing.load(SeqCst) == 0 && self.mailbox().connections.load(Relaxed) == 0;
        (is_empty || is_late) && self.cx.responder.flush()
    }

    fn close(&mut self, id: SocketId) {
        let slot = self.slots[id].take().expect("the connection is open");
        self.buffered_bytes -= slot.buffered_bytes;
        slot.connection.release(&mut self.cx);
        self.driver.close(id);
        self.mailbox().connections.fetch_sub(1, Relaxed);
    }
}

#[inline]
fn slot(slots: &mut [Option<Slot>], id: SocketId) -> &mut Slot {
    slots[id].as_mut().expect("the connection is open")
}

fn find(slots: &mut [Option<Slot>], token: Token) -> Option<&mut Connection> {
    slots[token.socket].as_mut().filter(|slot| slot.generation == token.generation).map(|slot| &mut slot.connection)
}
