//! Automatic certificates from Pebble, and how they and the ticket secrets reach the edges.

use std::fs;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use rustls::pki_types::CertificateDer;
use sha2::{Digest, Sha256};
use x509_cert::der::{Decode, Encode};

use crate::harness::*;

const HOST: &str = "go.example";
const SHOP: &str = "https://shop.example/";
const DAY_SECONDS: i64 = 24 * 3600;

/// A stack whose edge listens with TLS, and is where Pebble validates hosts. Its own writer has no `--acme`.
fn stack_for(pebble: &Pebble) -> (Stack, SocketAddr) {
    let tls = address();
    (Stack::with(&[], &["--listen", &pebble.http.to_string(), "--tls-listen", &tls.to_string()]), tls)
}

fn acme_writer(pebble: &Pebble, stack: &Stack, directory: &str, args: &[&str]) -> (Writer, Api) {
    let args = [&["--acme", "--acme-directory", directory], args].concat();
    let writer = Writer::start_with(pebble.carom(), &stack.database_url, &args);
    let api = Api::new(writer.address, &stack.admin_key);
    (writer, api)
}

#[track_caller]
fn wait_for_state(api: &Api, host: &str, state: &str) -> Value {
    let mut shown = Value::Null;
    wait_for(&format!("{host} to be {state}"), || {
        shown = api.get(&format!("certificates/{host}")).is(200).json();
        shown["state"] == state
    });
    shown
}

fn renew(api: &Api, host: &str) -> Response {
    api.call("POST", &format!("certificates/{host}/renew"), "")
}

fn seconds(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
}

/// The certificate at `address`, if Pebble issued it for `host`.
fn served(pebble: &Pebble, address: SocketAddr, host: &str) -> Option<CertificateDer<'static>> {
    pebble.connector().try_connect(address, host).ok().map(|client| client.certificate())
}

#[track_caller]
fn wait_for_new(
    pebble: &Pebble,
    address: SocketAddr,
    host: &str,
    old: Option<&CertificateDer>,
) -> CertificateDer<'static> {
    let mut found = None;
    wait_for(&format!("a new certificate for {host}"), || {
        found = served(pebble, address, host);
        found.is_some() && found.as_ref() != old
    });
    found.unwrap()
}

/// Whether a client that sends no name gets a valid certificate for the default domain.
fn serves_default_without_a_name(connector: TlsConnector, address: SocketAddr) -> bool {
    let mut config = rustls::ClientConfig::clone(&connector.0);
    config.enable_sni = false;
    TlsConnector(Arc::new(config)).try_connect(address, HOST).is_ok()
}

fn resumes(connector: TlsConnector, first: SocketAddr, second: SocketAddr) -> bool {
    connector.connect(first, HOST).get("/robots.txt");
    connector.connect(second, HOST).is_resumed()
}

fn files_with(dir: &Path, bytes: impl AsRef<[u8]>) -> Vec<PathBuf> {
    let has_bytes = |file: Vec<u8>| memchr::memmem::find(&file, bytes.as_ref()).is_some();
    let files = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    files.filter(|path| !path.ends_with("new") && fs::read(path).is_ok_and(has_bytes)).collect()
}

fn public_key(certificate: &CertificateDer) -> x509_cert::spki::SubjectPublicKeyInfoOwned {
    x509_cert::Certificate::from_der(certificate).unwrap().tbs_certificate.subject_public_key_info
}

