//! Latency on kept-alive connections while handshakes fill the edge's core.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use carom::uring::{Event, Ring};
use socket2::{Domain, Socket, Type};

use crate::harness::Ca;
use crate::load::{count, take_turns, with_threads};
use crate::machine::Machine;
use crate::report::{BUSY_MIN, Report};
use crate::servers::{HOST, Target};

/// How many hellos are waiting for the edge at any time.
const CONNECTIONS: usize = 512;

pub fn measure(target: &Target, address: SocketAddr, ca: &Ca, machine: &Machine, report: &mut Report) {
    let mut hello = Vec::new();
    ca.connector().session(HOST).write_tls(&mut hello).unwrap();
    let flood = |done: &AtomicBool| {
        carom::config::pin_this_thread(&machine.cores[machine.cores.len() - 1..]).unwrap();
        replay(address, &hello, done).unwrap()
    };
    let visit = |target: &Target| {
        machine.load_by_cpu(target, 3.0 * machine.seconds, &["--rate", "5000", "--connections", "64"])
    };
    let (all, hello_rate) =
        with_threads(1, flood, || take_turns("a flood", &[target], machine.runs.div_ceil(2), visit));

    report.latencies("5,000/s on kept-alive connections, during a flood of handshakes", &all);
    let (p99, busy) = (all[0].median(|run| run.p99_ms), all[0].median(|run| run.busy));
    let mut measured = format!("{p99:.1} ms, at {} handshakes/s", count(hello_rate[0]));
    if busy < BUSY_MIN {
        measured += &format!(", not proven: the edge had only {:.0}% of its core", busy * 100.0);
    }
    let is_met = p99 < 20.0 && busy >= BUSY_MIN;
    report.target("p99 on kept-alive connections during a flood of handshakes", measured, "under 20 ms", is_met);
}

/// Sends the same ClientHello on new connections, and drops each when the edge answers. By then the edge has done the
/// key exchange and signed, and this client has computed nothing. Returns the hellos answered in a second.
fn replay(address: SocketAddr, hello: &[u8], done: &AtomicBool) -> std::io::Result<f64> {
    const HANDSHAKE_RECORD: u8 = 22;
    let (mut ring, mut open, mut answered, started) = (Ring::new(CONNECTIONS)?, 0, 0, Instant::now());
    while !done.load(Ordering::Relaxed) {
        while open < CONNECTIONS {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
            // Closing then resets the connection, which leaves no port in TIME_WAIT.
            socket.set_linger(Some(Duration::ZERO))?;
            // It finishes in the background, and the first receive reports a failure.
            let _ = socket.connect(&address.into());
            let id = ring.attach(socket.into());
            ring.send(id, hello.to_vec(), false);
            open += 1;
        }

        ring.wait(Duration::from_millis(100))?;
        while let Some(event) = ring.next_event() {
            let id = match event {
                Event::Received(id, bytes) => {
                    assert_eq!(bytes[0], HANDSHAKE_RECORD, "the edge refused the hello");
                    answered += 1;
                    id
                }
                Event::Ended(id) | Event::Failed(id) | Event::Unsent(Some(id), _) => id,
                _ => continue,
            };
            ring.close(id);
            open -= 1;
        }
    }
    Ok(f64::from(answered) / started.elapsed().as_secs_f64())
}
