//! The settings of the edge and of the writer. `serve` takes both and passes each on.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use ipnet::IpNet;
use regex::regex;

use super::cores::Cores;
use super::values::{
    AdminListen, ExpiredGrace, Io, ListenAddress, ManagementHost, Secret, parse_duration, parse_network,
    parse_table_bytes_max,
};
use crate::link::{Cdn, Host, PublicUrl, Schemes};

/// The settings that both edges and writers take.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Edge and writer")]
pub struct CommonSettings {
    /// Serve the API and the web console only on this host name; `any` serves them on every host, and `none` on none
    #[arg(long, value_name = "HOST", default_value = "any")]
    pub management_host: ManagementHost,

    /// A load balancer or proxy that is trusted to report the client's IP address, such as 10.0.0.0/8; repeatable
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = parse_network)]
    pub trusted_proxy: Vec<IpNet>,

    /// The CDN in front of Carom. Edges send its cache headers, and writers purge changed links from its cache
    #[arg(long, value_enum)]
    pub cdn: Option<Cdn>,

    /// How long the CDN may cache a redirect. Carom does not see the clicks that the CDN serves from its cache, unless
    /// you run `carom import-logs`
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    pub cdn_ttl: u32,

    /// Keep only each link's total of clicks: no times, countries, referrers, devices or bots. Sinks still get whole
    /// click events
    #[arg(long)]
    pub totals_only: bool,

    /// A GeoIP database in MMDB format, such as GeoLite2 Country, in which edges look up each visitor's country
    #[arg(long, value_name = "FILE")]
    pub geoip: Option<PathBuf>,

    /// How long to keep serving after SIGTERM while /readyz fails, so that load balancers can move traffic away
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_duration)]
    pub drain_delay: Duration,

    /// Send traces of API requests to this OTLP/HTTP collector, as in http://localhost:4318
    #[arg(long, value_name = "URL")]
    pub otlp_endpoint: Option<PublicUrl>,
}

impl CommonSettings {
    /// Whether an edge with these settings can tell a visitor's country.
    pub fn knows_countries(&self) -> bool {
        self.geoip.is_some() || self.cdn.is_some() && !self.trusted_proxy.is_empty()
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "HTTPS")]
pub struct TlsSettings {
    /// Where to listen for HTTPS: IP:PORT, or :PORT for every address; repeatable
    #[arg(long, value_name = "ADDR", value_delimiter = ',')]
    pub tls_listen: Vec<ListenAddress>,

    /// A PEM file with a certificate and then its issuers. It is read again when it changes; repeatable, and chosen by
    /// the name that the client asks for
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    pub tls_cert: Vec<PathBuf>,

    /// A PEM file with a private key: one for each --tls-cert, in the same order
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    pub tls_key: Vec<PathBuf>,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Edge")]
pub struct EdgeSettings {
    /// Where to listen for plain HTTP: IP:PORT, or :PORT for every address; repeatable
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_delimiter = ',')]
    pub listen: Vec<ListenAddress>,

    /// The address for /healthz, /readyz and /metrics, or `none`
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9480")]
    pub admin_listen: AdminListen,

    /// The CPU cores for all of the edge's threads, such as 0,2-5 [default: as many as the process's CPU affinity and
    /// cgroup quota allow]
    #[arg(long, value_name = "LIST")]
    pub cores: Option<Cores>,

    /// The kernel interface for network I/O. `auto` uses io_uring if the kernel allows it, and epoll otherwise
    #[arg(long, value_enum, default_value_t = Io::Auto)]
    pub io: Io,

    /// Expect a PROXY protocol header, version 1 or 2, on every connection. Only the addresses in --trusted-proxy may
    /// then connect
    #[arg(long)]
    pub proxy_protocol: bool,

    /// The most connections to keep open at once. A lower limit on open files reduces it
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = value_parser!(u32).range(1..))]
    pub connections_max: u32,

    /// The most requests that may wait on each core. The limit applies separately to API requests, to requests for
    /// unknown codes, and to links that are being read from the disk or fetched from a writer
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub parked_max: u32,

    /// The most memory that each core may use for partly received requests and unsent responses
    #[arg(long, value_name = "BYTES", default_value_t = 64 << 20)]
    pub buffered_bytes_max: usize,

    /// The most disk space for clicks that no writer has accepted yet. Half is for totals, and half for details such
    /// as countries and referrers
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 30)]
    pub spool_bytes_max: u64,

    /// The most disk space for the clicks that one sink has not accepted yet. Past that, the oldest are dropped
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 30, value_parser = value_parser!(u64).range(4096..))]
    pub event_spool_bytes_max: u64,

    /// Keep only the new and popular links that fit in this much disk space, and fetch the others from a writer. The
    /// table's files may take a quarter more. At least 1048576 (1 MiB) [default: keep every link]
    #[arg(long, value_name = "BYTES", value_parser = parse_table_bytes_max)]
    pub table_bytes_max: Option<usize>,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Writer")]
