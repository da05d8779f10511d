//! The driver for systems that refuse io_uring: edge-triggered epoll, adapted to report completions as io_uring does.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, SocketFlags};
use slab::Slab;

use super::interface::Driver;
use crate::uring::{Event, ListenerId, SocketId};

const WAKER: Token = Token(usize::MAX);
const LISTENERS: Token = Token(usize::MAX - 1);
const EVENTS_MAX: usize = 256;
const ACCEPTS_PER_WAIT_MAX: usize = 64;
const READ_BYTES: usize = 16 * 1024;

struct Socket {
    fd: OwnedFd,
    wants_input: bool,
    /// The kernel may have input that it will not announce again.
    readable: bool,
    /// Epoll has reported the peer's shutdown, so keep reading after a short read, until the end of the stream or an
    /// error.
    hung_up: bool,
    queued: bool,
    /// The send in flight, and how many of its bytes have been sent.
    sending: Option<(Vec<u8>, usize)>,
    send_flags: SendFlags,
}

struct Listener {
    fd: OwnedFd,
    is_wanted: bool,
    /// The kernel may have connections that it will not announce again.
    readable: bool,
}

/// A send that has finished or failed, and has not been reported yet.
struct EndedSend {
    /// `None` if the socket has been closed.
    socket: Option<SocketId>,
    bytes: Vec<u8>,
    is_complete: bool,
}

pub struct Epoll {
    poll: Poll,
    events: Events,
    sockets: Slab<Socket>,
    /// Sockets to read from, once each a turn, so that a fast sender cannot keep the others waiting.
    to_read: VecDeque<SocketId>,
    reads_left: usize,
    sends_ended: VecDeque<EndedSend>,
    listeners: Vec<Listener>,
    /// Listeners take turns, so that a flood on one cannot keep the others waiting.
    next_listener: ListenerId,
    accepts_left: usize,
    waker: Option<OwnedFd>,
    input: Box<[u8]>,
}

impl Epoll {
    pub fn new(sockets_expected: usize) -> io::Result<Self> {
        Ok(Self {
            poll: Poll::new()?,
            events: Events::with_capacity(EVENTS_MAX),
            sockets: Slab::with_capacity(sockets_expected),
            to_read: VecDeque::with_capacity(4 * EVENTS_MAX),
            reads_left: 0,
            sends_ended: VecDeque::with_capacity(4 * EVENTS_MAX),
            listeners: Vec::new(),
            next_listener: 0,
            accepts_left: 0,
            waker: None,
            input: vec![0; READ_BYTES].into(),
        })
    }

    fn register(&self, fd: &OwnedFd, token: Token, interest: Interest) -> io::Result<()> {
        self.poll.registry().register(&mut SourceFd(&fd.as_raw_fd()), token, interest)
    }

    fn may_accept(&self) -> bool {
        self.listeners.iter().any(|listener| listener.is_wanted && listener.readable)
    }

    fn accept_one(&mut self) -> Option<Event<'static>> {
        while self.may_accept() && self.accepts_left > 0 {
            self.next_listener = (self.next_listener + 1) % self.listeners.len();
            let listener = &mut self.listeners[self.next_listener];
            if !(listener.is_wanted && listener.readable) {
                continue;
            }

            self.accepts_left -= 1;
            match rustix::net::accept_with(&listener.fd, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
                Ok(socket) => return Some(Event::Accepted(self.next_listener, socket)),
                Err(Errno::AGAIN) => listener.readable = false,
                Err(Errno::CONNABORTED | Errno::INTR) => {}
                Err(error) => {
                    listener.is_wanted = false;
                    return Some(Event::AcceptFailed(error.into()));
                }
            }
        }
        None
    }
}

impl Socket {
    fn queue(&mut self, id: SocketId, to_read: &mut VecDeque<SocketId>) {
        if self.readable && self.wants_input && !self.queued {
            self.queued = true;
            to_read.push_back(id);
        }
    }

    /// Sends as much as the socket takes. Returns the send if it has finished or failed.
    fn flush(&mut self, id: SocketId) -> Option<EndedSend> {
        let (bytes, done) = self.sending.as_mut()?;
        while *done < bytes.len() {
            match rustix::net::send(&self.fd, &bytes[*done..], self.send_flags) {
                Ok(sent) => *done += sent,
                Err(Errno::AGAIN) => return None,
                Err(_) => break,
            }
        }

        let (bytes, done) = self.sending.take()?;
        Some(EndedSend { socket: Some(id), is_complete: done == bytes.len(), bytes })
    }
}

impl Driver for Epoll {
    fn watch(&mut self, listeners: Vec<OwnedFd>, waker: OwnedFd) -> io::Result<()> {
        listeners.iter().try_for_each(|listener| self.register(listener, LISTENERS, Interest::READABLE))?;
        self.register(&waker, WAKER, Interest::READABLE)?;
        self.listeners = listeners.into_iter().map(|fd| Listener { fd, is_wanted: false, readable: true }).collect();
        self.waker = Some(waker);
        Ok(())
    }

    fn accept(&mut self, is_wanted: impl Fn(ListenerId) -> bool) {
        for (id, listener) in self.listeners.iter_mut().enumerate() {
            listener.is_wanted = is_wanted(id);
        }
    }

    fn is_accepting(&self, listener: ListenerId) -> bool {
        self.listeners[listener].is_wanted
    }