#[test]
fn a_fleet_orders_each_certificate_once_and_every_edge_serves_it_even_with_everything_down() {
    let pebble = Pebble::start();
    let (mut stack, first_tls) = stack_for(&pebble);
    let (second_tls, writer_tls) = (address(), address());
    let managed = ["--management-host=admin.example", "--acme-email=ops@example.com"];
    let (mut first_writer, api) = acme_writer(&pebble, &stack, &pebble.directory, &managed);
    let listen = format!("--tls-listen={writer_tls}");
    let (mut second_writer, _) = acme_writer(&pebble, &stack, &pebble.directory, &[managed[0], managed[1], &listen]);
    let api = api.with("Host: admin.example");

    // The new domain is validated at the second edge, on a host that is not the management host.
    let (http, listen) = (format!("--listen={}", pebble.other_http(0)), format!("--tls-listen={second_tls}"));
    let mut second = Edge::launch(&[second_writer.address], &stack.edge_key, &[managed[0], &http, &listen]).ready();
    pebble.point("brand.example", pebble.other_http(0));
    api.post("domains", json!({"host": "brand.example", "not_found_url": SHOP, "keep_path": true})).is(201);
    api.post("domains", json!({"host": "192.0.2.7"})).is(201);
    let sale = api.create(json!({"long_url": SHOP, "domain": "brand.example"}));

    let hosts = ["admin.example", "brand.example", HOST];
    for host in hosts {
        let certificate = wait_for_new(&pebble, first_tls, host, None);
        assert_eq!(public_key(&certificate).subject_public_key.raw_bytes().len(), 65, "a P-256 point");
        for address in [second_tls, writer_tls] {
            assert_eq!(wait_for_new(&pebble, address, host, None), certificate);
        }
    }
    assert_eq!(served(&pebble, first_tls, "unknown.example"), None);
    assert_eq!((pebble.orders(), pebble.accounts()), (3, 1));
    assert_eq!(stack.postgres.sql("SELECT email FROM acme_accounts"), "ops@example.com");

    let list = stack.carom(&["certificates", "list", "--json"]).success();
    assert!(!list.contains("PRIVATE KEY"));
    let list = list.parse::<Value>().unwrap()["certificates"].take();
    assert_eq!(Vec::from_iter(list.as_array().unwrap().iter().map(|shown| &shown["host"])), hosts);
    assert!(list[0]["issuer"].as_str().unwrap().contains("Pebble"));
    let left_at_renewal = seconds(&list[0]["expires_at"]) - seconds(&list[0]["next_attempt_at"]);
    assert!((left_at_renewal - 15 * DAY_SECONDS).abs() < 5, "{list}");

    // A token of no order is a 404, and is neither the not-found target nor sent to HTTPS.
    let unknown = format!("/.well-known/acme-challenge/{}", "a".repeat(43));
    second.get_on("brand.example", &unknown).problem(404, "challenge");
    let exposed = "Host: brand.example\r\nCarom-Exposed: 1\r\n";
    Client::connect(first_writer.address).request("GET", &unknown, exposed, "").problem(404, "challenge");

    let old = served(&pebble, second_tls, HOST);
    stack.postgres.sql("UPDATE certificates SET order_at = now() WHERE host = 'go.example'");
    let renewed = wait_for_new(&pebble, second_tls, HOST, old.as_ref());
    assert_ne!(public_key(&renewed), public_key(&old.unwrap()));
    assert_eq!(pebble.orders(), 4);

    assert!(resumes(pebble.connector(), first_tls, second_tls) && resumes(pebble.connector(), second_tls, writer_tls));
    let dir = second.data("certificates");
    for secret in stack.postgres.sql("SELECT encode(secret, 'hex') FROM ticket_secrets").lines() {
        assert!(files_with(&dir, hex::decode(secret).unwrap()).is_empty());
    }

    api.post("domains", json!({"host": "gone.example"})).is(201);
    wait_for("the key to be saved", || !files_with(&dir, "gone.example").is_empty());
    api.delete("domains/gone.example").is(204);
    wait_for("the key to go", || files_with(&dir, "gone.example").is_empty());
    assert_eq!(served(&pebble, second_tls, "gone.example"), None);
    assert_eq!(stack.postgres.sql("SELECT pem IS NULL FROM certificates WHERE host = 'gone.example'"), "t");
    api.get("certificates/gone.example").problem(404, "registered domains");

    let damaged = files_with(&dir, "admin.example").remove(0);
    assert_eq!([&dir, &damaged].map(|path| path.metadata().unwrap().permissions().mode() & 0o777), [0o700, 0o600]);
    for writer in [&mut stack.writer, &mut first_writer, &mut second_writer] {
        writer.process.kill();
    }
    second.process.kill();
    fs::write(&damaged, &fs::read(&damaged).unwrap()[..500]).unwrap();
    second.restart();
    let mut client = pebble.connector().connect(second_tls, "brand.example");
    client.request("GET", &sale, "Host: brand.example\r\n", "").is(302).leads_to(SHOP);
    assert!(serves_default_without_a_name(pebble.connector(), second_tls));
    assert!(second.process.log().contains("it is damaged"));
    assert_eq!(served(&pebble, second_tls, "admin.example"), None);

    second_writer.restart();
    wait_for_new(&pebble, second_tls, "admin.example", None);
    assert_eq!(pebble.orders(), 5);
}

