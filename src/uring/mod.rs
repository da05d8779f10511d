//! A safe wrapper of one thread's io_uring, for stream sockets.
//!
//! The ring owns every socket and every buffer that the kernel is using, and frees neither before the last
//! completion that refers to it. That makes the wrapper safe, and keeps a socket's id from being reused too early.
//!
//! An operation is "armed" from when it is queued for the kernel until its last completion has been handled.
#![allow(unsafe_code)]

mod buffers;
mod defer;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use slab::Slab;

use buffers::BufferRing;
pub use defer::defer_accept;

/// With the completion queue and the buffer ring, about 140 KiB of an unprivileged user's 8 MiB of locked memory.
const SUBMISSIONS: u32 = 512;
const COMPLETIONS: u32 = 4096;

/// A small number that identifies a socket until it is closed. The number is then reused.
pub type SocketId = usize;
/// A listener's place in the order in which they were added.
pub type ListenerId = usize;

#[derive(Debug)]
pub enum Event<'a> {
    Accepted(ListenerId, OwnedFd),
    /// Accepting has stopped, for example because descriptors ran out. Call `accept` to resume.
    AcceptFailed(io::Error),
    Received(SocketId, &'a [u8]),
    /// The peer will send no more.
    Ended(SocketId),
    /// A receive has failed. The caller should close the socket.
    Failed(SocketId),
    /// All of the buffer has been sent.
    Sent(SocketId, Vec<u8>),
    /// A send has failed or was abandoned, and this returns its buffer. The id is `None` if the socket has been closed.
    Unsent(Option<SocketId>, Vec<u8>),
}

#[derive(Clone, Copy)]
enum Operation {
    Accept,
    Receive,
    Send,
    Wake,
    Cancel,
}

impl Operation {
    const ALL: [Self; 5] = [Self::Accept, Self::Receive, Self::Send, Self::Wake, Self::Cancel];

    /// The `user_data` of this operation on the socket or listener with this index.
    fn on(self, index: usize) -> u64 {
        (index as u64) << 8 | self as u64
    }
}

/// A multishot operation: whether it is armed, and whether the caller wants it to be.
#[derive(Clone, Copy, Default)]
struct Multishot {
    armed: bool,
    wanted: bool,
}

/// Many connections close after their first response. So the first receive is single-shot, which needs no cancelling,
/// and only a connection that stays open gets a multishot receive.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ReceivePhase {
    NotStarted,
    /// The first receive has been armed.
    SingleShot,
    Multishot,
}

struct Socket {
    fd: OwnedFd,
    receive: Multishot,
    /// The buffer in flight, and how many of its bytes have been sent.
    sending: Option<(Vec<u8>, usize)>,
    is_send_armed: bool,
    is_last_send: bool,
    phase: ReceivePhase,
    closed: bool,
}

impl Socket {
    /// Whether the kernel has no operation on this socket.
    #[inline]
    fn is_idle(&self) -> bool {
        !self.receive.armed && !self.is_send_armed
    }
}

pub struct Ring {
    uring: IoUring,
    buffers: ManuallyDrop<BufferRing>,
    /// The buffer behind the last `Received` event.
    borrowed_buffer: Option<u16>,
    sockets: Slab<Socket>,
    /// Sockets whose receive a later `wait` will arm: those whose single-shot receive has completed, and those that
    /// found no free buffer. Arming the latter before buffers are recycled would only spin.
    rearm_queue: VecDeque<SocketId>,
    listeners: Vec<(OwnedFd, Multishot)>,
    waker: Option<OwnedFd>,
    is_frozen: bool,
    /// The kernel accepts submissions only from the thread that made the ring.
    single_issuer: PhantomData<*const ()>,
}

