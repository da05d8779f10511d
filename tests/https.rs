//! HTTPS on the edge and on the writer, with certificates from files.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr};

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
    client.send("GET /api/v1/urls HTTP/1.1\r\nHost: h\r\n\r\n");
    client.0.get_mut().sock.write_all(&[&b"\x17\x03\x03\x00\x20"[..], &[0; 32]].concat()).unwrap();
    let error = client.0.read_to_end(&mut Vec::new()).unwrap_err();
    assert!(error.to_string().contains("BadRecordMac"), "{error}");

    https.connect().get("/sale").is(302);
    assert_eq!(https.stack.edge.metric("tls_handshakes_total{result=\"failed\"}"), 4.0);
}