#[test]
fn a_failing_host_or_ca_shows_its_error_and_renew_cannot_exceed_the_limits() {
    let mut pebble = Pebble::stopped();
    let (mut stack, tls) = stack_for(&pebble);
    stack.carom(&["certificates", "renew", HOST]).fails(1, "without --acme");
    let (_writer, api) = acme_writer(&pebble, &stack, &pebble.directory, &[]);
    stack.edge.address = api.address;

    let error = wait_for_state(&api, HOST, "failing")["error"].take();
    assert!(error.as_str().unwrap().contains("cannot reach the CA"), "{error}");
    pebble.restart();
    let first = wait_for_new(&pebble, tls, HOST, None);

    for host in ["fixed.example", "wrong.example"] {
        pebble.point(host, pebble.other_http(0));
        api.post("domains", json!({"host": host})).is(201);
    }
    let shown = wait_for_state(&api, "fixed.example", "failing");
    assert!(shown["error"].as_str().unwrap().contains("connection refused"), "{shown}");
    assert!(seconds(&shown["next_attempt_at"]) <= unix_seconds() + 300 && shown["expires_at"].is_null());
    wait_for("the metric", || stack.edge.metric("certificates_failing") == 2.0);
    let table = stack.carom(&["certificates", "list", "--failing"]).success();
    assert!(
        table.contains("wrong.example") && table.contains("connection refused") && !table.contains(HOST),
        "{table}"
    );

    pebble.point("fixed.example", pebble.http);
    assert!(stack.carom(&["certificates", "renew", "fixed.example"]).success().contains("valid"));
    stack.carom(&["certificates", "renew", "wrong.example"]).fails(1, "connection refused");

    // However often an admin asks, a host gets five failed orders or four certificates.
    let refusals = std::thread::scope(|scope| {
        let ask = |host: &'static str| {
            let api = &api;
            scope.spawn(move || {
                wait_for("the limit", || renew(api, host).status == 429);
                renew(api, host).problem(429, "rate limits").header("retry-after").unwrap().parse::<i64>().unwrap()
            })
        };
        ["wrong.example", "fixed.example"].map(ask).map(|asking| asking.join().unwrap())
    });
    assert!(refusals[0] > 300 && refusals[1] > DAY_SECONDS, "{refusals:?}");
    assert_eq!(stack.postgres.sql("SELECT failures FROM certificates WHERE host = 'wrong.example'"), "5");

    // Removing a domain and adding it again does not reset its limit.
    api.delete("domains/fixed.example").is(204);
    api.get("certificates/fixed.example").is(404);
    api.post("domains", json!({"host": "fixed.example"})).is(201);
    renew(&api, "fixed.example").is(429);
    assert!(
        seconds(&wait_for_state(&api, "fixed.example", "waiting")["next_attempt_at"]) > unix_seconds() + DAY_SECONDS
    );

    // The CA comes back without the account.
    pebble.stop();
    stack.carom(&["certificates", "renew", "default"]).fails(1, "cannot reach the CA");
    assert_eq!(served(&pebble, tls, HOST), Some(first));
    pebble.restart();
    wait_for_new(&pebble, tls, HOST, None);
}

