//! Parses `--database-url` as libpq would. Each parameter has the effect it has in libpq, or is refused with an error
//! that names it.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use super::tls::TlsOptions;

const DEFAULT_PORT: u16 = 5432;

/// Which of a URL's servers to connect to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServerRole {
    Primary,
    Standby,
}

pub struct DatabaseUrl {
    /// The settings that all servers share. It has no host.
    pub config: Config,
    pub servers: Vec<Server>,
    pub tls: TlsOptions,
    pub connect_timeout: Option<Duration>,
}

/// One entry in the URL's list of hosts.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub host: Host,
    /// From `hostaddr`. If set, the host name is not looked up.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl std::fmt::Display for Server {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.host {
            Host::Tcp(name) if name.contains(':') => write!(out, "[{name}]:{}", self.port),
            Host::Tcp(name) => write!(out, "{name}:{}", self.port),
            Host::Unix(dir) => write!(out, "{}", dir.display()),
        }
    }
}

/// Splits a URL into `user:password`, if it has them, and everything after the `@`.
fn split_credentials(url: &str) -> anyhow::Result<(Option<&str>, &str)> {
    let rest = url
        .strip_prefix("postgres://")
        .or(url.strip_prefix("postgresql://"))
        .context("--database-url must look like postgres://user:password@host/database")?;
    Ok(match rest.split_once('@') {
        // An @ that follows both a slash and a question mark is part of a parameter, as in /db?user=me@example.
        Some((credentials, rest)) if !(credentials.contains('/') && credentials.contains('?')) => {
            (Some(credentials), rest)
        }
        _ => (None, rest),
    })
}

/// Returns the URL without its password, and the password. The URL is then safe to pass as a command-line argument,
/// which other users of the machine can see.
pub fn without_password(url: &str) -> anyhow::Result<(String, Option<String>)> {
    let (credentials, rest) = split_credentials(url)?;
    let credentials = credentials.unwrap_or_default();
    let (user, in_credentials) =
        credentials.split_once(':').map_or((credentials, None), |(user, password)| (user, Some(password)));
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (in_query, kept): (Vec<&str>, Vec<&str>) = query.split('&').partition(|pair| pair.starts_with("password="));

    let password = in_query.last().map(|pair| &pair["password=".len()..]).or(in_credentials);
    let at = if user.is_empty() { "" } else { "@" };
    let question_mark = if kept.concat().is_empty() { "" } else { "?" };
    Ok((
        format!("postgres://{user}{at}{location}{question_mark}{}", kept.join("&")),
        password.map(|password| percent_decode_str(password).decode_utf8_lossy().into_owned()),
    ))
}

impl DatabaseUrl {
    pub fn parse(url: &str, role: ServerRole) -> anyhow::Result<Self> {
        let (credentials, rest) = split_credentials(url)?;
        let credentials = credentials.map(|credentials| format!("{credentials}@")).unwrap_or_default();
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));

        let (mut tls, mut server_pairs, mut driver_pairs) = (TlsOptions::default(), Vec::new(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, encoded) = pair.split_once('=').context("a parameter of --database-url has no value")?;
            let name = percent_decode_str(name).decode_utf8_lossy();
            let value = percent_decode_str(encoded).decode_utf8_lossy().into_owned();
            let unless_empty = Some(value.clone()).filter(|value| !value.is_empty());

            match (&*name, &*value) {
                ("sslmode", _) => tls.mode = Some(value),
                ("ssl", "true") if tls.mode.as_ref().is_some_and(|mode| mode.starts_with("verify-")) => {}
                ("ssl", "true") => tls.mode = Some("require".into()),
                ("sslrootcert", _) => tls.root_file = unless_empty,
                ("sslcert", _) => tls.certificate_file = unless_empty,
                ("sslkey", _) => tls.key_file = unless_empty,
                ("sslsni", "0" | "1") => tls.omits_server_name = value == "0",
                ("ssl_min_protocol_version", _) => tls.min_version = unless_empty,
                ("ssl_max_protocol_version", _) => tls.max_version = unless_empty,

                // The driver would read a comma-separated list as one host name.
                ("host", _) => server_pairs.extend(encoded.split(',').map(|host| format!("host={host}"))),
                ("hostaddr" | "port", _) => server_pairs.push(format!("{name}={encoded}")),
                ("keepalives_count", _) => driver_pairs.push(format!("keepalives_retries={encoded}")),
                (
                    "user"
                    | "password"
                    | "dbname"
                    | "options"
                    | "connect_timeout"
                    | "tcp_user_timeout"
                    | "keepalives"
                    | "keepalives_idle"
                    | "keepalives_interval"
                    | "keepalives_retries"
                    | "channel_binding"
                    | "sslnegotiation"
                    | "load_balance_hosts",
                    _,
                ) => driver_pairs.push(format!("{name}={encoded}")),

                // These ask for what Carom does anyway, or for nothing that Postgres still supports.
                ("target_session_attrs", "read-write" | "primary") if role == ServerRole::Primary => {}
                ("target_session_attrs", "read-only" | "standby" | "prefer-standby") if role == ServerRole::Standby => {
                }
                ("target_session_attrs", "any")
                | ("gssencmode", "disable" | "prefer")
                | ("sslcertmode", "allow")
                | ("sslcompression", _) => {}
                ("client_encoding", _) if ["utf8", "utf-8", "auto"].contains(&&*value.to_lowercase()) => {}
                // Writers recognise each other's sessions by the name `carom`.
                ("application_name" | "fallback_application_name", _) => {}

                ("target_session_attrs" | "gssencmode" | "sslcertmode" | "client_encoding" | "ssl" | "sslsni", _) => {
                    bail!("--database-url has {name}={value}, which Carom does not support")
                }
                _ => bail!("--database-url has the parameter {name}, which Carom does not support"),
            }
        }

        let mut config = driver_config(&format!("{credentials}/{database}"), &driver_pairs)?;
        config.application_name("carom");
        let servers = servers(&driver_config(hosts, &[])?, &driver_config("", &server_pairs)?)?;
        Ok(Self { connect_timeout: config.get_connect_timeout().copied(), config, servers, tls })
    }
}

