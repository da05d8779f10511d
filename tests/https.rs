//! HTTPS on the edge and on the writer, with certificates from files.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::version::{TLS12, TLS13};

use crate::harness::*;

const HOST: &str = "go.example";
const SHOP: &str = "https://shop.example/";

/// A stack whose edge also listens with TLS, and has the link `/sale`.
struct Https {
    stack: Stack,
    address: SocketAddr,
    ca: Ca,
    file: CertificateFile,
}

impl Https {
    fn start(edge_args: &[&str]) -> Self {
        Self::with_ca(Ca::new(), edge_args)
    }

    fn with_ca(ca: Ca, edge_args: &[&str]) -> Self {
        let (address, file) = (address(), ca.issue(&[HOST]));
        let stack = Stack::with(&[], &[edge_args, &file.args(), &["--tls-listen", &address.to_string()]].concat());
        Api::new(stack.writer.address, &stack.admin_key).create(json!({"long_url": SHOP, "custom_alias": "sale"}));
        Self { stack, address, ca, file }
    }

    fn connect(&self) -> TlsClient {
        self.ca.connector().connect(self.address, HOST)
    }
}

#[test]
fn both_versions_serve_links_and_the_api_and_resume_on_any_core() {
    let https = Https::start(&[]);
    let long_url = format!("{SHOP}{}", "x".repeat(30_000));
    let long = https.stack.api.shorten(&long_url);

    for version in [&TLS13, &TLS12] {
        let connector = TlsConnector::with_versions(&https.ca.root, &[version]);
        // Connections that stay open are spread over the cores.
        let mut clients = Vec::new();
        for number in 0..8 {
            let mut client = connector.connect(https.address, HOST);
            client.get("/sale").is(302).leads_to(SHOP);
            assert_eq!(client.is_resumed(), number > 0);
            assert_eq!(client.certificate(), https.file.der());
            clients.push(client);
        }

        let mut client = clients.pop().unwrap();
        client.send(
            format!("GET {long} HTTP/1.1\r\nHost: h\r\n\r\nGET /missing HTTP/1.1\r\nHost: h\r\n\r\n").repeat(100),
        );
        for _ in 0..100 {
            client.read().leads_to(&long_url);
            client.read().is(404);
        }
        let links = json!({"links": vec![json!({"long_url": long_url}); 30]}).to_string();
        assert!(client.request("POST", "/api/v1/bulk", &https.stack.api.headers, &links).is(200).body.len() > 900_000);

        // `is_closed` is false unless a `close_notify` comes before the end.
        client.request("GET", "/sale", "Connection: close\r\n", "").is(302);
        assert!(client.is_closed());

        // A client that has finished sending still gets its responses.
        let mut client = clients.pop().unwrap();
        client.send("GET /missing HTTP/1.1\r\nHost: h\r\n\r\n").0.get_mut().conn.send_close_notify();
        client.0.get_mut().flush().unwrap();
        client.0.get_ref().sock.shutdown(Shutdown::Write).unwrap();
        client.read().is(404);
        assert!(client.is_closed());
    }

    https.stack.api.expect_clicks("/sale", 18);
    let handshakes = |result| https.stack.edge.metric(&format!("tls_handshakes_total{{result=\"{result}\"}}"));
    assert_eq!(["full", "resumed", "failed"].map(handshakes), [2.0, 14.0, 0.0]);
}

#[test]
fn rubbish_and_plain_http_are_refused_cleanly() {
    let https = Https::start(&[]);
    let mut plain = Client::connect(https.address);
    plain.get("/sale").problem(400, "https://");
    assert!(plain.is_closed());

    let oversized_hello = [
        &b"\x16\x03\x01\x40\x00\x01\x00\xff\x00"[..],
        &[0; 0x3ffc],
        &[&b"\x16\x03\x01\x40\x00"[..], &[0; 0x4000]].concat().repeat(2),
    ]
    .concat();
    for (rubbish, alerts) in
        [(&b"\x00\x01\x02\x03\x04\x05"[..], 1), (b"\x16\x03\x01\x00\x05\x01\x00\x00\x01x", 1), (&oversized_hello, 0)]
    {
        let mut reply = Vec::new();
        Client::connect(https.address).send(rubbish).0.read_to_end(&mut reply).unwrap();
        assert!(reply.len() == 7 * alerts && reply.first().is_none_or(|&kind| kind == 21), "{reply:?}");
    }

    // A forged record, while a request is waiting for the writer.
    let mut client = https.connect();
    client.get("/sale").is(302);
    client.send("GET /api/v1/urls HTTP/1.1\r\nHost: h\r\n\r\n");
    client.0.get_mut().sock.write_all(&[&b"\x17\x03\x03\x00\x20"[..], &[0; 32]].concat()).unwrap();
    let error = client.0.read_to_end(&mut Vec::new()).unwrap_err();
    assert!(error.to_string().contains("BadRecordMac"), "{error}");

    https.connect().get("/sale").is(302);
    assert_eq!(https.stack.edge.metric("tls_handshakes_total{result=\"failed\"}"), 4.0);
}

