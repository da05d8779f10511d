//! The io_uring driver.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use super::interface::Driver;
use crate::uring::{Event, ListenerId, Ring, SocketId};

impl Driver for Ring {
    fn watch(&mut self, listeners: Vec<OwnedFd>, waker: OwnedFd) -> io::Result<()> {
        listeners.into_iter().for_each(|listener| self.add_listener(listener));
        self.wake_on(waker);
        Ok(())
    }

    fn accept(&mut self, is_wanted: impl Fn(ListenerId) -> bool) {
        Ring::accept(self, is_wanted);
    }

    fn is_accepting(&self, listener: ListenerId) -> bool {
        Ring::is_accepting(self, listener)
    }

    fn take_listeners(&mut self) -> Option<Vec<OwnedFd>> {
        Ring::take_listeners(self)
    }

    fn attach(&mut self, socket: OwnedFd) -> io::Result<SocketId> {
        Ok(Ring::attach(self, socket))
    }

    fn fd(&self, id: SocketId) -> BorrowedFd<'_> {
        Ring::fd(self, id)
    }

    fn receive(&mut self, id: SocketId, wanted: bool) {
        Ring::receive(self, id, wanted);
    }

    #[inline]
    fn send(&mut self, id: SocketId, bytes: Vec<u8>, is_last: bool) {
        Ring::send(self, id, bytes, is_last);
    }

    fn close(&mut self, id: SocketId) {
        Ring::close(self, id);
    }

    fn freeze(&mut self) {
        Ring::freeze(self);
    }

    fn is_idle(&self) -> bool {
        Ring::is_idle(self)
    }

    fn detach(&mut self, id: SocketId) -> (OwnedFd, Vec<u8>) {
        Ring::detach(self, id)
    }

    fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        Ring::wait(self, timeout)
    }

    #[inline]
    fn preview(&mut self) -> impl Iterator<Item = &[u8]> {
        Ring::preview(self)
    }

    #[inline]
    fn next_event(&mut self) -> Option<Event<'_>> {
        Ring::next_event(self)
    }
}
