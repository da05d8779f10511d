//! How long a connection may take over each phase, and when it counts as idle or stalled.

use super::Connection;
use super::context::Context;
use super::phase::Phase;
use crate::http::Rejection;
use crate::tls::HANDSHAKE_TIMEOUT;

const HEAD_TIMEOUT_MS: u64 = 10_000;
const TRANSFER_TIMEOUT_MS: u64 = 30_000;
/// Longer than balancers keep an idle connection, so that the balancer closes first.
const IDLE_TIMEOUT_MS: u64 = 650_000;
/// How long a rejected client has to read the response before the socket is reset.
const LINGER_MS: u64 = 3_000;
/// Replaces every timeout except the idle one, while the core is over its budget of buffered bytes.
const OVER_BUDGET_TIMEOUT_MS: u64 = 1_000;
/// A connection that has been idle this long is unlikely to have a request on its way.
const QUIET_MS: u64 = 200;
/// The same for a TLS connection that has not had a request yet. That request may come a round trip after the handshake.
const UNUSED_TLS_QUIET_MS: u64 = 1_000;

impl Connection {
    /// Whether the connection can be closed now without failing a request. A handshake counts as part of a request.
    pub fn is_quiet(&self, now_ms: u64) -> bool {
        let quiet_ms = match self.transport.session() {
            Some(session) if session.is_mid_handshake() => return false,
            _ if self.transport.is_tls() && !self.has_responded => UNUSED_TLS_QUIET_MS,
            _ => QUIET_MS,
        };
        self.phase == Phase::Head && self.buffered_bytes() == 0 && now_ms - self.phase_since_ms >= quiet_ms
    }

    /// How long the connection has gone without finishing a request or a response. `None` while its request is parked,
    /// which is not the client's fault.
    pub fn stalled_ms(&self, now_ms: u64) -> Option<u64> {
        (!matches!(self.phase, Phase::MustWait(_) | Phase::Waiting { .. })).then(|| now_ms - self.phase_since_ms)
    }

    /// Applies the timeouts. A request that is too slow gets a 408. Returns true if the socket must be closed at once.
    pub fn check_timeouts(&mut self, is_over_budget: bool, cx: &mut Context) -> bool {
        let has_timed_out = |since_ms: u64, limit_ms: u64| {
            cx.now_ms - since_ms >= if is_over_budget { OVER_BUDGET_TIMEOUT_MS } else { limit_ms }
        };
        let detail = match self.phase {
            _ if self.sending_bytes > 0 => return has_timed_out(self.sending_since_ms, TRANSFER_TIMEOUT_MS),
            Phase::Head if self.is_between_requests() && self.transport.is_open() => {
                if cx.now_ms - self.phase_since_ms >= IDLE_TIMEOUT_MS {
                    self.close_cleanly(cx);
                }
                return false;
            }
            Phase::Closing { .. } => return has_timed_out(self.phase_since_ms, LINGER_MS),
            // There is no way yet to send this client a response.
            Phase::Head if self.transport.is_tls() && !self.transport.is_open() => {
                return has_timed_out(self.phase_since_ms, HANDSHAKE_TIMEOUT.as_millis() as u64);
            }
            Phase::Head if has_timed_out(self.phase_since_ms, HEAD_TIMEOUT_MS) => {
                "the request head took too long to arrive"
            }
            Phase::Body { .. } if has_timed_out(self.phase_since_ms, TRANSFER_TIMEOUT_MS) => {
                "the request body took too long to arrive"
            }
            _ => return false,
        };
        self.reject(Rejection { status: 408, detail }, cx);
        false
    }
}