#[test]
fn openssl_and_curl_get_the_certificate_for_their_name_and_kind_of_key() {
    let ca = Ca::new();
    let rsa = &rcgen::PKCS_RSA_SHA256;
    let wildcard = ca.issue(&["*.brand.example"]);
    let [both_rsa, only_rsa] = ["both.example", "rsa.example"].map(|name| ca.issue_with(&[name], rsa, |_| {}));
    let both_ecdsa = ca.issue(&["both.example"]);
    // The default domain's certificate comes last.
    let https = Https::with_ca(ca, &[&wildcard, &both_rsa, &only_rsa, &both_ecdsa].map(CertificateFile::args).concat());

    let s_client = |args: &[&str]| {
        run(command("openssl", &["s_client", "-connect", &https.address.to_string(), "-CAfile", &https.ca.root])
            .args(args))
    };
    let gets = |args: &[&str], file: &CertificateFile| {
        let printed = s_client(args).success();
        printed.contains(&fs::read_to_string(&file.cert).unwrap()) && printed.contains("Verification: OK")
    };
    wait_for("the edge to learn the default domain", || gets(&["-noservername"], &https.file));
    for (args, file) in [
        (&["-servername", "unknown.example"][..], &https.file),
        (&["-servername", "Shop.Brand.example"], &wildcard),
        (&["-servername", "a.shop.brand.example"], &https.file),
        (&["-servername", "rsa.example"], &only_rsa),
        (&["-servername", "both.example"], &both_ecdsa),
        (&["-servername", "both.example", "-sigalgs", "rsa_pss_rsae_sha256"], &both_rsa),
        (&["-servername", "both.example", "-tls1_2", "-cipher", "ECDHE-RSA-AES128-GCM-SHA256"], &both_rsa),
        // The first key share is of a kind that the edge lacks, so it asks for another.
        (&["-servername", HOST, "-groups", "X448:P-256"], &https.file),
    ] {
        assert!(gets(args, file), "{args:?}");
    }
    assert!(s_client(&["-alpn", "h2,http/1.1"]).success().contains("ALPN protocol: http/1.1"));
    s_client(&["-tls1_1", "-cipher", "DEFAULT@SECLEVEL=0"]).fails(1, "alert");

    let (ip, port) = (https.address.ip(), https.address.port());
    let mut curl = command(
        "curl",
        &["-sS", "--noproxy", "*", "--cacert", &https.ca.root, "-w", "%{http_version} %{redirect_url}"],
    );
    curl.args(["--resolve", &format!("{HOST}:{port}:{ip}"), &format!("https://{HOST}:{port}/sale")]);
    assert_eq!(run(&mut curl).success(), format!("1.1 {SHOP}"));
}

