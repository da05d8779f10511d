//! The kinds of value that settings have.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use ipnet::IpNet;
use url::Url;

use crate::link::{Host, HostError, bare_host};

/// Seconds, or a span such as `90s`, `12h` or `30d`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let span = || {
        text.parse::<jiff::Span>().ok()?.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    };
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(span)
        .filter(|time| time.as_secs() < 1 << 33)
        .ok_or("give seconds, or a time such as 10s, 2h or 30d")
}

/// How long an expired link is kept before it is erased.
#[derive(Clone, Copy, Debug)]
pub enum ExpiredGrace {
    For(Duration),
    /// It is never erased.
    Unlimited,
}

impl FromStr for ExpiredGrace {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "never" => Ok(Self::Unlimited),
            _ => parse_duration(text).map(Self::For).map_err(|_| "give a time such as 2h or 30d, or `never`"),
        }
    }
}

pub fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "give an address or a network, such as 192.0.2.0/24")
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ManagementHost {
    #[default]
    Any,
    Only(Host),
    None,
}

impl FromStr for ManagementHost {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        match text {
            "any" => Ok(Self::Any),
            "none" => Ok(Self::None),
            _ => text.parse().map(Self::Only),
        }
    }
}

impl ManagementHost {
    pub fn allows(&self, host_header: &[u8]) -> bool {
        match self {
            Self::Any => true,
            Self::Only(host) => bare_host(host_header).eq_ignore_ascii_case(host.as_str().as_bytes()),
            Self::None => false,
        }
    }
}

/// Below 1 MiB, the table's 64 indexes would leave little room for links.
pub fn parse_table_bytes_max(text: &str) -> Result<usize, &'static str> {
    match text.parse() {
        Ok(bytes) if bytes >= 1 << 20 => Ok(bytes),
        _ => Err("give a number of bytes that is at least 1048576 (1 MiB), such as 400000000"),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Io {
    Auto,
    Uring,
    Epoll,
}

#[derive(Clone, Copy, Debug)]
pub struct AdminListen(pub Option<SocketAddr>);

impl FromStr for AdminListen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "none" => Ok(Self(None)),
            _ => text
                .parse()
                .map(|address| Self(Some(address)))
                .map_err(|_| "give an address such as 127.0.0.1:9480, or `none`"),
        }
    }
}

/// A TCP address to listen on.
#[derive(Clone, Copy, Debug)]
pub enum ListenAddress {
    One(SocketAddr),
    /// `:PORT`, which means every IPv4 and IPv6 address.
    Every {
        port: u16,
    },
}

impl ListenAddress {
    /// Leaves IPv6 out of `Every` on a machine that has none.
    pub fn socket_addresses(self) -> Vec<SocketAddr> {
        let port = match self {
            Self::One(address) => return vec![address],
            Self::Every { port } => port,
        };
        let mut addresses = vec![(Ipv4Addr::UNSPECIFIED, port).into()];
        if UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok() {
            addresses.push((Ipv6Addr::UNSPECIFIED, port).into());
        }
        addresses
    }
}

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let every = || Some(Self::Every { port: text.strip_prefix(':')?.parse().ok()? });
        let address = text.parse().map(Self::One).ok().or_else(every);
        address.ok_or("give an IP address and a port, such as 127.0.0.1:8080 or [::1]:8080, or :8080 for every address")
    }
}

impl std::fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::One(address) => address.fmt(f),
            Self::Every { port } => write!(f, ":{port}"),
        }
    }
}

/// Where a writer listens.
#[derive(Clone, Debug)]
pub enum Listen {
    Tcp(ListenAddress),
    Unix(PathBuf),
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("unix:") {
            Some(path) => Ok(Self::Unix(path.into())),
            None => text
                .parse()
                .map(Self::Tcp)
                .map_err(|_| "give an address such as 127.0.0.1:8081, :8081 for every address, or unix:PATH"),
        }
    }
}

/// Where a client finds a server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Http(Url),
    Unix(PathBuf),
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_prefix("unix:") {
            Some(path) => Ok(Self::Unix(path.into())),
            None => Ok(Self::Http(text.parse::<crate::link::PublicUrl>()?.url().clone())),
        }
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Http(url) => f.write_str(url.as_str().trim_end_matches('/')),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// A key, or a URL with a password in it. It cannot be printed by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.trim().into())
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("<secret>")
    }
}
