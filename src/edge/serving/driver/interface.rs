//! What a serving loop needs from the kernel. The methods mirror those of `uring::Ring`, whose documentation holds for
//! both drivers.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use crate::uring::{Event, ListenerId, SocketId};

pub trait Driver {
    fn watch(&mut self, listeners: Vec<OwnedFd>, waker: OwnedFd) -> io::Result<()>;
    fn accept(&mut self, is_wanted: impl Fn(ListenerId) -> bool);
    fn is_accepting(&self, listener: ListenerId) -> bool;
    fn take_listeners(&mut self) -> Option<Vec<OwnedFd>>;
    fn attach(&mut self, socket: OwnedFd) -> io::Result<SocketId>;
    fn fd(&self, id: SocketId) -> BorrowedFd<'_>;
    fn receive(&mut self, id: SocketId, wanted: bool);
    fn send(&mut self, id: SocketId, bytes: Vec<u8>, is_last: bool);
    fn close(&mut self, id: SocketId);
    fn freeze(&mut self);
    fn is_idle(&self) -> bool;
    fn detach(&mut self, id: SocketId) -> (OwnedFd, Vec<u8>);
    fn wait(&mut self, timeout: Duration) -> io::Result<()>;
    /// The received bytes of the events that `next_event` will return, if the driver has them already. They are used
    /// for prefetching.
    fn preview(&mut self) -> impl Iterator<Item = &[u8]> {
        std::iter::empty()
    }
    fn next_event(&mut self) -> Option<Event<'_>>;
}
