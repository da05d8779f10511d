//! A connection with TLS, against a rustls client in memory. Time passes only when a test says so.

use std::io::{Read, Write};
use std::sync::Arc;

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, ConnectionTrafficSecrets, RootCertStore, SupportedProtocolVersion};

use super::*;
use crate::edge::serving::testing::{TestEdge, link};
use crate::tls::testing::certificate_and_root;

const GET: &[u8] = b"GET /sale HTTP/1.1\r\nHost: h\r\n\r\n";

/// Both ends of a connection that was accepted at time 0, by an edge that has the link `sale`.
struct Pair {
    client: ClientConnection,
    server: Connection,
    cx: Context,
    config: Arc<ClientConfig>,
    _edge: TestEdge,
}

impl Pair {
    fn new(version: &'static SupportedProtocolVersion, proxy_header: bool) -> Self {
        let mut edge = TestEdge::new();
        edge.store(&link("sale"));
        let (certificate, root) = certificate_and_root(&["go.example"]);
        edge.shared.tls.certificates.update_managed([("go.example".into(), Some(certificate.into()))]);

        let mut roots = RootCertStore::empty();
        roots.add(root).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[version]).unwrap();
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        // The hello and the requests each span several records.
        config.max_fragment_size = Some(32);
        config.enable_secret_extraction = true;
        let config = Arc::new(config);

        Self {
            client: ClientConnection::new(config.clone(), "go.example".try_into().unwrap()).unwrap(),
            server: Connection::new(0, Layers { proxy_header, tls: true }),
            cx: Context::new(edge.shared.clone(), 0),
            config,
            _edge: edge,
        }
    }

    fn client_output(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        while self.client.wants_write() {
            self.client.write_tls(&mut bytes).unwrap();
        }
        bytes
    }

    /// Gives the server bytes as the loop would, and the client whatever the server sends.
    fn deliver(&mut self, bytes: &[u8]) {
        self.server.receive(bytes, &mut self.cx);
        if self.server.can_continue_handshake() {
            self.server.continue_handshake(&mut self.cx);
        }
        self.flush();
    }

    fn flush(&mut self) {
        while let Some(output) = self.server.take_output(&mut self.cx) {
            let mut rest = &output[..];
            while !rest.is_empty() {
                self.client.read_tls(&mut rest).unwrap();
                self.client.process_new_packets().unwrap();
            }
            self.server.sent(&mut self.cx);
        }
    }

    fn exchange(&mut self, piece_len: usize) {
        while self.client.wants_write() {
            self.client_output().chunks(piece_len).for_each(|piece| self.deliver(piece));
        }
    }

    /// What the client has received, and whether it ends with a `close_notify`.
    fn read(&mut self) -> (String, bool) {
        let mut bytes = Vec::new();
        let is_closed = self.client.reader().read_to_end(&mut bytes).is_ok();
        (String::from_utf8(bytes).unwrap(), is_closed)
    }

    fn must_close_at(&mut self, now_ms: u64) -> bool {
        self.cx.now_ms = now_ms;
        let must_close = self.server.check_timeouts(false, &mut self.cx);
        self.flush();
        must_close || self.server.ending().is_some()
    }
}

#[test]
fn requests_are_answered_however_the_bytes_are_split() {
    for (version, piece_len) in
        [&TLS13, &TLS12].into_iter().flat_map(|version| [1, 7, 100, 9999].map(|len| (version, len)))
    {
        let mut pair = Pair::new(version, true);
        pair.client.writer().write_all(&GET.repeat(3)).unwrap();
        let first = [&b"PROXY TCP4 192.0.2.1 192.0.2.2 1 443\r\n"[..], &pair.client_output()].concat();
        first.chunks(piece_len).for_each(|piece| pair.deliver(piece));
        pair.exchange(piece_len);

        assert_eq!(pair.read().0.matches("HTTP/1.1 302 ").count(), 3);
        assert_eq!((pair.server.transport.client, pair.server.buffered_bytes()), (Some([192, 0, 2, 1].into()), 0));
    }
}

#[test]
fn a_handshake_has_10_seconds_from_the_accept_however_it_trickles() {
    for proxy_header in [false, true] {
        let mut silent = Pair::new(&TLS13, proxy_header);
        assert!(!silent.must_close_at(9_999) && silent.must_close_at(10_000));
    }

    let mut pair = Pair::new(&TLS13, false);
    pair.cx.now_ms = 5_000;
    let hello = pair.client_output();
    pair.deliver(&hello);
    pair.cx.now_ms = 9_000;
    let finished = pair.client_output();
    pair.deliver(&finished[..10]);
    assert!(pair.server.is_mid_handshake() && !pair.server.is_quiet(9_999));
    assert!(!pair.must_close_at(9_999) && pair.must_close_at(10_000));
}

