//! `carom serve`, `carom writer` and `carom edge`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{ArgMatches, Args};
use rustix::fs::Mode;

use super::connect::ConnectArgs;
use super::output;
use super::usage::UsageError;
use crate::config::{
    AcmeSettings, AdminListen, CommonSettings, DataDir, EdgeSettings, Endpoint, Listen, ListenAddress, ManagementHost,
    Secret, TlsSettings, WriterSettings, binary_path, sources,
};
use crate::link::{Host, PublicUrl};
use crate::tls::CertificateFiles;
use crate::{edge, supervisor, writer};

#[derive(Args)]
#[command(
    after_help = "Example:\n  carom serve --acme --public-url https://go.example.com --listen :80 --tls-listen :443"
)]
pub struct Serve {
    /// The directory for the database, the keys and the edge's files [default: $XDG_DATA_HOME/carom or
    /// ~/.local/share/carom; /var/lib/carom for root]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// Use this Postgres database, as postgres://user:password@host/database [default: start a private Postgres in
    /// the data directory]
    #[arg(long, value_name = "URL")]
    database_url: Option<Secret>,

    /// Create the private Postgres from this `carom backup` file, then recover newer changes from the edge's table
    #[arg(long, value_name = "FILE", conflicts_with = "database_url")]
    restore: Option<PathBuf>,

    /// What short URLs begin with, such as https://go.example.com [default: the first --listen address]
    #[arg(long, value_name = "URL")]
    public_url: Option<PublicUrl>,

    /// The address for the writer's /healthz, /readyz and /metrics, such as 127.0.0.1:9481, or `none`
    #[arg(long, value_name = "ADDR", default_value = "none")]
    writer_admin_listen: AdminListen,

    #[command(flatten)]
    edge: EdgeSettings,

    #[command(flatten)]
    tls: TlsSettings,

    #[command(flatten)]
    acme: AcmeSettings,

    #[command(flatten)]
    front: CommonSettings,

    #[command(flatten)]
    writer: WriterSettings,
}

#[derive(Args)]
#[command(
    after_help = "Example:\n  CAROM_DATABASE_URL=postgres://carom@db/carom carom writer --public-url https://go.example.com"
)]
pub struct Writer {
    /// Postgres 15 or later, as postgres://user:password@host/database. Prefer the environment variable, because other
    /// users of this machine can see arguments
    #[arg(long, value_name = "URL")]
    database_url: Secret,

    /// What short URLs on the default domain begin with, such as https://go.example.com
    #[arg(long, value_name = "URL")]
    public_url: PublicUrl,

    /// Where to listen for edges and API requests: IP:PORT, :PORT for every address, or unix:PATH; repeatable
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081", value_delimiter = ',')]
    listen: Vec<Listen>,

    /// The address for /healthz, /readyz and /metrics, or `none`
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9481")]
    admin_listen: AdminListen,

    #[command(flatten)]
    settings: WriterSettings,

    #[command(flatten)]
    tls: TlsSettings,

    #[command(flatten)]
    acme: AcmeSettings,

    #[command(flatten)]
    front: CommonSettings,
}

#[derive(Args)]
#[command(
    after_help = "Example:\n  CAROM_KEY=... carom edge --writer http://writer-1:8081,http://writer-2:8081 --listen 0.0.0.0:8080"
)]
pub struct Edge {
    /// A writer to get links from and send API requests to: an http or https URL, or unix:PATH; repeatable
    #[arg(long, value_name = "URL", required = true, value_delimiter = ',')]
    writer: Vec<Endpoint>,

    /// The edge's key, from `carom keys create --role edge`. Prefer the environment variable, because other users of
    /// this machine can see arguments
    #[arg(long, value_name = "KEY")]
    key: Option<Secret>,
    /// Read the edge's key from this file instead. The file is read again if the writer refuses the key
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,

    /// The directory for the edge's copy of the links and its unsent clicks [default: $XDG_DATA_HOME/carom or
    /// ~/.local/share/carom; /var/lib/carom for root]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    #[command(flatten)]
    settings: EdgeSettings,

    #[command(flatten)]
    tls: TlsSettings,

    #[command(flatten)]
    front: CommonSettings,
}

/// The table lists every link, which other users of the machine have no business reading.
fn keep_new_files_private() {
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
}

fn check_edge(edge: &EdgeSettings, front: &CommonSettings) -> Result<(), UsageError> {
    if front.cdn_ttl > 0 && front.cdn.is_none() {
        return Err(UsageError("--cdn-ttl needs --cdn, because each CDN takes different headers".into()));
    }
    if edge.proxy_protocol && front.trusted_proxy.is_empty() {
        return Err(UsageError(
            "with --proxy-protocol anyone who connects can claim any address; give the addresses of your load balancers with --trusted-proxy"
                .into(),
        ));
    }
    Ok(())
}