#[test]
fn a_killed_writers_order_is_taken_over_and_a_slow_host_holds_up_no_other() {
    let pebble = Pebble::start();
    let (stack, tls) = stack_for(&pebble);
    let (mut killed, api) = acme_writer(&pebble, &stack, &pebble.directory, &[]);

    let silent = TcpListener::bind(pebble.other_http(0)).unwrap();
    pebble.point("slow.example", pebble.other_http(0));
    api.post("domains", json!({"host": "slow.example"})).is(201);
    silent.set_nonblocking(true).unwrap();
    let mut validations = Vec::new();
    wait_for("the validation", || {
        validations.extend(silent.accept());
        !validations.is_empty()
    });

    api.post("domains", json!({"host": "quick.example"})).is(201);
    wait_for_state(&api, "quick.example", "valid");
    assert_eq!(renew(&api, "slow.example").is(202).json()["state"], "ordering");
    killed.process.kill();

    pebble.point("slow.example", pebble.http);
    let (_writer, _) = acme_writer(&pebble, &stack, &pebble.directory, &[]);
    wait_for_new(&pebble, tls, "slow.example", None);
    assert_eq!((pebble.orders(), pebble.accounts()), (4, 1));
}

#[test]
fn thousands_of_new_domains_share_the_accounts_budget_and_the_newest_goes_first() {
    let pebble = Pebble::start();
    let (stack, _) = stack_for(&pebble);
    let writers = [(); 2].map(|()| acme_writer(&pebble, &stack, &pebble.directory, &[]));
    let api = &writers[0].1;
    wait_for_state(api, HOST, "valid");

    let started = Instant::now();
    let leave_tokens = |tokens: i64| {
        let sql = format!("UPDATE acme_accounts SET orders_refilled_at = now() + (250 - {tokens}) * interval '40 s'");
        stack.postgres.sql(&sql)
    };
    leave_tokens(3);
    stack.postgres.change(
        "INSERT INTO domains (host, rev) SELECT 'd' || n || '.example', nextval('revs') FROM generate_series(1, 2000) AS n",
    );
    wait_for("three more certificates", || stack.edge.metric("certificates_managed") >= 4.0);

    api.post("domains", json!({"host": "urgent.example"})).is(201);
    api.get("certificates/urgent.example").is(200);
    leave_tokens(1);
    wait_for_state(api, "urgent.example", "valid");
    assert!(pebble.orders() as u64 <= 5 + started.elapsed().as_secs() / 40, "{} orders", pebble.orders());

    let page = api.get("certificates").is(200).json();
    assert_eq!(page["certificates"].as_array().unwrap().len(), 100);
    assert_eq!(page["next_cursor"], page["certificates"][99]["host"]);
    assert_eq!(stack.carom(&["certificates"]).success().lines().count(), 1 + 2002);
    api.get("certificates?limit=1001").problem(400, "limit");
    api.get("certificates?cursor=%00").problem(400, "cursor");
    renew(api, "a%20b").problem(400, "not a host name");
}

