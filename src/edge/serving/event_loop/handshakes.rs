//! Scheduling TLS handshakes. One costs as much as dozens of redirects, so they wait in a queue, and get only a part of
//! each turn of the loop.

use std::time::{Duration, Instant};

use super::state::{EventLoop, find, slot};
use crate::edge::serving::driver::Driver;
use crate::edge::shared::ConnectionToken;
use crate::uring::SocketId;

/// No further step of a handshake is begun once a turn has spent this long on them.
const TIME_PER_TURN: Duration = Duration::from_millis(1);
/// The most handshakes that may wait for their client's second message. Each holds a few KiB. They may also take no more
/// than half of the core's connections.
const ANSWERED_MAX: usize = 4096;
/// While the core is over its budget of buffered bytes, a handshake may hold only this much, which is twice a browser's
/// hello.
const OVER_BUDGET_BYTES_MAX: usize = 4096;

impl<D: Driver> EventLoop<D> {
    /// Queues a connection whose handshake has bytes to work on.
    pub(super) fn queue_handshake(&mut self, id: SocketId) {
        let is_over_budget = self.is_over_budget();
        let (slot, waiting) = (slot(&mut self.slots, id), &mut self.handshakes.waiting);
        let is_too_large = is_over_budget && slot.connection.buffered_bytes() > OVER_BUDGET_BYTES_MAX;
        if is_too_large || !slot.is_queued && waiting.len() >= self.limits.connections_max {
            return self.abandon_handshake(id);
        }
        if std::mem::replace(&mut slot.is_queued, true) {
            return;
        }

        // Finishing a handshake comes before beginning another, so that work already done is not left to time out.
        let token = ConnectionToken { socket: id, generation: slot.generation };
        if slot.connection.is_mid_handshake() { waiting.push_front(token) } else { waiting.push_back(token) }
    }

    pub(super) fn run_handshakes(&mut self) {
        let started = Instant::now();
        while let Some(token) = self.handshakes.waiting.pop_front() {
            let Some(slot) = find(&mut self.slots, token) else { continue };
            slot.is_queued = false;
            if !slot.connection.can_continue_handshake() {
                continue;
            }

            let was_answered = slot.connection.is_mid_handshake();
            slot.connection.continue_handshake(&mut self.cx);
            let is_newly_answered = !was_answered && slot.connection.is_mid_handshake();
            self.update(token.socket);
            if is_newly_answered {
                self.note_answered(token);
            }
            if started.elapsed() >= TIME_PER_TURN {
                break;
            }
        }
    }

    /// At the limit the oldest handshakes are abandoned, so that clients which stall cannot keep others out.
    fn note_answered(&mut self, token: ConnectionToken) {
        let limit = ANSWERED_MAX.min(self.limits.connections_max.div_ceil(2));
        let (slots, answered) = (&mut self.slots, &mut self.handshakes.answered);
        answered.push_back(token);
        if answered.len() <= limit {
            return;
        }

        answered.retain(|&token| find(slots, token).is_some_and(|slot| slot.connection.is_mid_handshake()));
        // Extra room is made, so that the list is not searched again for every handshake.
        while self.handshakes.answered.len() > limit - limit / 16 {
            let oldest = self.handshakes.answered.pop_front().expect("the list is not empty");
            self.abandon_handshake(oldest.socket);
        }
    }

    fn abandon_handshake(&mut self, id: SocketId) {
        self.cx.stats.handshakes.abandoned.add(1);
        self.close(id);
    }
}
