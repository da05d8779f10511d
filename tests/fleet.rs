//! Several edges and writers, behind the HAProxy configuration that is shipped.

use std::net::SocketAddr;

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const BEHIND_BALANCER: [&str; 5] = ["--proxy-protocol", "--trusted-proxy", "127.0.0.0/8", "--drain-delay", "2s"];

/// Starts edges that listen as the shipped configuration expects, with a certificate for the balancer's address.
struct Fleet {
    ca: Ca,
    file: CertificateFile,
    plain: SocketAddr,
    tls: SocketAddr,
    /// Each edge's address for HTTPS.
    edges_tls: [SocketAddr; 2],
}

impl Fleet {
    fn new() -> Self {
        let (ca, tls) = (Ca::new(), address());
        Self { file: ca.issue(&[&tls.ip().to_string()]), ca, plain: address(), tls, edges_tls: [address(), address()] }
    }

    fn edge(&self, number: usize, writers: &[SocketAddr], key: &str) -> Edge {
        let tls_listen = ["--tls-listen", &self.edges_tls[number].to_string()];
        Edge::launch(writers, key, &[&BEHIND_BALANCER[..], &self.file.args(), &tls_listen].concat())
    }

    fn balancer(&self, edges: [&Edge; 2]) -> Peer {
        let mut haproxy = command(system_binary("haproxy"), &["-db", "-f", "conf"]);
        haproxy.env("HTTP_ADDRESS", self.plain.to_string()).env("HTTPS_ADDRESS", self.tls.to_string());
        for ((name, edge), tls) in ["EDGE_1", "EDGE_2"].into_iter().zip(edges).zip(self.edges_tls) {
            haproxy.env(name, edge.address.to_string()).env(format!("{name}_TLS"), tls.to_string());
            haproxy.env(format!("{name}_ADMIN_HOST"), edge.admin.ip().to_string());
            haproxy.env(format!("{name}_ADMIN_PORT"), edge.admin.port().to_string());
        }
        Peer::start(haproxy, &[("conf", include_str!("../tuning/haproxy.cfg"))], self.plain)
    }
}

