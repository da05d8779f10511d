//! The servers that Carom is compared with, each with all of its threads on the server's core.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::database::{most_popular, write_lines, write_links};
use crate::floor;
use crate::harness::{Process, TempDir, address, command, is_alive, json, run, scratch, system_binary, wait_for};
use crate::machine::Machine;
use crate::servers::{Carom, Target};

/// Caddy's map is a list that it reads from the top, so it gets only the most popular links.
pub const CADDY_LINKS: usize = 100;

/// The certificate that every server has.
pub struct Tls {
    /// The path of the CA's certificate.
    pub ca: String,
    /// The path of a file with the certificate and then its key.
    pub pem: String,
}

pub struct Peer {
    pub target: Target,
    /// Whether it has the key exchange X25519MLKEM768.
    pub has_mlkem: bool,
    _process: Process,
    _dir: TempDir,
}

/// Starts peers that serve the same links as `carom`.
pub struct Peers<'a> {
    pub carom: &'a Carom,
    pub machine: &'a Machine,
    /// `None` for plain HTTP.
    pub tls: Option<&'a Tls>,
}

/// A peer that is ready to start.
struct Launch {
    name: String,
    command: Command,
    address: SocketAddr,
    links: PathBuf,
    has_mlkem: bool,
    dir: TempDir,
}

impl<'a> Peers<'a> {
    pub fn plain(carom: &'a Carom, machine: &'a Machine) -> Self {
        Self { carom, machine, tls: None }
    }

    fn prepare(&self, name: String, binary: &Path, has_mlkem: bool) -> Launch {
        let (dir, mut command) = (scratch(), self.machine.on_server_core(binary));
        fs::write(dir.path().join("openssl.cnf"), include_str!("openssl.cnf")).unwrap();
        command.current_dir(dir.path()).env("OPENSSL_CONF", dir.path().join("openssl.cnf"));
        Launch { name, command, address: address(), links: self.carom.target.links.clone(), has_mlkem, dir }
    }

    fn start(&self, launch: Launch) -> Peer {
        let Launch { name, mut command, address, links, has_mlkem, dir } = launch;
        let process = Process::start(&mut command, dir.path().join("log"));
        wait_for(&name, || {
            assert!(is_alive(process.pid()), "{name} did not start");
            TcpStream::connect(address).is_ok()
        });

        let mut target = Target::new(&name, address, process.pid(), links);
        if let Some(tls) = self.tls {
            target = target.over_tls(address, &tls.ca);
        }
        Peer { target, has_mlkem, _process: process, _dir: dir }
    }

    pub fn floor(&self) -> Peer {
        let name = if self.tls.is_some() { "TLS floor" } else { "floor" };
        let mut launch = self.prepare(name.into(), &std::env::current_exe().unwrap(), true);
        let location = floor::location();
        launch.links = launch.dir.path().join("links");
        write_lines(&launch.links, most_popular(self.carom.count).map(|link| format!("{} {location}", link.code())));

        launch.command.args(["--floor", &launch.address.to_string()]);
        launch.command.args(self.tls.map(|tls| format!("--floor-pem={}", tls.pem)));
        self.start(launch)
    }

    pub fn system_nginx(&self) -> Peer {
        self.nginx(&system_binary("nginx"))
    }

    pub fn nginx(&self, binary: &Path) -> Peer {
        let about = run(&mut command(binary, &["-V"])).stderr;
        let name = format!("nginx {}", version_after("nginx/", &about));
        let mut launch = self.prepare(name, binary, openssl_has_mlkem("built with OpenSSL ", &about));

        let tls_lines = self.tls.map(|tls| {
            include_str!("nginx-tls.conf").replace("PEM_FILE", &tls.pem).replace("GROUPS", launch.openssl_groups())
        });
        let listen = format!("{}{}", launch.address, if self.tls.is_some() { " ssl" } else { "" });
        let dir = launch.dir.path();
        fs::write(dir.join("nginx.conf"), include_str!("nginx.conf").replace("ADDRESS", &listen)).unwrap();
        fs::write(dir.join("tls.conf"), tls_lines.unwrap_or_default()).unwrap();
        let lines = most_popular(self.carom.count).map(|link| format!("/{} \"{}\";", link.code(), link.destination()));
        write_lines(&dir.join("links.map"), lines);

        launch.command.args(["-c", "nginx.conf", "-e", "stderr", "-p"]).arg(dir);
        self.start(launch)
    }

