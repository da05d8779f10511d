//! Listening sockets: one for each address on each core.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use socket2::{Domain, Socket, Type};

use crate::config::ListenAddress;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65535;
/// How long to wait for an address that is in use. The kernel closes a killed edge's io_uring instances, and so its
/// listeners, a little after the process is gone.
const BIND_RETRY_TIME: Duration = Duration::from_secs(1);

fn socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    Ok(socket)
}

fn explain(address: SocketAddr, option: &str, error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::AddrInUse => anyhow!("cannot listen on {address}: address in use; choose another with {option}"),
        io::ErrorKind::PermissionDenied => anyhow!(
            "cannot listen on {address}: ports below 1024 need CAP_NET_BIND_SERVICE; choose another with {option}"
        ),
        _ => anyhow!("cannot listen on {address}: {error}; choose another with {option}"),
    }
}

/// Checks that nothing listens on `address`, and picks a port if it has none. Without this check `SO_REUSEPORT`
/// would let two servers share a port in silence.
pub fn probe_address(address: SocketAddr, option: &str) -> anyhow::Result<SocketAddr> {
    let started = Instant::now();
    loop {
        match socket(address).and_then(|socket| socket.bind(&address.into()).and_then(|()| socket.local_addr())) {
            Ok(bound) => return Ok(bound.as_socket().expect("it is an IP socket")),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && started.elapsed() < BIND_RETRY_TIME => {
                std::thread::sleep(Duration::from_millis(2))
            }
            Err(error) => return Err(explain(address, option, error)),
        }
    }
}

/// For each address in turn, a listener for each core.
pub fn bind_all(addresses: &[ListenAddress], option: &str, cores: usize) -> anyhow::Result<Vec<OwnedFd>> {
    let mut listeners = Vec::new();
    for address in addresses.iter().flat_map(|address| address.socket_addresses()) {
        let address = probe_address(address, option)?;
        for _ in 0..cores {
            listeners.push(bind(address).map_err(|error| explain(address, option, error))?.into());
        }
        tracing::info!("the edge listens on {address}{}", if option == "--tls-listen" { " with TLS" } else { "" });
    }
    Ok(listeners)
}

pub fn bind_admin(address: SocketAddr) -> anyhow::Result<OwnedFd> {
    let address = probe_address(address, "--admin-listen")?;
    tracing::info!("the edge's admin port is {address}");
    Ok(bind(address).map_err(|error| explain(address, "--admin-listen", error))?.into())
}

fn bind(address: SocketAddr) -> io::Result<Socket> {
    let socket = socket(address)?;
    socket.set_reuse_port(true)?;
    // Accepted sockets inherit these options. Without `TCP_NOTSENT_LOWAT`, a client that never reads pins 4 MB of the
    // kernel's memory.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(128 * 1024)?;
    crate::uring::defer_accept(&socket)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}
