//! The server under load: its address, and the hosts to ask it for.

use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, anyhow, ensure};
use carom::link::Host;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use crate::options::Options;
use crate::tls;

pub struct Server {
    pub address: SocketAddr,
    /// The values of the `Host` header. There is at least one.
    pub hosts: Vec<String>,
    pub tls: Option<Tls>,
}

pub struct Tls {
    pub config: ClientConfig,
    /// The name that goes with each of `Server::hosts`.
    pub names: Vec<ServerName<'static>>,
}

impl Server {
    /// Fails if nothing listens there.
    pub fn find(options: &Options) -> anyhow::Result<Self> {
        let hosts = hosts(options)?;
        let tls = if options.url.is_https() {
            let names = hosts.iter().map(|host| server_name(host)).collect::<anyhow::Result<_>>()?;
            Some(Tls { config: tls::client_config(options)?, names })
        } else {
            None
        };

        let url = &options.url;
        let addresses = url.url().socket_addrs(|| None).with_context(|| format!("cannot resolve {url}"))?;
        let address = TcpStream::connect(&*addresses)
            .and_then(|probe| probe.peer_addr())
            .with_context(|| format!("cannot connect to {url}"))?;
        Ok(Self { address, hosts, tls })
    }
}

fn hosts(options: &Options) -> anyhow::Result<Vec<String>> {
    let Some(file) = &options.hosts else {
        return Ok(vec![options.host.clone().unwrap_or(options.url.url().authority().into())]);
    };

    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read --hosts {}", file.display()))?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let hosts: Vec<String> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into).collect();
    ensure!(!hosts.is_empty(), "{} has no hosts", file.display());
    Ok(hosts)
}

fn server_name(host: &str) -> anyhow::Result<ServerName<'static>> {
    let bare = host.parse::<Host>()?.as_str().trim_matches(['[', ']']).to_owned();
    ServerName::try_from(bare).map_err(|_| anyhow!("{host} is not a name that a certificate can have"))
}