#[test]
fn a_changed_file_is_read_again_and_a_bad_one_is_refused() {
    let mut https = Https::start(&[]);
    let (file, renewed) = (&https.file, https.ca.issue(&[HOST]));
    let (first, mut open) = (file.der(), https.connect());

    fs::copy(&renewed.cert, &file.cert).unwrap();
    https.stack.edge.process.wait_for_log("before its issuers; the certificate that was read before stays");
    assert_eq!(https.connect().certificate(), first);
    // As Notepad saves it.
    fs::write(&file.key, format!("\u{feff}{}", fs::read_to_string(&renewed.key).unwrap().replace('\n', "\r\n")))
        .unwrap();
    wait_for("the new certificate", || https.connect().certificate() == renewed.der());
    open.get("/sale").is(302);

    let in_2020 = |params: &mut rcgen::CertificateParams| params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let expired = https.ca.issue_with(&[HOST], &rcgen::PKCS_ECDSA_P256_SHA256, in_2020);
    fs::rename(&expired.cert, &file.cert).unwrap();
    fs::rename(&expired.key, &file.key).unwrap();
    https.stack.edge.process.wait_for_log("expired at 2020-01-01");
    assert_eq!(https.connect().certificate(), renewed.der());

    let dir = scratch();
    let data_dir = dir.path().to_str().unwrap();
    for server in [
        &["serve", "--data-dir", data_dir][..],
        &["edge", "--data-dir", data_dir, "--writer", "unix:none", "--key", "k"],
        &["writer", "--database-url", &https.stack.database_url, "--public-url", PUBLIC_URL],
    ] {
        let start =
            |args: &[&str]| run(command(CAROM, server).args(["--tls-listen", &address().to_string()]).args(args));
        start(&["--tls-cert", &renewed.cert]).fails(2, "one --tls-key for each --tls-cert");
        for (cert, key, cause) in [
            ("missing.pem", &renewed.key, "cannot read --tls-cert missing.pem"),
            (&renewed.key, &renewed.cert, "are the two files swapped?"),
            (&renewed.cert, &renewed.cert, "there is no PEM private key"),
            (&renewed.cert, &file.key, "the key does not belong"),
        ] {
            start(&["--tls-cert", cert, "--tls-key", key]).fails(1, cause);
        }
    }
    run(&mut command(CAROM, &["serve", "--data-dir", data_dir, "--tls-listen", ":1"])).fails(2, "needs certificates");
}

#[test]
fn a_links_password_is_asked_for_over_https() {
    let https = Https::start(&["--proxy-protocol", "--trusted-proxy", "127.0.0.0/8"]);
    let from_outside = |address| {
        let mut connection = Client::connect(address);
        connection.send("PROXY TCP4 192.0.2.1 192.0.2.200 1000 80\r\n");
        connection
    };
    let admin = Api::new(https.stack.writer.address, &https.stack.admin_key);
    admin.create(json!({"long_url": SHOP, "custom_alias": "plans", "password": "sesame", "forward_path": true}));

    from_outside(https.stack.edge.address).get("/plans/a?b=c").is(302).leads_to("https://go.example/plans/a?b=c");
    let mut encrypted = https.ca.connector().handshake(from_outside(https.address), HOST).unwrap();
    assert!(encrypted.get("/plans/a?b=c").is(200).body.contains("type=\"password\""));
    encrypted.request("POST", "/plans/a?b=c", "", "password=sesame").is(303).leads_to("https://shop.example/a");
}

#[test]
fn behind_a_balancer_plain_http_gets_short_links_in_one_hop_and_neither_the_api_nor_the_console() {
    let behind_balancer = ["--proxy-protocol", "--trusted-proxy", "127.0.0.0/8,198.51.100.0/24"];
    let https = Https::start(&behind_balancer);
    let from = |client: &str, address| {
        let mut connection = Client::connect(address);
        connection.send(format!("PROXY TCP4 {client} 192.0.2.200 1000 80\r\n"));
        connection
    };
    let (key, admin) = (&https.stack.api.headers, Api::new(https.stack.writer.address, &https.stack.admin_key));
    let sign_in = format!("key={}", https.stack.admin_key);
    let form = "Sec-Fetch-Site: same-origin\r\nContent-Type: application/x-www-form-urlencoded\r\n";

    let mut plain = from("192.0.2.1", https.stack.edge.address);
    plain.get("/sale").leads_to(SHOP);
    plain.get("/robots.txt").is(200);
    for target in ["/api/v1/urls", "http://go.example/api/v1/keys", "/-/keys"] {
        plain.request("GET", target, key, "").problem(403, "https://go.example");
    }
    plain.request("POST", "/api/v1/urls", key, &json!({"long_url": SHOP}).to_string()).is(403);
    plain.get("/yourls-api.php?action=stats&signature=k").is(403);
    assert_eq!(plain.request("POST", "/-/sign-in", form, &sign_in).is(403).header("set-cookie"), None);
    for target in ["/", "/-/keys?a=b", "/api/v1/openapi.json"] {
        let response = plain.get(target).is(308).leads_to(&format!("https://go.example{target}"));
        assert_eq!(response.header("cache-control"), Some("private, no-store"));
    }
    assert_eq!(https.stack.links_stored(), 1);

    admin.post("domains", json!({"host": "brand.example", "root_url": SHOP})).is(201);
    // A miss waits for the feed.
    plain.get("/never-a-link").is(404);
    plain.request("GET", "/", "Host: brand.example\r\n", "").leads_to(SHOP);

    for client in ["127.0.0.1", "198.51.100.7"] {
        from(client, https.stack.edge.address).request("GET", "/api/v1/urls", key, "").is(200);
    }
    let mut encrypted = https.ca.connector().handshake(from("192.0.2.1", https.address), HOST).unwrap();
    encrypted.get("/sale").leads_to(SHOP);
    encrypted.request("GET", "/api/v1/urls", key, "").is(200);
    assert!(
        encrypted.request("POST", "/-/sign-in", form, &sign_in).header("set-cookie").unwrap().ends_with("; Secure")
    );

    // An edge with no TLS listener is behind a balancer that ends TLS.
    let edge = Edge::launch(&[https.stack.writer.address], &https.stack.edge_key, &behind_balancer).ready();
    from("192.0.2.1", edge.address).request("GET", "/api/v1/urls", key, "").is(200);
}

