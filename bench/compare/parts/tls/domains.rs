//! An edge with 10,000 domains, each with its own certificate and one link, against an edge with one.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use rand::seq::SliceRandom;

use super::run::FULL;
use crate::database::write_lines;
use crate::footprint;
use crate::harness::{Ca, CertificateFile, Edge, address, json, wait_for};
use crate::load::take_turns;
use crate::machine::Machine;
use crate::options::{Options, Row};
use crate::report::Report;
use crate::servers::{Carom, Target, first_path};

const DOMAINS: usize = 10_000;

struct Domains<'a> {
    carom: Carom,
    ca: &'a Ca,
    machine: &'a Machine,
    hosts: Vec<String>,
    hosts_file: PathBuf,
}

/// An edge of `Domains`.
struct TlsEdge {
    /// Where its certificates come from.
    source: &'static str,
    edge: Edge,
    address: SocketAddr,
}

pub fn measure(one_domain: &Target, ca: &Ca, machine: &Machine, options: &Options, report: &mut Report) {
    let mut domains = Domains::register(ca, machine);
    let files: Vec<CertificateFile> = domains.hosts.iter().map(|host| ca.issue(&[host])).collect();

    // The files come first, because every edge is sent the certificates from ACME.
    let mut edges = Vec::new();
    if options.wants(Row::Domains) {
        edges.push(domains.time_restart(domains.edge_with_files(&files), report));
    }
    if options.wants(Row::AcmeDomains) {
        edges.push(domains.time_restart(domains.edge_with_acme(&files), report));
    }

    domains.compare(one_domain, &edges, report);
    domains.carom.retire(edges.into_iter().map(|tls| tls.edge));
    report.clicks += domains.carom.settle();
}

impl<'a> Domains<'a> {
    fn register(ca: &'a Ca, machine: &'a Machine) -> Self {
        let carom = Carom::start(1, machine);
        carom.stack.postgres.change(&format!(
            "INSERT INTO domains (host, rev, is_ready)
             SELECT 'd' || n || '.example', nextval('revs'), true FROM generate_series(1, {DOMAINS}) AS n;
             INSERT INTO links (rev, seq, owner_id, created_at, domain_id, code, long_url)
             SELECT nextval('revs'), currval('revs'), 1, now(), domains.id, code, long_url
             FROM domains, links WHERE domains.id > 0"
        ));
        let hosts = (1..=DOMAINS).map(|number| format!("d{number}.example")).collect();
        let hosts_file = carom.stack.edge.dir.path().join("hosts");
        Self { carom, ca, machine, hosts, hosts_file }
    }

    fn edge(&self, source: &'static str, args: &[&str]) -> TlsEdge {
        let address = address();
        let listen = ["--cores", &self.machine.server, "--tls-listen", &address.to_string()];
        TlsEdge { source, edge: self.carom.edge(source, &[&listen, args].concat()).0, address }
    }

    fn edge_with_files(&self, files: &[CertificateFile]) -> TlsEdge {
        let config = self.hosts_file.with_file_name("carom.toml");
        // A list of strings is written alike in JSON and in TOML.
        let list = |path: fn(&CertificateFile) -> &String| json!(Vec::from_iter(files.iter().map(path)));
        let (certs, keys) = (list(|file| &file.cert), list(|file| &file.key));
        write_lines(&config, [format!("tls-cert = {certs}"), format!("tls-key = {keys}")]);
        self.edge("files", &["--config", config.to_str().unwrap()])
    }

    /// The certificates are stored as if a CA had issued them, and no CA is contacted.
    fn edge_with_acme(&self, files: &[CertificateFile]) -> TlsEdge {
        let rows = self.hosts.iter().zip(files).map(|(host, file)| {
            let pem = [&file.cert, &file.key].map(|path| std::fs::read_to_string(path).unwrap()).concat();
            format!("{host},\"{pem}\"")
        });
        let postgres = &self.carom.stack.postgres;
        let rows_file = postgres.dir.path().join("certificates.csv");
        write_lines(&rows_file, rows);
        postgres.sql(&format!(
            "CREATE TEMPORARY TABLE issued (host text, pem text); COPY issued FROM '{}' WITH (FORMAT csv);
             INSERT INTO certificates (host, pem, expires_at, changed_at, configured_at)
             SELECT host, pem, now() + interval '90 days', now(), 'infinity' FROM issued;
             UPDATE certificates_version SET version = DEFAULT",
            rows_file.display()
        ));

        let tls = self.edge("ACME", &[]);
        wait_for("the edge to have the certificates", || tls.edge.metric("certificates_managed") == DOMAINS as f64);
        tls
    }

    /// Until a client that verifies the last domain's certificate has its redirect. The writer is paused, so the
    /// edge has only its own disk.
    fn time_restart(&self, mut tls: TlsEdge, report: &mut Report) -> TlsEdge {
        self.carom.pause_writer();
        let host = &self.hosts[DOMAINS - 1];
        let visit = |_: &Edge| {
            let mut client = None;
            wait_for("a handshake", || {
                client = self.ca.connector().try_connect(tls.address, host).ok();
                client.is_some()
            });
            client.unwrap().request("HEAD", &first_path(), &format!("Host: {host}\r\n"), "").is(302);
        };
        let seconds = footprint::restart_seconds(&mut tls.edge, self.machine.runs.div_ceil(2), visit);
        let measure = format!("restart to the first HTTPS redirect, 10,000 certificates from {}", tls.source);
        report.target(&measure, format!("{seconds:.2} s"), "under 1 s", seconds < 1.0);
        tls
    }

    fn compare(&self, one_domain: &Target, edges: &[TlsEdge], report: &mut Report) {
        self.carom.pause_writer();
        let mut one = Target { name: "Carom, one domain".into(), ..one_domain.clone() };
        one.args.extend(["--mix", "one"].map(String::from));
        let many = Vec::from_iter(edges.iter().map(|tls| self.warm_target(tls)));

        let targets = Vec::from_iter([&one].into_iter().chain(&many));
        let all = take_turns("10,000 domains", &targets, self.machine.runs, |target| {
            // A run is too short to reach every domain.
            shuffle_into(&self.hosts_file, &self.hosts);
            // The client verifies a chain for each new domain, so only a third of a core keeps the edge the limit.
            FULL.run_with_spinners(2, self.machine, target)
        });
        report.costs("a full X25519 handshake for each click, by domains", &all);
        for (tls, runs) in edges.iter().zip(&all[1..]) {
            let measure = format!("10,000 domains with certificates from {}, against one", tls.source);
            report.cost_ratio(&measure, runs, &all[0], 0.95);
        }
    }

    /// Visits every domain once, which also verifies every certificate.
    fn warm_target(&self, tls: &TlsEdge) -> Target {
        let name = format!("Carom, 10,000 from {}", tls.source);
        let target = self.carom.target_of(&name, &tls.edge).over_tls(tls.address, &self.ca.root);
        let args = ["--ca", &self.ca.root, "--hosts", self.hosts_file.to_str().unwrap()];
        let target = Target { args: args.map(String::from).into(), ..target };

        shuffle_into(&self.hosts_file, &self.hosts);
        self.machine.load(&target, &["--idle", "--connections", &DOMAINS.to_string(), "--duration", "1"]);
        target
    }
}

fn shuffle_into(file: &Path, hosts: &[String]) {
    let mut hosts = hosts.to_vec();
    hosts.shuffle(&mut rand::rng());
    write_lines(file, hosts);
}
