//! The writer's listeners.

use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, anyhow};
use axum::Router;
use axum::extract::ConnectInfo;
use axum::serve::{Listener, ListenerExt};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::config::{Listen, ListenAddress};
use crate::http::HEAD_BYTES_MAX;
use crate::tls::{HANDSHAKE_TIMEOUT, ServerTls};

const BACKLOG: u32 = 1024;
const DRAIN_DEADLINE: Duration = Duration::from_secs(10);
/// How long a client may leave a response unread. Until then the request counts against the caller's concurrency limit.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait for the next request's headers. This is longer than load balancers keep idle connections, so that
/// they close first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(650);
/// The largest request head that an edge accepts, plus room for the headers that the edge adds.
const READ_BUFFER_BYTES_MAX: usize = HEAD_BYTES_MAX + 4096;

#[derive(Default)]
pub struct Servers {
    stopping: watch::Sender<bool>,
    tasks: JoinSet<()>,
}

/// Among a request's extensions if nobody on a network can read its connection: it has TLS, or it comes through a Unix
/// socket or from a loopback address.
#[derive(Clone, Copy)]
pub struct PrivateConnection;

impl Servers {
    pub async fn listen(&mut self, address: &Listen, option: &str, routes: Router) -> anyhow::Result<()> {
        let stopping = self.stopping.subscribe();
        match address {
            Listen::Tcp(address) => self.listen_on_tcp(*address, option, None, routes)?,
            Listen::Unix(path) => {
                if path.metadata().is_ok_and(|file| file.file_type().is_socket())
                    && UnixStream::connect(path).await.is_err()
                {
                    std::fs::remove_file(path)?;
                }
                let listener =
                    UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))?;
                self.tasks.spawn(serve(listener, |_| None, None, routes, stopping));
            }
        }
        Ok(())
    }

    pub fn listen_with_tls(&mut self, address: ListenAddress, tls: &ServerTls, routes: Router) -> anyhow::Result<()> {
        self.listen_on_tcp(address, "--tls-listen", Some(tls.config().into()), routes)
    }

    fn listen_on_tcp(
        &mut self,
        given: ListenAddress,
        option: &str,
        tls: Option<TlsAcceptor>,
        routes: Router,
    ) -> anyhow::Result<()> {
        for address in given.socket_addresses() {
            let listener = bind(address, matches!(given, ListenAddress::Every { .. }))
                .map_err(|error| anyhow!("cannot listen on {address}: {error}; choose another with {option}"))?;
            tracing::info!("the writer's {option} address is {}", listener.local_addr()?);
            self.tasks.spawn(serve(
                listener.tap_io(configure),
                Some,
                tls.clone(),
                routes.clone(),
                self.stopping.subscribe(),
            ));
        }
        Ok(())
    }

    /// Stops listening, and lets the requests in progress finish.
    pub async fn drain(self) {
        self.stopping.send_replace(true);
        let _ = tokio::time::timeout(DRAIN_DEADLINE, self.tasks.join_all()).await;
    }
}

/// `has_ipv4_twin` means that another socket takes IPv4 on the same port.
fn bind(address: SocketAddr, has_ipv4_twin: bool) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() && has_ipv4_twin {
        socket2::SockRef::from(&socket).set_only_v6(true)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Errors are ignored: setting these options fails only if the peer has gone already, which the first read reports.
fn configure(stream: &mut TcpStream) {
    let _ = stream.set_nodelay(true);
    let _ = socket2::SockRef::from(&*stream).set_tcp_user_timeout(Some(SEND_TIMEOUT));
}

/// Like `axum::serve`, but with limits. That function would let each connection hold 400 KB of unfinished headers for
/// ever.
async fn serve<L: Listener>(
    mut listener: L,
    tcp_peer: fn(L::Addr) -> Option<SocketAddr>,
    tls: Option<TlsAcceptor>,
    routes: Router,
    mut stopping: watch::Receiver<bool>,
) {
    let mut connections = JoinSet::new();

    loop {
        let (stream, peer) = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
            _ = stopping.wait_for(|&is_stopping| is_stopping) => break,
        };
        let peer = tcp_peer(peer);
        let is_private = tls.is_some() || peer.is_none_or(|peer| peer.ip().to_canonical().is_loopback());
        let connection = Connection { peer, is_private, routes: routes.clone(), stopping: stopping.clone() };
        match tls.clone() {
            Some(tls) => connections.spawn(async move {
                if let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
                    connection.serve(stream).await;
                }
            }),
            None => connections.spawn(connection.serve(stream)),
        };
    }

    drop(listener);
    connections.join_all().await;
}

struct Connection {
    peer: Option<SocketAddr>,
    is_private: bool,
    routes: Router,
    stopping: watch::Receiver<bool>,
}

impl Connection {
    /// An error here is the client's, and has ended its connection.
    async fn serve(mut self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let routes = TowerToHyperService::new(self.routes);
        let service = service_fn(move |mut request| {
            if let Some(peer) = self.peer {
                request.extensions_mut().insert(ConnectInfo(peer));
            }
            if self.is_private {
                request.extensions_mut().insert(PrivateConnection);
            }
            routes.call(request)
        });

        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(READ_BUFFER_BYTES_MAX);
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            _ = connection.as_mut() => return,
            _ = self.stopping.wait_for(|&is_stopping| is_stopping) => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }
}
