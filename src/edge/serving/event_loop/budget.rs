//! Charging buffered bytes to callers, so that no caller can take a core's memory from the others.

use super::state::{BUSY, EventLoop, Slot, TOO_MANY_BYTES, peer_of, slot};
use crate::admission::{CallerId, SMALL_BYTES};
use crate::edge::serving::driver::Driver;
use crate::edge::shared::callers::Caller;
use crate::uring::SocketId;

impl<D: Driver> EventLoop<D> {
    #[inline]
    pub(super) fn is_over_budget(&self) -> bool {
        self.buffered_bytes > self.limits.buffered_bytes_max
    }

    /// Rejects a large request that is still arriving, if its caller holds too much: either in uploads on all cores
    /// together, or of this core's reserve while the core is over its budget.
    #[cold]
    pub(super) fn limit_growth(&mut self, id: SocketId) {
        let Slot { connection, buffered_bytes, .. } = slot(&mut self.slots, id);
        if connection.buffered_bytes() <= *buffered_bytes || connection.unfinished_bytes() <= SMALL_BYTES {
            return;
        }

        let rejection = if !self.count_upload(id) {
            TOO_MANY_BYTES
        } else if self.is_over_budget() && !self.reserve_bytes(id) {
            BUSY
        } else {
            return;
        };
        let Slot { connection, account, .. } = slot(&mut self.slots, id);
        connection.reject(rejection, &mut self.cx);
        if let Some(account) = account {
            (account.upload, account.reserved) = (None, None);
        }
    }

    /// Charges an API request's body so far, if there is one, to its caller. Returns false if the caller has no room.
    fn count_upload(&mut self, id: SocketId) -> bool {
        let Some(bytes) = slot(&mut self.slots, id).connection.upload_bytes() else { return true };
        let Some(caller_id) = self.caller_id(id) else { return false };

        let account = slot(&mut self.slots, id).account(caller_id);
        // Release the old reservation first, or those bytes would be counted twice.
        account.upload = None;
        account.upload = self.shared.large_requests.take(caller_id, bytes);
        account.upload.is_some()
    }

    /// Charges all of a connection's buffered bytes to its caller's part of the reserve. Returns false if they do not
    /// fit, or if they have no known caller, as with an unfinished head.
    #[cold]
    pub(super) fn reserve_bytes(&mut self, id: SocketId) -> bool {
        let Some(caller_id) = self.caller_id(id) else { return false };

        let slot = slot(&mut self.slots, id);
        let bytes = slot.connection.buffered_bytes();
        let account = slot.account(caller_id);
        account.reserved = None;
        account.reserved = self.reserved_bytes.take(caller_id, bytes);
        account.reserved.is_some()
    }

    fn caller_id(&self, id: SocketId) -> Option<CallerId> {
        match &self.slots[id].as_ref()?.account {
            Some(account) => Some(account.caller_id),
            None => Some(self.caller(id)?.id),
        }
    }

    /// Who sent the request that a connection holds. `None` if it holds none, or the peer has gone.
    pub(super) fn caller(&self, id: SocketId) -> Option<Caller> {
        let connection = &self.slots[id].as_ref()?.connection;
        let request = connection.held_request()?;
        let peer = connection.transport.client.or_else(|| peer_of(&self.driver.fd(id)))?;
        Some(self.shared.callers.identify(request, peer, &self.shared.settings.trusted_proxy))
    }
}