/// Debian's Pebble has no renewal information and no rate limits, so a mock adds them to its directory.
#[test]
fn the_cas_renewal_window_and_retry_after_are_followed() {
    let mut pebble = Pebble::stopped();
    pebble.reuses_validations = true;
    pebble.restart();
    let (stack, tls) = stack_for(&pebble);
    let at = |seconds: i64| jiff::Timestamp::from_second(seconds).unwrap();
    let window_start = unix_seconds() + 20 * DAY_SECONDS;
    let is_urgent = Arc::new(AtomicBool::new(false));
    let directory = Arc::new(Mutex::new(pebble.endpoints()));

    let (is_urgent_once, endpoints) = (is_urgent.clone(), directory.clone());
    let mock = Mock::start(move |request| match request.url.path() {
        "/dir" => ("200 OK", endpoints.lock().unwrap().to_string().into()),
        "/busy" => ("503 Service Unavailable\r\nRetry-After: 2", "<h1>Busy</h1>".into()),
        "/order" => {
            let problem =
                json!({"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too\u{1b}many", "status": 429});
            ("429 Too Many Requests\r\nRetry-After: 50000", problem.to_string().into())
        }
        _ => {
            let start = if is_urgent_once.swap(false, SeqCst) { unix_seconds() - DAY_SECONDS } else { window_start };
            let info = json!({"suggestedWindow": {"start": at(start), "end": at(start + 3600)}});
            ("200 OK\r\nRetry-After: 7200", info.to_string().into())
        }
    });
    directory.lock().unwrap()["renewalInfo"] = format!("{}/info", mock.url()).into();

    // A certificate from another directory, as from a staging CA, is replaced.
    let (staging, _) = acme_writer(&pebble, &stack, &pebble.directory, &[]);
    let staged = wait_for_new(&pebble, tls, HOST, None);
    drop(staging);
    let (_writer, api) = acme_writer(&pebble, &stack, &format!("{}/dir", mock.url()), &[]);
    let first = wait_for_new(&pebble, tls, HOST, Some(&staged));

    let wait_for_schedule = || {
        let next = || seconds(&api.get("certificates/default").json()["next_attempt_at"]);
        wait_for("a renewal in the window", || (window_start..window_start + 3600).contains(&next()));
    };
    wait_for_schedule();
    let check_in = stack.postgres.sql("SELECT extract(epoch FROM check_at - now())::int FROM certificates");
    assert!((7000..=7200).contains(&check_in.parse::<i64>().unwrap()), "{check_in}");

    // The CA asks for a renewal at once, as it does before it revokes a certificate.
    is_urgent.store(true, SeqCst);
    stack.postgres.sql("UPDATE certificates SET check_at = now()");
    let second = wait_for_new(&pebble, tls, HOST, Some(&first));
    wait_for_schedule();
    assert_eq!(pebble.validations(), 2, "one for each directory's account");

    directory.lock().unwrap()["newOrder"] = format!("{}/busy", mock.url()).into();
    renew(&api, HOST).is(202);
    assert_eq!(wait_for_state(&api, HOST, "failing")["error"], "the CA answered 503 Service Unavailable");

    directory.lock().unwrap()["newOrder"] = format!("{}/order", mock.url()).into();
    wait_for("the retry", || api.get("certificates/default").body.contains("rateLimited"));
    let shown = wait_for_state(&api, HOST, "failing");
    assert_eq!(shown["error"], "the CA reports: too many (rateLimited)");
    assert!(seconds(&shown["next_attempt_at"]) > unix_seconds() + 49_000);
    renew(&api, HOST).problem(429, "rate limits");

    let orders = Vec::from_iter(mock.received().into_iter().filter(|request| request.url.path() == "/order"));
    let payload = BASE64_URL_SAFE_NO_PAD.decode(orders[0].json()["payload"].as_str().unwrap()).unwrap();
    let replaces = serde_json::from_slice::<Value>(&payload).unwrap()["replaces"].take();
    let serial = x509_cert::Certificate::from_der(&second).unwrap().tbs_certificate.serial_number;
    assert_eq!(replaces.as_str().unwrap().split_once('.').unwrap().1, BASE64_URL_SAFE_NO_PAD.encode(serial.as_bytes()));
    assert_eq!(orders.len(), 1);
}

/// One of this machine's own IPv4 addresses that is not loopback.
fn network_address() -> IpAddr {
    let routes = fs::read_to_string("/proc/net/fib_trie").unwrap();
    let lines = Vec::from_iter(routes.lines());
    let local = lines.windows(2).filter(|pair| pair[1].contains("/32 host LOCAL"));
    let mut addresses = local.filter_map(|pair| pair[0].rsplit(' ').next()?.parse::<IpAddr>().ok());
    addresses.find(|address| !address.is_loopback()).expect("this test needs an IPv4 address besides loopback")
}

/// Relays connections to `target` so that they do not come from a loopback address. Nothing leaves this machine.
fn relay_as_if_remote(target: SocketAddr) -> SocketAddr {
    let (listener, source) = (TcpListener::bind(address()).unwrap(), SocketAddr::new(network_address(), 0));
    let relay = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let far = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
            far.bind(&source.into()).unwrap();
            if far.connect(&target.into()).is_err() {
                continue;
            }
            let far = TcpStream::from(far);
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                std::thread::spawn(move || {
                    let _ = std::io::copy(&mut from, &mut to);
                    let _ = to.shutdown(std::net::Shutdown::Both);
                });
            }
        }
    });
    relay
}