/// The network namespace has an address that is not a loopback one, and all ports are free in it.
#[test]
#[ignore = "needs root"]
fn serve_listens_on_every_address_and_keeps_its_api_from_other_machines_plain_requests() {
    let (ca, dir) = (Ca::new(), scratch());
    let (file, data_dir) = (ca.issue(&[HOST]), dir.path().join("data"));
    let set_up = "ip link set lo up && ip address add 192.0.2.1/32 dev lo && exec \"$@\"";
    let mut serve =
        command("unshare", &["--net", "sh", "-c", set_up, "sh", CAROM, "serve", "--public-url", PUBLIC_URL]);
    serve.args(["--listen", ":80", "--tls-listen", ":443"]).args(file.args()).env("CAROM_DATA_DIR", &data_dir);
    let mut serve = Process::start(&mut serve, dir.path().join("log"));
    serve.wait_for_log("a-long-address");

    let inside = |args: &[&str]| {
        let mut command = command("nsenter", &["--net", "--target", &serve.pid().to_string()]);
        run(command.args(args).env("CAROM_DATA_DIR", &data_dir)).success()
    };
    inside(&[CAROM, "shorten", SHOP, "--alias", "sale"]);
    let key = format!("Authorization: Bearer {}", fs::read_to_string(data_dir.join("admin.key")).unwrap().trim());
    let status = |ip: &str, url: &str| {
        let (to, output) = (format!("::{ip}:"), ["-o", "/dev/null", "-w", "%{http_code}"]);
        inside(
            &[
                &["curl", "-sS", "--noproxy", "*", "--cacert", &ca.root, "--connect-to", &to, "-H", &key, url][..],
                &output,
            ]
            .concat(),
        )
    };

    let urls = [
        "http://go.example/sale",
        "https://go.example/sale",
        "http://go.example/api/v1/urls",
        "https://go.example/api/v1/urls",
    ];
    assert_eq!(urls.map(|url| status("192.0.2.1", url)), ["302", "302", "403", "200"]);
    assert_eq!(urls.map(|url| status("127.0.0.1", url)), ["302", "302", "200", "200"]);
    if fs::exists("/proc/net/if_inet6").unwrap() && inside(&["cat", "/proc/net/if_inet6"]).contains("lo") {
        assert_eq!(urls.map(|url| status("[::1]", url)), ["302", "302", "200", "200"]);
    }
    assert!(serve.stop(Signal::TERM).success());
}

#[test]
fn stalled_handshakes_make_room_for_new_ones() {
    let https = Https::start(&["--cores", "0", "--connections-max", "64"]);
    let mut hello = Vec::new();
    https.ca.connector().session(HOST).write_tls(&mut hello).unwrap();
    let mut open = https.connect();

    let mut stalled = Vec::new();
    for _ in 0..100 {
        let mut client = Client::connect(https.address);
        client.send(&hello).0.get_ref().peek(&mut [0]).unwrap();
        stalled.push(client);
    }
    open.get("/sale").is(302);
    https.connect().get("/sale").is(302);

    assert!(https.stack.edge.metric("tls_handshakes_total{result=\"abandoned\"}") > 0.0);
    assert!(https.stack.edge.metric("connections{loop=\"0\"}") <= 34.0);
    stalled[0].0.read_to_end(&mut Vec::new()).unwrap();
}

/// Connections that are caught at each stage of a request.
struct InProgress {
    idle: TlsClient,
    in_handshake: TlsClient,
    in_head: TlsClient,
    in_body: TlsClient,
}