/// `has_other_source` means that certificates may come from somewhere other than files.
fn check_tls(tls: &TlsSettings, has_other_source: bool) -> Result<(), UsageError> {
    let (certificates, keys) = (tls.tls_cert.len(), tls.tls_key.len());
    let problem = if certificates != keys {
        format!(
            "give one --tls-key for each --tls-cert, in the same order; there are {certificates} of --tls-cert and {keys} of --tls-key"
        )
    } else if certificates > 0 && tls.tls_listen.is_empty() {
        "--tls-cert needs an address for HTTPS, as in --tls-listen :443".into()
    } else if certificates == 0 && !tls.tls_listen.is_empty() && !has_other_source {
        "--tls-listen needs certificates: give --acme, or --tls-cert and --tls-key".into()
    } else {
        return Ok(());
    };
    Err(UsageError(problem))
}

fn check_acme(acme: &AcmeSettings, public_url: Option<&PublicUrl>) -> Result<(), UsageError> {
    let problem = match public_url {
        _ if !acme.acme => return Ok(()),
        None => "--acme needs the host to get a certificate for".into(),
        Some(url) if !url.is_https() => format!("--acme needs a public URL with https, which {url} lacks"),
        Some(url) if url.url().domain().and(Host::of(url.url())).is_none() => {
            format!("--acme needs a public URL with a DNS name, which {url} lacks")
        }
        Some(_) => return Ok(()),
    };
    Err(UsageError(format!("{problem}; give one as in --public-url https://go.example.com")))
}

impl Edge {
    pub fn run(self) -> anyhow::Result<()> {
        check_edge(&self.settings, &self.front)?;
        // Its writers may get certificates for it.
        check_tls(&self.tls, true)?;
        let key = match (self.key, self.key_file) {
            (Some(key), None) => edge::KeySource::Given(key),
            (None, Some(file)) => edge::KeySource::File(file),
            (Some(_), Some(_)) => {
                return Err(
                    UsageError("the edge has both --key-file and --key (or CAROM_KEY); unset one".into()).into()
                );
            }
            (None, None) => {
                return Err(
                    UsageError("give the edge its key with either --key (or CAROM_KEY) or --key-file".into()).into()
                );
            }
        };
        keep_new_files_private();
        edge::run(edge::Config {
            data_dir: DataDir::choose(self.data_dir.as_deref())?,
            settings: self.settings,
            tls: self.tls,
            common: self.front,
            writers: self.writer,
            key,
            binary: binary_path()?,
        })
    }
}

impl Writer {
    pub fn run(self) -> anyhow::Result<()> {
        let Self { database_url, public_url, listen, admin_listen, settings, tls, acme, front } = self;
        check_tls(&tls, acme.acme)?;
        check_acme(&acme, Some(&public_url))?;
        writer::allocator::limit_arenas();
        // The runtime is never dropped: a request that outlasts the drain would panic on finding its timers gone.
        std::mem::ManuallyDrop::new(tokio::runtime::Runtime::new()?).block_on(writer::run(writer::Config {
            settings,
            tls,
            acme,
            front,
            listen,
            admin_listen,
            database_url,
            public_url,
        }))
    }
}