fn redirects(edge: &Edge) -> f64 {
    edge.metric(r#"answers_total{kind="visit",status="302"}"#)
}

#[test]
fn a_rolling_restart_of_a_fleet_loses_no_request_and_no_click() {
    let stack = Stack::start();
    let mut writers = [0, 1].map(|_| Writer::start(&stack.database_url, &["--drain-delay", "1s"]));
    let addresses = writers.each_ref().map(|writer| writer.address);
    let fleet = Fleet::new();
    let mut edges = [0, 1].map(|number| fleet.edge(number, &addresses, &stack.edge_key).ready());
    let _balancer = fleet.balancer(edges.each_ref());
    let links = Links::seed(fleet.plain, &stack.admin_key, 200);
    let loads = [
        links.load(fleet.tls, &["--ca", &fleet.ca.root, "--creates", "0.1"]),
        links.load(fleet.plain, &["--reconnect", "1"]),
    ];

    for (writer, edge) in writers.iter_mut().zip(&mut edges) {
        assert!(writer.process.stop(Signal::TERM).success());
        writer.restart();
        assert!(edge.process.stop(Signal::TERM).success());
        edge.restart();
        wait_for("the edge to take traffic again", || redirects(edge) > 0.0);
    }
    let [kept_alive, reconnecting] = loads.map(Load::finish);
    assert!(kept_alive("creates") > 0);
    stack.expect_clicks(kept_alive("redirects") + reconnecting("redirects") + links.check(fleet.plain));

    let listed = stack.carom(&["edges"]).success();
    assert_eq!(listed.lines().filter(|line| line.contains("following") && line.contains(" s ")).count(), 3, "{listed}");

    let mut shorten = stack.command(CAROM, &["shorten", PAGE, "--url", &format!("https://{}", fleet.tls)]);
    assert!(run(shorten.env("SSL_CERT_FILE", &fleet.ca.root)).success().starts_with(PUBLIC_URL));
}

#[test]
fn the_admin_port_answers_with_or_without_a_proxy_header() {
    let stack = Stack::start();
    let v2 = |rest: &[u8]| [b"\r\n\r\n\0\r\nQUIT\n", rest].concat();
    let with_padding = [&[0x21, 0x11, 3, 247, 192, 0, 2, 1, 192, 0, 2, 2, 3, 232, 0, 80, 4, 3, 232][..], &[0; 1000]];
    let headers = [
        Vec::new(),
        b"PROXY TCP4 192.0.2.1 192.0.2.2 1 80\r\n".to_vec(),
        v2(&[0x20, 0, 0, 0]),
        v2(&with_padding.concat()),
    ];

    for header in headers {
        // One client is left half-way through its header while another is served.
        let (first_half, second_half) = header.split_at(header.len() / 2);
        let mut slow = Client::connect(stack.edge.admin);
        slow.send(first_half);

        let mut client = Client::connect(stack.edge.admin);
        client.send([&header[..], b"GET /readyz HTTP/1.1\r\nHost: h\r\n\r\n"].concat()).read().is(200);
        client.get("/metrics").is(200);
        slow.send(second_half).get("/healthz").is(200);
    }
    Client::connect(stack.edge.admin).request("POST", "/readyz", "", "").is(405);
    Client::connect(stack.edge.admin).send("PROXY nonsense\r\n\r\n").read().is(400);
}

#[test]
fn a_link_made_through_one_edge_resolves_at_once_on_another_whichever_writer_is_left() {
    let mut stack = Stack::start();
    let mut second = Writer::start(&stack.database_url, &[]);
    let edges = [0, 1].map(|_| Edge::launch(&[stack.writer.address, second.address], &stack.edge_key, &[]).ready());
    let cross = || {
        for (maker, reader) in [(0, 1), (1, 0)].repeat(25) {
            let page = format!("{PAGE}/{}", rand::random::<u64>());
            edges[reader].get(&Api::new(edges[maker].address, &stack.admin_key).shorten(&page)).leads_to(&page);
        }
    };
    cross();
    stack.writer.process.kill();
    cross();
    stack.writer.restart();
    second.process.kill();
    cross();
    stack.expect_clicks(150);
}

#[test]
fn a_stale_edge_keeps_its_traffic_and_a_new_one_gets_none_until_it_has_synced() {
    let mut stack = Stack::start();
    let path = stack.api.shorten(PAGE);
    let fleet = Fleet::new();
    let stale = fleet.edge(0, &[stack.writer.address], &stack.edge_key).ready();
    stack.writer.process.kill();
    let new = fleet.edge(1, &[stack.writer.address], &stack.edge_key);
    let _balancer = fleet.balancer([&stale, &new]);
    let visit = || Client::connect(fleet.plain).get(&path);
    // HAProxy takes a server for healthy until its first check.
    wait_for("the first check", || (0..4).all(|_| visit().status == 302));
    (0..50).for_each(|_| drop(visit().leads_to(PAGE)));
    assert_eq!(redirects(&new), 0.0);

    stack.writer.restart();
    wait_for("the new edge to get traffic", || visit().leads_to(PAGE).status == 302 && redirects(&new) > 0.0);
}

#[test]
fn the_proxy_protocol_is_required_where_it_is_on_and_believed_only_from_trusted_peers() {
    let stack = Stack::with(&["--anonymous", "--anonymous-rate", "1"], &[]);
    let edge = Edge::launch(&[stack.writer.address], &stack.edge_key, &BEHIND_BALANCER).ready();
    let v1 = |last: u8| format!("PROXY TCP4 192.0.2.{last} 192.0.2.200 1000 80\r\n").into_bytes();
    let v2 = |rest: &[u8]| [b"\r\n\r\n\0\r\nQUIT\n", rest].concat();
    let with_tlv = |last: u8| v2(&[0x21, 0x11, 0, 17, 192, 0, 2, last, 192, 0, 2, 200, 3, 232, 0, 80, 4, 0, 2, 0, 0]);
    let body = json!({"long_url": PAGE}).to_string();
    // One link a minute for each address shows whose the edge took a connection to be.
    for (header, status) in
        [(v1(1), 201), (with_tlv(1), 429), (with_tlv(2), 201), (v1(2), 429), (v2(&[0x20, 0, 0, 0]), 201)]
    {
        edge.connect().send(header).request("POST", "/api/v1/urls", "", &body).is(status);
    }

    let request = b"GET /robots.txt HTTP/1.1\r\nHost: h\r\n\r\n";
    let wary =
        Edge::launch(&[stack.writer.address], &stack.edge_key, &["--proxy-protocol", "--trusted-proxy", "10.0.0.0/8"]);
    for (edge, header) in [(&edge, Vec::new()), (&wary, v1(3)), (&stack.edge, v1(3))] {
        let status = edge.connect().send([&header[..], request].concat()).try_status();
        assert!(status.is_none_or(|status| status >= 400), "{status:?}");
    }
}

#[test]
fn an_edge_reaches_a_writer_over_https_only_with_a_certificate_that_it_trusts() {
    let (ca, tls) = (Ca::new(), address());
    let file = ca.issue(&[&tls.ip().to_string()]);
    // The writer also has the default domain's certificate, which is of no use to a client that names an address.
    let default = ca.issue(&["go.example"]);
    let stack = Stack::with(&[&default.args()[..], &file.args(), &["--tls-listen", &tls.to_string()]].concat(), &[]);
    let launch = |root: &str| {
        let mut carom = command(CAROM, &[]);
        carom.env("SSL_CERT_FILE", root).env("CAROM_WRITER", format!("https://{tls}"));
        Edge::launch_with(carom, scratch(), &[], &stack.edge_key, &[])
    };

    // A client that stalls in its handshake holds up no other.
    let _stalled = Client::connect(tls);
    let edge = launch(&ca.root).ready();
    edge.get(&Api::new(edge.address, &stack.admin_key).shorten(PAGE)).leads_to(PAGE);
    stack.expect_clicks(1);
    launch(&Ca::new().root).process.wait_for_log("invalid peer certificate");
}

#[test]
fn promoting_a_synchronous_standby_loses_no_link_and_creates_resume() {
    let mut stack = Stack::with_own_postgres(&[], &[]);
    let mut standby = stack.postgres.standby();
    stack.postgres.sql("ALTER SYSTEM SET synchronous_standby_names = '*'");
    stack.postgres.sql("SELECT pg_reload_conf()");
    wait_for("the standby", || stack.postgres.sql("SELECT sync_state FROM pg_stat_replication") == "sync");
    stack.writer.use_database(&format!("postgres://carom@{},{}/postgres", standby.address, stack.postgres.address));

    let links = Links::seed(stack.edge.catch_up().address, &stack.admin_key, 100);
    let load = links.load(stack.edge.address, &["--allow-outages", "--creates", "0.5"]);
    let stored = |postgres: &Postgres| postgres.sql("SELECT count(*) FROM links").parse::<u64>().unwrap();
    wait_for("some creates", || stored(&standby) > 300);
    stack.postgres.process.take().unwrap().kill();
    assert_eq!(standby.sql("SELECT pg_promote()"), "t");
    let at_promotion = stored(&standby);
    wait_for("creates to resume", || stored(&standby) > at_promotion + 100);
    assert!(load.finish()("creates") > 200);

    // A new edge has only what the new primary has.
    std::mem::swap(&mut stack.postgres, &mut standby);
    assert!(links.check(stack.another_edge().address) > 300);
    assert_eq!(stack.edge.metric("feed_diverged"), 0.0);
}
