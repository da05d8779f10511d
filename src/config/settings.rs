//! The settings of the edge and of the writer. `serve` takes both and passes each on.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{Args, ValueEnum, value_parser};
use url::Url;

use super::Cores;
use crate::link::Schemes;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Edge")]
pub struct EdgeSettings {
    /// Where to answer visitors and API calls; repeatable, IPv4 or IPv6
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_delimiter = ',')]
    pub listen: Vec<SocketAddr>,

    /// Where to answer /healthz and /readyz, or `none`
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9480")]
    pub admin_listen: AdminListen,

    /// The cores on which the edge and all its threads run, as 0,2-5 [default: those that affinity and the cgroup quota allow]
    #[arg(long, value_name = "LIST")]
    pub cores: Option<Cores>,

    /// How to wait for sockets; `auto` takes io_uring where the kernel allows it
    #[arg(long, value_enum, default_value_t = Io::Auto)]
    pub io: Io,

    /// Open connections; fewer if the limit on open files is lower
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = value_parser!(u32).range(1..))]
    pub connections_max: u32,

    /// Misses that wait for the feed, and separately API calls that wait for a writer, on each core
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub parked_max: u32,

    /// Unfinished requests and unsent replies held by each core
    #[arg(long, value_name = "BYTES", default_value_t = 64 << 20)]
    pub buffered_bytes_max: usize,

    /// Click counts kept on disk while no writer takes them
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 30)]
    pub spool_bytes_max: u64,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Writer")]
pub struct WriterSettings {
    /// A scheme that destinations may have besides http, https, mailto, tel and sms; repeatable
    #[arg(long, value_name = "SCHEME", value_delimiter = ',', value_parser = Schemes::parse_one)]
    pub allow_scheme: Vec<String>,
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

/// Where a writer listens.
#[derive(Clone, Debug)]
pub enum Listen {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("unix:") {
            Some(path) => Ok(Self::Unix(path.into())),
            None => text.parse().map(Self::Tcp).map_err(|_| "give an address such as 127.0.0.1:8081, or unix:PATH"),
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
