//! The ring's ownership of sockets and buffers, on loopback TCP. These tests fail where io_uring is refused.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(20);

fn new_ring() -> Ring {
    Ring::new(4).unwrap_or_else(|error| panic!("{}", explain_refusal(&error)))
}

/// Attaches one end of a new connection, and returns its id and the other end.
fn connect(ring: &mut Ring) -> (SocketId, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    peer.set_read_timeout(Some(TIMEOUT)).unwrap();

    let (socket, _) = listener.accept().unwrap();
    socket.set_nonblocking(true).unwrap();
    (ring.attach(socket.into()), peer)
}

/// More bytes than the kernel buffers for a peer that does not read.
fn large_message() -> Vec<u8> {
    Vec::from_iter(0..=250).repeat(128 * 1024)
}

fn read_to_end(mut peer: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    peer.read_to_end(&mut bytes).unwrap();
    bytes
}

/// Runs the ring until it has an event, and passes that to `handle`.
fn on_next_event<T>(ring: &mut Ring, handle: impl FnOnce(Event) -> T) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(event) = ring.next_event() {
            return handle(event);
        }
        assert!(Instant::now() < deadline, "no event came");
        ring.wait(Duration::from_millis(10)).unwrap();
    }
}

/// Runs the ring until `is_done`, and fails on any event.
fn run_without_events(ring: &mut Ring, mut is_done: impl FnMut(&mut Ring) -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !is_done(ring) {
        assert!(Instant::now() < deadline, "the ring did not finish");
        ring.wait(Duration::from_millis(10)).unwrap();
        if let Some(event) = ring.next_event() {
            panic!("unexpected event: {event:?}");
        }
    }
}

#[test]
fn a_closed_socket_has_no_more_events_and_keeps_its_id_until_its_last_completion() {
    let mut ring = new_ring();
    let (closed, mut peer) = connect(&mut ring);
    peer.write_all(b"never delivered").unwrap();
    ring.close(closed);

    let (other, _other_peer) = connect(&mut ring);
    assert_ne!(other, closed);

    run_without_events(&mut ring, |ring| !ring.sockets.contains(closed));
    assert_eq!(connect(&mut ring).0, closed);
}

#[test]
fn receive_buffers_go_back_to_the_kernel() {
    let mut ring = new_ring();
    let (id, mut peer) = connect(&mut ring);
    peer.set_nodelay(true).unwrap();

    for number in 0..3 * buffers::COUNT {
        let message = number.to_le_bytes();
        peer.write_all(&message).unwrap();
        on_next_event(&mut ring, |event| {
            assert!(matches!(event, Event::Received(from, bytes) if from == id && bytes == message), "{event:?}");
        });
    }

    drop(peer);
    assert!(on_next_event(&mut ring, |event| matches!(event, Event::Ended(from) if from == id)));
}

#[test]
fn a_send_returns_its_buffer_whether_it_finishes_or_is_abandoned() {
    let mut ring = new_ring();
    let (id, peer) = connect(&mut ring);
    let reader = std::thread::spawn(move || read_to_end(peer));
    ring.send(id, large_message(), false);
    let buffer = on_next_event(&mut ring, |event| match event {
        Event::Sent(to, buffer) if to == id => buffer,
        _ => panic!("the send did not finish"),
    });

    ring.close(id);
    run_without_events(&mut ring, |ring| ring.sockets.is_empty());
    assert!(reader.join().unwrap() == buffer);

    let (id, _stalled_peer) = connect(&mut ring);
    let address = buffer.as_ptr();
    ring.send(id, buffer, false);
    ring.wait(Duration::ZERO).unwrap();
    ring.close(id);
    assert!(on_next_event(
        &mut ring,
        |event| matches!(event, Event::Unsent(None, buffer) if buffer.as_ptr() == address)
    ));
}

#[test]
fn a_detached_socket_comes_with_exactly_the_bytes_that_were_not_sent() {
    let mut ring = new_ring();
    let (id, peer) = connect(&mut ring);
    ring.send(id, large_message(), false);
    run_without_events(&mut ring, |ring| ring.sockets[id].sending.as_ref().is_some_and(|(_, sent)| *sent > 0));

    ring.freeze();
    assert!(!ring.is_idle());
    run_without_events(&mut ring, |ring| ring.is_idle());
    let (socket, unsent) = ring.detach(id);
    assert!(!unsent.is_empty());

    drop(socket);
    assert!([read_to_end(peer), unsent].concat() == large_message());
}

#[test]
fn a_listener_is_handed_back_only_once_the_kernel_has_stopped_accepting() {
    let mut ring = new_ring();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    ring.add_listener(listener.into());
    ring.accept(|_| true);
    let _peer = TcpStream::connect(address).unwrap();
    assert!(on_next_event(&mut ring, |event| matches!(event, Event::Accepted(..))));

    ring.accept(|_| false);
    assert!(ring.take_listeners().is_none());
    let mut listeners = None;
    run_without_events(&mut ring, |ring| {
        listeners = ring.take_listeners();
        listeners.is_some()
    });

    let listener = TcpListener::from(listeners.unwrap().remove(0));
    let peer = TcpStream::connect(address).unwrap();
    assert_eq!(listener.accept().unwrap().1, peer.local_addr().unwrap());
}

#[test]
fn dropping_the_ring_closes_a_socket_that_has_operations_in_flight() {
    let mut ring = new_ring();
    let (id, peer) = connect(&mut ring);
    ring.send(id, large_message(), false);
    ring.wait(Duration::ZERO).unwrap();

    drop(ring);
    assert!(large_message().starts_with(&read_to_end(peer)));
}
