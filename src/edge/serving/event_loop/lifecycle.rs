//! Running a loop until it ends, in one of two ways: a drain lets its connections finish, and an upgrade hands them
//! over as they are. A TLS session cannot be handed over, so an upgrade first drains the connections that have one.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustix::net::{SocketFlags, accept_with};

use super::state::{EventLoop, Slot, Sockets, Stopping};
use crate::edge::serving::driver::Driver;
use crate::edge::shared::RunState;

const SWEEP_INTERVAL_MS: u64 = 10;
const DRAIN_DEADLINE_MS: u64 = 25_000;
/// New TLS connections wait in the kernel while the last ones are closed, so those get far less time: this long for a
/// handshake, and this long in all.
const PAUSED_HANDSHAKE_MS: u64 = 1_000;
const PAUSED_DEADLINE_MS: u64 = 3_000;

impl<D: Driver> EventLoop<D> {
    /// Serves until the edge stops, and returns what is to be passed on.
    pub fn run(mut self) -> Sockets {
        loop {
            self.turn();

            let run_state = self.shared.run_state();
            if run_state != RunState::Serving
                && let Some(sockets) = self.stop(run_state)
            {
                return sockets;
            }
        }
    }

    /// Takes one step of stopping, as the edge's `run_state` asks. Returns the loop's sockets once it has stopped.
    #[cold]
    fn stop(&mut self, run_state: RunState) -> Option<Sockets> {
        if self.cx.run_state != run_state {
            self.enter(run_state);
        }
        let interval_ms = if run_state == RunState::Freezing { 1 } else { SWEEP_INTERVAL_MS };
        self.next_wake_ms = self.next_wake_ms.min(self.cx.now_ms + interval_ms);

        let is_step_done = match run_state {
            RunState::Serving | RunState::Unready => false,
            RunState::ClosingTls => self.is_sweep_due() && self.close_old_tls(),
            RunState::TlsPaused => self.is_sweep_due() && self.close_remaining_tls(),
            RunState::ProxyPaused => self.is_sweep_due() && !self.has_plain_request_in_proxy(),
            RunState::Draining => return (self.is_sweep_due() && self.drain()).then(Sockets::default),
            RunState::Freezing => return self.give_up_sockets(),
        };
        if is_step_done && !std::mem::replace(&mut self.stopping.is_step_done, true) {
            self.shared.loops_pending.fetch_sub(1, SeqCst);
        }
        None
    }

    fn enter(&mut self, run_state: RunState) {
        self.cx.run_state = run_state;
        self.stopping = Stopping { since_ms: self.cx.now_ms, generation: self.generation, ..Stopping::default() };
        self.update_listeners();
        if run_state.is_final() {
            self.shared.loops_balancing.fetch_sub(1, SeqCst);
        }
        if run_state == RunState::Freezing {
            self.driver.freeze();
        }
    }

    /// A sweep looks at every connection, which is too slow for each turn of a busy loop.
    fn is_sweep_due(&mut self) -> bool {
        let is_due = self.cx.now_ms >= self.stopping.next_sweep_ms;
        if is_due {
            self.stopping.next_sweep_ms = self.cx.now_ms + SWEEP_INTERVAL_MS;
        }
        is_due
    }

    /// Of the connections that `is_chosen`, ends the quiet ones, and cuts off those that are `overdue`. Returns true if
    /// none is left.
    fn sweep(&mut self, is_chosen: impl Fn(&Slot) -> bool, is_overdue: impl Fn(&Slot) -> bool) -> bool {
        let mut is_done = true;
        for id in 0..self.slots.len() {
            let Some(slot) = self.slots[id].as_mut().filter(|slot| is_chosen(slot)) else { continue };
            if is_overdue(slot) {
                self.close(id);
            } else if slot.connection.is_quiet(self.cx.now_ms) {
                slot.connection.close_cleanly(&self.cx);
                self.update(id);
            }
            is_done &= self.slots[id].is_none();
        }
        is_done
    }

    fn has_lasted(&self, limit_ms: u64) -> bool {
        self.cx.now_ms >= self.stopping.since_ms + limit_ms
    }

    /// Returns true once the TLS connections from before the upgrade have ended. New ones are still served meanwhile.
    fn close_old_tls(&mut self) -> bool {
        let (newest, is_late) = (self.stopping.generation, self.has_lasted(DRAIN_DEADLINE_MS));
        self.sweep(|slot| slot.connection.transport.is_tls() && slot.generation <= newest, |_| is_late)
    }

    fn has_plain_request_in_proxy(&self) -> bool {
        self.slots.iter().flatten().any(|slot| slot.is_proxied && !slot.connection.transport.is_tls())
    }

    /// Returns true once the loop has no TLS connection, and will get none.
    fn close_remaining_tls(&mut self) -> bool {
        let is_accepting = self.tls_listeners.clone().any(|listener| self.driver.is_accepting(listener));
        if !is_accepting && !std::mem::replace(&mut self.stopping.has_stopped_accepting_tls, true) {
            self.shared.loops_accepting_tls.fetch_sub(1, SeqCst);
        }
        // Another loop may still be handing this one a connection.
        let no_more_arrivals = self.shared.loops_accepting_tls.load(SeqCst) == 0 && self.mailbox().sockets.is_empty();

        let (is_late, is_late_for_handshakes) =
            (self.has_lasted(PAUSED_DEADLINE_MS), self.has_lasted(PAUSED_HANDSHAKE_MS));
        let is_overdue = |slot: &Slot| is_late || is_late_for_handshakes && !slot.connection.transport.is_open();
        self.sweep(|slot| slot.connection.transport.is_tls(), is_overdue) && (no_more_arrivals || is_late)
    }

    /// False while another loop may still be handing this one a connection.
    fn has_all_arrivals(&self) -> bool {
        self.shared.loops_balancing.load(SeqCst) == 0 && self.mailbox().sockets.is_empty()
    }

    fn drain(&mut self) -> bool {
        let has_all_arrivals = self.has_all_arrivals();
        let Some(listeners) = self.driver.take_listeners() else { return false };
        // Closing a listener resets the connections that wait in it.
        for (id, listener) in listeners.into_iter().enumerate() {
            for _ in 0..self.limits.connections_max {
                let Ok(socket) = accept_with(&listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) else { break };
                self.assign(id, socket);
            }
        }

        let is_late = self.has_lasted(DRAIN_DEADLINE_MS);
        self.sweep(|_| true, |_| is_late);
        (has_all_arrivals && self.mailbox().connections.load(Relaxed) == 0 || is_late) && self.cx.handler.flush()
    }

    fn give_up_sockets(&mut self) -> Option<Sockets> {
        if !(self.has_all_arrivals() && self.driver.is_idle() && self.cx.handler.flush()) {
            return None;
        }
        let mut listeners = self.driver.take_listeners()?;
        let tls_listeners = listeners.split_off(self.tls_listeners.start);

        let mut connections = Vec::new();
        for (id, slot) in self.slots.iter_mut().enumerate() {
            let Some(Slot { connection, .. }) = slot.take() else { continue };
            let (socket, unsent) = self.driver.detach(id);
            if !connection.transport.is_tls() {
                connections.push((socket, connection.into_snapshot(unsent)));
            }
        }
        Some(Sockets { listeners, tls_listeners, connections })
    }
}