    fn take_listeners(&mut self) -> Option<Vec<OwnedFd>> {
        let is_accepting = self.listeners.iter().any(|listener| listener.is_wanted);
        (!is_accepting).then(|| self.listeners.drain(..).map(|listener| listener.fd).collect())
    }

    fn attach(&mut self, fd: OwnedFd) -> io::Result<SocketId> {
        let id = self.sockets.vacant_key();
        self.register(&fd, Token(id), Interest::READABLE | Interest::WRITABLE)?;
        self.sockets.insert(Socket {
            fd,
            wants_input: true,
            readable: false,
            hung_up: false,
            queued: false,
            sending: None,
            send_flags: SendFlags::NOSIGNAL,
        });
        Ok(id)
    }

    fn fd(&self, id: SocketId) -> BorrowedFd<'_> {
        self.sockets[id].fd.as_fd()
    }

    fn receive(&mut self, id: SocketId, wanted: bool) {
        let socket = &mut self.sockets[id];
        socket.wants_input = wanted;
        socket.queue(id, &mut self.to_read);
    }

    fn send(&mut self, id: SocketId, bytes: Vec<u8>, is_last: bool) {
        let socket = &mut self.sockets[id];
        socket.send_flags = if is_last { SendFlags::NOSIGNAL | SendFlags::MORE } else { SendFlags::NOSIGNAL };
        assert!(socket.sending.replace((bytes, 0)).is_none());
        let ended = socket.flush(id);
        self.sends_ended.extend(ended);
    }

    fn close(&mut self, id: SocketId) {
        let socket = self.sockets.remove(id);
        for ended in &mut self.sends_ended {
            if ended.socket == Some(id) {
                ended.socket = None;
            }
        }
        if let Some((bytes, _)) = socket.sending {
            self.sends_ended.push_back(EndedSend { socket: None, bytes, is_complete: false });
        }
    }

    /// There is nothing to cancel: with epoll, the kernel holds no buffer between system calls.
    fn freeze(&mut self) {}

    fn is_idle(&self) -> bool {
        true
    }

    fn detach(&mut self, id: SocketId) -> (OwnedFd, Vec<u8>) {
        let socket = self.sockets.remove(id);
        (socket.fd, socket.sending.map(|(mut bytes, done)| bytes.split_off(done)).unwrap_or_default())
    }

    fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        let has_work = self.may_accept() || !self.to_read.is_empty() || !self.sends_ended.is_empty();
        match self.poll.poll(&mut self.events, Some(if has_work { Duration::ZERO } else { timeout })) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        for event in &self.events {
            let Token(id) = event.token();
            if event.token() == LISTENERS {
                self.listeners.iter_mut().for_each(|listener| listener.readable = true);
            } else if let Some(socket) = self.sockets.get_mut(id) {
                socket.hung_up |= event.is_read_closed() || event.is_error();
                socket.readable |= event.is_readable() || socket.hung_up;
                socket.queue(id, &mut self.to_read);
                self.sends_ended.extend(socket.flush(id));
            }
        }
        (self.reads_left, self.accepts_left) = (self.to_read.len(), ACCEPTS_PER_WAIT_MAX);
        Ok(())
    }

    fn next_event(&mut self) -> Option<Event<'_>> {
        if let Some(EndedSend { socket, bytes, is_complete }) = self.sends_ended.pop_front() {
            return Some(match socket {
                Some(id) if is_complete => Event::Sent(id, bytes),
                _ => Event::Unsent(socket, bytes),
            });
        }

        while self.reads_left > 0 {
            self.reads_left -= 1;
            let id = self.to_read.pop_front()?;
            let Some(socket) = self.sockets.get_mut(id) else { continue };
            socket.queued = false;
            if !socket.wants_input {
                continue;
            }
            let result = rustix::net::recv(&socket.fd, &mut self.input[..], RecvFlags::empty());
            socket.readable = matches!(result, Ok((len @ 1.., _)) if len == READ_BYTES || socket.hung_up);
            socket.wants_input = matches!(result, Ok((1.., _)) | Err(Errno::AGAIN));
            socket.queue(id, &mut self.to_read);
            return Some(match result {
                Ok((0, _)) => Event::Ended(id),
                Ok((len, _)) => Event::Received(id, &self.input[..len]),
                Err(Errno::AGAIN) => continue,
                Err(_) => Event::Failed(id),
            });
        }
        self.accept_one()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    /// A driver's job is sockets, so this stage is tested on a pair of them.
    #[test]
    fn a_closed_sockets_send_is_not_reported_for_the_socket_that_reuses_its_id() {
        let mut epoll = Epoll::new(1).unwrap();
        let (first, second) = UnixStream::pair().unwrap();
        let id = epoll.attach(first.into()).unwrap();
        epoll.send(id, b"response".to_vec(), false);
        epoll.close(id);

        assert_eq!(epoll.attach(second.into()).unwrap(), id);
        assert!(matches!(epoll.next_event(), Some(Event::Unsent(None, _))));

        epoll.wait(Duration::from_secs(10)).unwrap();
        assert!(matches!(epoll.next_event(), Some(Event::Received(from, b"response")) if from == id));
        epoll.wait(Duration::from_secs(10)).unwrap();
        assert!(matches!(epoll.next_event(), Some(Event::Ended(from)) if from == id));
    }
}