impl InProgress {
    const BODY: &str = r#"{"long_url": "https://shop.example/"}"#;

    fn begin(https: &Https) -> Self {
        let [mut idle, mut in_head, mut in_body] = [(); 3].map(|()| https.connect());
        idle.get("/robots.txt").is(200);
        in_head.send("GET /robots.txt HTTP/1.1\r\nHo");
        let (key, len) = (&https.stack.api.headers, Self::BODY.len());
        in_body.send(format!("POST /api/v1/urls HTTP/1.1\r\nHost: h\r\n{key}Content-Length: {len}\r\n\r\n"));

        let socket = Client::connect(https.address).0.into_inner();
        let mut stream = rustls::StreamOwned::new(https.ca.connector().session(HOST), socket);
        stream.conn.write_tls(&mut stream.sock).unwrap();
        stream.sock.peek(&mut [0]).unwrap();
        Self { idle, in_handshake: Client(std::io::BufReader::new(stream)), in_head, in_body }
    }

    /// The idle connection is closed first, which shows that the edge has begun to stop.
    fn finish(mut self, meanwhile: impl FnOnce()) {
        assert!(self.idle.is_closed());
        meanwhile();

        self.in_handshake.get("/robots.txt").is(200);
        self.in_head.send("st: h\r\n\r\n").read().is(200);
        self.in_body.send(Self::BODY).read().is(201);
        assert!(self.in_handshake.is_closed() && self.in_head.is_closed() && self.in_body.is_closed());
    }
}

#[test]
fn an_upgrade_cuts_off_a_later_client_that_stalls() {
    let https = Https::start(&[]);
    let in_progress = InProgress::begin(&https);
    https.stack.edge.process.signal(Signal::USR2);
    let mut stalled = None;
    in_progress.finish(|| {
        stalled.insert(https.connect()).send("GET /sale HTTP/1.1\r\nHo");
    });

    // Left alone, it would get a 408.
    assert_eq!(stalled.unwrap().try_status(), None);
    https.connect().get("/sale").is(302);
    assert_eq!(https.stack.edge.process.log().matches("loop 0 uses").count(), 2);
}

#[test]
fn an_edge_that_has_no_certificates_is_not_ready_until_a_writer_has_answered() {
    let mut stack = Stack::start();
    stack.edge =
        Edge::launch(&[stack.writer.address], &stack.edge_key, &["--tls-listen", &address().to_string()]).ready();
    let readiness = |edge: &Edge| Client::connect(edge.admin).get("/readyz").status;
    wait_for("the edge to be ready", || readiness(&stack.edge) == 200);

    assert!(stack.edge.process.stop(Signal::TERM).success());
    stack.writer.process.kill();
    let _ = fs::remove_dir_all(stack.edge.data("certificates"));
    stack.edge.restart();
    stack.edge.process.wait_for_log("cannot get certificates");
    stack.edge.process.wait_for_log("the edge is ready");
    assert_eq!(readiness(&stack.edge), 503);

    stack.writer.restart();
    wait_for("the edge to be ready again", || readiness(&stack.edge) == 200);
}

#[test]
fn an_upgrade_and_a_drain_fail_no_request_that_had_begun() {
    let mut https = Https::start(&[]);
    let mut plain = https.stack.edge.connect();
    let is_done = AtomicBool::new(false);

    let clicks = std::thread::scope(|scope| {
        let visitor = scope.spawn(|| {
            let mut clicks = 0;
            while !is_done.load(Ordering::Relaxed) {
                https.connect().get("/sale").leads_to(SHOP);
                clicks += 1;
            }
            clicks
        });
        // The visitor must stop even if an upgrade fails.
        let upgrades = scope.spawn(|| {
            for round in 1..=3 {
                let in_progress = InProgress::begin(&https);
                https.stack.edge.process.signal(Signal::USR2);
                in_progress.finish(|| drop(https.connect().get("/robots.txt").is(200)));
                wait_for("the upgrade", || https.stack.edge.process.log().matches("the edge is ready").count() > round);
                plain.get("/robots.txt").is(200);
            }
        });
        let upgraded = upgrades.join();
        is_done.store(true, Ordering::Relaxed);
        upgraded.unwrap();
        visitor.join().unwrap()
    });
    https.stack.expect_clicks(clicks);

    let in_progress = InProgress::begin(&https);
    https.stack.edge.process.signal(Signal::TERM);
    in_progress.finish(|| {});
    assert!(https.stack.edge.process.wait().success());
}