impl Ring {
    /// Fails on kernels before 6.1, and where a seccomp profile or a sysctl refuses io_uring.
    pub fn new(sockets_expected: usize) -> io::Result<Self> {
        let uring: IoUring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(COMPLETIONS)
            .build(SUBMISSIONS)?;
        // SAFETY: `drop` frees the buffers only once no receive is in flight.
        let buffers = ManuallyDrop::new(unsafe { BufferRing::register(&uring.submitter())? });
        Ok(Self {
            uring,
            buffers,
            borrowed_buffer: None,
            sockets: Slab::with_capacity(sockets_expected),
            rearm_queue: VecDeque::with_capacity(sockets_expected),
            listeners: Vec::new(),
            waker: None,
            is_frozen: false,
            single_issuer: PhantomData,
        })
    }

    /// Makes each write to `eventfd` end a `wait`.
    pub fn wake_on(&mut self, eventfd: OwnedFd) {
        assert!(self.waker.replace(eventfd).is_none());
        self.arm_waker();
    }

    pub fn add_listener(&mut self, listener: OwnedFd) {
        self.listeners.push((listener, Multishot::default()));
    }

    /// Starts or stops accepting on each listener.
    pub fn accept(&mut self, is_wanted: impl Fn(ListenerId) -> bool) {
        for index in 0..self.listeners.len() {
            let (state, wanted) = (&mut self.listeners[index].1, is_wanted(index));
            if std::mem::replace(&mut state.wanted, wanted) && !wanted && state.armed {
                self.cancel(Operation::Accept.on(index));
            }
            self.arm_accept(index);
        }
    }

    /// Whether an `Accepted` event may still come from this listener.
    pub fn is_accepting(&self, listener: ListenerId) -> bool {
        self.listeners[listener].1.armed
    }

    /// Hands back the listeners. Returns `None` until accepting has stopped and its last completions have been handled.
    pub fn take_listeners(&mut self) -> Option<Vec<OwnedFd>> {
        if self.listeners.iter().any(|(_, state)| state.armed) {
            return None;
        }
        Some(self.listeners.drain(..).map(|(fd, _)| fd).collect())
    }

    /// Takes a connected socket and starts receiving from it.
    pub fn attach(&mut self, fd: OwnedFd) -> SocketId {
        let id = self.sockets.insert(Socket {
            fd,
            receive: Multishot::default(),
            sending: None,
            is_send_armed: false,
            is_last_send: false,
            phase: ReceivePhase::NotStarted,
            closed: false,
        });
        self.receive(id, true);
        id
    }