impl Serve {
    pub async fn run(self, matches: &ArgMatches) -> anyhow::Result<()> {
        check_edge(&self.edge, &self.front)?;
        check_tls(&self.tls, self.acme.acme)?;
        check_acme(&self.acme, self.public_url.as_ref())?;
        if self.acme.acme && self.tls.tls_listen.is_empty() {
            return Err(UsageError("--acme needs an address for HTTPS, as in --tls-listen :443".into()).into());
        }
        // The edge reads them too, but only after Postgres has been started.
        let files = CertificateFiles::load(&self.tls)?;
        let https_host = self.public_url.as_ref().filter(|url| url.is_https()).and_then(|url| url.url().host_str());
        if let Some(host) =
            https_host.filter(|host| !self.tls.tls_cert.is_empty() && !self.acme.acme && !files.cover(host))
        {
            tracing::warn!("no --tls-cert is for {host}, the host of --public-url, so browsers will refuse its links");
        }
        let first = self.edge.listen[0];
        if self.public_url.is_none() && first.socket_addresses()[0].ip().is_unspecified() {
            return Err(UsageError(format!("short URLs cannot begin with {first}; give the address that visitors will use, as in --public-url https://go.example.com")).into());
        }
        keep_new_files_private();
        let data_dir = DataDir::choose(self.data_dir.as_deref())?;
        let _lock = data_dir.lock("serve")?;
        // Ports are chosen here, so that a restarted edge comes back on the same ones.
        let (listen, tls_listen) =
            (probe(&self.edge.listen, "--listen")?, probe(&self.tls.tls_listen, "--tls-listen")?);
        let admin =
            self.edge.admin_listen.0.map(|address| edge::probe_address(address, "--admin-listen")).transpose()?;
        let writer_admin = self
            .writer_admin_listen
            .0
            .map(|address| edge::probe_address(address, "--writer-admin-listen"))
            .transpose()?;
        let public_url = self.public_url.map_or_else(|| format!("http://{}", listen[0]), |url| url.to_string());

        let mut edge_environment =
            [environment::<EdgeSettings>(matches), environment::<CommonSettings>(matches)].concat();
        edge_environment.push(("CAROM_LISTEN".into(), joined(&listen)));
        if !tls_listen.is_empty() {
            edge_environment.push(("CAROM_TLS_LISTEN".into(), joined(&tls_listen)));
        }
        if !self.tls.tls_cert.is_empty() {
            edge_environment.push(("CAROM_CONFIG".into(), write_certificate_list(&self.tls, &data_dir)?.into()));
        }
        edge_environment.extend(admin.map(|address| ("CAROM_ADMIN_LISTEN".into(), address.to_string().into())));
        let mut writer_environment =
            [environment::<WriterSettings>(matches), environment::<CommonSettings>(matches)].concat();
        writer_environment.extend(environment::<AcmeSettings>(matches));
        writer_environment.push(("CAROM_PUBLIC_URL".into(), public_url.into()));
        let writer_admin = writer_admin.map_or("none".into(), |address| address.to_string());
        writer_environment.push(("CAROM_ADMIN_LISTEN".into(), writer_admin.into()));

        let urls = listen.iter().map(|address| format!("http://{address}"));
        let urls: Vec<String> = urls.chain(tls_listen.iter().map(|address| format!("https://{address}"))).collect();
        let banner = format!(
            "Carom is listening on {}, with its data in {}\nShorten a link from another terminal:\n\n  {}\n",
            urls.join(" and "),
            data_dir.path().display(),
            example_command(&data_dir)?
        );
        // Commands on this machine go straight to the writer if the edge would not forward their requests, or might
        // take them for requests that have crossed a network unencrypted.
        let local_address = reachable(listen[0]);
        let local_url = match self.front.management_host {
            ManagementHost::Any if !self.edge.proxy_protocol && local_address.ip().is_loopback() => {
                format!("http://{local_address}")
            }
            _ => "unix:writer.sock".into(),
        };
        let local = ConnectArgs::local(&data_dir);
        let config = supervisor::Config {
            data_dir,
            database_url: self.database_url,
            restore: self.restore,
            edge_environment,
            writer_environment,
            local_url,
        };
        supervisor::run(config, || {
            let _ = output::line(banner);
            // A sign-in link is printed only to a terminal, never to a log that others may read.
            if std::io::stdout().is_terminal() {
                tokio::spawn(print_login_link(local));
            }
        })
        .await
    }
}

fn probe(addresses: &[ListenAddress], option: &str) -> anyhow::Result<Vec<SocketAddr>> {
    let addresses = addresses.iter().flat_map(|address| address.socket_addresses());
    addresses.map(|address| edge::probe_address(address, option)).collect()
}

fn joined(addresses: &[SocketAddr]) -> OsString {
    Vec::from_iter(addresses.iter().map(SocketAddr::to_string)).join(",").into()
}

/// Passes the certificates' paths to the edge in a configuration file, because a variable holds only 128 KiB.
fn write_certificate_list(tls: &TlsSettings, data_dir: &DataDir) -> anyhow::Result<PathBuf> {
    let path = data_dir.path().join("edge-tls.toml");
    let settings = BTreeMap::from([("tls-cert", &tls.tls_cert), ("tls-key", &tls.tls_key)]);
    std::fs::write(&path, toml::to_string(&settings)?).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

/// The values of one group of settings as `CAROM_…` environment variables, to pass to a child process.
fn environment<Settings: Args>(matches: &ArgMatches) -> Vec<(String, OsString)> {
    let group = Settings::augment_args(clap::Command::new("settings"));
    let names = group
        .get_arguments()
        .filter_map(|arg| Some((arg.get_id().as_str(), arg.get_long()?)))
        .chain([("log", "log"), ("log_format", "log-format")]);
    names
        .filter_map(|(id, long)| {
            Some((sources::variable_of(long), matches.get_raw(id)?.collect::<Vec<_>>().join(OsStr::new(","))))
        })
        .collect()
}

async fn print_login_link(local: ConnectArgs) -> anyhow::Result<()> {
    let link = local.client()?.login_link().await?;
    output::line(format_args!("Or open the console, with this link that signs in once:\n\n  {}\n", link.url))
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}

/// A command that works when pasted, in any directory, whether or not this binary is on the `PATH`.
fn example_command(data_dir: &DataDir) -> anyhow::Result<String> {
    let binary = std::env::current_exe()?;
    let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .find_map(|dir| dir.join("carom").canonicalize().ok());
    let binary = if on_path.as_ref() == Some(&binary) { Path::new("carom") } else { &binary };
    let (binary, dir) = (binary.to_string_lossy(), data_dir.path().to_string_lossy());
    let mut words = vec![&*binary, "shorten", "https://example.com/a-long-address"];
    if DataDir::choose(None).ok().as_ref() != Some(data_dir) {
        words.extend(["--data-dir", &*dir]);
    }
    Ok(shlex::try_join(words)?)
}