#[test]
fn keys_reach_a_remote_edge_only_over_tls_and_old_ticket_secrets_are_deleted() {
    let (ca, writer_tls) = (Ca::new(), address());
    let [own, other, default] = [&*writer_tls.ip().to_string(), "other.test", HOST].map(|name| ca.issue(&[name]));
    let stack = Stack::with(&[&own.args()[..], &["--tls-listen", &writer_tls.to_string()]].concat(), &[]);

    // Enough for several pages.
    let file = ca.issue(&["*.many.example"]);
    let pem = [file.cert, file.key].map(|path| fs::read_to_string(path).unwrap()).concat();
    stack.postgres.change(&format!(
        "INSERT INTO domains (host, rev) SELECT 'd' || n || '.many.example', nextval('revs') FROM generate_series(1, 4000) AS n;
         INSERT INTO certificates (host, pem, expires_at, changed_at) SELECT host, '{pem}', now() + interval '1 day', now()
         FROM domains WHERE id <> 0;
         UPDATE certificates_version SET version = DEFAULT"
    ));

    let launch = |writer: String| {
        let (mut carom, tls) = (command(CAROM, &[]), address());
        carom.env("SSL_CERT_FILE", &ca.root);
        let listen = tls.to_string();
        let args = [other.args(), default.args(), ["--writer", &writer, "--tls-listen", &listen]].concat();
        (Edge::launch_with(carom, scratch(), &[], &stack.edge_key, &args).ready(), tls)
    };
    let (mut plain, plain_tls) = launch(format!("http://{}", relay_as_if_remote(stack.writer.address)));
    plain.process.wait_for_log("does not send private keys over plain HTTP");
    wait_for("the metric", || plain.metric("certificates_withheld") == 1.0);

    // A new edge is not ready until it has every certificate.
    let (private, private_tls) = launch(format!("https://{}", relay_as_if_remote(writer_tls)));
    wait_for("readiness", || Client::connect(private.admin).get("/readyz").status == 200);
    for number in 1..=20 {
        ca.connector().connect(private_tls, &format!("d{number}.many.example"));
    }
    wait_for("all to be saved", || private.metric("certificates_managed") == 4000.0);
    assert_eq!((plain.metric("certificates_managed"), private.metric("certificates_withheld")), (0.0, 0.0));
    assert!(serves_default_without_a_name(ca.connector(), plain_tls));
    assert!(!resumes(ca.connector(), private_tls, plain_tls));

    let (_local, local_tls) = launch(format!("http://{}", stack.writer.address));
    wait_for("resumption without --acme", || resumes(ca.connector(), private_tls, local_tls));

    // Two days pass for the ticket secrets, and for one certificate, which nothing renews without --acme.
    let secrets =
        || stack.postgres.sql("SELECT period - (extract(epoch FROM now()) / 21600)::int > -3 FROM ticket_secrets");
    stack.postgres.sql("UPDATE ticket_secrets SET period = period - 8");
    wait_for("new secrets in place of the old", || secrets().starts_with("t\nt") && !secrets().contains('f'));
    stack.postgres.sql("UPDATE certificates SET expires_at = now() WHERE host = 'd1.many.example'");
    stack.api.delete("domains/d2.many.example").is(204);
    wait_for("both to go", || private.metric("certificates_managed") == 3998.0);
}