    pub fn fd(&self, id: SocketId) -> BorrowedFd<'_> {
        self.sockets[id].fd.as_fd()
    }

    /// Starts or stops receiving. Bytes that the kernel has already taken still arrive after a stop.
    pub fn receive(&mut self, id: SocketId, wanted: bool) {
        let state = &mut self.socket(id).receive;
        if std::mem::replace(&mut state.wanted, wanted) && !wanted && state.armed {
            self.cancel(Operation::Receive.on(id));
        }
        self.arm_receive(id);
    }

    /// Sends all of `bytes`. A socket has one send in flight at most. Set `is_last` if the socket will be shut down
    /// after this send: the kernel then holds back the last bytes, so that they share a packet with the FIN.
    #[inline]
    pub fn send(&mut self, id: SocketId, bytes: Vec<u8>, is_last: bool) {
        let socket = self.socket(id);
        assert!(socket.sending.is_none() && !socket.closed);
        (socket.sending, socket.is_last_send) = (Some((bytes, 0)), is_last);
        self.send_rest(id);
    }

    /// Closes a socket, abandoning any send. No later event has its id.
    pub fn close(&mut self, id: SocketId) {
        self.receive(id, false);
        let socket = self.socket(id);
        socket.closed = true;
        if socket.is_send_armed {
            self.cancel(Operation::Send.on(id));
        }
        self.free_if_done(id);
    }

    /// Cancels every receive and send, so that the sockets can be detached. Later sends are stored but not submitted.
    pub fn freeze(&mut self) {
        self.is_frozen = true;
        for id in 0..self.sockets.capacity() {
            let Some(&Socket { receive, is_send_armed, .. }) = self.sockets.get(id) else { continue };
            if receive.armed {
                self.cancel(Operation::Receive.on(id));
            }
            if is_send_armed {
                self.cancel(Operation::Send.on(id));
            }
        }
    }

    /// Whether the kernel has no operation on any socket.
    pub fn is_idle(&self) -> bool {
        self.sockets.iter().all(|(_, socket)| socket.is_idle())
    }

    /// Hands back a socket, with the bytes that have not been sent on it yet. The ring must be idle.
    pub fn detach(&mut self, id: SocketId) -> (OwnedFd, Vec<u8>) {
        assert!(self.sockets[id].is_idle(), "the kernel is still using the socket");
        let socket = self.sockets.remove(id);
        (socket.fd, socket.sending.map(|(mut bytes, done)| bytes.split_off(done)).unwrap_or_default())
    }

    /// Submits what has been queued, and waits up to `timeout` for an event or a wake-up.
    pub fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        self.recycle_buffer();
        self.rearm_receives();

        let result = if timeout.is_zero() || !self.rearm_queue.is_empty() {
            let queued = self.uring.submission().len() as u32;
            // SAFETY: there is no argument for the kernel to read, and the callers of `push` keep the entries valid.
            unsafe { self.uring.submitter().enter::<libc::sigset_t>(queued, 0, EnterFlags::GETEVENTS.bits(), None) }
        } else {
            self.uring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&Timespec::from(timeout)))
        };
        match result {
            Err(error) if !is_transient(&error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Arms the receives in `rearm_queue`, oldest first, and no more of them than there are buffers.
    #[inline]
    fn rearm_receives(&mut self) {
        let (mut waiting, mut buffers) = (self.rearm_queue.len(), buffers::COUNT);
        while waiting > 0 && buffers > 0 {
            let id = self.rearm_queue.pop_front().expect("the queue has at least `waiting` entries");
            waiting -= 1;

            // The socket may have been closed, and its id reused.
            let Some(socket) = self.sockets.get_mut(id).filter(|socket| !socket.receive.armed) else { continue };
            let phase = std::mem::replace(&mut socket.phase, ReceivePhase::Multishot);
            if phase == ReceivePhase::SingleShot && socket.is_last_send {
                // The socket will probably be closed before the next `wait`, and then needs no receive.
                self.rearm_queue.push_back(id);
            } else {
                self.arm_receive(id);
                buffers -= 1;
            }
        }
    }

    /// Peeks at the bytes of the coming `Received` events. It may include bytes for sockets that have been closed.
    #[inline]
    pub fn preview(&mut self) -> impl Iterator<Item = &[u8]> {
        // The queue is never dropped, because that would mark the completions that it has yielded as consumed.
        let (mut queue, buffers) = (ManuallyDrop::new(self.uring.completion()), &self.buffers);
        std::iter::from_fn(move || queue.next()).filter_map(move |entry| {
            let (buffer, len) = (cqueue::buffer_select(entry.flags())?, usize::try_from(entry.result()).ok()?);
            // SAFETY: this completion handed the buffer over, and it goes back only after `next_event` has seen it.
            Some(unsafe { buffers.get(buffer, len) })
        })
    }

    /// The next of the events that the last `wait` collected.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event<'_>> {
        loop {
            self.recycle_buffer();
            let entry: cqueue::Entry = self.uring.completion().next()?;
            let (index, result, is_last) =
                ((entry.user_data() >> 8) as usize, entry.result(), !cqueue::more(entry.flags()));
            let event = match Operation::ALL[entry.user_data() as u8 as usize] {
                Operation::Receive => {
                    self.borrowed_buffer = cqueue::buffer_select(entry.flags());
                    let is_open = !self.socket(index).closed;
                    let event = self.received(index, result, is_last).filter(|_| is_open);
                    if let Some(buffer) = self.borrowed_buffer.filter(|_| is_open && result > 0) {
                        // SAFETY: this completion handed the buffer over, and it goes back only on the next call.
                        return Some(Event::Received(index, unsafe { self.buffers.get(buffer, result as usize) }));
                    }
                    event
                }
                Operation::Send => self.sent(index, result),
                Operation::Accept => self.accepted(index, result, is_last),
                Operation::Wake if is_last => {
                    self.arm_waker();
                    None
                }
                Operation::Wake | Operation::Cancel => None,
            };
            if event.is_some() {
                return event;
            }
        }
    }

    #[inline]
    fn received(&mut self, id: SocketId, result: i32, is_last: bool) -> Option<Event<'static>> {
        if !is_last {
            return None;
        }
        let event = match -result {
            0 => Some(Event::Ended(id)),
            ..0 | libc::ENOBUFS | libc::ECANCELED => None,
            _ => Some(Event::Failed(id)),
        };
        let state = &mut self.socket(id).receive;
        *state = Multishot { armed: false, wanted: state.wanted && event.is_none() };
        if result == -libc::ENOBUFS || self.socket(id).phase == ReceivePhase::SingleShot {
            self.rearm_queue.push_back(id);
        } else {
            self.arm_receive(id);
        }
        self.free_if_done(id);
        event
    }

    #[inline]
    fn sent(&mut self, id: SocketId, result: i32) -> Option<Event<'static>> {
        let is_interrupted = self.is_frozen && result == -libc::ECANCELED;
        let socket = self.socket(id);
        socket.is_send_armed = false;
        let (bytes, done) = socket.sending.as_mut().expect("a send is in flight");
        *done += result.max(0) as usize;

        let (is_whole, is_open) = (*done == bytes.len(), !socket.closed);
        if is_open && !is_whole && (result > 0 || is_interrupted) {
            self.send_rest(id);
            return None;
        }

        let (bytes, _) = socket.sending.take()?;
        self.free_if_done(id);
        Some(if is_open && is_whole { Event::Sent(id, bytes) } else { Event::Unsent(is_open.then_some(id), bytes) })
    }

    fn accepted(&mut self, index: usize, result: i32, is_last: bool) -> Option<Event<'static>> {
        let event = match -result {
            // SAFETY: the kernel has just made this descriptor, and nothing else knows of it.
            ..=0 => Some(Event::Accepted(index, unsafe { OwnedFd::from_raw_fd(result) })),
            libc::ECANCELED | libc::ECONNABORTED | libc::EINTR | libc::EAGAIN => None,
            errno => Some(Event::AcceptFailed(io::Error::from_raw_os_error(errno))),
        };
        if is_last {
            let state = &mut self.listeners[index].1;
            *state = Multishot { armed: false, wanted: state.wanted && !matches!(event, Some(Event::AcceptFailed(_))) };
            self.arm_accept(index);
        }
        event
    }

    fn arm_accept(&mut self, index: usize) {
        let (fd, state) = &mut self.listeners[index];
        if state.wanted && !state.armed {
            state.armed = true;
            let accept = opcode::AcceptMulti::new(Fd(fd.as_raw_fd())).flags(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
            // SAFETY: the entry points to no memory, and the listener is kept until the operation's last completion.
            unsafe { self.push(accept.build().user_data(Operation::Accept.on(index))) };
        }
    }

    fn arm_receive(&mut self, id: SocketId) {
        if let Some(socket) = self.sockets.get_mut(id)
            && socket.receive.wanted
            && !self.is_frozen
            && !socket.receive.armed
        {
            socket.receive.armed = true;
            let fd = Fd(socket.fd.as_raw_fd());
            let receive = if socket.phase == ReceivePhase::NotStarted {
                socket.phase = ReceivePhase::SingleShot;
                let single = opcode::Recv::new(fd, std::ptr::null_mut(), 0).buf_group(buffers::GROUP);
                single.build().flags(squeue::Flags::BUFFER_SELECT)
            } else {
                opcode::RecvMulti::new(fd, buffers::GROUP).build()
            };
            // SAFETY: it writes only to provided buffers, and the socket is kept until its last completion.
            unsafe { self.push(receive.user_data(Operation::Receive.on(id))) };
        }
    }

    fn arm_waker(&mut self) {
        let fd = Fd(self.waker.as_ref().expect("there is a waker").as_raw_fd());
        // SAFETY: the entry points to no memory, and the descriptor lives as long as the ring.
        unsafe {
            self.push(
                opcode::PollAdd::new(fd, libc::POLLIN as u32).multi(true).build().user_data(Operation::Wake.on(0)),
            )
        };
    }

    #[inline]
    fn send_rest(&mut self, id: SocketId) {
        if self.is_frozen {
            return;
        }
        let socket = self.socket(id);
        socket.is_send_armed = true;
        let (bytes, done) = socket.sending.as_ref().expect("there is something to send");
        let rest = &bytes[*done..];
        let send = opcode::Send::new(Fd(socket.fd.as_raw_fd()), rest.as_ptr(), rest.len().min(1 << 30) as u32)
            .flags(libc::MSG_NOSIGNAL | if socket.is_last_send { libc::MSG_MORE } else { 0 });
        // SAFETY: `sending` owns the bytes, untouched, until this operation's completion; moving a `Vec` does not
        // move its contents.
        unsafe { self.push(send.build().user_data(Operation::Send.on(id))) };
    }

    fn cancel(&mut self, target: u64) {
        let cancel = opcode::AsyncCancel::new(target).build().flags(squeue::Flags::SKIP_SUCCESS);
        // SAFETY: the entry points to no memory. Entries run in order, so it cannot hit a later operation with the same
        // id.
        unsafe { self.push(cancel.user_data(Operation::Cancel.on(0))) };
    }

    /// # Safety
    /// The memory and descriptors that `entry` refers to must stay valid until its last completion.
    #[inline]
    unsafe fn push(&mut self, entry: squeue::Entry) {
        // SAFETY: the caller keeps what the entry refers to valid.
        while unsafe { self.uring.submission().push(&entry) }.is_err() {
            if let Err(error) = self.uring.submit() {
                assert!(is_transient(&error), "io_uring refused a submission: {error}");
            }
        }
    }

    #[inline]
    fn recycle_buffer(&mut self) {
        if let Some(buffer) = self.borrowed_buffer.take() {
            // SAFETY: a completion handed the buffer over, and `take` ensures that it is provided only once.
            unsafe { self.buffers.provide(buffer) };
        }
    }

    #[inline]
    fn free_if_done(&mut self, id: SocketId) {
        let socket = self.socket(id);
        if socket.closed && socket.is_idle() {
            self.sockets.remove(id);
        }
    }

    #[inline]
    fn socket(&mut self, id: SocketId) -> &mut Socket {
        &mut self.sockets[id]
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN))
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.accept(|_| false);
        for id in 0..self.sockets.capacity() {
            if self.sockets.contains(id) {
                self.close(id);
            }
        }

        for _ in 0..1000 {
            if self.take_listeners().is_some() && self.sockets.is_empty() {
                // SAFETY: every socket has had its last completion, and the field is not used again.
                unsafe { ManuallyDrop::drop(&mut self.buffers) };
                return;
            }
            let _ = self.wait(Duration::from_millis(1));
            while self.next_event().is_some() {}
        }

        // The kernel may still be using the buffers, so they are leaked.
        std::mem::forget(std::mem::take(&mut self.sockets));
    }
}

/// Describes an error from `Ring::new`, with advice on how to fix it.
pub fn explain_refusal(error: &io::Error) -> String {
    let advice = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => {
            "allow it in the seccomp profile and in the sysctl kernel.io_uring_disabled"
        }
        Some(libc::ENOMEM) => "raise the limit on locked memory (ulimit -l)",
        Some(libc::EINVAL) => "it needs Linux 6.1 or later",
        _ => "check the kernel's log",
    };
    format!("io_uring was refused ({error}): {advice}")
}
