//! Pebble, an ACME CA for tests, and the DNS server that it asks. Every name resolves to a loopback address.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::Command;

use super::{
    CAROM, Ca, CertificateFile, Client, Peer, Process, TempDir, TlsConnector, Value, address, command, json, run,
    scratch, wait_for,
};

const LIFETIME_SECONDS: u64 = 45 * 24 * 3600;

pub struct Pebble {
    pub directory: String,
    /// Where Pebble validates a host, unless `point` gives the host another IP address.
    pub http: SocketAddr,
    /// Whether, from its next start, Pebble skips the validation of a host that it has validated before.
    pub reuses_validations: bool,
    process: Option<Process>,
    api: SocketAddr,
    management: SocketAddr,
    dns: SocketAddr,
    dns_management: SocketAddr,
    /// Issues the certificate of Pebble's own listeners.
    ca: Ca,
    _dns_server: Peer,
    dir: TempDir,
}

impl Pebble {
    pub fn start() -> Self {
        let mut pebble = Self::stopped();
        pebble.restart();
        pebble
    }

    /// Starts only the DNS server.
    pub fn stopped() -> Self {
        let [http, api, management, dns, dns_management] = [(); 5].map(|()| address());
        let mut dns_command =
            command("pebble-challtestsrv", &["-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6="]);
        dns_command.args([
            format!("-defaultIPv4={}", http.ip()),
            format!("-dns01={dns}"),
            format!("-management={dns_management}"),
        ]);

        Self {
            directory: format!("https://{api}/dir"),
            reuses_validations: false,
            process: None,
            ca: Ca::new(),
            _dns_server: Peer::start(dns_command, &[], dns_management),
            dir: scratch(),
            http,
            api,
            management,
            dns,
            dns_management,
        }
    }

    /// Pebble keeps nothing, so it comes back with a new root and no accounts.
    pub fn restart(&mut self) {
        self.stop();
        let CertificateFile { cert, key } = self.ca.issue(&[&self.api.ip().to_string()]);
        let config = json!({"pebble": {
            "listenAddress": self.api, "managementListenAddress": self.management, "certificate": cert, "privateKey": key,
            "httpPort": self.http.port(), "tlsPort": address().port(), "certificateValidityPeriod": LIFETIME_SECONDS,
        }});
        std::fs::write(self.dir.path().join("config.json"), config.to_string()).unwrap();

        let mut pebble = command("pebble", &["-config", "config.json", "-dnsserver", &self.dns.to_string()]);
        // By default Pebble sleeps, refuses nonces and skips validations, all at random.
        pebble.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0")]);
        pebble.env("PEBBLE_AUTHZREUSE", if self.reuses_validations { "100" } else { "0" });
        let process = Process::start(pebble.current_dir(self.dir.path()), self.dir.path().join("pebble.log"));
        self.process.insert(process).wait_for_log("ACME directory available");
        wait_for("Pebble to listen", || [self.api, self.management].iter().all(|at| TcpStream::connect(at).is_ok()));

        std::fs::write(self.root(), self.get(&format!("https://{}/roots/0", self.management))).unwrap();
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    fn get(&self, url: &str) -> String {
        run(&mut command("curl", &["-sSf", "--noproxy", "*", "--cacert", &self.ca.root, url])).success()
    }

    /// The directory's JSON.
    pub fn endpoints(&self) -> Value {
        self.get(&self.directory).parse().unwrap()
    }

    /// The path of the root of the certificates that Pebble issues.
    pub fn root(&self) -> String {
        self.dir.path().join("root.pem").display().to_string()
    }

    /// A client with no sessions to resume.
    pub fn connector(&self) -> TlsConnector {
        TlsConnector::trusting(self.root())
    }

    /// Carom, set up to use Pebble as its CA if it is given `--acme`.
    pub fn carom(&self) -> Command {
        let mut carom = command(CAROM, &[]);
        carom.env("CAROM_ACME_DIRECTORY", &self.directory).env("SSL_CERT_FILE", &self.ca.root).env("NO_PROXY", "*");
        carom
    }

    /// The validation port on one of two more loopback addresses of this process: `number` is 0 or 1.
    pub fn other_http(&self, number: u32) -> SocketAddr {
        (Ipv4Addr::from(0x7f80_0000 | number << 22 | std::process::id()), self.http.port()).into()
    }

    pub fn point(&self, host: &str, to: SocketAddr) {
        let record = json!({"host": host, "addresses": [to.ip()]}).to_string();
        for path in ["/clear-a", "/add-a"] {
            Client::connect(self.dns_management).request("POST", path, "", &record).is(200);
        }
    }

    fn log_lines(&self, text: &str) -> usize {
        self.process.as_ref().unwrap().log().matches(text).count()
    }

    /// How many orders have been made since Pebble started.
    pub fn orders(&self) -> usize {
        self.log_lines("Added order")
    }

    pub fn validations(&self) -> usize {
        self.log_lines("Pulled a task")
    }

    pub fn accounts(&self) -> usize {
        self.log_lines("accounts in memory")
    }
}