#[test]
fn an_unfinished_record_times_out_as_a_head_and_an_idle_session_is_closed_cleanly() {
    let mut pair = Pair::new(&TLS13, false);
    pair.exchange(9999);
    assert!(!pair.server.is_quiet(999) && pair.server.is_quiet(1_000));
    assert!(!pair.must_close_at(60_000));

    pair.client.writer().write_all(GET).unwrap();
    let record = pair.client_output();
    pair.deliver(&record[..6]);
    pair.cx.now_ms = 69_000;
    pair.deliver(&record[6..9]);
    assert!(!pair.must_close_at(69_999) && pair.must_close_at(70_000));
    assert!(matches!(pair.read(), (response, true) if response.starts_with("HTTP/1.1 408 ")));

    let mut pair = Pair::new(&TLS12, false);
    pair.exchange(9999);
    assert!(!pair.must_close_at(649_999) && pair.must_close_at(650_000));
    assert_eq!(pair.read(), (String::new(), true));
}

#[test]
fn a_request_that_comes_with_the_end_of_the_handshake_and_of_the_stream_is_answered() {
    let mut pair = Pair::new(&TLS13, false);
    pair.client.writer().write_all(GET).unwrap();
    let hello = pair.client_output();
    pair.deliver(&hello);

    let rest = pair.client_output();
    pair.server.receive(&rest, &mut pair.cx);
    pair.server.receive_end();
    assert_eq!(pair.server.ending(), None);
    pair.deliver(&[]);
    assert!(pair.read().0.starts_with("HTTP/1.1 302 "));
    assert_eq!(pair.server.ending(), Some(Ending::Close));
}

/// The contents and the type of records that a client could encrypt.
const RECORDS: [(&[u8], u8); 9] = [
    (GET, 23),
    (b"GET /api/v1/urls HTTP/1.1\r\nHost: h\r\n\r\n", 23),
    (b"", 23),
    // The start of a long handshake message, the start of its header, and a key update.
    (b"\x18\x00\x10\x00\x00", 22),
    (b"\x18", 22),
    (b"\x18\x00\x00\x01\x01", 22),
    // `close_notify`, and `user_canceled`.
    (b"\x01\x00", 21),
    (b"\x01\x5a", 21),
    (b"\x01", 20),
];

#[test]
fn a_session_survives_any_records_and_any_bytes_that_arrive_after_it_has_failed() {
    let (mut pair, mut random) = (Pair::new(&TLS13, false), StdRng::seed_from_u64(1));
    let mut responses = 0;
    for _ in 0..300 {
        pair.exchange(9999);
        let next_client = ClientConnection::new(pair.config.clone(), "go.example".try_into().unwrap()).unwrap();
        let (first_number, secrets) =
            std::mem::replace(&mut pair.client, next_client).dangerous_extract_secrets().unwrap().tx;
        let ConnectionTrafficSecrets::Aes128Gcm { key, iv } = secrets else { panic!("the server prefers AES-128") };
        let key = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, key.as_ref()).unwrap());

        let mut bytes = Vec::new();
        for number in first_number..first_number + random.random_range(1..6) {
            let (content, kind) = RECORDS.choose(&mut random).unwrap();
            let (mut body, header) = ([content, &[*kind][..]].concat(), [23, 3, 3, 0, content.len() as u8 + 17]);
            let nonce = Nonce::assume_unique_for_key(rustls::crypto::cipher::Nonce::new(&iv, number).0);
            key.seal_in_place_append_tag(nonce, Aad::from(header), &mut body).unwrap();
            bytes.extend([&header[..], &body].concat());
        }
        bytes.extend((0..100).map(|_| random.random::<u8>()));

        let Pair { server, cx, .. } = &mut pair;
        for piece in bytes.chunks(random.random_range(1..60)) {
            server.receive(piece, cx);
            if server.take_output(cx).is_some() && random.random() {
                server.sent(cx);
            }
        }
        responses += u32::from(server.has_responded);
        *server = Connection::new(0, Layers { proxy_header: false, tls: true });
    }
    assert!(responses > 10);
}