pub struct WriterSettings {
    /// A streaming replica of the database, as postgres://user:password@host/database, to answer fetches, first syncs,
    /// lists, reports and exports; repeatable. Prefer the environment variable, because other users of this machine
    /// can see arguments
    #[arg(long, value_name = "URL")]
    replica_url: Vec<Secret>,

    /// Also allow destinations with this URL scheme, besides http, https, mailto, tel and sms; repeatable
    #[arg(long, value_name = "SCHEME", value_delimiter = ',', value_parser = Schemes::parse_one)]
    pub allow_scheme: Vec<String>,

    /// Let anyone shorten a link, without a key
    #[arg(long)]
    pub anonymous: bool,

    /// Serve a YOURLS-compatible API at /yourls-api.php, with a Carom key as the signature
    #[arg(long)]
    pub yourls_api: bool,

    /// The most links that one IP address may create per minute without a key; an IPv6 /64 counts as one address
    #[arg(long, value_name = "N", default_value = "10")]
    pub anonymous_rate: NonZeroU32,

    /// The most links that a user key may create per minute, unless the key has its own --rate
    #[arg(long, value_name = "N", default_value = "1000")]
    pub user_rate: NonZeroU32,

    /// The most wrong keys that one IP address may try per minute
    #[arg(long, value_name = "N", default_value = "10")]
    pub failed_sign_in_rate: NonZeroU32,

    /// Erase every link and its stats this long after it expires, or `never` [default: 30d for anonymous links, never for others]
    #[arg(long, value_name = "TIME")]
    pub expired_grace: Option<ExpiredGrace>,

    /// How long the audit log keeps an entry
    #[arg(long, value_name = "TIME", default_value = "365d", value_parser = parse_duration)]
    pub audit_retention: Duration,

    /// How long to keep breakdowns (countries, referrers and so on) by the hour. After that they are kept by the day
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse_duration)]
    pub hourly_stats_age: Duration,

    /// The most link events and CDN hits that may wait in the database for one sink. Past that, the oldest are dropped
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1..=5_000_000))]
    pub queued_events_max: u32,

    /// A threat feed: a file or URL that lists hosts or URLs to block as destinations; repeatable
    #[arg(long, value_name = "SOURCE", value_delimiter = ',')]
    pub blocklist_feed: Vec<Secret>,

    /// How often to reload each --blocklist-feed
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = parse_duration)]
    pub blocklist_refresh: Duration,

    /// A site that phishers may imitate, such as your own, besides the built-in ones. Links to hosts that look like it
    /// score higher in the search for abuse; repeatable
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pub well_known_host: Vec<Host>,

    /// Check destinations with Google Safe Browsing, using this Google API key. The service is for non-commercial use,
    /// and can both list safe sites in error and miss risky ones. Prefer the environment variable, because other users
    /// of this machine can see arguments
    #[arg(long, value_name = "KEY")]
    pub safe_browsing_key: Option<Secret>,

    /// The base URL of the Safe Browsing API
    #[arg(long, value_name = "URL", default_value = "https://safebrowsing.googleapis.com")]
    pub safe_browsing_url: PublicUrl,
}

impl WriterSettings {
    /// The variable and the TOML key give several URLs as one value, joined by commas. A URL's list of hosts or its
    /// password may have commas too, so only a comma before a scheme separates URLs.
    pub fn replica_urls(&self) -> Vec<Secret> {
        let mut urls = Vec::new();
        for value in &self.replica_url {
            let mut rest = value.reveal();
            while let Some(separator) = regex!(r",\s*postgres(ql)?://").find(rest) {
                urls.push(&rest[..separator.start()]);
                rest = &rest[separator.start() + 1..];
            }
            urls.push(rest);
        }
        urls.into_iter().filter(|url| !url.is_empty()).map(Secret::from).collect()
    }
}