#[test]
fn serve_with_acme_has_a_console_over_https_and_keeps_its_certificates_through_a_restore() {
    let (mut pebble, tls, dir) = (Pebble::start(), address(), scratch());
    let (data_dir, backup) = (dir.path().join("data"), dir.path().join("carom.backup").display().to_string());
    let public_url = format!("https://{HOST}:{}", tls.port());
    let serve = |pebble: &Pebble, data_dir: &Path, more: &[&str]| {
        let (http, tls) = (pebble.http.to_string(), tls.to_string());
        let args = ["--acme", "--public-url", &public_url, "--listen", &http, "--tls-listen", &tls];
        let args = [&args[..], &["--acme-directory", &pebble.directory], more].concat();
        Serve::start_with(pebble.carom(), data_dir.into(), scratch(), &args)
    };
    let carom = |args: &[&str]| run(command(CAROM, args).arg("--data-dir").arg(&data_dir)).success();

    let running = serve(&pebble, &data_dir, &[]);
    let backed_up = wait_for_new(&pebble, tls, HOST, None);
    let sale = running.api().shorten(SHOP);
    carom(&["backup", &backup]);
    let dump = run(&mut shell(&format!("tar -xOf {backup} database.dump | pg_restore --data-only -f -"), dir.path()));
    let dump = dump.success();
    assert!(dump.contains("PRIVATE KEY") && !dump.contains("ticket_secrets"));

    let mut client = pebble.connector().connect(tls, HOST);
    client.get(&sale).leads_to(SHOP);
    let issuer = public_key(&client.0.get_ref().conn.peer_certificates().unwrap()[1]).to_der().unwrap();
    let browser = Browser::trusting(&BASE64_STANDARD.encode(Sha256::digest(issuer)), HOST, tls.ip());
    browser.open(&carom(&["login-link"]));
    browser.follow("main button");
    browser.open(&format!("{public_url}/-/admin/domains"));
    assert_eq!(browser.evaluate("location.protocol + isSecureContext"), "https:true");

    pebble.point("wrong.example", pebble.other_http(0));
    for host in ["brand.example", "wrong.example"] {
        browser.fill("#host", host);
        browser.follow("main button");
    }
    wait_for_state(&running.api(), "wrong.example", "failing");
    let brand = wait_for_new(&pebble, tls, "brand.example", None);
    browser.follow("[name=renew][value='go.example']");
    let shown = browser.text("#certificates");
    assert!(shown.contains("Pebble Intermediate") && shown.contains("connection refused"), "{shown}");
    let renewed = wait_for_new(&pebble, tls, HOST, Some(&backed_up));
    browser.follow("#certificates a");
    assert!(!browser.text("#certificates").contains("brand.example"));
    drop(browser);
    let leaf_line = BASE64_STANDARD.encode(&renewed)[..64].to_owned();
    wait_for("the renewal to be saved", || !files_with(&data_dir.join("certificates"), &leaf_line).is_empty());
    drop(running);

    // On a new machine, the backup brings the certificate and the account.
    let orders = pebble.orders();
    let restored = serve(&pebble, &dir.path().join("elsewhere"), &["--restore", &backup]);
    assert_eq!(wait_for_new(&pebble, tls, HOST, None), backed_up);
    renew(&restored.api(), HOST).is(202);
    wait_for_new(&pebble, tls, HOST, Some(&backed_up));
    assert_eq!((pebble.orders(), pebble.accounts()), (orders + 1, 1));
    drop(restored);

    // On the old one, the edge keeps the certificates that are newer than the backup, which the CA cannot replace now.
    pebble.stop();
    fs::rename(data_dir.join("postgres"), data_dir.join("postgres.old")).unwrap();
    let restored = serve(&pebble, &data_dir, &["--restore", &backup]);
    wait_for("the edge to hear of the failed orders for the recovered domains", || {
        Client::connect(restored.admin).get("/metrics").body.contains("carom_edge_certificates_failing 2")
    });
    assert_eq!([HOST, "brand.example"].map(|host| served(&pebble, tls, host)), [Some(renewed), Some(brand)]);
    carom(&["domains", "remove", "brand.example"]);
    wait_for("the removal", || served(&pebble, tls, "brand.example").is_none());
}

#[test]
fn settings_that_cannot_work_are_usage_errors() {
    let (dir, directory) = (scratch(), format!("https://{}/dir", address()));
    let tls = format!("--tls-listen={}", address());
    for (args, expected) in [
        (&["serve", "--public-url=https://go.example"][..], "--tls-listen :443"),
        (&["serve", &tls], "--public-url https://"),
        (&["serve", &tls, "--public-url=http://go.example"], "with https"),
        (&["serve", &tls, "--public-url=https://192.0.2.1"], "a DNS name"),
        (&["writer", "--database-url=none", "--public-url=https://[::1]"], "a DNS name"),
        (&["serve", &tls, "--acme-email=a@b.example,c@d.example"], "one email address"),
        (&["serve", &tls, "--acme-directory=http://ca.example/dir"], "an https URL"),
    ] {
        let mut carom = command(CAROM, args);
        carom.arg("--acme").env("CAROM_ACME_DIRECTORY", &directory).env("CAROM_DATA_DIR", dir.path());
        run(&mut carom).fails(2, expected);
    }
}