    pub fn haproxy(&self) -> Peer {
        let binary = system_binary("haproxy");
        let about = run(&mut command(&binary, &["-vv"])).stdout;
        let name = format!("HAProxy {}", version_after("version ", &about));
        let has_mlkem = openssl_has_mlkem("Running on OpenSSL version : OpenSSL ", &about);
        let mut launch = self.prepare(name, &binary, has_mlkem);

        let mut bind = launch.address.to_string();
        if let Some(tls) = self.tls {
            bind += &format!(
                " ssl crt {} ssl-min-ver TLSv1.3 ciphersuites TLS_AES_128_GCM_SHA256 curves {} alpn http/1.1",
                tls.pem,
                launch.openssl_groups()
            );
        }
        let dir = launch.dir.path();
        fs::write(dir.join("haproxy.cfg"), include_str!("haproxy.cfg").replace("ADDRESS", &bind)).unwrap();
        let lines = most_popular(self.carom.count).map(|link| format!("/{} {}", link.code(), link.destination()));
        write_lines(&dir.join("links.map"), lines);

        launch.command.args(["-db", "-f", "haproxy.cfg"]);
        self.start(launch)
    }

    /// It contacts nothing: automatic HTTPS, OCSP and the admin endpoint are off.
    pub fn caddy(&self, binary: &Path) -> Peer {
        let tls = self.tls.expect("Caddy is only in the TLS comparison");
        let about = run(&mut command(binary, &["version"])).success();
        let version = version_after("", about.trim_start_matches('v'));
        let mut launch = self.prepare(format!("Caddy {version}"), binary, is_at_least(version, [2, 10]));

        let curves = if launch.has_mlkem { &["x25519mlkem768", "x25519"][..] } else { &["x25519"] };
        let mappings: Vec<_> = most_popular(CADDY_LINKS)
            .map(|link| json!({"input": format!("/{}", link.code()), "outputs": [link.destination()]}))
            .collect();
        let server = json!({
            "listen": [launch.address],
            "protocols": ["h1"],
            "automatic_https": {"disable": true},
            "tls_connection_policies": [{"protocol_min": "tls1.3", "curves": curves}],
            "routes": [{"handle": [
                {"handler": "map", "source": "{http.request.uri.path}", "destinations": ["{target}"], "mappings": mappings},
                {"handler": "static_response", "status_code": 302, "headers": {"Location": ["{target}"]}},
            ]}],
        });
        let config = json!({
            "admin": {"disabled": true, "config": {"persist": false}},
            "logging": {"logs": {"default": {"level": "ERROR"}}},
            "apps": {
                "tls": {
                    "certificates": {"load_files": [{"certificate": tls.pem, "key": tls.pem}]},
                    "disable_ocsp_stapling": true,
                },
                "http": {"servers": {"redirects": server}},
            },
        });
        let dir = launch.dir.path();
        fs::write(dir.join("caddy.json"), config.to_string()).unwrap();
        launch.links = dir.join("links");
        write_links(&launch.links, most_popular(CADDY_LINKS));

        launch.command.args(["run", "--config", "caddy.json"]);
        launch.command.envs(["HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"].map(|name| (name, dir)));
        // Its heap is small, so by default it would collect garbage many times a second.
        launch.command.env("GOGC", "1000");
        self.start(launch)
    }
}

impl Launch {
    fn openssl_groups(&self) -> &'static str {
        if self.has_mlkem { "X25519MLKEM768:X25519" } else { "X25519" }
    }
}

/// The digits and dots that follow `prefix`.
fn version_after<'a>(prefix: &str, text: &'a str) -> &'a str {
    let rest = text.split_once(prefix).unwrap_or_default().1;
    rest.split(|character: char| !character.is_ascii_digit() && character != '.').next().unwrap_or_default()
}

fn is_at_least(version: &str, least: [u32; 2]) -> bool {
    version.split('.').map_while(|number| number.parse::<u32>().ok()).ge(least)
}

fn openssl_has_mlkem(prefix: &str, about: &str) -> bool {
    is_at_least(version_after(prefix, about), [3, 5])
}