fn driver_config(location: &str, pairs: &[String]) -> anyhow::Result<Config> {
    // The driver reads any @ as the end of the password, so those in the query are escaped.
    let query = pairs.join("&").replace('@', "%40");
    format!("postgres://{location}?{query}").parse().context("--database-url is not a Postgres URL")
}

/// Lists the servers. A `host` or `port` parameter overrides the hosts or ports that come before the URL's path.
fn servers(before_path: &Config, parameters: &Config) -> anyhow::Result<Vec<Server>> {
    let ports = if parameters.get_ports().is_empty() { before_path } else { parameters }.get_ports();
    let addresses = parameters.get_hostaddrs();
    let mut hosts = if parameters.get_hosts().is_empty() { before_path } else { parameters }.get_hosts().to_vec();
    if hosts.is_empty() {
        hosts = addresses.iter().map(|address| Host::Tcp(address.to_string())).collect();
    }
    ensure!(!hosts.is_empty(), "--database-url names no host; for a Unix socket, add ?host=/run/postgresql");
    ensure!(addresses.is_empty() || addresses.len() == hosts.len(), "--database-url needs one hostaddr for each host");
    ensure!(ports.len() <= 1 || ports.len() == hosts.len(), "--database-url needs one port, or one for each host");

    let mut servers = Vec::new();
    for (index, host) in hosts.into_iter().enumerate() {
        let port = ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
        servers.push(Server { host, address: addresses.get(index).copied(), port });
    }
    Ok(servers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> anyhow::Result<DatabaseUrl> {
        DatabaseUrl::parse(url, ServerRole::Primary)
    }

    #[test]
    fn hosts_and_ports_are_read_as_libpq_reads_them() {
        for (url, expected) in [
            ("postgres://u@a,b:6432/d", "a:5432 b:6432"),
            ("postgres://u@[::1]:1/d", "[::1]:1"),
            ("postgres://u@a/d?port=7", "a:7"),
            ("postgres:///d?host=a,b&port=1,2", "a:1 b:2"),
            ("postgres://localhost/d?host=/run/postgresql", "/run/postgresql"),
            ("postgres://%2Frun%2Fpostgresql/d", "/run/postgresql"),
            ("postgres:///d?hostaddr=192.0.2.1", "192.0.2.1:5432"),
            ("postgres://a/d?user=me@example", "a:5432"),
        ] {
            let servers: Vec<String> = parse(url).unwrap().servers.iter().map(Server::to_string).collect();
            assert_eq!(servers.join(" "), expected, "{url}");
        }
    }

    #[test]
    fn a_password_may_hold_punctuation_and_the_last_sslmode_counts() {
        for password in ["a/b", "a?b=c", "a:b"] {
            let url = parse(&format!("postgres://u:{password}@h/d?sslmode=disable&sslmode=require")).unwrap();
            assert_eq!(url.config.get_password(), Some(password.as_bytes()));
            assert_eq!((url.config.get_dbname(), url.tls.mode.as_deref()), (Some("d"), Some("require")));
        }
    }

    #[test]
    fn a_parameter_that_would_have_no_effect_is_refused_by_name() {
        for (pair, named) in [
            ("sslcrl=revoked.pem", "sslcrl"),
            ("sslpassword=hunter2", "sslpassword"),
            ("require_auth=scram-sha-256", "require_auth"),
            ("gssencmode=require", "gssencmode=require"),
            ("target_session_attrs=standby", "target_session_attrs=standby"),
            ("connect_timeout=soon", "connect_timeout"),
        ] {
            let error = parse(&format!("postgres://u:hunter2@h/d?{pair}")).err().unwrap();
            let message = format!("{error:#}");
            assert!(message.contains(named) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn a_password_leaves_the_url_wherever_it_is() {
        for (given, url, password) in [
            (
                "postgres://me:p%40s/s@a:1,b:2/db?sslmode=require",
                "postgres://me@a:1,b:2/db?sslmode=require",
                Some("p@s/s"),
            ),
            ("postgresql://a/db?password=x&user=me", "postgres://a/db?user=me", Some("x")),
            ("postgres:///db?host=/run/a@b", "postgres:///db?host=/run/a@b", None),
        ] {
            assert_eq!(without_password(given).unwrap(), (url.into(), password.map(Into::into)));
        }
    }

    #[test]
    fn asking_for_tls_does_not_turn_verification_off() {
        let url = parse("postgres://db/carom?sslmode=verify-full&ssl=true").unwrap();
        assert_eq!(url.tls.mode.unwrap(), "verify-full");
    }
}
